"""Turns text into codes for a stored column, whose words are distinct and only grow."""

from collections.abc import Callable, Iterator
from functools import partial
from math import inf

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.text import CODE, Dictionary, Text, first_codes
from tensorwire._core.values import Value

from ..formats.slicing import code_runs
from ..kernels.cpu.keys.dictionary_index import DictionaryIndex
from ..kernels.drivers import ABSENT
from ..ops.framework.dictionary import CodeFinder, distinct, remap_codes
from ..ops.framework.operands import entries, map_entries
from ..ops.framework.stored import StoredColumn
from ..resources.context import ExecContext
from .array_file import ArrayWriter
from .folder import DataFolder
from .manifest import DictionaryMeta
from .patches import EMPTY_DICTIONARY, appended
from .scratch import scratch_bytes

# Text is coded so many entries at a time, and so many bytes of their different strings.
_ENTRIES_AT_ONCE, _BYTES_AT_ONCE = 1 << 16, 1 << 20
# Larger runs need less hashing, so a request scales them by its room, in these units.
_ROOM_A_RUN, _MOST_SCALE = 64 << 20, 32
# A larger hash table lies in a scratch file.
_MOST_SLOTS_IN_MEMORY = 1 << 18


def encoded_for(ctx: ExecContext, column: StoredColumn, value: Value) -> tuple[Value, Dictionary]:
    """Text as the codes of a stored column, with the words that the column lacks."""
    stored = Text.of(entries(column.value))

    def find(words: Dictionary) -> Tensor:
        return CodeFinder(ctx, stored, column).find(ctx, Text.listing(words))

    codes, added = _coded(ctx, Text.of(entries(value)), stored.dictionary, find)
    return map_entries(value, lambda _: codes), added


def _coded(
    ctx: ExecContext, text: Text, known: Dictionary, find: Callable[[Dictionary], Tensor]
) -> tuple[Tensor, Dictionary]:
    """The text's codes, and the words to add to `known` for them. `find` looks among `known`."""
    text = distinct(ctx, text)
    first_codes([known, text.dictionary])  # It refuses more words than there are codes.
    if not len(known):
        return text.codes, text.dictionary
    codes = np.array(find(text.dictionary), CODE)
    unknown = np.flatnonzero(codes == ABSENT)
    codes[unknown] = np.arange(len(known), len(known) + len(unknown))
    if len(unknown) == len(codes):
        added = text.dictionary
    else:
        added = text.dictionary.take(unknown) if len(unknown) else EMPTY_DICTIONARY
    return remap_codes(ctx, text.codes, codes), added


class DictionaryWriter:
    """The words of a column that is being written. They are kept only in its files."""

    def __init__(
        self, folder: DataFolder, data: ArrayWriter, offsets: ArrayWriter, ctx: ExecContext
    ) -> None:
        self._folder = folder
        self._data, self._offsets = data, offsets
        self._ctx = ctx
        room = ctx.budget.room  # A compaction has no limit, and keeps to the smallest runs.
        scale = 1 if room == inf else min(max(int(room / _ROOM_A_RUN), 1), _MOST_SCALE)
        self._entries_at_once = scale * _ENTRIES_AT_ONCE
        self._bytes_at_once = scale * _BYTES_AT_ONCE
        self._index = DictionaryIndex(EMPTY_DICTIONARY, np.empty(0, CODE), np.empty(1, INT64))
        data.append(EMPTY_DICTIONARY.data)
        offsets.append(EMPTY_DICTIONARY.offsets)

    def encode(self, text: Text) -> Iterator[Tensor]:
        """The text's codes, in at least one run of rows."""
        if not (text.ndim and text.size):
            yield self._codes(text)
            return
        step = max(self._entries_at_once * len(text) // text.size, 1)
        for start in range(0, len(text), step):
            yield self._codes(text[start : start + step])

    def finish(self) -> DictionaryMeta:
        return DictionaryMeta(data=self._data.finish(), offsets=self._offsets.finish())

    def _codes(self, text: Text) -> Tensor:
        if text.dictionary.nbytes <= self._bytes_at_once or not text.size:
            return self._add(text)
        # Each string is taken once, since a long one may stand in every row.
        used, places = np.unique(text.codes, return_inverse=True)
        runs = code_runs(text.dictionary, used, self._bytes_at_once)
        codes = np.concatenate([self._add(Text(run, text.dictionary)) for run in runs])
        return np.asarray(codes[places]).reshape(text.shape)

    def _add(self, text: Text) -> Tensor:
        budget, known = self._ctx.budget, Dictionary(self._offsets.array(), self._data.array())
        held = budget.held
        codes, added = _coded(self._ctx, text, known, partial(self._find, known))
        ends, data = appended(added, self._data.rows)
        self._offsets.append(ends)
        self._data.append(data)
        budget.release_to(held)
        return codes

    def _find(self, known: Dictionary, sought: Dictionary) -> Tensor:
        ctx, indexed = self._ctx, len(self._index.dictionary)
        if (count := DictionaryIndex.slots_for(len(known))) > len(self._index.slots):
            self._index = DictionaryIndex(known, self._slots(count), self._index.seed)
            self._index.fill(ctx)
        else:
            self._index = self._index._replace(dictionary=known)
            self._index.add(ctx, indexed)
        ctx.budget.reserve(CODE.itemsize * min(count, _MOST_SLOTS_IN_MEMORY))
        return self._index.find(ctx, sought)

    def _slots(self, count: int) -> Tensor:
        if count <= _MOST_SLOTS_IN_MEMORY:
            return np.empty(count, CODE)
        return scratch_bytes(self._folder, count * CODE.itemsize).view(CODE)
