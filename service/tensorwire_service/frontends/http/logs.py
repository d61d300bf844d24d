"""Logs, as one JSON object a line on standard error."""

import json
import logging
import os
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


def log_request(exchange: "Exchange", seconds: float) -> None:
    """Written directly: `logging` would take longer than a tiny request does. No query, no key."""
    fields = {
        "time": datetime.now(UTC),
        "level": "info",
        "message": "request",
        "request_id": exchange.id.decode(),
        "method": exchange.scope["method"],
        "path": exchange.path[:200],
        "op": exchange.ticket.label,
        "status": exchange.status,
        "code": exchange.ticket.outcome or None,
        "ms": round(seconds * 1000, 3),
        "bytes_in": exchange.ticket.bytes_in,
        "bytes_out": exchange.ticket.bytes_out,
    }
    with suppress(OSError):
        os.write(2, orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE))
