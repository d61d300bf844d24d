"""`tensorwire serve`."""

import argparse
import os
import platform
import socket
import ssl
from typing import Any

from pydantic import ByteSize, SecretStr, ValidationError
from pydantic.fields import FieldInfo

from ...runtime.settings import PREFIX, Settings
from .common import UsageError

_OTHER_DEFAULTS = {
    "data_dir": "the user's data folder",
    "threads": "the CPU quota, shared out",
    "device_memory_bytes": "four fifths of what is free",
    "max_memory_bytes": "half the machine's or container's",
}


def default_of(name: str, field: FieldInfo) -> str:
    if name in _OTHER_DEFAULTS or field.default in (None, ""):
        return _OTHER_DEFAULTS.get(name, "none")
    if field.annotation is ByteSize:
        return ByteSize(field.default).human_readable().replace(".0", "")
    return str(field.default).lower()


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "serve",
        help="run the HTTP server",
        description="Run the HTTP server.",
        epilog=f"Each setting is also {PREFIX}<NAME> in the environment. Keys are no flags, since "
        f"other users can see those: set {PREFIX}API_KEYS, {PREFIX}ADMIN_KEYS and "
        f"{PREFIX}METRICS_KEYS, or use files.",
    )
    for name, field in Settings.model_fields.items():
        flag, text = f"--{name.replace('_', '-')}", field.description
        if field.annotation is bool:
            action = argparse.BooleanOptionalAction if field.default else "store_true"
            parser.add_argument(flag, action=action, default=None, help=text)
        elif field.annotation is not SecretStr:
            text = f"{text} Default: {default_of(name, field)}."
            parser.add_argument(flag, metavar=name.rpartition("_")[2].upper(), help=text)
    # Otherwise --api-keys would pass for --api-keys-file.
    parser.allow_abbrev = False
    parser.set_defaults(command=_serve)


def _serve(options: argparse.Namespace) -> None:
    if platform.system() == "Windows":
        raise UsageError(
            "the server runs on Linux and macOS; on Windows, run it in WSL 2 or in its container. "
            "The SDK, and the commands that take --url, work here"
        )
    for name in Settings.model_fields:
        if (given := getattr(options, name, None)) is not None:
            os.environ[PREFIX + name.upper()] = str(given)
    try:
        settings = Settings()
    except ValidationError as failure:
        reasons = (
            ": ".join([*map(str, fault["loc"]), fault["msg"].removeprefix("Value error, ")])
            for fault in failure.errors()
        )
        raise UsageError("; ".join(reasons)) from None
    _check_listening(settings)
    _check_tls(settings)
    if settings.device == "cuda":
        _check_gpu()

    from ..server.launch import serve

    serve(settings)


def _check_gpu() -> None:
    from ...engine.remote.gpu.worker import NoGpu, check_for_gpu

    try:
        check_for_gpu()
    except NoGpu as cause:
        raise UsageError(f"--device cuda: {cause}") from None


def _check_listening(settings: Settings) -> None:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        socket.create_server((settings.host, settings.port), family=family).close()
    except OSError as cause:
        reason = str(cause.strerror).partition(" (while")[0]
        raise UsageError(
            f"cannot listen on {settings.host} port {settings.port}: {reason}"
        ) from None


def _check_tls(settings: Settings) -> None:
    if not settings.ssl_certfile:
        if settings.ssl_keyfile or settings.ssl_ca_certs:
            raise UsageError("TLS needs --ssl-certfile")
        return
    password = settings.ssl_keyfile_password.get_secret_value()
    try:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=settings.ssl_ca_certs)
        context.load_cert_chain(settings.ssl_certfile, settings.ssl_keyfile, password)
    except OSError as cause:
        raise UsageError(f"cannot load the TLS certificate and key: {cause}") from None
