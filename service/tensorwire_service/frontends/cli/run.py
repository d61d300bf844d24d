"""`tensorwire run`."""

import argparse
from pathlib import Path
from typing import Any

from .common import UsageError, add_target

_DETAILS = """\
Run an op, a plan file or a stored pipeline, in this process or on a server.

An argument is name=value. For an attribute or a plan's parameter, the value is as in a query.
For an input it is FILE, FILE:COLUMN, @table.column or a JSON literal; xs takes several, with
commas between. A FILE without a name is bound as a request's body would be.

examples:
  tensorwire run topk x=logits.npy k=5
  tensorwire run gather x=items.parquet:embedding 'indices=[0,2]' -o rows.npy
  tensorwire run recommend.json history=history.json k=20 --url http://127.0.0.1:8000
  tensorwire run recommend history=history.json --explain
"""


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        help="run an op or a plan",
        description=_DETAILS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("what", metavar="OP|PLAN.json")
    parser.add_argument("arguments", metavar="name=value", nargs="*", default=[])
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        type=Path,
        help="save as .json, .npy, .npz, .safetensors, .arrows, .arrow, .feather or .parquet; "
        "- prints JSON",
    )
    parser.add_argument(
        "--explain",
        action="store_true",
        help="print each step's shapes, time and memory, and what was fused, in place of results",
    )
    add_target(parser)
    parser.set_defaults(command=_run)


def _run(options: argparse.Namespace) -> None:
    from .calls import explain, run
    from .results import writer_for

    if not options.explain:
        write = writer_for(options.output)
        write(run(options))
    elif options.output is None:
        explain(options)
    else:
        raise UsageError("--explain gives no results, so it takes no --output")
