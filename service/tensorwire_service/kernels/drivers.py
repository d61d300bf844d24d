"""The drivers that ops call. Each says here where it runs; `backend.py` says what it does.

A result from the GPU is a `DeviceTensor`. It has a tensor's shape, dtype and views, so an op
runs unchanged; code that needs its values asks for `on_host`.
"""

from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar, cast

import numpy as np

from tensorwire._core.dtypes import DType, Shape, Tensor
from tensorwire._core.ragged import Ragged

from ..resources.context import ExecContext
from .backend import Backend, DeviceContext, Lineage
from .cpu import backend as cpu
from .cpu.grouping import distinct, reducing, string_order
from .cpu.grouping.distinct import Distinct as Distinct
from .cpu.grouping.reducing import GroupReduction as GroupReduction
from .cpu.grouping.reducing import group_dtype as group_dtype
from .cpu.indexing import gather, picking, repeating, segments
from .cpu.keys import bisection, marks
from .cpu.keys.bisection import bisection_cost as bisection_cost
from .cpu.keys.changing import ChangingKeys as ChangingKeys
from .cpu.keys.hashing import ABSENT as ABSENT
from .cpu.keys.hashing import KeyIndex as KeyIndex  # Its methods take host tensors only.
from .cpu.matmul import interaction, ranking
from .cpu.matmul.interaction import Sequences as Sequences
from .cpu.matmul.ranking import Stage as Stage
from .cpu.parallel.graphs import Capture as Capture
from .cpu.parallel.graphs import Graph as Graph
from .cpu.parallel.placeholders import NumberPlaceholder as NumberPlaceholder
from .cpu.pointwise import drivers as pointwise
from .cpu.pointwise.deferred import deferred as cpu_deferred
from .cpu.pointwise.interpreter import cost_of_an_entry as cost_of_an_entry
from .cpu.reduction import scattered
from .cpu.reduction.extent import extent as cpu_extent
from .cpu.reduction.extent import is_within as cpu_is_within
from .cpu.reduction.products import products as cpu_products
from .cpu.reduction.truths import truths as cpu_truths
from .cpu.reduction.variances import variances as cpu_variances
from .cpu.rerank import maxsim, mmr
from .cpu.rerank.maxsim import Candidates as Candidates
from .cpu.rerank.maxsim import maxsim_cost as maxsim_cost
from .cpu.rerank.mmr import mmr_cost as mmr_cost
from .cpu.sort.quantiles import quantiles as cpu_quantiles
from .cpu.topk import exclusions, selection
from .cpu.topk.heaps import Mask as Mask
from .formula import Formula, PerSequence
from .recording import record

P = ParamSpec("P")
T = TypeVar("T")
Driver: TypeAlias = Callable[Concatenate[ExecContext, P], T]

_CPU: Backend[Tensor] = cpu


def is_on_device(given: object) -> bool:
    if isinstance(given, list | tuple):
        return any(map(is_on_device, given))
    if isinstance(given, dict):
        return any(map(is_on_device, given.values()))
    return hasattr(given.values if isinstance(given, Ragged) else given, "download")


def on_host(given: T) -> T:
    """Downloads every device tensor, at any depth of lists, tuples, named tuples and dicts."""
    if not is_on_device(given):
        return given
    if isinstance(given, list | tuple):
        return cast(T, getattr(given, "_make", type(given))(map(on_host, given)))
    if isinstance(given, dict):
        return cast(T, {name: on_host(value) for name, value in given.items()})
    if isinstance(given, Ragged):
        return cast(T, Ragged._trusted(on_host(given.values), given.offsets))
    return cast(T, np.asarray(given))


def is_in_gpu_worker(ctx: ExecContext) -> bool:
    return type(ctx) is DeviceContext


def note_column(ctx: ExecContext, value: object, lineage: Lineage) -> None:
    """Tells a GPU that a tensor is a stored column."""
    if type(ctx) is DeviceContext and type(value) is np.ndarray and value.ndim:
        ctx.backend.follow(value, lineage)


def checked_on_device(
    ctx: ExecContext, indices: Tensor, size: int | Tensor, mode: str
) -> Tensor | None:
    """Gives int64 positions in [0, size), or None if the host has to check them."""
    assert isinstance(ctx, DeviceContext)
    return ctx.backend.checked_positions(ctx, indices, size, mode)


def pick_from_rows(ctx: ExecContext, x: object, places: object) -> Tensor | None:
    """Gives x[i, places[i, j]] in one pass on the CPU, or None if `pick` has to do it."""
    if (
        type(ctx) is not DeviceContext
        and isinstance(x, np.ndarray)
        and isinstance(places, np.ndarray)
    ):
        return picking.pick_from_rows(ctx, x, places)
    return None


