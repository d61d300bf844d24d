"""Searches and their results as JSON and tensors, on their way to and from another process.

A stored filter is sent by its name, and any other mask as bits. Only the rows to scan are sent.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorwire._core.dtypes import BOOL, Tensor
from tensorwire._core.ragged import Ragged

from ...search.params import Locator, SearchParams, SearchResult

_ARRAYS = ("queries", "where", "bias", "exclude")


class Message(NamedTuple):
    # Each search has one heading. Its tensors are named by its number and their field.
    headers: list[Any]
    tensors: Mapping[str, Tensor]

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.tensors.values())


def pack_searches(searches: Sequence[SearchParams], rows: range) -> Message:
    """For a scan of these rows. Positions in the message count from the first of them."""
    headers, used = [], slice(rows.start, rows.stop)
    tensors: dict[str, Tensor] = {}
    for number, params in enumerate(searches):
        own = {"queries": params.queries}
        if params.where is not None and not params.where_column:
            own["where"] = np.packbits(params.where[..., used], axis=-1)
        if (bias := params.bias) is not None and not params.bias_column:
            own["bias"] = bias[..., used] if bias.strides[-1] else bias[..., :1]
        if params.exclude is not None:
            positions = params.exclude.values - rows.start
            inside = np.flatnonzero((positions >= 0) & (positions < len(rows)))
            own["exclude"] = positions[inside]
            own["offsets"] = inside.searchsorted(params.exclude.offsets)
        tensors |= {f"{number}.{field}": each for field, each in own.items()}
        headers.append({n: each for n, each in params._asdict().items() if n not in _ARRAYS})
    return Message(headers, tensors)


def unpack_searches(
    message: Message, rows: range, read: Callable[[Locator], Tensor]
) -> list[SearchParams]:
    searches = []
    for number, header in enumerate(message.headers):
        own: dict[str, Any] = {name: message.tensors.get(f"{number}.{name}") for name in _ARRAYS}
        if (bits := own["where"]) is not None:
            own["where"] = np.unpackbits(bits, axis=-1, count=len(rows)).view(BOOL)
        if (bias := own["bias"]) is not None:
            own["bias"] = np.broadcast_to(bias, (*bias.shape[:-1], len(rows)))
        if (positions := own["exclude"]) is not None:
            own["exclude"] = Ragged._trusted(positions, message.tensors[f"{number}.offsets"])
        for name in ("where", "bias"):
            if column := header[f"{name}_column"]:
                own[name] = read(Locator(*column))[rows.start : rows.stop]
        searches.append(SearchParams(**header, **own))
    return searches


def pack_results(results: Sequence[SearchResult | None]) -> Message:
    tensors = {
        f"{number}.{field}": each
        for number, result in enumerate(results)
        for field, each in (result._asdict() if result else {}).items()
    }
    return Message([result is not None for result in results], tensors)


def unpack_results(message: Message) -> list[SearchResult | None]:
    def result(number: int) -> SearchResult:
        return SearchResult(*(message.tensors[f"{number}.{each}"] for each in SearchResult._fields))

    return [result(number) if has else None for number, has in enumerate(message.headers)]
