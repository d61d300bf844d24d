"""Runs the application on uvicorn."""

import os
import ssl
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import uvicorn

from ...runtime.settings import Settings
from .logs import CONFIG

_METRICS_FOLDER = "_TENSORWIRE_METRICS"
_KEEP_ALIVE_SECONDS = 75


def serve(settings: Settings) -> None:
    """Worker processes read their settings from the environment, so it must hold the same."""
    with ExitStack() as stack:
        if settings.workers > 1:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tensorwire-"))
            os.environ[_METRICS_FOLDER] = folder
        uvicorn.run(
            f"{__name__}:worker_app",
            factory=True,
            host=settings.host,
            port=settings.port,
            workers=settings.workers,
            http="httptools",
            ws="none",
            lifespan="on",
            log_config=CONFIG,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_lame_duck=settings.drain_delay,
            timeout_graceful_shutdown=settings.shutdown_timeout,
            timeout_worker_healthcheck=60,
            ssl_certfile=settings.ssl_certfile,
            ssl_keyfile=settings.ssl_keyfile,
            ssl_keyfile_password=settings.ssl_keyfile_password.get_secret_value() or None,
            ssl_ca_certs=settings.ssl_ca_certs,
            ssl_cert_reqs=ssl.CERT_REQUIRED if settings.ssl_ca_certs else ssl.CERT_NONE,
        )


def worker_app() -> Any:
    from .app import create_app

    folder = os.environ.get(_METRICS_FOLDER)
    return create_app(Settings(), Path(folder) if folder else None)
