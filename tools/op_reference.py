"""The op reference, with each example's real result."""

import json
import textwrap
from itertools import groupby

from tensorwire._core.expressions import NUMPY_FUNCTIONS
from tensorwire._core.values import Several, describe
from tensorwire_service import Embedded
from tensorwire_service.formats.json import to_value
from tensorwire_service.ops.catalog import OPS
from tensorwire_service.ops.framework.declaration import Op
from tensorwire_service.ops.framework.reference import argument_rows, example_query, signature

_INTRODUCTION = """\
<!-- Written by `make generate`. Do not edit. -->
# Op reference

Inputs stand before the `;` and attributes after it. `x?` is optional, and `xs...` is any number
of tensors. [Values](values.md) has the rules that all ops share, and [porting](porting.md) maps
other frameworks' calls to these.
"""


def page() -> str:
    ops = [op for op in OPS.values() if not op.alias_of]
    contents, sections = ["| Purpose | Ops |", "| --- | --- |"], []
    with Embedded() as tw:
        for group, members in groupby(ops, lambda op: op.group):
            links = []
            sections.append(f"\n## {group}")
            for op in members:
                links.append(f"[{op.name}](#{op.name.lower().replace('.', '')})")
                sections.append(_section(op, tw))
            contents.append(f"| {group} | {', '.join(links)} |")
    return "\n".join([_INTRODUCTION, *contents, *sections, _numpy_functions()])


def _numpy_functions() -> str:
    def title(function) -> str:
        return f"`{'linalg.' * ('linalg' in function.__module__)}{function.__name__}`"

    names = textwrap.fill(", ".join(sorted(set(map(title, NUMPY_FUNCTIONS)))), 100)
    return f"\n## NumPy's functions\n\nThese work [in a plan](plans.md#numpy):\n\n{names}.\n"


def _section(op: Op, tw: Embedded) -> str:
    aliases = [
        f"Also named `{other.name}`.\n" for other in OPS.values() if other.alias_of == op.name
    ]
    rows = [f"| `{name}` | {kind} | {meaning} |" for name, kind, meaning in argument_rows(op)]
    values = {name: to_value(data) for name, data in op.example.inputs.items()}
    variadic = {name: Several(values.values()) for name, each in op.inputs.items() if each.variadic}
    outputs = tw._run_op(op.name, variadic or values, op.example.attributes)
    results = [f"{name}: {describe(value)} {_nested(value)}" for name, value in outputs.items()]
    call = f"POST /v1/ops/{op.name}{example_query(op)}  {json.dumps(op.example.inputs)}"
    return "\n".join(
        [
            *(f"\n### {op.name}\n", f"`{signature(op)}`\n", f"{op.description}\n", *aliases),
            *("| argument | type | meaning |", "| --- | --- | --- |", *rows),
            *("\n```text", call, *results, "```"),
        ]
    )


def _nested(value) -> str:
    return json.dumps(value.tolist())
