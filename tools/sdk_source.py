"""The source of the SDK's typed methods."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from inspect import Parameter
from itertools import takewhile
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from tensorwire_service.ops.catalog import OPS
from tensorwire_service.ops.framework.attributes import DTypeName
from tensorwire_service.ops.framework.declaration import Op

# Left as text, annotations keep their short names in `help`.
_IMPORTS = """
from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, overload

from numpy.typing import DTypeLike

from .._core.arguments import several
from .._core.dtypes import Tensor
from .._core.ragged import Ragged
from .._core.expressions import Input, Ref
from .._core.lazy import checked_condition
from .._references import Slices, StepInput
from .._core.values import DenseLike, Value
"""
_FRAMEWORKS = {"mxnet": "MXNet", "cntk": "CNTK", "paddle": "Paddle", "nd4j": "ND4J"}


def _bundles() -> list[Any]:
    return list(
        {op.returns: None for _, op in sorted(OPS.items()) if hasattr(op.returns, "_fields")}
    )


def results() -> str:
    lines = [
        '"""The results that have several parts."""',
        "from typing import Generic, NamedTuple, TypeVar",
        'V = TypeVar("V", covariant=True)',
    ]
    for bundle in _bundles():
        lines += [
            f"class {bundle.__name__}(NamedTuple, Generic[V]):",
            f'    """{bundle.__doc__}"""',
        ]
        lines += [f"    {field}: V" for field in bundle._fields]
    return "\n".join(lines)


def ops(flavour: str) -> str:
    """A module of methods, which are `sync`, `async` or add a step to a `pipeline`."""
    by_framework = defaultdict(list)
    for _, op in sorted(OPS.items()):
        by_framework[op.dialect].append(_method(op, flavour))
    core = by_framework.pop("")
    outputs = ", outputs: tuple[str, ...] = ()" if flavour == "pipeline" else ""
    lines = [
        '# mypy: disable-error-code="no-any-return"',
        '"""A method for each op."""',
        _IMPORTS,
        f"from .results import {', '.join(bundle.__name__ for bundle in _bundles())}",
        "class Ops:",
        f"    {'async ' * (flavour == 'async')}def _call(self, op: str, inputs: Mapping[str, Any], "
        f"attributes: Mapping[str, Any], bundle: Any = None{outputs}) -> Any:",
        "        raise NotImplementedError",
    ]
    for name in by_framework:
        title = _FRAMEWORKS.get(name, name.title())
        lines += [
            "    @property",
            f"    def {name}(self) -> {title}Ops:",
            f'        """Ops with {title}\'s names, defaults and result dtypes."""',
            f"        return {title}Ops(self)",
        ]
    lines += core
    for name, methods in by_framework.items():
        lines += [
            f"class {_FRAMEWORKS.get(name, name.title())}Ops:",
            "    def __init__(self, ops: Ops) -> None:",
            "        self._call = ops._call",
            *methods,
        ]
    return "\n".join(lines)


def functions() -> str:
    """The module `tensorwire.ops`."""
    names = sorted({op.dialect or name for name, op in OPS.items()})
    lines = [
        '"""Each op as a function that gives an expression, for any `Pipeline` to run."""',
        "from ._lazy_ops import LazyOps",
        "_ops = LazyOps()",
    ]
    return "\n".join([*lines, *(f"{name} = _ops.{name}" for name in names)])


def _method(op: Op, flavour: str) -> str:
    building = flavour == "pipeline"
    anything = "StepInput" if building else "Input"

    def head(inputs: str, returns: str, chosen: tuple[Any, ...] = (), by_name: bool = False) -> str:
        parameters = ", ".join(_parameters(op, inputs, building, chosen, by_name))
        name = op.name.rpartition(".")[2]
        return f"{'async ' * (flavour == 'async')}def {name}(self, {parameters}) -> {returns}:"

    part = "Ref" if building else op.output_kind
    widest = _result_type(op, part, building)
    overloads = []
    if op.variants:
        groups = defaultdict(list)
        for choice, names in op.variants.outputs.items():
            groups[widest if len(names) > 1 else part].append(choice)
        for returns, group in groups.items():
            overloads.append(head(anything, returns, tuple(group)))
            if _must_follow_defaults(op, group):
                overloads.append(head(anything, returns, tuple(group), by_name=True))
        widest = f"{part} | {widest}"
        overloads.append(head(anything, widest))
    elif part == "Value" and not op.ragged_from_dense:
        overloads = [
            head("DenseLike", _result_type(op, "Tensor", building)),
            head(anything, widest),
        ]
    body = f'"""{op.doc}\n"""\nreturn {"await " * (flavour == "async")}{_call(op, building)}'
    source = "".join(f"@overload\n{each} ...\n" for each in overloads)
    source += f"{head(anything, widest)}\n{textwrap.indent(body, '    ')}"
    return textwrap.indent(source, "    ")


