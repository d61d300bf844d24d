"""The blocking client. `_async_client.py` is derived from this file."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeVar

import httpx
from numpy.typing import DTypeLike

from . import _requests, _table_requests
from ._attempts import Attempts
from ._core.arguments import Progress, bundled
from ._core.expressions import Input
from ._core.info import TableInfo
from ._core.upload import TableData
from ._core.upload.choosing import Choices
from ._core.upload.keys import Keys
from ._core.values import Value
from ._explanation import Explanation
from ._generated.sync_ops import Ops
from ._pipeline import PlanLike
from ._transport import transport_for
from ._transport.endpoint import DEFAULT_URL, Endpoint
from ._transport.messages import NoReply

T = TypeVar("T")


class Client(Ops):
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
        http_client: httpx.Client | None = None,
    ) -> None:
        self._endpoint = Endpoint(url, api_key, timeout)
        self._retries = retries
        self._transport = transport_for(self._endpoint, http_client)
        self.tables = ClientTables(self)
        self.pipelines = ClientPipelines(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self._endpoint) + self._endpoint.path_prefix!r})"

    def run(
        self,
        plan: PlanLike | str,
        params: Mapping[str, Any] | None = None,
        /,
        **inputs: Input | None,
    ) -> dict[str, Value]:
        """Run a `Pipeline`, a plan as a dict, or a stored pipeline by name; gives its outputs.

        Each keyword is an input or a parameter. Parameters may also be given as the dict `params`.
        """
        return self._send(_requests.run_plan(plan, params, inputs))

    def explain(
        self,
        plan: PlanLike | str,
        params: Mapping[str, Any] | None = None,
        /,
        **inputs: Input | None,
    ) -> Explanation:
        """Run a plan, and print each step's shapes, time and memory, and what was fused."""
        explanation = self._send(_requests.explain_plan(plan, params, inputs))
        print(explanation)
        return explanation

    def info(self) -> dict[str, Any]:
        """The version, the devices and the limits in force."""
        return self._send(_requests.info())

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(
        self, op: str, inputs: Mapping[str, Any], attributes: Mapping[str, Any], bundle: Any = None
    ) -> Any:
        return bundled(self._run_op(op, inputs, attributes), bundle)

    def _run_op(
        self, op: str, inputs: Mapping[str, Any], attributes: Mapping[str, Any]
    ) -> dict[str, Value]:
        return self._send(_requests.run_op(op, inputs, attributes))

    def _send(self, request: _requests.Request[T]) -> T:
        outgoing, attempts = request.outgoing(), Attempts(request, self._endpoint, self._retries)
        while True:
            try:
                reply = self._transport.send(outgoing)
            except NoReply as cause:
                pause = attempts.pause_after_failure(cause)
            else:
                if reply.is_success:
                    return attempts.result(reply)
                pause = attempts.pause_after_refusal(reply)
            time.sleep(pause)


class ClientTables:
    """Named sets of tensors that the server keeps. Use one in an op with `column`."""

    def __init__(self, client: Client) -> None:
        self._send = client._send

    def put(
        self,
        name: str,
        data: TableData,
        *,
        columns: Sequence[str] | None = None,
        drop: Sequence[str] | None = None,
        dtypes: Mapping[str, DTypeLike] | None = None,
        key: str | None = None,
        ragged: Sequence[str] | None = None,
        if_match: str | None = None,
        overwrite: bool = True,
        progress: Progress | None = None,
    ) -> TableInfo:
        """Store a table, or replace it as a whole. It keeps every column, or is refused.

        Args:
            name: Up to 64 letters, digits, - and _.
            data: Arrays by column name, one array, a pandas, polars or pyarrow table, the path of
                a file or a folder, or a list of such parts. Files are streamed.
            columns: Keep only these columns.
            drop: Leave these columns out.
            dtypes: A dtype for some columns, such as `{"price": "float32", "tags": "string"}`.
                Floats round, and any other change of value is refused. Among floats a null is NaN.
            key: A column of unique integers or text, by which rows can then be changed. By
                default, a table that has a key keeps it; "" removes it.
            ragged: Columns whose lists may differ in length later, though they do not now.
            if_match: Replace the table only if it still has this version.
            overwrite: If false, refuse to replace a table.
            progress: Called with the bytes sent so far.
        """
        choices = Choices(columns, drop, dtypes, key, ragged)
        request = _table_requests.put_table(name, data, choices, if_match, overwrite, progress)
        return self._send(request)

    def upsert(
        self,
        name: str,
        data: TableData,
        *,
        columns: Sequence[str] | None = None,
        drop: Sequence[str] | None = None,
        if_match: str | None = None,
    ) -> TableInfo:
        """Change the rows with these keys, and add those whose keys are new: all of it or none.

        Args:
            name: A table with a key.
            data: As for `put`: the key, and any other columns. A new row needs them all.
            columns: Write only these columns, among which is the key.
            drop: Leave these columns out.
            if_match: Change the table only if it still has this version.
        """
        choices = Choices(columns, drop, is_put=False)
        return self._send(_table_requests.upsert(name, data, choices, if_match))

    def delete_rows(self, name: str, keys: Keys, *, if_match: str | None = None) -> TableInfo:
        """Remove the rows with these keys. Unknown ones are ignored; `deleted` counts the rest."""
        return self._send(_table_requests.delete_rows(name, keys, if_match))

    def get(self, name: str) -> TableInfo:
        """Describe a table."""
        return self._send(_table_requests.get_table(name))

    def download(
        self, name: str, columns: Sequence[str] | None = None, *, limit: int | None = None
    ) -> dict[str, Value]:
        """Fetch a table's columns, or those named; with `limit`, only so many rows."""
        return self._send(_table_requests.download_table(name, columns, limit))

    def delete(self, name: str, *, if_match: str | None = None) -> None:
        """Remove a table; with `if_match`, only if it still has that version."""
        self._send(_table_requests.delete_table(name, if_match))

    def list(self) -> list[TableInfo]:
        """Describe every table."""
        return self._send(_table_requests.list_tables())


class ClientPipelines:
    """Plans that the server keeps, to be run by name."""

    def __init__(self, client: Client) -> None:
        self._send = client._send

    def put(self, name: str, plan: PlanLike) -> None:
        """Check a plan and store it, or replace it."""
        self._send(_requests.put_pipeline(name, plan))

    def get(self, name: str) -> dict[str, Any]:
        """The stored plan."""
        return self._send(_requests.get_pipeline(name))

    def delete(self, name: str) -> None:
        """Remove a stored plan."""
        self._send(_requests.delete_pipeline(name))

    def list(self) -> list[str]:
        """The names of the stored plans."""
        return self._send(_requests.list_pipelines())
