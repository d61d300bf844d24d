"""`tensorwire ops`."""

import argparse
import textwrap
from typing import Any

_WIDTH = 100


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "ops", help="list the ops, or explain one", description="List the ops, or explain one."
    )
    parser.add_argument("op", nargs="?", metavar="OP")
    parser.set_defaults(command=_ops)


def _ops(options: argparse.Namespace) -> None:
    from ...ops.catalog import OPS, find_op
    from ...ops.framework.reference import argument_rows, as_text, signature

    if options.op is None:
        width, group_width = max(map(len, OPS)), max(len(op.group) for op in OPS.values())
        for name, op in OPS.items():
            summary = f"Another name for {op.alias_of}." if op.alias_of else op.summary
            print(f"{name:{width}}  {op.group:{group_width}}  {summary.replace('`', '')}")
        return
    op = find_op(options.op)
    print(f"{signature(op)}\n\n{op.description}\n")
    for name, kind, meaning in argument_rows(op):
        line = f"{name} ({kind}): {meaning}"
        print(textwrap.fill(line, _WIDTH, initial_indent="  ", subsequent_indent="      "))
    inputs = op.example.inputs
    if variadic := next((name for name, each in op.inputs.items() if each.variadic), None):
        inputs = {variadic: list(inputs.values())}
    argv = [
        f"'{name}={as_text(value)}'" for name, value in {**inputs, **op.example.attributes}.items()
    ]
    print(f"\nExample:\n  tensorwire run {op.name} {' '.join(argv)}")
