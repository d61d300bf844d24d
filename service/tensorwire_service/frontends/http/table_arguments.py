"""Reads `where` and the other arguments of a table's verb, from the query and a JSON body."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from tensorwire._core.arguments import given_twice
from tensorwire._core.errors import (
    InvalidRequestError,
    about,
    invalid_attribute,
    invalid_input,
    shown,
)

from ... import formats
from ...formats.json_text import JsonParser, LongArray, expanded, parse
from ...ops.framework.attributes import from_text
from ...resources.context import ExecContext
from ...runtime.row_queries import Arguments
from .body import Body
from .exchange import Exchange

# What writes a space as + also escapes each of these, so they show a query that was typed.
_TYPED = re.compile(r"""["'<>=]|%20""")
# This finds the strings, and each + that can only be a space, as in a+and+b.
_STRING_OR_SPACING = re.compile(
    r"""("(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\])*+'?)|\+?(?:[<>=!,:]|\b(?:and|or|not|in|is)\b)\+?"""
)


def in_query(exchange: Exchange) -> Arguments:
    given: Arguments = {n: t for n, t in exchange.query if n in ("where", "params", "all_rows")}
    for pair in exchange.scope["query_string"].decode().split("&") if given else ():
        name, _, raw = pair.partition("=")
        if unquote(name) in given and _has_doubtful_plus(raw):
            raise invalid_attribute(
                f"in {shown(pair)}, a + could be a space or a plus; write them as %20 and %2B, or "
                "send it in a JSON body"
            )
    if "params" in given:
        with about("params"):
            given["params"] = parse(given["params"])
    if "all_rows" in given:
        given["all_rows"] = from_text(given["all_rows"])
    return given


def _has_doubtful_plus(raw: str) -> bool:
    """In a query a + is a space, so `lang != "c++"` would quietly match every row."""
    text = unquote(re.sub("%2[Bb]", "_", raw))
    return bool(_TYPED.search(raw)) and "+" in _STRING_OR_SPACING.sub(lambda m: m[1] or " ", text)


def _is_form(body: Body) -> bool:
    """curl sends this for --data-urlencode without -G."""
    return bytes(body.data[:6]) == b"where="


def _json_in(body: Body, ctx: ExecContext) -> Any:
    if _is_form(body):
        raise invalid_input('the body is a form; send {"where": "..."}, or put where in the query')
    if body.is_multipart or (body.format or formats.detect(body.data)) is not formats.JSON:
        return None
    return JsonParser(ctx).parse(body.data)


def has_filter(body: Body, ctx: ExecContext) -> bool:
    """Whether a delete's body is no table of keys, in which a column may be called `where`."""
    held, document = ctx.budget.held, None
    with suppress(InvalidRequestError):  # It may be JSON Lines.
        document = _json_in(body, ctx)
    ctx.budget.release_to(held)
    where = document.get("where", []) if isinstance(document, dict) else []
    is_column = isinstance(where, list | LongArray) or (isinstance(where, dict) and "data" in where)
    return not is_column or _is_form(body)


def with_body(given: Arguments, body: Body, ctx: ExecContext, listed: str = "") -> Arguments:
    """A body that is a list is the argument `listed`, if there is one."""
    if not body.data:
        return given
    document = _json_in(body, ctx)
    if listed and isinstance(document, list | LongArray):
        document = {listed: document}
    if not isinstance(document, dict):
        hint = ", and no keys beside where" if "where" in given else ""
        raise invalid_input(f"the body must be a JSON object of arguments{hint}")
    if twice := given.keys() & document.keys():
        raise given_twice(min(twice))
    return {**given, **expanded(document)}
