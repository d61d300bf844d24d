"""OpenAPI operations. Bodies are decoded outside pydantic, so FastAPI cannot infer them."""

from typing import Any

from fastapi import FastAPI

from tensorwire._core.dtypes import NAMES
from tensorwire._core.errors import CODES

from ...engine.plan_model import PlanModel
from ...formats import JSON, READABLE, WRITABLE
from ...ops.framework.declaration import Op
from ...ops.framework.reference import attribute_schemas
from . import multipart, problems

Json = dict[str, Any]

_BYTES = {"type": "string", "format": "binary"}
_TEXT = {"type": "string"}
_NULL, _NULL_AS_TEXT = {"type": "null"}, {"type": "string", "enum": ["null"]}
_NAME = {"type": "string", "pattern": "^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"}


def ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def record(**properties: Json) -> Json:
    return {"type": "object", "required": list(properties), "properties": properties}


_INTEGERS = {"type": "array", "items": {"type": "integer", "minimum": 0}}
_ENTRIES = {"type": "array", "items": {"type": ["number", "boolean", "string", "null"]}}
_IDS = NAMES_LIST = {"type": "array", "items": _TEXT}
_SIZES = {"type": "array", "items": {"type": ["integer", "null"]}, "description": "Null is ragged."}
_EXPLAINED_STEP = record(
    id=_TEXT,
    op=_TEXT,
    outputs={"type": "object", "additionalProperties": record(dtype=_TEXT, shape=_SIZES)},
    ms={"type": "number"},
    bytes={"type": "integer"},
    device=_TEXT,
    fused_with=_IDS,
)
_NOTES = {
    "reason": _TEXT | {"description": "Why its large result was not fused away."},
    "expr": _TEXT | {"description": "The part of an expression's text that it stands for."},
    "search": record(
        way={"enum": ["kept rows", "skipping blocks", "full scan"]},
        rows_read={"type": "integer"},
        rows_scored={"type": "integer"},
    ),
}
_FILTER = {"where": ref("Expression"), "params": {"type": "object"}}
_CLOSED = {"additionalProperties": False}
_CONSTANT = {"type": ["number", "boolean", "string", "array", "null"], "items": {}}
_NEW_VALUE = {"anyOf": [_CONSTANT, record(expr=ref("Expression")) | _CLOSED]}
_VALUES = {"type": "object", "additionalProperties": _NEW_VALUE}
_COMPONENTS = {
    "Expression": {
        "description": "Text on a table's columns, or a plan with one output and no params.",
        "anyOf": [_TEXT, ref("Plan")],
    },
    "Filter": {"type": "object", "properties": _FILTER, **_CLOSED},
    "Update": record(values=_VALUES, all_rows={"type": "boolean"}, **_FILTER)
    | {"required": ["values"], **_CLOSED},
    "Tensor": record(dtype={"enum": list(NAMES.values())}, shape=_INTEGERS, data=_ENTRIES),
    "Ragged": record(values=ref("Tensor"), offsets=_INTEGERS),
    "Value": {
        "description": "A tensor, a ragged value, or plain nested lists.",
        "anyOf": [
            ref("Tensor"),
            ref("Ragged"),
            {"type": "array", "items": {}},
            {"type": ["number", "string"]},
        ],
    },
    "Values": {"type": "object", "additionalProperties": ref("Value")},
    "Result": {"anyOf": [ref("Tensor"), ref("Ragged")]},
    "Results": {"type": "object", "additionalProperties": ref("Result")},
    "NestedResult": {
        "description": "Nested lists, or one entry for rank 0. NaN and the infinities are strings.",
        "anyOf": [{"type": "array", "items": ref("NestedResult")}, _ENTRIES["items"]],
    },
    "NestedResults": {"type": "object", "additionalProperties": ref("NestedResult")},
    "ExplainedStep": _EXPLAINED_STEP | {"properties": _EXPLAINED_STEP["properties"] | _NOTES},
    "Explanation": {
        "type": "object",
        "required": ["steps"],
        "properties": {"steps": {"type": "array", "items": ref("ExplainedStep")}, "not_run": _IDS},
    },
    "Problem": record(
        title=_TEXT,
        status={"type": "integer"},
        code={"enum": [code for code, (status, _) in CODES.items() if status]},
        detail=_TEXT,
    ),
}
# As a media type of its own, it would join the union that a typed client has for every reply.
_JSON_OPTIONS = (
    "With `Accept: application/json; shape=nested`, each output is plain nested lists: see the "
    "schema NestedResults. `; int64=string` gives 64-bit integers as strings, in either shape."
)
_PROBLEM = {
    "description": "What went wrong, and how to fix it.",
    "content": {problems.MEDIA_TYPE: {"schema": ref("Problem")}},
}


def _in_every_format(outputs: Json) -> Json:
    """Each format holds the same outputs. A typed client takes the union of all their schemas."""
    return {each.media_type: {"schema": outputs} for each in WRITABLE}


