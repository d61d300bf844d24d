"""`tensorwire tables`."""

import argparse
import sys
import warnings
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, DownloadColumn, Progress, TimeElapsedColumn

from tensorwire import TableInfo
from tensorwire._core.upload import table_upload

from .common import add_target, connect


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "tables", help="store, list or remove tables", description="Store, list or remove tables."
    )
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    put = actions.add_parser("put", help="store files as a table, or replace it")
    put.add_argument("name", metavar="NAME")
    put.add_argument(
        "files",
        metavar="FILE",
        type=Path,
        nargs="+",
        help="Parquet, Arrow, npy, npz, safetensors or JSON; several, or a folder, are its parts",
    )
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
    files: list[Path] = options.files
    data = files[0] if len(files) == 1 else files
    columns = options.columns.split(",") if options.columns else None
    size = table_upload(data, columns).size
    parts = (BarColumn(), DownloadColumn(), TimeElapsedColumn())
    with (
        connect(options) as tw,
        Progress(*parts, console=Console(file=sys.stderr)) as bar,
        warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught,
    ):
        task = bar.add_task("", total=size)
        table = tw.tables.put(
            options.name,
            data,
            columns=columns,
            if_match=options.if_match,
            progress=lambda done: bar.update(task, completed=min(done, size)),
        )
        bar.update(task, completed=size)
    _show(table)
    for warning in caught:
        print(f"warning: {warning.message}", file=sys.stderr)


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
