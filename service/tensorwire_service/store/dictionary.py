"""Turns text into codes for a stored column, whose words are distinct and only grow."""

from collections.abc import Callable

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.text import CODE, Text, Words, first_codes
from tensorwire._core.values import Value

from ..kernels.cpu.text.word_index import WordIndex
from ..kernels.drivers import ABSENT
from ..ops._operands import entries, map_entries
from ..ops._stored import StoredColumn
from ..ops._words import CodeFinder, distinct, followed
from ..resources.work import Work
from .copies import Growing, Lease
from .patches import NO_WORDS
from .replaying import GrowingWords


def encoded_for(work: Work, column: StoredColumn, value: Value) -> tuple[Value, Words]:
    """Text as the codes of a stored column, with the words that the column lacks."""
    stored = Text.of(entries(column.value))

    def find(words: Words) -> Tensor:
        return CodeFinder(work, stored, column).find(work, Text.listing(words))

    codes, added = coded(work, Text.of(entries(value)), stored.words, find)
    return map_entries(value, lambda _: codes), added


def coded(
    work: Work, text: Text, known: Words, find: Callable[[Words], Tensor]
) -> tuple[Tensor, Words]:
    """The text's codes, and the words to add to `known` for them. `find` looks among `known`."""
    text = distinct(work, text)
    first_codes([known, text.words])  # It refuses more words than there are codes.
    if not len(known):
        return text.codes, text.words
    codes = np.array(find(text.words), CODE)
    unknown = np.flatnonzero(codes == ABSENT)
    codes[unknown] = np.arange(len(known), len(known) + len(unknown))
    added = text.words.take(unknown) if len(unknown) else NO_WORDS
    return followed(work, text.codes, codes), added


class Dictionary:
    """The words of a column that is being written a piece at a time."""

    def __init__(self) -> None:
        self._all = GrowingWords(Growing(np.empty(0, np.uint8)), Growing(np.zeros(1, INT64)))
        self.words = self._all.words(Lease())
        self._index = WordIndex(NO_WORDS, np.empty(0, CODE), np.empty(1, INT64))

    @property
    def nbytes(self) -> int:
        return self.words.nbytes + self._index.slots.nbytes

    def encode(self, work: Work, text: Text) -> tuple[Tensor, Words]:
        """The text's codes, and the words that this added."""
        codes, added = coded(work, text, self.words, lambda words: self._find(work, words))
        self._all.extend(added)
        self.words = self._all.words(Lease())
        return codes, added

    def _find(self, work: Work, sought: Words) -> Tensor:
        indexed = len(self._index.words)
        if WordIndex.slots_for(len(self.words)) > len(self._index.slots):
            self._index, indexed = WordIndex.empty(work, self.words, len(self.words)), 0
        self._index = self._index._replace(words=self.words)
        self._index.add(work, indexed)
        return self._index.find(work, sought)
