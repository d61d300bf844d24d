"""`tensorwire tables`."""

import argparse
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from tensorwire import TableInfo
from tensorwire._core.errors import invalid_input
from tensorwire._core.upload import table_upload
from tensorwire._core.upload.choosing import Choices, dtypes_in, names_in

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
        action.add_argument("--columns", metavar="A,B", help="keep only these (default: all)")
        action.add_argument("--drop", metavar="A,B", help="leave these columns out")
    put.add_argument("--dtypes", metavar="A:DTYPE,B:DTYPE", help="as in price:float32,tags:string")
    put.add_argument("--key", metavar="COLUMN", help="the column of unique ids; '' removes the key")
    put.add_argument("--ragged", metavar="A,B", help="columns whose lists may differ in length")
    delete_rows = actions.add_parser("delete-rows", help="remove the rows with some keys")
    delete_rows.add_argument("name", metavar="NAME")
    delete_rows.add_argument("keys", metavar="KEY", nargs="*")
    delete_rows.add_argument(
        "--file", metavar="FILE", type=Path, help="one key a line, or a table that has the key"
    )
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


@contextmanager
def _status(doing: str) -> Iterator[Callable[[str], None]]:
    """Show what is being done, and for how long. This gives a function that changes the text."""
    console = Console(file=sys.stderr)
    parts = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    if not console.is_terminal:
        print(f"{doing}...", file=sys.stderr)
    with Progress(*parts, console=console, transient=True, disable=not console.is_terminal) as line:
        task = line.add_task(doing, total=None)
        yield lambda text: line.update(task, description=text)


def _put_status(name: str, done: int, upload_bytes: int | None) -> str:
    """A file's size does not tell the table's, so only an upload can show a total."""
    if upload_bytes is None:
        return f"Storing {name}: {decimal(done)} written"
    if done < upload_bytes:
        return f"Sending {name}: {decimal(done)} of {decimal(upload_bytes)}"
    return f"The server is storing {name}"


def _put(options: argparse.Namespace) -> None:
    data = _data(options.files)
    upload_bytes = table_upload(data, Choices()).size if options.url else None
    with connect(options) as tw, _status(f"Storing {options.name}") as show:
        table = tw.tables.put(
            options.name,
            data,
            columns=names_in("columns", options.columns),
            drop=names_in("drop", options.drop),
            dtypes=dtypes_in(options.dtypes),
            key=options.key,
            ragged=names_in("ragged", options.ragged),
            if_match=options.if_match,
            progress=lambda done: show(_put_status(options.name, done, upload_bytes)),
        )
    _show(table)


def _upsert(options: argparse.Namespace) -> None:
    with connect(options) as tw, _status(f"Changing rows of {options.name}"):
        table = tw.tables.upsert(
            options.name,
            _data(options.files),
            columns=names_in("columns", options.columns),
            drop=names_in("drop", options.drop),
            if_match=options.if_match,
        )
    print(f"Inserted {_rows(table.inserted)} and updated {_rows(table.updated)}.")
    _show(table)


def _delete_rows(options: argparse.Namespace) -> None:
    from .key_files import row_keys_in

    if bool(options.keys) == bool(options.file):
        raise invalid_input("give either the keys or --file")
    given = row_keys_in(options.file) if options.file else nullcontext(options.keys)
    with given as keys, connect(options) as tw:
        table = tw.tables.delete_rows(options.name, keys, if_match=options.if_match)
    print(f"Deleted {_rows(table.deleted)}.")
    _show(table)


def _rows(count: int | None) -> str:
    return "1 row" if count == 1 else f"{count or 0:,} rows"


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
        print(f"  {_plain(name)}: {column.dtype} {str(column.shape).replace('None', 'ragged')}")
    for name, reason in table.skipped.items():
        print(f"  skipped {_plain(name)}: {reason}")


def _plain(name: str) -> str:
    return name if name.isprintable() else repr(name)