def evaluate(
    ctx: ExecContext,
    formula: Formula,
    operands: Sequence[Tensor | PerSequence],
    shape: Shape,
    dtype: DType,
) -> Tensor:
    """Runs on the request's device, or records the formula for the GPU that will scan."""
    driver = ctx.backend.evaluate if type(ctx) is DeviceContext else _CPU.evaluate
    if ctx.recorded_columns is not None:
        driver = record
    return driver(ctx, formula, operands, shape, dtype)


def deferred(
    ctx: ExecContext, formula: Formula, operands: list[Any], shape: Shape, dtype: DType
) -> Tensor:
    """Does `evaluate`, for a result that only a reduction will read. The CPU never builds it."""
    build = evaluate if type(ctx) is DeviceContext else cpu_deferred
    return build(ctx, formula, operands, shape, dtype)


def _anywhere(driver_of: Callable[[Backend[Tensor]], Driver[P, T]]) -> Driver[P, T]:
    """Runs on the request's device."""
    on_cpu = driver_of(_CPU)

    def call(ctx: ExecContext, /, *arguments: P.args, **options: P.kwargs) -> T:
        driver = driver_of(ctx.backend) if type(ctx) is DeviceContext else on_cpu
        return driver(ctx, *arguments, **options)

    return call


def _beside_its_data(driver_of: Callable[[Backend[Tensor]], Driver[P, T]]) -> Driver[P, T]:
    """The driver is not worth a transfer, so it runs where its first operand is."""
    on_cpu = driver_of(_CPU)

    def call(ctx: ExecContext, /, *arguments: P.args, **options: P.kwargs) -> T:
        if type(ctx) is not DeviceContext:
            return on_cpu(ctx, *arguments, **options)
        if is_on_device(arguments[0]):
            return driver_of(ctx.backend)(ctx, *arguments, **options)
        return on_cpu(ctx, *on_host(arguments), **on_host(options))

    return call


def _host_only(driver: Driver[P, T]) -> Driver[P, T]:
    """The driver has no GPU kernel, so operands on the device are downloaded."""

    def call(ctx: ExecContext, /, *arguments: P.args, **options: P.kwargs) -> T:
        if type(ctx) is not DeviceContext:
            return driver(ctx, *arguments, **options)
        return driver(ctx, *on_host(arguments), **on_host(options))

    return call


along_fibers = _anywhere(lambda backend: backend.along_fibers)
argsort = _anywhere(lambda backend: backend.argsort)
best_entries = _anywhere(lambda backend: backend.best_entries)
best_products = _anywhere(lambda backend: backend.best_products)
extremes = _anywhere(lambda backend: backend.extremes)
fiber_totals = _anywhere(lambda backend: backend.fiber_totals)
multiplied = _anywhere(lambda backend: backend.multiplied)
pad = _anywhere(lambda backend: backend.pad)
pick = _anywhere(lambda backend: backend.pick)
real_steps = _anywhere(lambda backend: backend.real_steps)
reduce_bags = _anywhere(lambda backend: backend.reduce_bags)
reverse = _anywhere(lambda backend: backend.reverse)
sort = _anywhere(lambda backend: backend.sort)
sums = _anywhere(lambda backend: backend.sums)
take = _anywhere(lambda backend: backend.take)
take_runs = _anywhere(lambda backend: backend.take_runs)
time_major = _anywhere(lambda backend: backend.time_major)

canonical_bools = _beside_its_data(lambda backend: backend.canonical_bools)
contiguous = _beside_its_data(lambda backend: backend.contiguous)
copied = _beside_its_data(lambda backend: backend.copied_as)
fill_rows = _beside_its_data(lambda backend: backend.fill_rows)
joined = _beside_its_data(lambda backend: backend.joined)

among_close = _host_only(marks.among_close)
apply_into = _host_only(pointwise.apply_into)
best_rescored = _host_only(ranking.best_rescored)
best_wanted = _host_only(selection.best_wanted)
byte_order = _host_only(string_order.byte_order)
copy_into = _host_only(pointwise.copy_into)
distinct_entries = _host_only(distinct.distinct_entries)
extent = _host_only(cpu_extent)
extreme_products = _host_only(interaction.extreme_products)
insertion_places = _host_only(bisection.insertion_places)
is_within = _host_only(cpu_is_within)
maxsim_scores = _host_only(maxsim.maxsim_scores)
mmr_choices = _host_only(mmr.mmr_choices)
products = _host_only(cpu_products)
quantiles = _host_only(cpu_quantiles)
reduce_axes = _host_only(scattered.reduce_axes)
reduce_groups = _host_only(reducing.reduce_groups)
repeat_rows = _host_only(repeating.repeat_rows)
sorted_exclusions = _host_only(exclusions.sorted_exclusions)
step_numbers = _host_only(segments.step_numbers)
true_places = _host_only(gather.true_places)
truths = _host_only(cpu_truths)
variances = _host_only(cpu_variances)
