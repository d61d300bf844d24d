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
from tensorwire._core.errors import invalid_input
from tensorwire._core.upload import table_upload

from .common import add_target, connect


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "tables",
        help="store, change, list or remove tables",
        description="Store, change, list or remove tables.",
    )
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    put = actions.add_parser("put", help="store files as a table, or replace it")
    upsert = actions.add_parser("upsert", help="change or add the rows that files hold")
    for action in (put, upsert):
        action.add_argument("name", metavar="NAME")
        action.add_argument(
            "files",
            metavar="FILE",
            type=Path,
            nargs="+",
            help="Parquet, Arrow, npy, npz, safetensors or JSON; or several of them, or a folder",
        )
    put.add_argument("--columns", metavar="A,B", help="keep only these (default: all that it can)")
    put.add_argument("--key", metavar="COLUMN", help="the column of unique ids; '' removes the key")
    put.add_argument("--ragged", metavar="A,B", help="columns whose lists may differ in length")
    delete_rows = actions.add_parser("delete-rows", help="remove the rows with some keys")
    delete_rows.add_argument("name", metavar="NAME")
    delete_rows.add_argument("keys", metavar="KEY", nargs="*")
    delete_rows.add_argument("--file", metavar="FILE", type=Path, help="a file that has the keys")
    ls = actions.add_parser("ls", help="describe every table, or one")
    ls.add_argument("name", metavar="NAME", nargs="?")
    rm = actions.add_parser("rm", help="remove a table")
    rm.add_argument("name", metavar="NAME")
    for action in (put, upsert, delete_rows, rm):
        action.add_argument("--if-match", metavar="VERSION", help="only if it has this version")
    handlers = {put: _put, upsert: _upsert, delete_rows: _delete_rows, ls: _ls, rm: _rm}
    for action, command in handlers.items():
        add_target(action)
        action.set_defaults(command=command)


def _data(files: list[Path]) -> Path | list[Path]:
    return files[0] if len(files) == 1 else files


def _put(options: argparse.Namespace) -> None:
    data = _data(options.files)
    ragged = None if options.ragged is None else list(filter(None, options.ragged.split(",")))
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
            key=options.key,
            ragged=ragged,
            if_match=options.if_match,
            progress=lambda done: bar.update(task, completed=min(done, size)),
        )
        bar.update(task, completed=size)
    _show(table)
    for warning in caught:
        print(f"warning: {warning.message}", file=sys.stderr)


def _upsert(options: argparse.Namespace) -> None:
    with connect(options) as tw:
        _show(tw.tables.upsert(options.name, _data(options.files), if_match=options.if_match))


def _delete_rows(options: argparse.Namespace) -> None:
    if bool(options.keys) == bool(options.file):
        raise invalid_input("give either the keys or --file")
    with connect(options) as tw:
        keys = options.keys or options.file
        _show(tw.tables.delete_rows(options.name, keys, if_match=options.if_match))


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
    rows = f"  {table.rows:,} rows by {table.key}" if table.key else ""
    print(table.error or f"{table.name}  {decimal(table.nbytes)}{rows}  version {table.version}")
    for name, column in table.columns.items():
        print(f"  {name}: {column.dtype} {str(column.shape).replace('None', 'ragged')}")
    for name, reason in table.skipped.items():
        print(f"  skipped {name}: {reason}")
