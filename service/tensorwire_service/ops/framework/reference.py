"""Describes an op for the reference, OpenAPI and the command line."""

import json
from typing import Any

from .declaration import Op

_INPUT_KINDS = {
    "tensor": "tensor",
    "ragged": "ragged, or rank 2 or more",
    "value": "tensor or ragged",
    "operand": "tensor, ragged or number",
    "tensors": "tensors",
    "values": "tensors or ragged values",
}


def as_text(attribute: Any) -> str:
    return attribute if isinstance(attribute, str) else json.dumps(attribute, separators=(",", ":"))


def signature(op: Op) -> str:
    inputs = [
        n + ("..." if x.variadic else "" if x.required else "?") for n, x in op.inputs.items()
    ]
    attributes = [
        name if each.default is each.empty else f"{name}={as_text(each.default)}"
        for name, each in op.attributes.parameters.items()
    ]
    arguments = "; ".join(", ".join(group) for group in (inputs, attributes) if group)
    return f"{op.name}({arguments}) -> {', '.join(op.outputs({}) or ['out0, out1, ...'])}"


def attribute_schemas(op: Op) -> dict[str, dict[str, Any]]:
    properties = op.attributes.model.model_json_schema()["properties"]
    return {n: {k: v for k, v in each.items() if k != "title"} for n, each in properties.items()}


def argument_rows(op: Op) -> list[tuple[str, str, str]]:
    """Each argument's name, type and meaning."""
    kinds = {name: _INPUT_KINDS[each.kind] for name, each in op.inputs.items()}
    kinds |= {name: _type_of(schema) for name, schema in attribute_schemas(op).items()}
    return [(name, kind, op.argument_docs[name]) for name, kind in kinds.items()]


def _type_of(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return " or ".join(_type_of(each) for each in schema["anyOf"] if "enum" not in each)
    if "enum" in schema or "const" in schema:
        return ", ".join(map(as_text, schema.get("enum", [schema.get("const")])))
    return (
        f"list of {schema['items']['type']}s" if schema["type"] == "array" else str(schema["type"])
    )


def example_query(op: Op) -> str:
    pairs = [f"{name}={as_text(value)}" for name, value in op.example.attributes.items()]
    return f"?{'&'.join(pairs)}" if pairs else ""


def summary(op: Op) -> dict[str, Any]:
    """An entry of `GET /v1/ops`."""
    return {
        "name": op.name,
        "group": op.group,
        "summary": op.summary,
        "signature": signature(op),
        "inputs": [
            {"name": each.name, "kind": each.kind, "required": each.required}
            for each in op.inputs.values()
        ],
        "attributes": attribute_schemas(op),
        "outputs": op.outputs({}),
    }
