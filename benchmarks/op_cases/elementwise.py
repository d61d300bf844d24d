"""Arithmetic, comparisons, functions, casts, and chains of them."""

import numpy as np
import torch

from peers import Node, cast
from tensorwire import Pipeline

from .racing import DTYPES, FLOATS, MEDIUM, SHORT, as_float, race, tensor, tw, workload

_INTEGERS = DTYPES[2:]
# ONNX has these names for them, or none.
_FUNCTIONS = {
    **{
        op: op.title()
        for op in ("sqrt", "exp", "log", "tanh", "sigmoid", "sin", "cos", "tan", "erf")
    },
    **dict.fromkeys(("expm1", "log1p", "log2", "log10")),
    "arcsin": "Asin",
    "arccos": "Acos",
}


def _onnx_float(x: np.ndarray):
    return cast(x, np.float64) if x.dtype.kind == "i" else x


def binary(draw, op, onnx, second="tensor", widths=MEDIUM):
    x = draw.tensor(widths)
    shapes = {"tensor": x.shape, "row": x.shape[1:], "column": (len(x), 1), "number": ()}
    y = np.asarray(draw.values(*shapes[second]))
    if op in ("true_divide", "floor_divide", "remainder"):
        y = np.asarray(abs(y) + 1)
    if op == "power":
        x, y = abs(x), abs(y) % 4
    if op == "arctan2":
        return race(
            x,
            lambda: tw.arctan2(x, y),
            lambda: np.arctan2(x, y),
            lambda: torch.arctan2(as_float(x)(), as_float(y)()),
            digits=5,
        )
    if op.startswith("logical"):
        x = draw.mask(len(x) * x.itemsize, x.shape[1])
        y = draw.mask(*x.shape)
    left, operands = (lambda: tensor(x)), (x, y)
    if op == "true_divide":
        left, operands = as_float(x), (_onnx_float(x), _onnx_float(y))
    node = None
    if onnx == "NotEqual":
        node = Node("Not", Node("Equal", *operands))
    elif onnx and not (onnx == "Mod" and x.dtype.kind == "f"):  # Its float Mod is C's fmod.
        node = Node(onnx, *operands)
    theirs = getattr(torch, {"equal": "eq", "power": "pow"}.get(op, op))
    return race(
        x,
        lambda: getattr(tw, op)(x, y),
        lambda: getattr(np, op)(x, y),
        lambda: theirs(left(), tensor(y)),
        node,
        digits=5,
    )


def unary(draw, op, onnx):
    x = draw.tensor(MEDIUM)
    x = x // 100 if x.dtype.kind == "i" else x
    x = abs(x) + 1 if op in ("sqrt", "log", "log1p", "log2", "log10") else x
    x = np.tanh(x) if op in ("arcsin", "arccos") else x
    x = draw.mask(len(x) * x.itemsize, x.shape[1]) if op == "logical_not" else x
    gives_floats = op in _FUNCTIONS
    by_numpy = (lambda t: 1 / (1 + np.exp(-t))) if op == "sigmoid" else getattr(np, op, None)
    operand = as_float(x) if gives_floats else lambda: tensor(x)
    return race(
        x,
        lambda: getattr(tw, op)(x),
        by_numpy and (lambda: by_numpy(x)),
        lambda: getattr(torch, "bitwise_not" if op == "invert" else op)(operand()),
        onnx and Node(onnx, _onnx_float(x) if gives_floats else x),
        digits=5,
    )


def round_to_cents(draw):
    x = draw.tensor(MEDIUM)
    return race(
        x,
        lambda: tw.round(x, decimals=2),
        lambda: x.round(2),
        lambda: tensor(x).round(decimals=2),
        digits=5,
    )


def where(draw):
    x = draw.tensor(MEDIUM)
    y, mask = draw.values(*x.shape), draw.mask(*x.shape)
    return race(
        x,
        lambda: tw.where(mask, x, y),
        lambda: np.where(mask, x, y),
        lambda: torch.where(tensor(mask), tensor(x), tensor(y)),
        Node("Where", mask, x, y),
    )


def clip(draw):
    x = draw.tensor(MEDIUM)
    node = Node("Clip", x, x.dtype.type(-1), x.dtype.type(1))
    return race(
        x, lambda: tw.clip(x, -1, 1), lambda: x.clip(-1, 1), lambda: tensor(x).clip(-1, 1), node
    )


def astype(draw, dtype):
    x = draw.tensor(MEDIUM)
    return race(
        x,
        lambda: tw.astype(x, dtype),
        lambda: x.astype(dtype),
        lambda: tensor(x).to(getattr(torch, dtype)),
        cast(x, dtype),
    )


