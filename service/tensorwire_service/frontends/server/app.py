"""The FastAPI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI

from tensorwire import __version__

from ...runtime.runtime import Runtime
from ...runtime.settings import Settings
from ..http.routes import compute, pipelines, status, tables
from ..http.routing import Application, Router
from ..http.schema import add_components
from ..http.stalls import StallWatch
from ..v2 import routes as v2

_DESCRIPTION = """Sequence, indexing and ordering ops on tensors.

Attributes are query parameters, and inputs are the body's tensors, by name. A body may be JSON,
npy, npz, safetensors, Arrow, Parquet or a multipart form of those. Replies follow `Accept`.
"""


def create_app(settings: Settings | None = None, metrics_folder: Path | None = None) -> FastAPI:
    """Settings come from the environment unless given. Workers add up metrics in one folder."""
    runtime = Runtime(settings or Settings(), metrics_folder)
    watch = StallWatch(runtime)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with runtime.running():
            sweeper = asyncio.create_task(watch.keep_sweeping())
            yield
            sweeper.cancel()

    app = Application(
        title="tensorwire",
        version=__version__,
        description=_DESCRIPTION,
        lifespan=lifespan,
        redoc_url=None,
        redirect_slashes=False,
        swagger_ui_oauth2_redirect_url=None,
        # We have metrics and logs of our own, and FastAPI's cost each request even when unused.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.runtime = runtime
    router = Router(app, runtime, watch)
    for routes in (compute, pipelines, tables, status, v2):
        routes.add_routes(router)
    add_components(app)
    return app
