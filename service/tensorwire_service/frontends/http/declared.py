"""Every route: what it reads of a request, and whether it writes.

The method does not tell: a POST that runs an op writes nothing. Ray's proxies import this module
too, so it imports nothing of the service.
"""

from typing import Any, NamedTuple


class Route(NamedTuple):
    method: str
    path: str
    # The metrics count its requests under this label.
    label: str = "other"
    writes: bool = False
    # The router refuses any other query parameter, unless this is None.
    parameters: tuple[str, ...] | None = ()
    # The router refuses a body unless this is true.
    reads_body: bool = False
    # This is added to the refusal of a parameter or a body that the route does not read.
    advice: str = ""
    # An open route needs no key.
    is_open: bool = False
    # Only counted routes appear in the metrics and the access log.
    is_counted: bool = True


def _computing(path: str, label: str = "other") -> Route:
    """The query names attributes and inputs, so binding them refuses the unknown ones."""
    return Route("POST", path, label, parameters=None, reads_body=True)


def _storing(method: str, path: str, label: str, **options: Any) -> Route:
    return Route(method, path, label, writes=True, reads_body=True, **options)


def _polled(path: str, *, is_open: bool = True) -> Route:
    """Monitors add a query to bypass caches, and would restart a server that refused it."""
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
_FILTER = ("where", "params")
_ESCAPE = "an & within where is written %26"
DOWNLOAD_TABLE = Route(
    "GET",
    "/v1/tables/{name}/data",
    "tables",
    parameters=("columns", *_FILTER, "limit", "offset"),
    advice=f"{_ESCAPE}, and a body goes in a POST",
)
DOWNLOAD_BY_BODY = DOWNLOAD_TABLE._replace(method="POST", reads_body=True, advice=_ESCAPE)
PUT_TABLE = _storing(
    "PUT", "/v1/tables/{name}", "tables", parameters=("columns", "drop", "dtypes", "key", "ragged")
)
UPSERT_ROWS = _storing(
    "PATCH", "/v1/tables/{name}", "tables", parameters=("columns", "drop", "dtypes")
)
DELETE_ROWS = _storing(
    "POST",
    "/v1/tables/{name}/delete",
    "tables",
    parameters=_FILTER,
    advice=f"send the keys in the body; {_ESCAPE}",
)
UPDATE_ROWS = _storing(
    "POST",
    "/v1/tables/{name}/update",
    "tables",
    parameters=(*_FILTER, "all_rows"),
    advice=f"send the values in the body; {_ESCAPE}",
)
ADD_COLUMNS = _storing(
    "POST",
    "/v1/tables/{name}/columns",
    "tables",
    parameters=("columns", "drop", "dtypes", "ragged"),
)
DROP_COLUMNS = _storing(
    "POST", "/v1/tables/{name}/columns/delete", "tables", advice="send a JSON list of their names"
)
DELETE_TABLE = Route(
    "DELETE",
    "/v1/tables/{name}",
    "tables",
    writes=True,
    advice="it removes the whole table; for some rows, POST to /v1/tables/{name}/delete",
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
    """Give the form of a v2 route whose path names a version of the model."""
    return route._replace(path=route.path.replace("{name}", "{name}/versions/{version}"))


ROUTES = [each for each in globals().values() if isinstance(each, Route)]
ROUTES += map(with_version, (V2_MODEL, V2_MODEL_READY, V2_INFER))
