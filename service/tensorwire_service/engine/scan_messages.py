"""A scan's asks and answers as JSON and tensors, on their way to and from another process.

A stored filter goes by its name, and any other mask as bits. Only the rows to scan are sent.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorwire._core.dtypes import BOOL, Tensor
from tensorwire._core.ragged import Ragged

from ..kernels.scanning import Ask, Locator, SearchParams, SearchResult


class Message(NamedTuple):
    # One for each ask. Its tensors are named by its number and their field.
    headings: list[Any]
    tensors: Mapping[str, Tensor]

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.tensors.values())


def pack_asks(asks: Sequence[Ask], rows: range) -> Message:
    """For a scan of these rows, whose positions count from the first of them."""
    headings, used = [], slice(rows.start, rows.stop)
    tensors: dict[str, Tensor] = {}
    for number, (question, k, where_column, bias_column) in enumerate(asks):
        own = {"queries": question.queries}
        if question.where is not None and not where_column:
            own["where"] = np.packbits(question.where[..., used], axis=-1)
        if (bias := question.bias) is not None and not bias_column:
            own["bias"] = bias[..., used] if bias.strides[-1] else bias[..., :1]
        if isinstance(question.excluded, Ragged):
            positions = question.excluded.values - rows.start
            inside = np.flatnonzero((positions >= 0) & (positions < len(rows)))
            own["excluded"] = positions[inside]
            own["offsets"] = inside.searchsorted(question.excluded.offsets)
        tensors |= {f"{number}.{field}": each for field, each in own.items()}
        headings.append([question[1:4], k, where_column, bias_column])
    return Message(headings, tensors)


def unpack_asks(message: Message, rows: range, read: Callable[[Locator], Tensor]) -> list[Ask]:
    asks = []
    for number, (options, k, *columns) in enumerate(message.headings):
        fields = ("queries", "where", "bias", "excluded", "offsets")
        queries, where, bias, excluded, offsets = (
            message.tensors.get(f"{number}.{field}") for field in fields
        )
        assert queries is not None
        if where is not None:
            where = np.unpackbits(where, axis=-1, count=len(rows)).view(BOOL)
        if bias is not None:
            bias = np.broadcast_to(bias, (*bias.shape[:-1], len(rows)))
        where, bias = (
            read(Locator(*column))[rows.start : rows.stop] if column else sent
            for column, sent in zip(columns, (where, bias), strict=True)
        )
        lists = None if excluded is None or offsets is None else Ragged._trusted(excluded, offsets)
        metric, largest, ranks_nan = options
        asks.append(Ask(SearchParams(queries, metric, largest, ranks_nan, where, bias, lists), k))
    return asks


def pack_results(answers: Sequence[SearchResult | None]) -> Message:
    tensors = {
        f"{number}.{field}": each
        for number, found in enumerate(answers)
        for field, each in (found._asdict() if found else {}).items()
    }
    return Message([found is not None for found in answers], tensors)


def unpack_results(message: Message) -> list[SearchResult | None]:
    return [
        SearchResult(*(message.tensors[f"{number}.{field}"] for field in SearchResult._fields))
        if has
        else None
        for number, has in enumerate(message.headings)
    ]
