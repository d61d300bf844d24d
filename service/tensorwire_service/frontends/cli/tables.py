"""`tensorwire tables`."""

import argparse
import sys
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, DownloadColumn, Progress, TimeElapsedColumn

from tensorwire import TableInfo

from .common import add_target, connect


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "tables", help="store, list or remove tables", description="Store, list or remove tables."
    )
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    put = actions.add_parser("put", help="store a file as a table, or replace it")
    put.add_argument("name", metavar="NAME")
    put.add_argument("file", metavar="FILE", type=Path, help="npy, npz, safetensors, Arrow, ...")
    put.add_argument("--columns", metavar="A,B", help="keep only these (default: all numeric ones)")
    ls = actions.add_parser("ls", help="describe every table, or one")
    ls.add_argument("name", metavar="NAME", nargs="?")
    rm = actions.add_parser("rm", help="remove a table")
    rm.add_argument("name", metavar="NAME")
    for action in (put, rm):
        action.add_argument("--if-match", metavar="VERSION", help="only if it has this version")
    for action, command in ((put, _put), (ls, _ls), (rm, _rm)):
        add_target(action)
        action.set_defaults(command=command)


def _put(options: argparse.Namespace) -> None:
    size = options.file.stat().st_size
    columns = options.columns.split(",") if options.columns else None
    parts = (BarColumn(), DownloadColumn(), TimeElapsedColumn())
    with connect(options) as tw, Progress(*parts, console=Console(file=sys.stderr)) as bar:
        task = bar.add_task("", total=size)
        table = tw.tables.put(
            options.name,
            options.file,
            columns=columns,
            if_match=options.if_match,
            progress=lambda done: bar.update(task, completed=min(done, size)),
        )
        bar.update(task, completed=size)
    _show(table)


def _ls(options: argparse.Namespace) -> None:
    with connect(options) as tw:
        tables = [tw.tables.get(options.name)] if options.name else tw.tables.list()
    for table in tables:
        _show(table)
    if not tables:
        print("There are no tables.", file=sys.stderr)


def _rm(options: argparse.Namespace) -> None:
    with connect(options) as tw:
        tw.tables.delete(options.name, if_match=options.if_match)
    print(f"Removed {options.name}.")


def _show(table: TableInfo) -> None:
    print(table.error or f"{table.name}  {decimal(table.nbytes)}  version {table.version}")
    for name, column in table.columns.items():
        print(f"  {name}: {column.dtype} {str(column.shape).replace('None', 'ragged')}")
    for name, reason in table.skipped.items():
        print(f"  skipped {name}: {reason}")