def _result_type(op: Op, part: str, building: bool) -> str:
    if get_origin(op.returns) is list:
        return "Slices" if building else f"Sequence[{part}]"
    return f"{op.returns.__name__}[{part}]" if hasattr(op.returns, "_fields") else part


def _must_follow_defaults(op: Op, chosen: Sequence[Any]) -> bool:
    """Whether an overload needs its variant's attribute, and those before that have defaults."""
    parameters = op.attributes.parameters
    earlier = takewhile(lambda name: name != op.variants.attribute, parameters)
    has_defaults = any(parameters[name].default is not Parameter.empty for name in earlier)
    return has_defaults and parameters[op.variants.attribute].default not in chosen


def _parameters(
    op: Op, inputs: str, building: bool, chosen: tuple[Any, ...], by_name: bool
) -> list[str]:
    """A core op's optional attributes are keywords; a dialect's stand in the framework's order.

    An overload for the `chosen` variants takes that attribute `by_name`, or else by position.
    """
    positional, keywords = [], []
    for name, declared in op.inputs.items():
        if declared.variadic:
            positional += [f"{name}: Sequence[{inputs}] | {inputs}", f"*more: {inputs}"]
        elif inputs == "DenseLike" and name in op.ragged_if_given:
            positional.append(f"{name}: None = None")
        elif op.input_aliases or not declared.required:
            positional.append(f"{name}: {inputs} | None = None")
        else:
            positional.append(f"{name}: {inputs}")
    drops_defaults = chosen and not by_name and _must_follow_defaults(op, chosen)
    for name, parameter in op.attributes.parameters.items():
        kind, default = _spelled(parameter.annotation, building), parameter.default
        chooses = op.variants and name == op.variants.attribute
        if chooses and chosen:
            kind = f"Literal[{', '.join(map(repr, chosen))}]"
            default = default if default in chosen else Parameter.empty
        elif building and not chooses:
            kind = kind.replace(" | None", "") + " | Ref" + " | None" * kind.endswith("None")
        if drops_defaults:
            default, drops_defaults = Parameter.empty, not chooses
        if default is Parameter.empty:
            spelled, is_keyword = f"{name}: {kind}", " = " in positional[-1]
        else:
            spelled, is_keyword = f"{name}: {kind} = {default!r}", not op.dialect or bool(keywords)
        (keywords if is_keyword else positional).append(spelled)
    keywords += [f"{alias}: {inputs} | None = None" for alias in op.input_aliases]
    needs_star = keywords and not positional[-1].startswith("*")
    return [*positional, *["*"] * bool(needs_star), *keywords]


def _spelled(annotation: Any, building: bool) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation == DTypeName:
        return "DTypeLike"
    if origin is Annotated:
        return _spelled(arguments[0], building)
    if origin in (Union, UnionType):
        return " | ".join(_spelled(each, building) for each in arguments)
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, arguments))}]"
    if origin is list:
        return f"Sequence[{_spelled(arguments[0], building)}{' | Ref' * building}]"
    return "None" if annotation is NoneType else annotation.__name__


def _call(op: Op, building: bool) -> str:
    values = {n: f"several({n}, more)" if each.variadic else n for n, each in op.inputs.items()}
    values |= {alias: alias for alias in op.input_aliases}
    conditions = [name for name in op.boolean_inputs if building or name == "where"]
    values |= {name: f"checked_condition({name})" for name in conditions}
    arguments = [
        repr(op.name),
        "{" + ", ".join(f"{name!r}: {value}" for name, value in values.items()) + "}",
        "{" + ", ".join(f"{name!r}: {name}" for name in op.attributes.parameters) + "}",
    ]
    if get_origin(op.returns) is list:
        arguments.append("list")
    elif hasattr(op.returns, "_fields"):
        arguments.append(op.returns.__name__)
        if building and op.variants:
            several = next(choice for choice, n in op.variants.outputs.items() if len(n) > 1)
            test = f"{op.variants.attribute} {'is' if type(several) is bool else '=='} {several!r}"
            arguments.append(f"{op.returns._fields} if {test} else ()")
        elif building:
            arguments.append(repr(op.returns._fields))
    return f"self._call({', '.join(arguments)})"
