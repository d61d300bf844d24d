"""`tensorwire pipelines`."""

import argparse
import json
import sys
from typing import Any

from .common import add_target, connect


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "pipelines",
        help="store, list or remove pipelines",
        description="Store, list or remove the plans that are run by name.",
    )
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    put = actions.add_parser("put", help="check a plan and store it, or replace it")
    put.add_argument("name", metavar="NAME")
    put.add_argument("file", metavar="PLAN.json")
    ls = actions.add_parser("ls", help="name every pipeline, or print the plan of one")
    ls.add_argument("name", metavar="NAME", nargs="?")
    rm = actions.add_parser("rm", help="remove a pipeline")
    rm.add_argument("name", metavar="NAME")
    for action, command in ((put, _put), (ls, _ls), (rm, _rm)):
        add_target(action)
        action.set_defaults(command=command)


def _put(options: argparse.Namespace) -> None:
    from .calls import plan_in_file

    document = plan_in_file(options.file)
    with connect(options) as tw:
        tw.pipelines.put(options.name, document)
    print(f"Stored {options.name}.")


def _ls(options: argparse.Namespace) -> None:
    with connect(options) as tw:
        if options.name is not None:
            print(json.dumps(tw.pipelines.get(options.name), indent=2))
        elif names := tw.pipelines.list():
            print(*names, sep="\n")
        else:
            print("There are no pipelines.", file=sys.stderr)


def _rm(options: argparse.Namespace) -> None:
    with connect(options) as tw:
        tw.pipelines.delete(options.name)
    print(f"Removed {options.name}.")
