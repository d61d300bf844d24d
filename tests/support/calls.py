"""Calls of any op, right and wrong, made from its declaration alone."""

import numpy as np

from tensorwire import Ragged

_DTYPES = ["float32", "float32", "int64", "float64", "float16", "uint8", "bool"]
_SIZES = [2, 3, 1, 2, 4, 0]


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _value(rng, dtype, batch, lengths, element):
    """Its sizes come from a few that the call's inputs share, so that they often fit."""
    steps, other = max(lengths, default=2), _pick(rng, _SIZES)

    def filled(*shape):
        return np.asarray(rng.integers(0, _pick(rng, [1, 2, 2, 4]), shape)).astype(dtype)

    if rng.random() < 0.3:
        lengths = _pick(
            rng, [lengths, lengths, [steps] * batch, [1] * batch, [other], lengths[::-1]]
        )
        return Ragged.from_lengths(
            filled(sum(lengths), *_pick(rng, [element, element, ()])), lengths
        )
    full = (batch, steps, *element)
    shapes = [full, full, full[:2], full[:1], full[:1], full[1:], full[::-1], (batch, 1), ()]
    return filled(*_pick(rng, [*shapes, (batch, other), (other,), (other, full[-1]), (1, other)]))


def _attribute(rng, schema):
    if "anyOf" in schema:
        return _attribute(rng, _pick(rng, [each for each in schema["anyOf"] if "enum" not in each]))
    if "enum" in schema or "const" in schema:
        return _pick(rng, schema.get("enum") or [schema["const"]])
    lowest, highest = schema.get("minimum", -2), schema.get("maximum", 3)
    choices = {
        "null": [None],
        "string": ["1", "word"],
        "boolean": [True, False],
        "number": [0, 1, -1, 0.5],
        "array": [[-1], [2, -1], [], [0, 3], [-1, -1], [0, 1], [2, 0], [2, 3]],
        "integer": [n for n in (0, 1, 1, 2, 3, -1, -2) if lowest <= n <= highest],
    }
    return _pick(rng, choices[schema["type"]])


def random_call(rng, op, schemas):
    """Inputs and attributes. `schemas` has each attribute's JSON schema."""
    batch = _pick(rng, _SIZES)
    lengths = [_pick(rng, _SIZES) for _ in range(batch)]
    element = tuple(_pick(rng, _SIZES) for _ in range(_pick(rng, [0, 0, 1, 1, 2])))
    inputs = {}
    for name, slot in op.inputs.items():
        usual = (
            "int64" if name in op.integer_inputs else "bool" if name in op.boolean_inputs else ""
        )
        dtype = usual if usual and rng.random() < 0.8 else _pick(rng, _DTYPES)
        value = _value(rng, dtype, batch, lengths, element)
        if slot.variadic:
            inputs[name] = [
                value,
                _pick(rng, [value, _value(rng, "int64", batch, lengths, element)]),
            ]
        elif slot.required or rng.random() < 0.4:
            inputs[name] = _pick(rng, [1, 0.5, -300]) if rng.random() < 0.07 else value
    attributes = {
        name: _attribute(rng, schemas[name])
        for name, parameter in op.attributes.parameters.items()
        if parameter.default is parameter.empty or rng.random() < 0.5
    }
    return inputs, attributes
