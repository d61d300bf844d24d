"""`tensorwire tables`."""

import argparse
import sys
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from tensorwire import TableInfo
from tensorwire._core.errors import about, invalid_input
from tensorwire._core.upload import table_upload
from tensorwire._core.upload.choosing import Choices, dtypes_in, names_in

from .common import add_target, connect
from .table_display import counted_rows, show_rows, show_table, status

_FILES = "Parquet, Arrow, npy, npz, safetensors, JSON or JSON Lines; several of them, or a folder"
_UPDATE = """a JSON object, such as '{"price": 3, "sold": {"expr": "sold + 1"}}'"""
# Each option has a placeholder and its help.
_OPTIONS = {
    "columns": ("A,B", "only these columns (default: all)"),
    "drop": ("A,B", "leave these columns out"),
    "dtypes": ("A:DTYPE,B:DTYPE", "as in price:float32,tags:string"),
    "key": ("COLUMN", "the column of unique ids; '' removes the key"),
    "ragged": ("A,B", "columns whose lists may differ in length"),
    "where": ("TEXT", """only the rows that match, as in 'maker == "acme" and price < most'"""),
    "params": ("JSON", """the parameters of the expressions, as in '{"most": 20}'"""),
    "if-match": ("VERSION", "only if it has this version"),
}
_OF_FILES, _FILTER = ("columns", "drop", "dtypes", "if-match"), ("where", "params")


class _Once(argparse.Action):
    """By default the last of two filters would win, and match more rows than both do."""

    def __call__(self, parser: Any, options: Any, given: Any, flag: str | None = None) -> None:
        if getattr(options, self.dest) is not None:
            parser.error(f"{flag} is given twice")
        setattr(options, self.dest, given)


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "tables",
        help="store, change, show, export or remove tables",
        description="Store, change, show, export or remove tables.",
    )
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def add(name: str, command: Callable[..., None], summary: str, *options: str) -> Any:
        action = actions.add_parser(name, help=summary, description=summary)
        action.add_argument("name", metavar="NAME", nargs="?" if name == "ls" else None)
        for option in options:
            metavar, text = _OPTIONS[option]
            action.add_argument(f"--{option}", metavar=metavar, help=text, action=_Once)
        add_target(action)
        action.set_defaults(command=command)
        return action

    for action in (
        add("put", _put, "store files as a table, or replace it", *_OF_FILES, "key", "ragged"),
        add("upsert", _upsert, "change or add the rows that files hold", *_OF_FILES),
        add("add-columns", _add_columns, "add the columns that files hold", *_OF_FILES, "ragged"),
    ):
        action.add_argument("files", metavar="FILE", type=Path, nargs="+", help=_FILES)
    update = add("update", _update, "set columns in the rows that match", *_FILTER, "if-match")
    update.add_argument("values", metavar="VALUES", help=_UPDATE)
    update.add_argument("--all-rows", action="store_true", help="in place of --where")
    delete = add("delete-rows", _delete_rows, "remove rows by key or filter", *_FILTER, "if-match")
    delete.add_argument("keys", metavar="KEY", nargs="*")
    delete.add_argument(
        "--file", metavar="FILE", type=Path, help="one key a line, or a table that has the key"
    )
    drop = add("drop-columns", _drop_columns, "remove columns", "if-match")
    drop.add_argument("names", metavar="COLUMN", nargs="+")
    head = add("head", _head, "show the first rows", "columns", *_FILTER)
    head.add_argument("-n", "--limit", type=int, default=10, help="rows to show (default: 10)")
    head.add_argument("--offset", type=int, default=0, help="rows to skip first")
    export = add("export", _export, "stream a table into a file", "columns", *_FILTER)
    export.add_argument("path", metavar="FILE", type=Path, help=".parquet, .arrow or .arrows")
    add("ls", _ls, "describe every table, or one")
    add("rm", _rm, "remove a table", "if-match")


def _json(subject: str, text: str | None) -> Any:
    from ...formats.json_text import parse

    with about(subject):
        return None if text is None else parse(text)


