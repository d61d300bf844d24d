"""The application as a Ray Serve deployment: `tensorwire_service.ray_serve:app`."""

import asyncio
import logging
import math
import os
from collections.abc import Callable
from typing import Any

import ray
from ray import serve
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..resources.machine import usable_cpus
from ..runtime.settings import PREFIX, Settings
from .ray_shards import RayShards, ShardKeeper

_PROXY_HOOK = "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH"
_POLL_SECONDS = 0.1


class Replica:
    def __init__(self, shard_keeper: Any = None, shard_count: int = 0) -> None:
        self._shards = RayShards(shard_keeper, shard_count) if shard_count else None

    def __serve_build_asgi_app__(self) -> ASGIApp:
        # Proxies import this module too, and have no use for Numba.
        from ..engine.remote.shards.scanner import ShardedScanner
        from .server.app import create_app

        if not os.environ.get(_PROXY_HOOK):
            logging.getLogger("ray.serve").warning(
                "calls in flight on a replica that dies will fail with 500: "
                f"start Ray with {_PROXY_HOOK}=tensorwire_service.ray_serve.proxy_middleware"
            )
        application = create_app(_replica_settings())
        if self._shards:
            application.state.runtime.service.scanner = ShardedScanner(self._shards)
        application.add_middleware(
            _BehindProxy, is_ready=application.state.runtime.lifecycle.is_ready
        )
        return application


def _replica_settings() -> Settings:
    # The proxy does the listening, so its address decides whether a key is required.
    host = serve.context._get_global_client().http_config.host
    settings = Settings(host=host, workers=1)
    if "data_dir" not in settings.model_fields_set:
        raise ValueError(f"set {PREFIX}DATA_DIR to a folder that every node shares")
    if settings.ssl_certfile or settings.ssl_keyfile or settings.ssl_ca_certs:
        raise ValueError(f"{PREFIX}SSL_* has no effect under Ray: set TLS in http_options")
    if settings.root_path:
        raise ValueError(f"{PREFIX}ROOT_PATH has no effect under Ray: set it in http_options")
    if not ray.get_gpu_ids():  # It still sees the node's GPUs, and every replica would take GPU 0.
        if settings.device == "cuda":
            raise ValueError(f"{PREFIX}DEVICE=cuda needs num_gpus in ray_actor_options")
        settings.device = "cpu"
    # Replicas share a node, so each takes only the part of it that Ray gave it.
    cpus = ray.get_runtime_context().get_assigned_resources().get("CPU") or 1
    settings.threads = settings.threads or math.ceil(cpus)
    if "max_memory_bytes" not in settings.model_fields_set:
        share = int(settings.max_memory_bytes * min(cpus / usable_cpus(), 1))
        return settings.model_copy(update={"max_memory_bytes": share})
    return settings


class _BehindProxy:
    """Fits the application's messages to Serve, which pickles them for its proxy."""

    def __init__(self, app: ASGIApp, is_ready: Callable[[], bool]) -> None:
        self._app = app
        self._is_ready = is_ready

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def forward(message: Message) -> None:
            match message["type"]:
                case "lifespan.startup.complete":  # Serve routes to a replica from then on.
                    while not self._is_ready():
                        await asyncio.sleep(_POLL_SECONDS)
                case "http.response.start":  # The proxy adds the same id.
                    message["headers"] = [h for h in message["headers"] if h[0] != b"x-request-id"]
                case "http.response.body":
                    message["body"] = bytes(message.get("body", b""))
            await send(message)

        await self._app(scope, receive, forward)


def _application() -> Any:
    replicas = serve.deployment(serve.ingress()(Replica), name="tensorwire")
    given = os.environ.get(f"{PREFIX}SHARDS") or "0"
    if not (given.isascii() and given.isdigit()):
        raise ValueError(f"{PREFIX}SHARDS must be a whole number, not {given!r}")
    if not (count := int(given)):
        return replicas.bind()
    # On the head node, as Serve's controller is, so that losing another node costs one shard.
    options = {"num_cpus": 0, "resources": {"node:__internal_head__": 0.001}}
    keeper = serve.deployment(ShardKeeper, name="tensorwire-shards", ray_actor_options=options)
    return replicas.bind(keeper.bind(count), count)


app = _application()
