"""Runs a call from a graph of its kernels, once its inputs' layout has come a few times.

Capturing runs the program itself, on placeholders. So a graph does just what the steps would, and
a program that does anything else with its inputs, such as a search or NumPy's sort, gets none.
"""

import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorwire._core.dtypes import DTYPES, MAX_RANK, DType, Tensor
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import ColumnName, Value, entries

from ..kernels.drivers import Capture, Graph, NumberPlaceholder
from ..ops.framework.elementwise import number_as
from ..ops.framework.stored import StoredColumn
from ..resources.context import ExecContext
from ..resources.time_slice import WouldBlock
from ..resources.tuning import TUNING
from .prepared import CACHE, kind_of_number
from .program import Call, Constant, Program

Columns: TypeAlias = Mapping[ColumnName, StoredColumn]
Execute: TypeAlias = Callable[[Call, Any, ExecContext], dict[str, Value]]

# This stands for how a parameter was written, which may differ between replays.
_UNREADABLE: Any = object()
_VALUES = frozenset({np.ndarray, Ragged, ColumnName})
_PLAIN_DTYPES = frozenset(DTYPES.values())
# A layout has so many items at most. Lengths are part of it, since rules and drivers read them.
_LONGEST_LAYOUT, _MAX_OFFSETS = 256, 1 << 13
# A graph counts as one cached step for each so many of its bytes.
_BYTES_A_STEP = 4096


class _Column(NamedTuple):
    """Stands for a stored column. It has no index, since that changes with the table."""

    datum: Value
    value: Value


class _Captured(NamedTuple):
    layout: list[Hashable]
    graph: Graph
    # For each input of the graph: its position among the call's, and a number's dtype.
    inputs: list[tuple[int, DType | None]]
    # For each output, the offsets if it is ragged.
    outputs: dict[str, Tensor | None]


def replayed(
    program: Program,
    inputs: Mapping[str, Any],
    columns: Columns,
    ctx: ExecContext,
    execute: Execute,
) -> dict[str, Value] | None:
    """Gives the outputs, or None if the steps have to run. `execute` runs them for a capture."""
    layout: list[Hashable] = [program.key, ctx.pool.threads, ctx.may_spin, *inputs, *columns]
    given = [*inputs.values()]
    if program.parameters or columns:
        given += [each.value for each in program.parameters.values()]
        given += [each.datum for each in columns.values()]
    leaves: list[Any] = []
    if not (program.key and _describe(given, layout, leaves)):
        return None
    # Most layouts of ragged inputs never come again, so only a hash is kept until the capture.
    known = CACHE.get(code := hash(tuple(layout)), 0)
    if type(known) is int:
        if known < TUNING.calls_before_capture:
            CACHE.keep(code, known + 1, steps=not known)
            return None
        try:
            known = _capture(Call(program, inputs), columns, layout, given, leaves, ctx, execute)
        except WouldBlock:  # A kernel is still being compiled.
            return None
        except Exception:  # An error of the call's own comes again when its steps run.
            known = None
        nbytes = known.graph.nbytes + sum(map(sys.getsizeof, layout)) if known else 0
        CACHE.keep(code, known, nbytes // _BYTES_A_STEP)
    if known is None or known.layout != layout:
        return None
    _, graph, sources, offsets = known
    tensors = [
        leaves[at] if dtype is None else number_as(leaves[at], dtype) for at, dtype in sources
    ]
    if (results := graph.replay(ctx, tensors)) is None:
        return None
    outputs: dict[str, Any] = {}
    for (name, bounds), result in zip(offsets.items(), results, strict=True):
        outputs[name] = result if bounds is None else Ragged._trusted(result, bounds)
    return outputs


def _describe(values: list[Any], layout: list[Hashable], leaves: list[Any]) -> bool:
    """Lists what may differ between replays in `leaves`, and all else in `layout`."""
    for value in values:
        kind = type(value)
        if kind is Ragged and len(offsets := value.offsets) <= _MAX_OFFSETS:
            layout.append(offsets.tobytes())
            kind = type(value := value.values)
        if kind is np.ndarray and value.flags.aligned:
            # Dtypes that differ only in being untyped are equal.
            dtype = value.dtype
            layout += dtype, dtype.metadata and str(dtype.metadata), value.shape, value.strides
            leaves.append(value)
        elif kind is float or (kind is int and value.bit_length() <= 64):
            layout.append((kind_of_number(value),))
            leaves.append(value)
        elif value is None or kind is bool or kind is ColumnName:
            layout.append(value)
        elif isinstance(value, list) and len(layout) + len(value) <= _LONGEST_LAYOUT:
            if not _VALUES.issuperset(map(type, value)):  # Plain lists are converted first.
                return False
            layout.append(range(len(value)))
            if not _describe(value, layout, leaves):
                return False
        else:
            return False
    return len(layout) <= _LONGEST_LAYOUT


def _capture(
    call: Call,
    columns: Columns,
    layout: list[Hashable],
    given: list[Any],
    leaves: list[Any],
    ctx: ExecContext,
    execute: Execute,
) -> _Captured | None:
    tensors = [each for each in leaves if type(each) is np.ndarray]
    if any(each.dtype not in _PLAIN_DTYPES or each.ndim > MAX_RANK for each in tensors):
        return None
    sources: list[tuple[int, DType | None]] = []

    def placeholder(at: int, leaf: Any) -> Any:
        def tensor(dtype: DType | None = None) -> Tensor:
            sources.append((at, dtype))
            return capture.input(leaf if dtype is None else number_as(leaf, dtype))

        return tensor() if type(leaf) is np.ndarray else NumberPlaceholder(leaf, tensor)

    with Capture(ctx) as capture:
        values = iter(_replaced(given, map(placeholder, range(len(leaves)), leaves)))
        inputs = {name: next(values) for name in call.inputs}
        program = call.program
        parameters = {name: Constant(next(values), _UNREADABLE) for name in program.parameters}
        stored = {name: _Column(*[next(values)] * 2) for name in columns}
        program = program.with_parameters(parameters, program.definition)
        outputs = execute(Call(program, inputs), stored, capture)
    offsets = {n: np.array(x.offsets) if type(x) is Ragged else None for n, x in outputs.items()}
    return _Captured(layout, Graph(capture, [*map(entries, outputs.values())]), sources, offsets)


def _replaced(value: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(value, list):
        return type(value)(_replaced(each, leaves) for each in value)
    if type(value) is Ragged:
        return Ragged._trusted(next(leaves), value.offsets)
    return next(leaves) if type(value) in (np.ndarray, int, float) else value
