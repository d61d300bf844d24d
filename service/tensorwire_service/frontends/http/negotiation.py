"""Chooses a reply's format."""

import re
from functools import lru_cache

from tensorwire._core.errors import TensorwireError, error, shown

from ... import formats
from ...formats import ARROW_STREAM, JSON, NPZ, SAFETENSORS, WRITABLE, Format, json_format
from ...formats.contents import Outputs
from ...formats.deferred import LazyChunks
from ...resources.context import ExecContext
from .exchange import Reply

_BY_TYPE = {each.media_type: each for each in WRITABLE}
_ANY = ("*/*", "application/*")
_BINARY = "application/octet-stream"


@lru_cache(maxsize=256)
def acceptable(accept: str, sent: Format | None) -> tuple[Format, ...]:
    """The formats to try, best first, for an Accept header and a request in the format `sent`."""
    weights: dict[str, float] = {}
    json = JSON
    for item in (accept.lower() if accept.strip() else _ANY[0]).split(","):
        stated = re.search(r";\s*q\s*=\s*(\d(\.\d*)?|\.\d+)", item)
        kind, weight = item.partition(";")[0].strip(), float(stated[1]) if stated else 1.0
        options = dict(re.findall(r';\s*(shape|int64)\s*=\s*"?(\w*)', item))
        # Of two items of one type and weight, that with options is the more specific.
        if (weight, bool(options)) > (weights.get(kind, -1), False):
            weights[kind] = weight
            json = _json_with(options) if kind == JSON.media_type else json
    chosen: list[Format] = []
    for kind in sorted(weights, key=lambda each: (-weights[each], each in _ANY)):
        if weights[kind] and kind in _BY_TYPE:
            chosen.append(_BY_TYPE[kind])
        elif weights[kind] and kind in (*_ANY, _BINARY):
            usual = _usual(sent)
            fallbacks = (*usual, NPZ, SAFETENSORS, ARROW_STREAM, JSON)
            unnamed = [each for each in fallbacks if each.media_type not in weights]
            chosen += [each for each in unnamed if each is not JSON or kind != _BINARY]
    if not chosen:
        detail = f"Accept {shown(accept)} has none of {', '.join(_BY_TYPE)}"
        raise error("not_acceptable", detail)
    return tuple(dict.fromkeys(json if each is JSON else each for each in chosen))


def _json_with(options: dict[str, str]) -> Format:
    if (shape := options.get("shape", "flat")) not in ("flat", "nested"):
        raise error("not_acceptable", f"in Accept, shape is flat or nested, not {shown(shape)}")
    return json_format(
        is_nested=shape == "nested", int64_as_strings=options.get("int64") == "string"
    )


def _usual(sent: Format | None) -> tuple[Format, ...]:
    if sent is None or sent is formats.JSON_LINES:
        return (JSON,)
    if sent.is_tabular:
        return ARROW_STREAM, SAFETENSORS
    return (sent,)


def encoded(
    outputs: Outputs, choices: tuple[Format, ...], ctx: ExecContext, *, is_stored: bool = False
) -> Reply:
    """The reply in the first of these formats that can hold it. Stored values may have any size."""
    reasons = []
    for format in choices:
        try:
            chunks = _written(format, outputs, ctx, is_stored)
        except TensorwireError as failure:
            if failure.code != "not_acceptable":
                raise
            reasons.append(failure.detail)
        else:
            return Reply(200, format.media_type, chunks)
    raise error("not_acceptable", reasons[0])


def _written(format: Format, outputs: Outputs, ctx: ExecContext, is_stored: bool) -> LazyChunks:
    if is_stored and format is ARROW_STREAM:
        from ...formats import deferred_text  # pyarrow is slow to load.

        return deferred_text.write(outputs, ctx)
    return formats.write(format, outputs, ctx.budget, ctx.limits.max_json_bytes)
