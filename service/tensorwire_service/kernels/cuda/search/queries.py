"""Describes the searches of a pass to its kernels, with a record for each query."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tensorwire._core.dtypes import INT64, Tensor
from tensorwire._core.ragged import Ragged

from ....resources.context import ExecContext
from ...cpu.search.bounds import slack_for
from ...cpu.search.brute_force import QueryBatch
from ...cpu.search.records import SQEUCLIDEAN, Params, Queries
from ...cpu.simd import addresses as host
from ...cpu.simd.blocks import BLOCK
from ...cpu.topk.exclusions import sorted_exclusions
from ...layout import identity_of
from ..encoding import dtype_code
from ..memory import MEMORY, Allocation
from ..runtime import address_of, sized
from ..tensor import AnyTensor, DeviceTensor, fetched
from .ptx import DEPTH, TILE
from .records import QUERY
from .selection import MOST_RESULTS

# A query's list has room for this many rows, and so many more for each result.
_ROOM, _ROOM_A_RESULT = sized(1 << 15, 160), sized(64, 8)
_TERMS = (
    *("scale", "coded_norm", "coded_error", "norm"),
    *("centre_above", "centre_below", "shift_above", "shift_below"),
)


class Search(NamedTuple):
    """One caller's part of a pass. The arrays are those of `SearchParams`, on either device."""

    queries: Tensor
    # With None, it gives as many rows as it can.
    k: int | None
    metric: int
    sign: float
    ranks_nan: bool
    floor: float
    where: AnyTensor | None
    # Whether `where` is a stored column, which stays on the device.
    is_where_stored: bool
    bias: AnyTensor | None
    weight: AnyTensor | None
    exclude: Ragged | None
    group: AnyTensor | None
    group_nulls: AnyTensor | None
    per_group: int


