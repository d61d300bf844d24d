"""Runs the application on uvicorn."""

import os
import shutil
import ssl
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from uvicorn.config import STARTUP_FAILURE

from ...runtime.settings import Settings
from ..http.logs import CONFIG
from .supervisor import Supervisor, end_with_parent

_METRICS_FOLDER = "_TENSORWIRE_METRICS"
# A worker that has not answered its supervisor for this long is taken to hang.
_HANG_SECONDS = 60


def serve(settings: Settings) -> None:
    """Worker processes read their settings from the environment, so it must hold the same."""
    config = _config(settings)
    if settings.workers == 1:
        server = uvicorn.Server(config)
        with suppress(KeyboardInterrupt):
            server.run()
        has_failed = not server.started
    else:
        with tempfile.TemporaryDirectory(prefix="tensorwire-") as folder:
            os.environ[_METRICS_FOLDER] = folder
            # `allocator` sets this too, but only after a worker has started its first thread.
            os.environ.setdefault("MALLOC_ARENA_MAX", "1")
            supervisor = Supervisor(config, [config.bind_socket()])
            supervisor.run()
        has_failed = any(each.exitcode == STARTUP_FAILURE for each in supervisor.processes)
    if has_failed:
        raise SystemExit(STARTUP_FAILURE)


def _config(settings: Settings) -> uvicorn.Config:
    return uvicorn.Config(
        f"{__name__}:worker_app",
        factory=True,
        host=settings.host,
        port=settings.port,
        root_path=settings.root_path,
        workers=settings.workers,
        loop=f"{__package__}.loop:Loop",
        http=f"{__package__}.protocol:HttpProtocol",
        ws="none",
        lifespan="on",
        log_config=CONFIG,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_lame_duck=settings.drain_delay,
        timeout_graceful_shutdown=settings.shutdown_timeout,
        timeout_worker_healthcheck=_HANG_SECONDS,
        ssl_certfile=settings.ssl_certfile,
        ssl_keyfile=settings.ssl_keyfile,
        ssl_keyfile_password=settings.ssl_keyfile_password.get_secret_value() or None,
        ssl_ca_certs=settings.ssl_ca_certs,
        ssl_cert_reqs=ssl.CERT_REQUIRED if settings.ssl_ca_certs else ssl.CERT_NONE,
    )


def worker_app() -> Any:
    from .app import create_app
    from .connections import Connections

    folder = os.environ.get(_METRICS_FOLDER)
    if folder:
        end_with_parent(partial(shutil.rmtree, folder, ignore_errors=True))
    app = create_app(Settings(), Path(folder) if folder else None)
    app.state.connections = Connections(app.state.runtime)
    return app
