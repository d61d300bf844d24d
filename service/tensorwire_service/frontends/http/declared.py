"""Every route, with whether it writes and whether it may be repeated.

Neither follows from the method: a POST that runs an op writes nothing. Ray's proxies read this
too, so it imports nothing of the service.
"""

from collections.abc import Container
from enum import Enum, auto
from typing import NamedTuple


class Repeat(Enum):
    """Whether a request may be sent again when it may have been carried out already."""

    ALWAYS = auto()
    # With a condition, a second attempt would fail because the first succeeded.
    IF_UNCONDITIONAL = auto()
    NEVER = auto()


class Route(NamedTuple):
    method: str
    path: str
    writes: bool
    repeat: Repeat
    # What the metrics count it under.
    label: str = "other"
    # Whether it answers without a key.
    is_open: bool = False
    # Whether the metrics and the log take note of it.
    is_counted: bool = True

    def may_repeat(self, header_names: Container[bytes]) -> bool:
        is_conditional = b"if-match" in header_names or b"if-none-match" in header_names
        return self.repeat is Repeat.ALWAYS or (
            self.repeat is Repeat.IF_UNCONDITIONAL and not is_conditional
        )


def _reading(method: str, path: str, label: str = "other", **options: bool) -> Route:
    return Route(method, path, False, Repeat.ALWAYS, label, **options)


def _writing(method: str, path: str, label: str, repeat: Repeat) -> Route:
    return Route(method, path, True, repeat, label)


def _health(path: str) -> Route:
    return _reading("GET", path, is_open=True, is_counted=False)


RUN_OP = _reading("POST", "/v1/ops/{name}")
RUN_PLAN = _reading("POST", "/v1/run", "run")
RUN_PIPELINE = _reading("POST", "/v1/pipelines/{name}", "pipeline")
EXPLAIN_PLAN = _reading("POST", "/v1/explain", "explain")
EXPLAIN_PIPELINE = _reading("POST", "/v1/pipelines/{name}/explain", "explain")

LIST_PIPELINES = _reading("GET", "/v1/pipelines", "pipelines")
GET_PIPELINE = _reading("GET", "/v1/pipelines/{name}", "pipelines")
PUT_PIPELINE = _writing("PUT", "/v1/pipelines/{name}", "pipelines", Repeat.IF_UNCONDITIONAL)
DELETE_PIPELINE = _writing("DELETE", "/v1/pipelines/{name}", "pipelines", Repeat.NEVER)

LIST_TABLES = _reading("GET", "/v1/tables", "tables")
GET_TABLE = _reading("GET", "/v1/tables/{name}", "tables")
DOWNLOAD_TABLE = _reading("GET", "/v1/tables/{name}/data", "tables")
PUT_TABLE = _writing("PUT", "/v1/tables/{name}", "tables", Repeat.IF_UNCONDITIONAL)
# Sent again, an upsert could undo another's later change.
UPSERT_ROWS = _writing("PATCH", "/v1/tables/{name}", "tables", Repeat.NEVER)
DELETE_ROWS = _writing("POST", "/v1/tables/{name}/delete", "tables", Repeat.IF_UNCONDITIONAL)
DELETE_TABLE = _writing("DELETE", "/v1/tables/{name}", "tables", Repeat.NEVER)

LIST_OPS = _reading("GET", "/v1/ops")
INFO = _reading("GET", "/v1/info")
LIVE = _health("/healthz")
READY = _health("/readyz")
METRICS = _reading("GET", "/metrics", is_counted=False)
HOME = _reading("GET", "/", is_open=True)
DOCS = _reading("GET", "/docs", is_open=True)
OPENAPI = _reading("GET", "/openapi.json", is_open=True)

V2_SERVER = _reading("GET", "/v2")
V2_LIVE = _health("/v2/health/live")
V2_READY = _health("/v2/health/ready")
V2_MODEL = _reading("GET", "/v2/models/{name}")
V2_MODEL_READY = _reading("GET", "/v2/models/{name}/ready")
V2_INFER = _reading("POST", "/v2/models/{name}/infer")


def with_version(route: Route) -> Route:
    """A v2 route as it names one version of its model."""
    return route._replace(path=route.path.replace("{name}", "{name}/versions/{version}"))


ROUTES = [each for each in globals().values() if isinstance(each, Route)]
ROUTES += map(with_version, (V2_MODEL, V2_MODEL_READY, V2_INFER))
