import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.ragged import offsets_of

from ....resources.tuning import TUNING
from ....resources.work import Work


def true_places(work: Work, mask: Tensor) -> Tensor:
    """As `np.flatnonzero`, but counted first, so that the result's size is known."""
    firsts = range(0, len(mask), TUNING.stretch)
    pieces = [mask[first : first + firsts.step] for first in firsts]
    counts = np.empty(len(pieces), INT64)

    def count(start: int, stop: int) -> None:
        counts[start:stop] = [np.count_nonzero(piece) for piece in pieces[start:stop]]

    def find(start: int, stop: int) -> None:
        for i in range(start, stop):
            np.add(pieces[i].nonzero()[0], firsts[i], out=places[offsets[i] : offsets[i + 1]])

    work.split(count, len(pieces), len(mask))
    offsets = offsets_of(counts)
    places = work.budget.empty((offsets.item(-1),), INT64)
    work.split(find, len(pieces), len(mask) + 2 * places.nbytes)
    return places
