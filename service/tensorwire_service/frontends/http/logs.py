"""Logs, as one JSON object a line on standard error."""

import asyncio
import json
import logging
import os
import select
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import orjson

if TYPE_CHECKING:  # The supervisor logs too, and has no use for Numba.
    from .exchange import Exchange

logger = logging.getLogger("tensorwire")

CONFIG = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": f"{__name__}.JsonFormatter"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "uvicorn": {"level": "INFO"},
        "tensorwire": {"level": "INFO"},
        "python_multipart": {"level": "CRITICAL"},
    },
}


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            "pid": record.process,
        }
        if request_id := getattr(record, "request_id", None):
            fields["request_id"] = request_id
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields)


class AccessLog:
    """Logs each request, without its query or its key.

    Lines are written directly, once in each iteration of the event loop. `logging`, or a system
    call for each line, would take much of a tiny request's time.
    """

    def __init__(self) -> None:
        self._lines = bytearray()

    def add(self, exchange: "Exchange", seconds: float) -> None:
        fields = {
            "time": datetime.now(UTC),
            "level": "info",
            "message": "request",
            "request_id": exchange.id.decode(),
            "method": exchange.scope["method"],
            "path": exchange.path[:200],
            "op": exchange.request.label,
            "status": exchange.status,
            "code": exchange.request.outcome or None,
            "ms": round(seconds * 1000, 3),
            "bytes_in": exchange.request.bytes_in,
            "bytes_out": exchange.request.bytes_out,
        }
        line = orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE)
        if not self._lines:
            asyncio.get_running_loop().call_soon(self._flush)
        elif len(self._lines) + len(line) > select.PIPE_BUF:  # A longer write is not atomic.
            self._flush()
        self._lines += line

    def _flush(self) -> None:
        with suppress(OSError):
            os.write(2, self._lines)
        self._lines.clear()
