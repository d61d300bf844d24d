"""The messages of a scan that the GPU worker or a shard runs: JSON headers, and tensors.

A stored column is sent by its name, a formula of such columns as it is, and any other mask as bits.
Only the rows to scan are sent.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tensorwire._core.dtypes import BOOL, DTYPES, NAMES, Tensor
from tensorwire._core.ragged import Ragged

from ...kernels.formula import Formula, Instruction, Term
from ...ops.framework.quantized import RowRange
from ...search.params import PER_ROW, Locator, RowFormula, SearchParams, SearchResult

_ARRAYS, _MASKS = ("queries", "exclude", *PER_ROW), ("where", "group_nulls")


class Message(NamedTuple):
    # Each search has one heading. Its tensors are named by its number and their field.
    headers: list[Any]
    tensors: Mapping[str, Tensor]

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.tensors.values())


class ScanRequest(NamedTuple):
    column: Locator
    rows: RowRange
    searches: Message

    @property
    def header(self) -> list[Any]:
        """All of it but the tensors, for a transport that has only JSON."""
        return [self.column, self.rows, self.searches.headers]

    @classmethod
    def from_header(cls, header: list[Any], tensors: Mapping[str, Tensor]) -> "ScanRequest":
        column, rows, headers = header
        return cls(Locator(*column), RowRange(*rows), Message(headers, tensors))


def pack_scan(
    column: Locator, rows: RowRange, table: Tensor, searches: Sequence[SearchParams]
) -> ScanRequest:
    """Positions in the request count from the first of `rows`."""
    headers, used, count = [], slice(*rows), len(rows.of(table))
    tensors: dict[str, Tensor] = {}
    for number, params in enumerate(searches):
        own = {"queries": params.queries}
        for name, each in params.per_row.items():
            if name not in params.columns:
                each = each[..., used] if each.strides[-1] or name in _MASKS else each[..., :1]
                own[name] = np.packbits(each, axis=-1) if name in _MASKS else each
        if params.exclude is not None:
            positions = params.exclude.values - rows.start
            inside = np.flatnonzero((positions >= 0) & (positions < count))
            own["exclude"] = positions[inside]
            own["offsets"] = inside.searchsorted(params.exclude.offsets)
        formulas = {n: _pack_formula(n, each, own) for n, each in params.formulas.items()}
        tensors |= {f"{number}.{field}": each for field, each in own.items()}
        header = {n: each for n, each in params._asdict().items() if n not in _ARRAYS}
        headers.append(header | {"formulas": formulas})
    return ScanRequest(column, rows, Message(headers, tensors))


def _pack_formula(name: str, given: RowFormula, tensors: dict[str, Tensor]) -> list[Any]:
    """A constant goes as its bits, since the formula says how to read them."""
    for at, each in enumerate(given.operands):
        if not isinstance(each, Locator):
            tensors[f"{name}.{at}"] = np.asarray(each).view(f"i{each.itemsize}")
    locators = [each if type(each) is Locator else None for each in given.operands]
    return [_formula_text(given.formula), locators, NAMES[given.dtype]]


def _unpack_formula(name: str, header: list[Any], tensors: Mapping[str, Tensor]) -> RowFormula:
    text, locators, dtype = header
    operands = [Locator(*x) if x else tensors[f"{name}.{at}"] for at, x in enumerate(locators)]
    return RowFormula(_formula_in(text), operands, DTYPES[dtype])


@lru_cache(256)
def _formula_text(formula: Formula) -> str:
    return json.dumps([(name, NAMES[dtype], sources) for name, dtype, sources in formula])


@lru_cache(256)
def _formula_in(text: str) -> Formula:
    return tuple(
        Instruction(name, DTYPES[dtype], tuple(map(Term._make, sources)))
        for name, dtype, sources in json.loads(text)
    )


def unpack_searches(
    request: ScanRequest, count: int, read: Callable[[Locator], Tensor]
) -> list[SearchParams]:
    """`count` is the number of rows to scan, and `read` gives a stored column."""
    message, first, searches = request.searches, request.rows.start, []
    for number, header in enumerate(message.headers):
        own: dict[str, Any] = {name: message.tensors.get(f"{number}.{name}") for name in _ARRAYS}
        for name in PER_ROW:
            if column := header["columns"].get(name):
                own[name] = read(Locator(*column))[first : first + count]
            elif (sent := own[name]) is not None and name in _MASKS:
                own[name] = np.unpackbits(sent, axis=-1, count=count).view(BOOL)
            elif sent is not None:
                own[name] = np.broadcast_to(sent, (*sent.shape[:-1], count))
        if (positions := own["exclude"]) is not None:
            own["exclude"] = Ragged._trusted(positions, message.tensors[f"{number}.offsets"])
        own["formulas"] = {
            name: _unpack_formula(f"{number}.{name}", each, message.tensors)
            for name, each in header["formulas"].items()
        }
        searches.append(SearchParams(**header | own))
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
