"""Turns a caller's part of a scan into an ask for a `Scanner`, and its answer into results."""

from collections.abc import Sequence

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.ragged import Ragged, offsets_of

from ....resources.work import Share, Work
from ...layout import Segments
from ...scanning import Ask, DelegatingWork, Locator, SearchParams, SearchResult, identity_of
from ..indexing.gather import pick
from ..topk.selection import best_entries
from .collector import NO_ROW
from .parts import SearchTask

# For each candidate as it arrives, is put beside its query's others, and is ranked.
MERGE_BYTES = 64


class DelegatedPart(SearchTask):
    def __init__(self, work: DelegatingWork, question: SearchParams, slots: Tensor, k: int) -> None:
        super().__init__(work, question, slots, k)
        self._locators = work.locators
        self.report: dict[str, object] = {}

    def ask(self, start: int, stop: int) -> Ask:
        whole = self.question
        where, bias = (_of_queries(each, start, stop) for each in (whole.where, whole.bias))
        excluded = None
        if whole.excluded is not None:
            offsets = whole.excluded.offsets[start : stop + 1]
            lists = whole.excluded
            positions = lists.values if isinstance(lists, Ragged) else lists.positions
            excluded = Ragged._trusted(positions[offsets[0] : offsets[-1]], offsets - offsets[0])
        question = whole._replace(
            queries=whole.queries[start:stop], where=where, bias=bias, excluded=excluded
        )
        return Ask(question, self.k, self._locator(where), self._locator(bias))

    def _locator(self, given: Tensor | None) -> Locator | None:
        return None if given is None else self._locators.get(identity_of(given))

    def take(self, start: int, found: SearchResult) -> None:
        """The results of the queries from `start` on."""
        counts = np.diff(found.offsets)
        slots = self.slots[start : start + len(counts) + 1]
        targets = np.arange(len(found.scores)) + (slots[:-1] - found.offsets[:-1]).repeat(counts)
        self.positions[slots[0] : slots[-1]] = NO_ROW
        self.scores[targets], self.positions[targets] = found.scores, found.positions
        self.counts[start : start + len(counts)] = counts


def _of_queries(given: Tensor | None, start: int, stop: int) -> Tensor | None:
    if given is None or given.ndim == 1:
        return given
    rows: Tensor = given[start] if stop - start == 1 or not given.strides[0] else given[start:stop]
    return rows


def asks_of(shares: Sequence[Share[DelegatedPart]]) -> list[Ask]:
    return [part.ask(start, stop) for part, start, stop in shares]


def best_of(work: Work, candidates: SearchResult, k: int, largest: bool) -> SearchResult:
    """The first of equal scores wins, so those must stand in the order of their positions."""
    slots = offsets_of(np.minimum(np.diff(candidates.offsets), k))
    scores = Segments(candidates.scores[:, None], candidates.offsets)
    best, places = best_entries(work, scores, slots, largest, None)
    positions = pick(work, scores._replace(matrix=candidates.positions[:, None]), places, slots)
    return SearchResult(best.ravel(), positions.ravel(), slots)


def merged(work: Work, ask: Ask, by_range: Sequence[SearchResult]) -> SearchResult:
    """From what was found in ranges of rows that follow one another."""
    numbers = np.arange(len(ask.question.queries), dtype=INT64)
    queries = np.concatenate([numbers.repeat(np.diff(each.offsets)) for each in by_range])
    by_query = queries.argsort(kind="stable")
    scores, positions, offsets = zip(*by_range, strict=True)
    candidates = SearchResult(
        np.concatenate(scores)[by_query], np.concatenate(positions)[by_query], np.sum(offsets, 0)
    )
    return best_of(work, candidates, ask.k, ask.question.largest)
