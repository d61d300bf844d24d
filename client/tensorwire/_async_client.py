# Written by `make generate`. Do not edit.
"""The asyncio twin of the blocking module."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from typing import Any, Self, TypeVar

import httpx

from . import _requests
from ._async_tables import AsyncTables
from ._attempts import Attempts
from ._core.arguments import bundled
from ._core.expressions import Input
from ._core.values import Value
from ._explanation import Explanation
from ._generated.async_ops import Ops
from ._pipeline import PlanLike
from ._table_calls import TableCall
from ._table_requests import request_for
from ._transport import async_transport_for
from ._transport.endpoint import DEFAULT_URL, Endpoint
from ._transport.messages import NoReply

T = TypeVar("T")


class AsyncClient(Ops):
    """Runs ops on a tensorwire server. Calls may be made concurrently.

    Args:
        url: The server.
        api_key: Sent as a bearer token.
        timeout: Seconds to wait for a connection, or through any silence; None waits for ever.
        retries: Further attempts, with back-off, after a failed connection or a busy server.
            A write is sent again only if it is known not to have been done.
        http_client: Your own httpx client, for its TLS, proxy or transport. It is left open.
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        api_key: str | None = None,
        timeout: float | None = 120,
        *,
        retries: int = 4,
        http_client: httpx.AsyncClient | None = None,
    ) -> None:
        self._endpoint = Endpoint(url, api_key, timeout)
        self._retries = retries
        self._transport = async_transport_for(self._endpoint, http_client)
        self.tables = AsyncTables(self._call_table)
        self.pipelines = AsyncClientPipelines(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self._endpoint) + self._endpoint.path_prefix!r})"

    async def run(
        self,
        plan: PlanLike | str,
        params: Mapping[str, Any] | None = None,
        /,
        **inputs: Input | None,
    ) -> dict[str, Value]:
        """Run a `Pipeline`, a plan as a dict, or a stored pipeline by name; gives its outputs.

        Each keyword is an input or a parameter. Parameters may also be given as the dict `params`.
        """
        return await self._send(_requests.run_plan(plan, params, inputs))

    async def explain(
        self,
        plan: PlanLike | str,
        params: Mapping[str, Any] | None = None,
        /,
        **inputs: Input | None,
    ) -> Explanation:
        """Run a plan, and print each step's shapes, time and memory, and what was fused."""
        explanation = await self._send(_requests.explain_plan(plan, params, inputs))
        print(explanation)
        return explanation

    async def info(self) -> dict[str, Any]:
        """The version, the devices and the limits in force."""
        return await self._send(_requests.info())

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _call(
        self, op: str, inputs: Mapping[str, Any], attributes: Mapping[str, Any], bundle: Any = None
    ) -> Any:
        return bundled(await self._run_op(op, inputs, attributes), bundle)

    async def _run_op(
        self, op: str, inputs: Mapping[str, Any], attributes: Mapping[str, Any]
    ) -> dict[str, Value]:
        return await self._send(_requests.run_op(op, inputs, attributes))

    async def _call_table(self, call: TableCall[Any]) -> Any:
        return await self._send(await asyncio.to_thread(request_for, call))

    async def _send(self, request: _requests.Request[T]) -> T:
        outgoing, attempts = request.outgoing(), Attempts(request, self._endpoint, self._retries)
        while True:
            try:
                reply = await self._transport.send(outgoing)
            except NoReply as cause:
                pause = attempts.pause_after_failure(cause)
            else:
                if reply.is_success:
                    return attempts.result(reply)
                pause = attempts.pause_after_refusal(reply)
            await asyncio.sleep(pause)


class AsyncClientPipelines:
    """Plans that the server keeps, to be run by name."""

    def __init__(self, client: AsyncClient) -> None:
        self._send = client._send

    async def put(self, name: str, plan: PlanLike) -> None:
        """Check a plan and store it, or replace it."""
        await self._send(_requests.put_pipeline(name, plan))

    async def get(self, name: str) -> dict[str, Any]:
        """The stored plan."""
        return await self._send(_requests.get_pipeline(name))

    async def delete(self, name: str) -> None:
        """Remove a stored plan."""
        await self._send(_requests.delete_pipeline(name))

    async def list(self) -> list[str]:
        """The names of the stored plans."""
        return await self._send(_requests.list_pipelines())
