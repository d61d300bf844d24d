"""Each call as an HTTP request and a reader for its reply. Nothing here touches the network."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import starmap
from typing import Any, Generic, TypeVar
from urllib.parse import quote

from ._core.arguments import (
    UNTYPED_SOURCE,
    Progress,
    Written,
    operands,
    plain,
    plan_arguments,
)
from ._core.errors import about, error, invalid_input, label
from ._core.formats import Chunks, messages
from ._core.info import checked_name
from ._core.nulls import Datum
from ._core.upload import Upload, multipart
from ._core.values import ColumnName, Several, Value, as_value, is_untyped_floats
from ._explanation import Explanation
from ._op_as_plan import as_plan, has_expression
from ._pipeline import PlanLike, origins_of, plan_text
from ._transport.messages import Body, Outgoing, Sink

T = TypeVar("T")
Query = list[tuple[str, str]]

_JOIN_BELOW = 1 << 16
_LONGEST_QUERY_PLAN = 2000
_LONGEST_QUERY_LITERAL = 1000
_LONGEST_TARGET = 60_000
# These are JSON literals, the multipart name of a plan, and safetensors' own key.
_RESERVED_KEYS = {"NaN", "Infinity", "true", "false", "null", "plan", "__metadata__"}
# These attributes may be any text.
_FILLS = frozenset({"fill", "padding_value", "value"})


@dataclass
class Request(Generic[T]):
    method: str
    path: str
    read: Callable[[memoryview], T]
    query: Query = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)
    body: Body | None = None
    # A repeatable request is harmless to send again, even if the server has acted on it.
    repeatable: bool = True
    # An error may name the steps of this plan.
    plan: PlanLike | str | None = None
    sink: Sink | None = None

    def outgoing(self) -> Outgoing:
        pairs = starmap(_escaped, self.query)
        target = f"{self.path}?{'&'.join(pairs)}" if self.query else self.path
        if len(target) > _LONGEST_TARGET:
            raise error("limit_exceeded", f"the query is over {_LONGEST_TARGET:,} characters long")
        return Outgoing(self.method, target, self.headers, self.body, self.sink)


@lru_cache(maxsize=256)  # Escaping is about an eighth of what a tiny call costs the client.
def _escaped(name: str, text: str) -> str:
    try:
        return f"{quote(name, safe='')}={quote(text, safe='@,')}"
    except UnicodeEncodeError:
        raise invalid_input(
            f"{label(name)} has a lone surrogate, which UTF-8 cannot hold"
        ) from None


def upload_body(upload: Upload, progress: Progress | None = None) -> Body:
    return Body(upload.pieces, upload.size, upload.reads_files, progress)


def _in_memory(chunks: Chunks) -> Body:
    size = sum(map(len, chunks))
    if size < _JOIN_BELOW:
        return Body([b"".join(chunks)].__iter__, size)
    return upload_body(Upload("", chunks))


def json_body(text: str) -> Body:
    return _in_memory([text.encode()])


def read_json(reply: memoryview) -> Any:
    return json.loads(bytes(reply))


def read_nothing(_: memoryview) -> None:
    return None


def _texts(attributes: Mapping[str, Any]) -> Query:
    values = ((name, plain(value)) for name, value in attributes.items())
    return [(name, v if isinstance(v, str) else json.dumps(v)) for name, v in values]


def _with_quoted_fills(attributes: Mapping[str, Any]) -> Mapping[str, Any]:
    """The server reads an attribute as JSON if it can, so the text "0" needs its quotes."""
    if _FILLS.isdisjoint(attributes):
        return attributes
    fills = {name: attributes[name] for name in _FILLS.intersection(attributes)}
    return {**attributes, **{n: json.dumps(v) for n, v in fills.items() if isinstance(v, str)}}


def _sources(inputs: Mapping[str, Any]) -> tuple[Query, dict[str, Datum]]:
    """Name every input's source in the query, so that the server never has to guess."""
    tensors: dict[str, Datum] = {}

    def source(operand: Any, key: str, *, weak: bool) -> str:
        if isinstance(operand, ColumnName):
            return str(operand)
        if weak and isinstance(operand, int | float):
            return json.dumps(operand)
        tensors[key] = value = as_value(operand)
        return UNTYPED_SOURCE + key if weak and is_untyped_floats(value) else key

    query = []
    for place, (name, given) in enumerate(operands(inputs).items()):
        key = _key_in_body(name, place)
        if isinstance(given, Several):
            text = ",".join(source(x, f"{key}[{i}]", weak=False) for i, x in enumerate(given))
        else:
            text = source(given, key, weak=True)
        query.append((name, text))
    return query, tensors


