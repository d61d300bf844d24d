"""Conditional requests, as in RFC 9110. Nothing here has a date, so only ETags count."""

import re
from collections.abc import Callable

from tensorwire._core.errors import unreadable

from ...store.conditions import ANY, Condition
from . import schema
from .exchange import Exchange, Reply

# An ETag without its quotes is taken too, since that is how a reply's JSON shows a version.
_TAG = re.compile(r'(?P<weak>W/)?"(?P<quoted>[^"]*)"|(?P<bare>[^\s",]+)')
# A list of tables or pipelines has this in place of a version. Only `*` matches it.
NO_VERSION = '"none"'

HEADERS = (
    schema.text_in("header", "If-Match", "Only if it has one of these ETags, or exists for *."),
    schema.text_in("header", "If-None-Match", "Only if it has none of them, or is absent for *."),
)


def condition_of(exchange: Exchange) -> Condition:
    one_of, none_of = map(exchange.list_header, (b"if-match", b"if-none-match"))
    return Condition(
        None if one_of is None else _versions(one_of, takes_weak=False),
        _versions(none_of or "", takes_weak=True),
    )


def _versions(header: str, takes_weak: bool) -> tuple[str, ...]:
    return tuple(
        tag["bare"] or tag["quoted"]
        for tag in _TAG.finditer(header)
        if tag["quoted"] != ANY and (takes_weak or not tag["weak"])
    )


def refuse_partial_put(exchange: Exchange) -> None:
    """A PUT with Content-Range would otherwise store that range as the whole."""
    if exchange.list_header(b"content-range") is not None:
        raise unreadable("a PUT replaces the whole, so it cannot have Content-Range")


def with_version(reply: Reply, version: str) -> Reply:
    if version != NO_VERSION:
        reply.headers.append((b"etag", f'"{version}"'.encode()))
    return reply


def if_modified(
    exchange: Exchange, subject: str, version: str, reply: Callable[[], Reply]
) -> Reply:
    """The reply to a GET, or 304 if the caller has this version already."""
    is_new = condition_of(exchange).is_worth_sending(subject, version)
    return with_version(reply() if is_new else Reply(304), version)
