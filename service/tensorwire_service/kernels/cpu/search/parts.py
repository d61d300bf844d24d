"""One caller's search: what it asks, and the arrays into which it is answered."""

import numpy as np

from tensorwire._core.dtypes import FLOAT32, FLOAT64, INT64, DType, Tensor
from tensorwire._core.ragged import Ragged

from ....resources.work import Work
from ...layout import Exclusions, running_offsets
from ...scanning import SearchParams
from ..pointwise.drivers import contiguous
from .addresses import ABSENT, address_of, record_dtype
from .collector import NO_ROW
from .conversion import DTYPE_CODES
from .filters import SEED, excluded_sets
from .records import METRICS, Params


def score_dtype(table: DType) -> DType:
    return FLOAT64 if table == FLOAT64 else FLOAT32


def _place(array: Tensor | None) -> tuple[int, int, int]:
    """Its address, and its steps to the next query and to the next row."""
    if array is None:
        return ABSENT, 0, 0
    return address_of(array), array.strides[0] if array.ndim == 2 else 0, array.strides[-1]


def _sets_and_offsets(work: Work, excluded: Exclusions | Ragged | None) -> tuple[Tensor, ...]:
    if excluded is None:
        return ()
    positions = excluded.values if isinstance(excluded, Ragged) else excluded.positions
    positions, offsets = (contiguous(work, each, INT64) for each in (positions, excluded.offsets))
    return excluded_sets(work, positions, offsets), offsets


class SearchTask:
    """Query i has room for slots[i + 1] - slots[i] results, of which there are `k` at most."""

    def __init__(self, work: Work, question: SearchParams, slots: Tensor, k: int) -> None:
        self.question, self.slots, self.k = question, slots, k
        self.scores = work.budget.empty((slots.item(-1),), question.queries.dtype)
        self.positions = work.budget.empty(self.scores.shape, INT64)
        self.counts = work.budget.empty((len(question.queries),), INT64)
        bias, self._excluded = question.bias, _sets_and_offsets(work, question.excluded)
        excluded, excluded_offsets = [*map(address_of, self._excluded)] or (ABSENT, ABSENT)
        params = Params(
            address_of(question.queries),
            METRICS[question.metric],
            1.0 if question.largest else -1.0,
            question.ranks_nan,
            *_place(question.where),
            *_place(bias),
            bias_dtype_code=0 if bias is None else DTYPE_CODES[bias.dtype],
            bias_item_bytes=0 if bias is None else bias.itemsize,
            excluded=excluded,
            excluded_offsets=excluded_offsets,
            seed=SEED,
            slots=address_of(slots),
            scores=address_of(self.scores),
            positions=address_of(self.positions),
            counts=address_of(self.counts),
        )
        self._record = np.array([params], record_dtype(Params))
        self.params = address_of(self._record)

    def results(self, work: Work) -> tuple[Ragged, Ragged]:
        """The scores and positions, once every query has been answered."""
        scores, positions, offsets = self.scores, self.positions, self.slots
        if (found := int(self.counts.sum())) < len(scores):
            work.budget.reserve(len(scores) + found * (scores.itemsize + 8))
            is_filled = positions != NO_ROW
            scores, positions = scores[is_filled], positions[is_filled]
            offsets = running_offsets(work, self.counts)
        return Ragged._trusted(scores, offsets), Ragged._trusted(positions, offsets)