def scale_ragged(draw):
    x = draw.ragged(SHORT)
    scales, lengths = draw.values(len(x), 1, 1), np.diff(x.offsets)
    return race(
        x.values,
        lambda: tw.multiply(x, scales),
        lambda: x.values * scales[:, 0].repeat(lengths, 0),
        lambda: tensor(x.values) * tensor(scales[:, 0]).repeat_interleave(tensor(lengths), 0),
    )


def chain(draw, formula, graph):
    """`formula` takes a module with NumPy's names, and two operands."""
    x = draw.tensor(MEDIUM)
    y, p = draw.values(*x.shape), Pipeline()
    p.output(out=formula(p, p.input("x"), p.input("y")))
    return race(
        x,
        lambda: tw.run(p, x=x, y=y)["out"],
        lambda: formula(np, x, y),
        lambda: formula(torch, tensor(x), tensor(y)),
        graph(x, y, x.dtype.type),
        digits=5,
    )


FAMILIES = {
    "Arithmetic": {
        "add": workload(binary, "add", "Add"),
        "add a short row": workload(binary, "add", "Add", "row", SHORT),
        "subtract a row": workload(binary, "subtract", "Sub", "row"),
        "multiply by a number": workload(binary, "multiply", "Mul", "number"),
        "multiply by a column": workload(binary, "multiply", "Mul", "column"),
        "multiply each sequence": workload(scale_ragged),
        "true_divide": workload(binary, "true_divide", "Div"),
        "floor_divide": workload(binary, "floor_divide", None),
        "remainder": workload(binary, "remainder", "Mod"),
        "maximum": workload(binary, "maximum", "Max"),
        "minimum": workload(binary, "minimum", "Min"),
        "negative": workload(unary, "negative", "Neg"),
        "abs": workload(unary, "abs", "Abs"),
        "floor": workload(unary, "floor", "Floor", dtypes=FLOATS),
        "ceil": workload(unary, "ceil", "Ceil", dtypes=FLOATS),
        "round": workload(unary, "round", "Round", dtypes=FLOATS),
        "round to 2 places": workload(round_to_cents, dtypes=FLOATS),
        "sign": workload(unary, "sign", "Sign"),
    },
    "Functions": {
        **{
            op: workload(unary, op, onnx, dtypes=FLOATS if op.startswith("arc") else DTYPES)
            for op, onnx in _FUNCTIONS.items()
        },
        "arctan2": workload(binary, "arctan2", None),
        "power": workload(binary, "power", "Pow"),
    },
    "Comparisons and logic": {
        "equal": workload(binary, "equal", "Equal"),
        "not_equal": workload(binary, "not_equal", "NotEqual"),
        "less": workload(binary, "less", "Less"),
        "less_equal a number": workload(binary, "less_equal", "LessOrEqual", "number"),
        "greater a row": workload(binary, "greater", "Greater", "row"),
        "greater_equal": workload(binary, "greater_equal", "GreaterOrEqual"),
        "logical_and": workload(binary, "logical_and", "And", dtypes=DTYPES[:1]),
        "logical_or": workload(binary, "logical_or", "Or", dtypes=DTYPES[:1]),
        "logical_not": workload(unary, "logical_not", "Not", dtypes=DTYPES[:1]),
        "isnan": workload(unary, "isnan", "IsNaN", dtypes=FLOATS),
        "isinf": workload(unary, "isinf", "IsInf", dtypes=FLOATS),
        "isfinite": workload(unary, "isfinite", None, dtypes=FLOATS),
        **{
            op: workload(binary, op, None, dtypes=_INTEGERS)
            for op in ("bitwise_and", "bitwise_or", "bitwise_xor")
        },
        "invert": workload(unary, "invert", None, dtypes=_INTEGERS),
        "where": workload(where),
        "clip": workload(clip),
    },
    "Casts": {
        f"astype {to}": workload(astype, to, dtypes=[each for each in DTYPES if each != to])
        for to in ("float16", "float32", "float64", "int32")
    },
    "Chains of four": {
        "abs(x * 3 + y) - 2": workload(
            chain,
            lambda _, x, y: abs(x * 3 + y) - 2,
            lambda x, y, number: Node(
                "Sub", Node("Abs", Node("Add", Node("Mul", x, number(3)), y)), number(2)
            ),
        ),
        "tanh(x - y) * x + 1": workload(
            chain,
            lambda module, x, y: module.tanh(x - y) * x + 1,
            lambda x, y, number: Node(
                "Add", Node("Mul", Node("Tanh", Node("Sub", x, y)), x), number(1)
            ),
            dtypes=FLOATS,
        ),
    },
}
