"""Cuts items of uneven size into runs that take a bounded amount of memory."""

from collections.abc import Iterator
from itertools import pairwise, starmap

import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.text import Dictionary

_STRINGS_AT_ONCE = 1 << 16


def slices_within(offsets: Tensor, most: int) -> Iterator[slice]:
    """Cut the items into slices that each span at most `most`, plus their last item."""
    cuts = offsets.searchsorted(np.arange(offsets[0], offsets[-1], most)[1:])
    return starmap(slice, pairwise(sorted({0, *cuts.tolist(), len(offsets) - 1})))


def code_runs(dictionary: Dictionary, codes: Tensor, most_bytes: int) -> Iterator[Tensor]:
    """Cut codes of rank 1 into runs whose strings take about `most_bytes`."""
    for start in range(0, len(codes), _STRINGS_AT_ONCE):
        run = codes[start : start + _STRINGS_AT_ONCE]
        offsets = np.cumulative_sum(dictionary.lengths(run), include_initial=True)
        yield from (run[part] for part in slices_within(offsets, most_bytes))