RESULTS = _in_every_format(ref("Results"))
EXPLANATION = {JSON.media_type: {"schema": ref("Explanation")}}
EXAMPLE_PLAN = {
    "steps": [
        {"id": "best", "op": "topk", "inputs": {"x": "scores"}, "attrs": {"k": 2}},
        {"id": "total", "op": "sum", "inputs": {"x": "best.values"}, "attrs": {"axis": 1}},
    ],
    "outputs": {"total": "total"},
}


def add_components(app: FastAPI) -> None:
    generate = app.openapi

    def openapi() -> Json:
        document = generate()
        plan = PlanModel.model_json_schema(ref_template="#/components/schemas/{model}")
        for model in (plan, *plan["$defs"].values()):
            for field in model["properties"].values():
                field.pop("default", None)  # openapi-typescript would make the field required.
        document["components"] = {
            "schemas": {**_COMPONENTS, **plan.pop("$defs"), "Plan": plan},
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        }
        document["security"] = [{"key": []}, {}]
        return document

    app.openapi = openapi  # type: ignore[method-assign]


def for_method(method: str, operation: Json) -> Json:
    """With the statuses that follow from its route's method."""
    responses = dict(operation["responses"])
    if method == "DELETE":
        responses["204"] = {"description": responses.pop("200")["description"]}
    if method == "GET" and any(each["name"] == "If-None-Match" for each in operation["parameters"]):
        responses["304"] = {"description": "The caller has this version already."}
    return operation | {"responses": responses}


def operation(
    tag: str,
    name: str,
    summary: str,
    *parameters: Json,
    body: Json | None = None,
    result: Json | None = None,
) -> Json:
    """`body` and `result` map media types to their content; a result is JSON by default."""
    content = result or {JSON.media_type: {"schema": {}}}
    success = {"description": _JSON_OPTIONS if len(content) > 1 else "Done.", "content": content}
    return {
        "tags": [tag],
        "operationId": name,
        "summary": summary,
        "parameters": list(parameters),
        "responses": {"200": success, "4XX": _PROBLEM, "5XX": _PROBLEM},
        **({"requestBody": {"content": body}} if body else {}),
    }


def name_in_path(example: str, schema: Json = _NAME) -> Json:
    return {"name": "name", "in": "path", "required": True, "schema": schema, "example": example}


def text_in(place: str, name: str, description: str) -> Json:
    return {"name": name, "in": place, "schema": _TEXT, "description": description}


def json_body(schema: Json, example: Any) -> Json:
    return {JSON.media_type: {"schema": schema, "example": example}}


def tensors(example: Json, schema: Json | None = None, parts: Json | None = None) -> Json:
    """A body in any format, with JSON first so that the example can be tried from /docs."""
    form = {"properties": parts} if parts else {"additionalProperties": _BYTES}
    return {
        **json_body(schema or ref("Values"), example),
        multipart.MEDIA_TYPE: {"schema": {"type": "object", **form}},
        **{kind: {"schema": _BYTES} for kind in READABLE if kind != JSON.media_type},
    }


def op_operation(op: Op) -> Json:
    parameters = [_attribute(op, name, schema) for name, schema in attribute_schemas(op).items()]
    for name in op.inputs:
        other = "To take it from elsewhere: a name in the body, @table.column, or a JSON literal."
        parameters.append(text_in("query", name, f"{op.argument_docs[name]} {other}"))
    is_variadic = any(each.variadic for each in op.inputs.values())
    values = None if is_variadic else dict.fromkeys(op.inputs, ref("Value"))
    files = {
        name: {"type": "array", "items": _BYTES} if each.variadic else _BYTES
        for name, each in op.inputs.items()
    }
    body = tensors(op.example.inputs, values and {"type": "object", "properties": values}, files)
    # Generated clients name their classes after tags, so these do not follow the ops' purposes.
    tag = op.dialect or "ops"
    name = op.name.replace(".", "_")
    result = _in_every_format(_outputs(op))
    described = operation(tag, name, op.summary, *parameters, body=body, result=result)
    return described | {"description": op.description}


def _outputs(op: Op) -> Json:
    each = ref("Result" if op.output_kind == "Value" else op.output_kind)
    names = op.outputs({})
    if names is None:
        return {"type": "object", "description": "out0, out1, ...", "additionalProperties": each}
    variants = op.variants.outputs.values() if op.variants else ()
    always = [name for name in names if all(name in variant for variant in variants)]
    return record(**dict.fromkeys(names, each)) | {"required": always}


def _attribute(op: Op, name: str, schema: Json) -> Json:
    declared = op.attributes.parameters[name]
    parameter = {
        "name": name,
        "in": "query",
        "required": declared.default is declared.empty,
        "description": op.argument_docs[name],
    }
    if "anyOf" in schema and declared.default is not None:
        # Clients leave a null out of the query, which would mean the default.
        schema = schema | {"anyOf": [_NULL_AS_TEXT if s == _NULL else s for s in schema["anyOf"]]}
    given = op.example.attributes
    return parameter | {"schema": schema} | ({"example": given[name]} if name in given else {})