class DeviceQueries:
    """It holds the device's arrays that its records point to."""

    def __init__(
        self, ctx: ExecContext, table: Tensor, centre: Tensor, searches: Sequence[Search]
    ) -> None:
        self._ctx, self._rows, self._held = ctx, len(table), list[object]()
        self._blocks = -(-len(table) // BLOCK)
        self._converted: dict[object, tuple[Any, ...]] = {}
        # These are the fields of `CONVERSION`, for each row of each array.
        self.conversions: list[tuple[int, ...]] = []
        batch = _quantized(ctx, table, centre, searches)
        self.starts, self.count, width = batch.starts, len(batch.queries), table.shape[1]
        self.vectors, self._coded = batch.vectors[:, :width], batch.coded
        self.records = self._records(batch, searches)
        for search, (start, stop) in zip(searches, pairwise(self.starts), strict=True):
            self._add_arrays(search, start, stop)

    def write_codes(self, out: Tensor) -> None:
        """A warp reads DEPTH codes of each query of a tile at once, so they lie side by side."""
        depth = -(-self.vectors.shape[1] // DEPTH)
        tiles = out.view(np.int8).reshape(-1, depth, TILE, DEPTH)
        codes = np.zeros((len(tiles) * TILE, depth * DEPTH), np.int8)
        codes[: self.count] = self._coded[:, 4 : 4 + depth * DEPTH]
        tiles[...] = codes.reshape(-1, TILE, depth, DEPTH).swapaxes(1, 2)

    def _records(self, batch: QueryBatch, searches: Sequence[Search]) -> Tensor:
        records, terms = np.zeros(self.count, QUERY), batch.queries
        settings = np.array([self._settings(each) for each in searches])
        settings = settings.repeat([len(each.queries) for each in searches], axis=0).T
        names = "metric", "sign", "ranks_nan", "floor", "k", "room"
        with np.errstate(over="ignore"):
            for name, values in zip(names, settings, strict=True):
                records[name] = values
            for name in _TERMS:
                records[name] = terms[name]
            records["proved"] = records["floor"]
        records["first_sum"] = self._coded[:, :4].view(np.int32)[:, 0]
        records["slot"][1:], records["first"][1:] = settings[-2:, :-1].cumsum(axis=1)
        is_distance, slack = settings[0] == SQEUCLIDEAN, slack_for(batch.table.shape[1])
        if is_distance.any():
            records["squares_above"][is_distance] = slack - 1
            records["squares_below"][is_distance] = -slack - 1
        if terms["is_unbounded"].any():
            unbounded = terms["is_unbounded"] != 0
            records["shift_above"][unbounded], records["shift_below"][unbounded] = np.inf, -np.inf
            records["proved"][np.isnan(terms["norm"]) & (records["ranks_nan"] == 0)] = np.nan
        records["threshold"] = records["proved"]
        return records

    def _settings(self, search: Search) -> tuple[float, ...]:
        room = min(_ROOM + _ROOM_A_RESULT * (search.k or 0), self._rows)
        k = search.k or MOST_RESULTS
        return search.metric, search.sign, search.ranks_nan, search.floor, k, room

    def _add_arrays(self, search: Search, start: int, stop: int) -> None:
        fields: dict[str, Any] = {}
        if (where := search.where) is not None:
            is_sent = isinstance(where, np.ndarray) and not search.is_where_stored
            fields["mask"] = self._sent_bits(where) if is_sent else self._convert(where, True)[0]
        for name, given in (("bias", search.bias), ("weight", search.weight)):
            if given is not None:
                names = f"{name}_floats", name, f"{name}_step", f"{name}_dtype"
                fields.update(zip(names, self._convert(given, False), strict=True))
        if search.group is not None:
            names = "group", "group_step", "group_dtype", "per_group"
            fields.update(zip(names, (*self._place(search.group), search.per_group), strict=True))
            if search.group_nulls is not None:
                self._held.append(nulls := fetched(search.group_nulls).flat)
                fields["group_nulls"] = address_of(nulls)
        if search.exclude is not None and search.exclude.values.size:
            positions, offsets, _ = sorted_exclusions(self._ctx, search.exclude)
            fields["excluded"] = self._hold(MEMORY.upload(positions)) + 8 * offsets[:-1]
            fields["excluded_count"] = offsets[1:] - offsets[:-1]
        for name, values in fields.items():
            self.records[name][start:stop] = values

    def _hold(self, allocation: Allocation) -> int:
        self._held.append(allocation)
        return address_of(allocation.bits)

    def _sent_bits(self, where: Any) -> Any:
        """A mask from the host travels as bits."""
        bits = np.zeros((*where.shape[:-1], self._blocks * BLOCK // 8), np.uint8)
        bits[..., : -(-self._rows // 8)] = np.packbits(where, axis=-1, bitorder="little")
        return _each_row(self._hold(MEMORY.upload(bits)), bits.shape, bits.strides)

    def _place(self, given: AnyTensor) -> tuple[Any, int, int]:
        """Gives the address of each row of an array, the step between entries, and the dtype."""
        is_constant = not isinstance(given, DeviceTensor) and not given.strides[-1]
        self._held.append(x := fetched(given[..., :1] if is_constant else given))
        first, strides = address_of(x.bits), x.bits.strides
        step = 0 if is_constant else strides[-1]
        return _each_row(first, x.shape, strides), step, dtype_code(x.dtype)

    def _convert(self, given: AnyTensor, is_mask: bool) -> tuple[Any, ...]:
        """Gives the addresses of what the scan will read, and then the array's `_place`."""
        key = id(given) if isinstance(given, DeviceTensor) else identity_of(given), is_mask
        if key not in self._converted:
            sources, step, dtype = place = self._place(given)
            size = (
                self._blocks * BLOCK // 8 if is_mask else 4 * BLOCK * (self._blocks if step else 1)
            )
            each = sources if isinstance(sources, list) else [sources]
            first = self._hold(MEMORY.allocate(len(each) * size, 1))
            targets = list(range(first, first + len(each) * size, size))
            self.conversions += [
                (s, step, dtype, is_mask, t) for s, t in zip(each, targets, strict=True)
            ]
            self._converted[key] = targets if each is sources else first, *place
        return self._converted[key]


def _each_row(first: int, shape: Sequence[int], strides: Sequence[int]) -> int | list[int]:
    """Gives one address if all queries share the row."""
    if len(shape) == 1 or not strides[0]:
        return first
    return [first + number * strides[0] for number in range(shape[0])]


def _quantized(
    ctx: ExecContext, table: Tensor, centre: Tensor, searches: Sequence[Search]
) -> QueryBatch:
    """The CPU's own code rounds the queries and works out their terms, as its proof has them."""
    params = np.zeros((len(searches), 1), host.record_dtype(Params))
    no_slots = np.zeros(max(len(each.queries) for each in searches) + 1, INT64)
    params["slots"] = host.address_of(no_slots)
    params["queries"][:, 0] = [host.address_of(each.queries) for each in searches]
    params["metric"][:, 0] = [each.metric for each in searches]
    params["sign"][:, 0] = [each.sign for each in searches]
    parts = [
        Queries(own, 0, range(len(e.queries))) for own, e in zip(params, searches, strict=True)
    ]
    return QueryBatch(ctx, table, parts, centre)
