"""Brings text with different dictionaries into one set of codes, and reads only used strings."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensorwire._core.dtypes import BOOL, INT64, Tensor
from tensorwire._core.text import CODE, Dictionary, Text, first_codes
from tensorwire._core.values import Value

from ...kernels.cpu.keys.dictionary_index import DictionaryIndex
from ...kernels.drivers import contiguous
from ...kernels.layout import stretches
from ...resources.context import ExecContext
from .operands import entries
from .stored import ArrayTypes, Index, IndexKind, StoredColumn

# With more strings than this for each entry, sorting the entries is quicker than marking strings.
_STRINGS_WORTH_MARKING = 16
# NumPy's unique holds this many bytes for each entry, and costs this much.
_UNIQUE_BYTES, _UNIQUE_COST = 40, 512
# Remapping a code reads a table that may not be in the cache.
_REMAP_COST = 32


def dictionary_of(value: Value) -> Dictionary:
    return Text.of(entries(value)).dictionary


def _index(value: Value, arrays: Index) -> DictionaryIndex:
    return DictionaryIndex(dictionary_of(value), arrays["slots"], arrays["seed"])


def _layout(value: Value, capacity: int | None) -> ArrayTypes:
    slots = DictionaryIndex.slots_for(capacity or _count(value))
    return {"slots": ((slots,), CODE), "seed": ((1,), INT64), "count": ((1,), INT64)}


def _fill(ctx: ExecContext, value: Value, arrays: Index) -> None:
    _index(value, arrays).fill(ctx)
    arrays["count"][0] = _count(value)


def _update(ctx: ExecContext, value: Value, arrays: Index, _: Tensor) -> None:
    """A stored column's dictionary only grows."""
    if (known := arrays["count"].item()) < _count(value):
        _index(value, arrays).add(ctx, known)
        arrays["count"][0] = _count(value)


def _count(value: Value) -> int:
    return len(dictionary_of(value))


DICTIONARY_INDEX = IndexKind("words-1", _count, _layout, _fill, _update)


class CodeFinder:
    """Finds other text in the codes of `home`."""

    def __init__(self, ctx: ExecContext, home: Text, column: StoredColumn | None = None) -> None:
        self._dictionary = home.dictionary
        if column and home.dictionary.is_distinct:
            self._index = _index(home.tensor, column.index(ctx, DICTIONARY_INDEX))
            self.codes = home.codes
            return
        home = trimmed(ctx, home)
        self._dictionary = home.dictionary
        self._index = DictionaryIndex.empty(ctx, home.dictionary, len(home.dictionary))
        firsts = self._index.add(ctx)
        # These are the codes of `home`, in which equal strings have equal codes.
        self.codes = (
            home.codes if home.dictionary.is_distinct else remap_codes(ctx, home.codes, firsts)
        )

    def find(self, ctx: ExecContext, text: Text) -> Tensor:
        """Return each entry's code, or ABSENT."""
        if text.dictionary is self._dictionary and text.dictionary.is_distinct:
            return text.codes
        if text.size == len(text.dictionary) == 1:  # The text is a constant.
            return self._index.find(ctx, text.dictionary).reshape(text.shape)
        text = trimmed(ctx, text)
        return remap_codes(ctx, text.codes, self._index.find(ctx, text.dictionary))


def distinct(ctx: ExecContext, text: Text) -> Text:
    """Return the same entries, with a dictionary that has each string in use once."""
    text = trimmed(ctx, text)
    firsts = DictionaryIndex.empty(ctx, text.dictionary, len(text.dictionary)).add(ctx)
    [text] = with_compact_dictionary(ctx, [remap_codes(ctx, text.codes, firsts)], [text.dictionary])
    return Text(text.codes, replace(text.dictionary, is_distinct=True))


def trimmed(ctx: ExecContext, text: Text) -> Text:
    """Return the same entries, with a dictionary that is no longer than they are."""
    if len(text.dictionary) <= text.size:
        return text
    [fewer] = with_compact_dictionary(ctx, [text.codes], [text.dictionary])
    return Text(fewer.codes, replace(fewer.dictionary, is_distinct=text.dictionary.is_distinct))


def with_compact_dictionary(
    ctx: ExecContext, codes: Sequence[Tensor], parts: Sequence[Dictionary]
) -> list[Text]:
    """Codes count through all of `parts` in turn. The results share the strings in use."""
    starts = first_codes(parts)
    used, renumbered = _used(ctx, codes, starts[-1])
    bounds, kept = used.searchsorted(starts), []
    for i, part in enumerate(parts):
        kept.append(_taken(ctx, part, used[bounds[i] : bounds[i + 1]] - starts[i]))
    if len(kept) > 1:
        ctx.budget.reserve(sum(each.nbytes for each in kept), "the text")
    dictionary = Dictionary.joined(kept)
    return [Text(each, dictionary) for each in renumbered]


def _taken(ctx: ExecContext, dictionary: Dictionary, codes: Tensor) -> Dictionary:
    """The codes rise."""
    if len(codes) == len(dictionary):
        return dictionary
    ctx.time_slice.spend(_REMAP_COST * len(codes))
    ctx.budget.reserve(3 * INT64.itemsize * len(codes))
    ctx.budget.reserve(int(dictionary.lengths(codes).sum()), "the text")
    return dictionary.take(codes)


def _used(ctx: ExecContext, codes: Sequence[Tensor], count: int) -> tuple[Tensor, list[Tensor]]:
    """Return the codes that occur, rising, and each tensor with its codes' places among those."""
    flats = [contiguous(ctx, each).reshape(-1) for each in codes]
    total = sum(map(len, flats))
    if count > _STRINGS_WORTH_MARKING * total:
        ctx.time_slice.spend(_UNIQUE_COST * total)
        ctx.budget.reserve(_UNIQUE_BYTES * total)
        used = np.unique(np.concatenate(flats))
        return used, [np.asarray(used.searchsorted(each), CODE) for each in codes]
    ctx.time_slice.spend(_REMAP_COST * total)
    is_used, places = ctx.budget.empty((count,), BOOL), ctx.budget.empty((count,), CODE)
    is_used.fill(False)
    for flat in flats:
        for part in stretches(ctx, len(flat)):
            is_used[flat[part]] = True
    ctx.budget.reserve(2 * INT64.itemsize * min(count, total))
    used = np.flatnonzero(is_used)
    if len(used) == count:
        return used, list(codes)
    places[used] = np.arange(len(used))
    return used, [remap_codes(ctx, each, places) for each in codes]


def remap_codes(ctx: ExecContext, codes: Tensor, table: Tensor) -> Tensor:
    """Return `table[codes]`, a stretch at a time."""
    flat, out = contiguous(ctx, codes).reshape(-1), ctx.budget.empty(codes.shape, table.dtype)
    ctx.time_slice.spend(_REMAP_COST * len(flat))
    for part in stretches(ctx, len(flat)):
        table.take(flat[part], out=out.reshape(-1)[part], mode="clip")
    return out
