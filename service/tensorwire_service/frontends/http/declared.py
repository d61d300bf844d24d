"""Every route: what it reads of a request, and whether it writes.

That does not follow from the method: a POST that runs an op writes nothing. Ray's proxies read this
too, so it imports nothing of the service.
"""

from typing import Any, NamedTuple


class Route(NamedTuple):
    method: str
    path: str
    # What the metrics count it under.
    label: str = "other"
    writes: bool = False
    # The query parameters that it reads. The router refuses others, unless this is None.
    parameters: tuple[str, ...] | None = ()
    # Unless it reads a body, the router refuses one.
    reads_body: bool = False
    # What a caller who sends something that it does not read may have meant.
    advice: str = ""
    # Whether it answers without a key.
    is_open: bool = False
    # Whether the metrics and the log take note of it.
    is_counted: bool = True


def _computing(path: str, label: str = "other") -> Route:
    """The query names attributes and inputs, so binding them refuses the unknown ones."""
    return Route("POST", path, label, parameters=None, reads_body=True)


def _storing(method: str, path: str, label: str, **options: Any) -> Route:
    return Route(method, path, label, writes=True, reads_body=True, **options)


def _polled(path: str, *, is_open: bool = True) -> Route:
    """Monitors add a query to get past caches. A refusal would have a healthy server restarted."""
    return Route("GET", path, parameters=None, is_open=is_open, is_counted=False)


RUN_OP = _computing("/v1/ops/{name}")
RUN_PLAN = _computing("/v1/run", "run")
RUN_PIPELINE = _computing("/v1/pipelines/{name}", "pipeline")
EXPLAIN_PLAN = _computing("/v1/explain", "explain")
EXPLAIN_PIPELINE = _computing("/v1/pipelines/{name}/explain", "explain")

LIST_PIPELINES = Route("GET", "/v1/pipelines", "pipelines")
GET_PIPELINE = Route(
    "GET", "/v1/pipelines/{name}", "pipelines", advice="to run the pipeline, use POST"
)
PUT_PIPELINE = _storing("PUT", "/v1/pipelines/{name}", "pipelines")
DELETE_PIPELINE = Route("DELETE", "/v1/pipelines/{name}", "pipelines", writes=True)

LIST_TABLES = Route("GET", "/v1/tables", "tables")
GET_TABLE = Route(
    "GET", "/v1/tables/{name}", "tables", advice="the rows are at /v1/tables/{name}/data"
)
DOWNLOAD_TABLE = Route("GET", "/v1/tables/{name}/data", "tables", parameters=("columns", "limit"))
PUT_TABLE = _storing(
    "PUT", "/v1/tables/{name}", "tables", parameters=("columns", "drop", "dtypes", "key", "ragged")
)
UPSERT_ROWS = _storing("PATCH", "/v1/tables/{name}", "tables", parameters=("columns", "drop"))
DELETE_ROWS = _storing(
    "POST", "/v1/tables/{name}/delete", "tables", advice="send the keys in the body"
)
DELETE_TABLE = Route(
    "DELETE",
    "/v1/tables/{name}",
    "tables",
    writes=True,
    advice="it removes the whole table; for some rows, POST their keys to /v1/tables/{name}/delete",
)

LIST_OPS = Route("GET", "/v1/ops")
INFO = Route("GET", "/v1/info")
LIVE = _polled("/healthz")
READY = _polled("/readyz")
METRICS = _polled("/metrics", is_open=False)
HOME = Route("GET", "/", is_open=True)
DOCS = Route("GET", "/docs", is_open=True)
OPENAPI = Route("GET", "/openapi.json", is_open=True)

V2_SERVER = Route("GET", "/v2")
V2_LIVE = _polled("/v2/health/live")
V2_READY = _polled("/v2/health/ready")
V2_MODEL = Route("GET", "/v2/models/{name}")
V2_MODEL_READY = Route("GET", "/v2/models/{name}/ready")
V2_INFER = Route(
    "POST",
    "/v2/models/{name}/infer",
    reads_body=True,
    advice='attributes go under "parameters" in the body',
)


def with_version(route: Route) -> Route:
    """A v2 route as it names one version of its model."""
    return route._replace(path=route.path.replace("{name}", "{name}/versions/{version}"))


ROUTES = [each for each in globals().values() if isinstance(each, Route)]
ROUTES += map(with_version, (V2_MODEL, V2_MODEL_READY, V2_INFER))
