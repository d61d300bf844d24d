"""Runs the calls of `Embedded.tables`."""

from functools import partial
from typing import Any

from tensorwire._core.info import TableInfo
from tensorwire._core.upload.choosing import ROWS_AS_GIVEN
from tensorwire._core.upload.parts import table_parts
from tensorwire._core.values import with_decoded_text
from tensorwire._table_calls import Delete, Download, Edit, Get, TableCall, Upload

from ..formats import READABLE
from ..formats.contents import Contents
from ..resources.context import ExecContext
from ..runtime import tables as verbs
from ..runtime.service import Service
from ..store.conditions import Condition
from .files import read_parts


def run_table_call(service: Service, call: TableCall[Any]) -> Any:
    tables, ctx = service.tables, service.new_context()
    match call:
        case Upload(name, verb, _, choices, if_match, progress, overwrite):
            condition = _condition(if_match, overwrite)
            write = verbs.WRITES[verb](name, partial(_contents, call), condition, choices, progress)
            return TableInfo._from_json(write.run(tables, ctx))
        case Edit(name, verb, given, if_match):
            write = verbs.WRITES[verb](name, lambda _: given, _condition(if_match), ROWS_AS_GIVEN)
            return TableInfo._from_json(write.run(tables, ctx))
        case Download(name, columns, given, limit, offset, file):
            rows = verbs.Download(name, columns, lambda _: given, limit, offset).run(tables, ctx)
            if file is None:
                return {n: with_decoded_text(value) for n, value in rows.whole(ctx).items()}
            position = 0
            for piece in verbs.exported(rows, READABLE[file.media_type], ctx):
                file.write(position, piece)
                position += len(piece)
            return None
        case Get(name):
            return TableInfo._from_json(tables.open(name).described())
        case Delete(name, if_match):
            return tables.delete(name, _condition(if_match))
    return [TableInfo._from_json(each) for each in tables.described()]


def _condition(if_match: str | None, overwrite: bool = True) -> Condition:
    return Condition(None if if_match is None else [if_match.strip('"')], () if overwrite else "*")


def _contents(call: Upload, ctx: ExecContext) -> Contents:
    return read_parts(table_parts(call.data, call.choices), ctx)