def _plan_sources(
    params: Mapping[str, Any] | None, keywords: Mapping[str, Any]
) -> tuple[Query, dict[str, Datum]]:
    """`$name` gives a parameter a source, as an input has, so that a string stays a string."""
    query, others = [], {}
    for name, given in plan_arguments(params, keywords).items():
        is_listed_parameter = name not in keywords and isinstance(given, list | tuple)
        is_literal = given is None or type(given) is str or is_listed_parameter
        if type(given) is Written:
            query.append((name, str(given)))
        elif is_literal and len(text := json.dumps(plain(given))) <= _LONGEST_QUERY_LITERAL:
            query.append((f"${name}", text))
        else:
            others[name] = given
    sources, tensors = _sources(others)
    return query + [(f"${name}", source) for name, source in sources], tensors


def _key_in_body(name: str, place: int) -> str:
    """Errors show an input's key, so the key is the input's name unless that is ambiguous."""
    if name.isidentifier() and name not in _RESERVED_KEYS:
        return name
    # Dots, commas, quotes and @ have a meaning in a source or a part's header.
    tamed = re.sub(r"[^\w -]", "_", name)
    return f"{tamed}#{place}"


def _compute(path: str, query: Query, tensors: Mapping[str, Datum]) -> Request[dict[str, Value]]:
    media_type, chunks = messages.write(tensors)
    headers = {"content-type": media_type, "accept": messages.ACCEPT}
    return Request("POST", path, messages.read, query, headers, _in_memory(chunks))


def run_op(
    op: str, inputs: Mapping[str, Any], attributes: Mapping[str, Any]
) -> Request[dict[str, Value]]:
    if has_expression(inputs):
        plan, supplied = as_plan(op, inputs, attributes)
        return run_plan(plan, None, supplied)
    with about(op):
        sources, tensors = _sources(inputs)
        return _compute(
            f"/v1/ops/{quote(op)}", _texts(_with_quoted_fills(attributes)) + sources, tensors
        )


def run_plan(
    plan: PlanLike | str, params: Mapping[str, Any] | None, inputs: Mapping[str, Any]
) -> Request[dict[str, Value]]:
    query, tensors = _plan_sources(params, inputs)
    if isinstance(plan, str):
        return _compute(_pipeline_path(plan), query, tensors)
    text = plan_text(plan)
    if len(text) <= _LONGEST_QUERY_PLAN:
        request = _compute("/v1/run", [*query, ("plan", text)], tensors)
    else:
        request = _compute("/v1/run", query, {})
        parts = {name: messages.write({name: value})[1] for name, value in tensors.items()}
        parts = {"plan": [text.encode()], **parts}
        fields = ((f'form-data; name="{name}"', chunks) for name, chunks in parts.items())
        form = multipart("multipart/form-data", fields)
        request.headers["content-type"], request.body = form.content_type, upload_body(form)
    request.plan = plan
    return request


def explain_plan(
    plan: PlanLike | str, params: Mapping[str, Any] | None, inputs: Mapping[str, Any]
) -> Request[Explanation]:
    def read(reply: memoryview) -> Explanation:
        return Explanation(read_json(reply), origins_of(plan))

    run = run_plan(plan, params, inputs)
    path = f"{run.path}/explain" if isinstance(plan, str) else "/v1/explain"
    headers = run.headers | {"accept": "application/json"}
    return Request("POST", path, read, run.query, headers, run.body, plan=plan)


def info() -> Request[dict[str, Any]]:
    return Request("GET", "/v1/info", read_json)


def _pipeline_path(name: str) -> str:
    return f"/v1/pipelines/{checked_name(name, 'pipeline')}"


def put_pipeline(name: str, plan: PlanLike) -> Request[None]:
    headers = {"content-type": "application/json"}
    path, body = _pipeline_path(name), json_body(plan_text(plan))
    # A repeat could undo another writer's put or delete.
    return Request("PUT", path, read_nothing, [], headers, body, repeatable=False, plan=plan)


def get_pipeline(name: str) -> Request[dict[str, Any]]:
    return Request("GET", _pipeline_path(name), read_json)


def list_pipelines() -> Request[list[str]]:
    return Request("GET", "/v1/pipelines", lambda r: [p["name"] for p in read_json(r)["pipelines"]])


def delete_pipeline(name: str) -> Request[None]:
    return Request("DELETE", _pipeline_path(name), read_nothing, repeatable=False)