def _filter(options: argparse.Namespace) -> dict[str, Any]:
    return {"where": options.where, "params": _json("--params", options.params)}


def _upload_status(doing: str, name: str, done: int, upload_bytes: int | None) -> str:
    """A file's size does not tell the table's, so only an upload can show a total."""
    if upload_bytes is None:
        return f"{doing} {name}: {decimal(done)} written"
    if done < upload_bytes:
        return f"Sending {name}: {decimal(done)} of {decimal(upload_bytes)}"
    return f"The server is {doing.lower()} {name}"


def _upload(options: argparse.Namespace, verb: str, doing: str, **more: Any) -> TableInfo:
    name, data = options.name, options.files[0] if len(options.files) == 1 else options.files
    upload_bytes = table_upload(data, Choices()).size if options.url else None
    with connect(options) as tw, status(f"{doing} {name}") as show:
        table: TableInfo = getattr(tw.tables, verb)(
            name,
            data,
            columns=names_in("columns", options.columns),
            drop=names_in("drop", options.drop),
            dtypes=dtypes_in(options.dtypes),
            if_match=options.if_match,
            progress=lambda done: show(_upload_status(doing, name, done, upload_bytes)),
            **more,
        )
    return table


def _put(options: argparse.Namespace) -> None:
    ragged = names_in("ragged", options.ragged)
    show_table(_upload(options, "put", "Storing", key=options.key, ragged=ragged))


def _upsert(options: argparse.Namespace) -> None:
    table = _upload(options, "upsert", "Changing rows of")
    print(f"Inserted {counted_rows(table.inserted)} and updated {counted_rows(table.updated)}.")
    show_table(table)


def _add_columns(options: argparse.Namespace) -> None:
    ragged = names_in("ragged", options.ragged)
    show_table(_upload(options, "add_columns", "Adding columns to", ragged=ragged))


def _update(options: argparse.Namespace) -> None:
    values, rest = _json("VALUES", options.values), _filter(options)
    with connect(options) as tw:
        table = tw.tables.update(
            options.name, values, all_rows=options.all_rows, if_match=options.if_match, **rest
        )
    print(f"Updated {counted_rows(table.updated)}.")
    show_table(table)


def _delete_rows(options: argparse.Namespace) -> None:
    from .key_files import row_keys_in

    if bool(options.keys) + bool(options.file) + (options.where is not None) != 1:
        raise invalid_input("give either the keys or --file or --where")
    given = row_keys_in(options.file) if options.file else nullcontext(options.keys or None)
    with given as keys, connect(options) as tw:
        rest = _filter(options)
        table = tw.tables.delete_rows(options.name, keys, if_match=options.if_match, **rest)
    print(f"Deleted {counted_rows(table.deleted)}.")
    show_table(table)


def _drop_columns(options: argparse.Namespace) -> None:
    with connect(options) as tw:
        show_table(tw.tables.drop_columns(options.name, options.names, if_match=options.if_match))


def _head(options: argparse.Namespace) -> None:
    columns, rest = names_in("columns", options.columns), _filter(options)
    rest |= {"limit": options.limit, "offset": options.offset}
    with connect(options) as tw:
        show_rows(tw.tables.download(options.name, columns, **rest))


def _export(options: argparse.Namespace) -> None:
    name, path, columns = options.name, options.path, names_in("columns", options.columns)
    with connect(options) as tw, status(f"Exporting {name}") as show:

        def progress(done: int) -> None:
            show(f"Exporting {name}: {decimal(done)} written")

        tw.tables.export(name, path, columns, progress=progress, **_filter(options))
    print(f"Exported {name} to {path}, {decimal(path.expanduser().stat().st_size)}.")


def _ls(options: argparse.Namespace) -> None:
    with connect(options) as tw:
        tables = [tw.tables.get(options.name)] if options.name else tw.tables.list()
    for table in tables:
        show_table(table)
    if not tables:
        print("There are no tables.", file=sys.stderr)


def _rm(options: argparse.Namespace) -> None:
    with connect(options) as tw:
        tw.tables.delete(options.name, if_match=options.if_match)
    print(f"Removed {options.name}.")
