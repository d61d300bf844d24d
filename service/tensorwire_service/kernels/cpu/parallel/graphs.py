"""Captures drivers' kernels as a graph, which then runs on other inputs with almost no Python.

As for a CUDA graph, the drivers run once on placeholders, and their allocations and parallel
regions are recorded. A driver that reads an entry in Python fails, and then there is no graph. Each
kernel is taken to return false. If one returns true in a replay, the drivers have to run instead.
"""

from collections.abc import Sequence
from itertools import starmap
from math import prod
from typing import Any, cast

import numpy as np

from tensorwire._core.dtypes import INT64, DType, Shape, Tensor

from ....resources.budget import RequestBudget, allocate
from ....resources.context import ExecContext, Task
from ....resources.team import TEAM
from ....resources.time_slice import TimeSlice
from ....resources.tuning import TUNING
from ...layout import NO_ROWS
from ..jit import Counts, inline, kernel
from ..simd.addresses import HEADER_BYTES, Address, capturing, copy_bytes, int64_at, start_of
from ..simd.calls import call_kernel
from ..simd.emitting import CACHE_LINE
from .placeholders import NotCapturable, Placeholder, Pointer
from .workers import ARGUMENTS, FIELDS, THREADS, run_region, team_size

# Beside more work than this, the time in Python hardly shows.
_MAX_COST = 1 << 30
# A graph keeps its words and constants, which no budget counts.
_MAX_BYTES = 256 << 10
# Nor does one count what a driver builds with NumPy while it is captured.
_MAX_RESERVED_BYTES = 4 << 20
# A graph holds all its intermediates at once, where steps would free them in turn.
_MAX_INTERMEDIATE_BYTES = 8 << 20
_TUPLE_ITEMS = tuple.__basicsize__
_BYTE = np.dtype(np.uint8)
# The workspace starts with the graph's words. It also has all that is allocated but not given, such
# as the scratch, which the regions use in turn.
_WORKSPACE, _SCRATCH = range(2)


def _placeholder(sizes: list[int], model: Tensor) -> Tensor:
    """Stands for a new owner of memory, which is laid out as `model` is."""
    sizes.append(model.nbytes)
    return cast(Tensor, Placeholder(model.view(), Pointer(len(sizes) - 1, 0)))


class _Budget(RequestBudget):
    def __init__(self, ctx: ExecContext, sizes: list[int]) -> None:
        super().__init__(ctx.limits, ctx.time_slice, None)
        self._sizes, self.is_unlimited = sizes, True

    def empty(self, shape: Shape, dtype: DType) -> Tensor:
        super().reserve(prod(shape) * dtype.itemsize)
        return _placeholder(self._sizes, np.empty(shape, dtype))

    def reserve(self, nbytes: int, purpose: str = "") -> None:
        if nbytes > _MAX_RESERVED_BYTES:
            raise NotCapturable
        super().reserve(nbytes)

    def release_to(self, nbytes: int) -> None:
        """A graph holds all of its allocations at once."""


class Capture(ExecContext):
    """The context in which a driver is captured. Use it in a `with` block."""

    def __init__(self, ctx: ExecContext) -> None:
        time_slice = TimeSlice(ctx.time_slice.scheduling_class)
        super().__init__(ctx.pool, ctx.limits, None, time_slice, ctx.deadline)
        self.time_slice.allowance = _MAX_COST
        # A `Pointer` names its owner by its position here.
        self.sizes = [0, 0]
        self.budget = _Budget(self, self.sizes)
        self.inputs: list[int] = []
        self.words: list[int | Pointer] = []
        self.constants: list[Tensor] = []
        # For each round, where its regions start among the words.
        self.rounds: list[list[int]] = [[]]
        self._round_cost = 0.0

    def __enter__(self) -> "Capture":
        capturing.current = self
        return self

    def __exit__(self, *_: object) -> None:
        capturing.current = None

    def split(self, task: Task, count: int, cost: float) -> None:
        raise NotCapturable

    def for_tile(self) -> ExecContext:
        raise NotCapturable

    def input(self, model: Tensor) -> Tensor:
        """Stands for the graph's next input."""
        self.inputs.append(len(self.sizes))
        return _placeholder(self.sizes, model)

    def scratch(self, count: int, dtype: DType) -> Tensor:
        self.sizes[_SCRATCH] = max(self.sizes[_SCRATCH], count * dtype.itemsize)
        return cast(Tensor, Placeholder(np.empty(count, dtype).view(), Pointer(_SCRATCH, 0)))

    def address_of(self, array: Any, is_read_only: bool) -> Any:
        if type(array) is Placeholder:
            return array.pointer
        # Python could read what a kernel wrote to another array, and no kernel runs now.
        is_constant = (is_read_only or not array.size) and array.flags.c_contiguous
        if not is_constant or array.nbytes > _MAX_BYTES:
            raise NotCapturable
        self.constants.append(array.copy())
        return self.constants[-1].ctypes.data

    def word_array(self, words: Sequence[Any]) -> Tensor:
        pointer = Pointer(_WORKSPACE, 8 * len(self.words))
        self.words += words
        return cast(Tensor, Placeholder(np.empty(len(words), INT64).view(), pointer))

    def add_region(self, fields: Sequence[Any], cost: float) -> None:
        """`cost` is each thread's. The deadline is checked between rounds."""
        if self._round_cost >= TUNING.chunk_cost:
            self.rounds.append([])
            self._round_cost = 0
        self._round_cost += cost
        self.rounds[-1].append(len(self.words))
        self.words += fields


class Graph:
    def __init__(self, capture: Capture, outputs: Sequence[Any]) -> None:
        """Each output must be the whole of an allocation."""
        sizes, owners = capture.sizes, [_WORKSPACE, *capture.inputs]
        for each in outputs:
            if type(each) is not Placeholder or each.pointer.owner in owners:
                raise NotCapturable
            if not each.flags.c_contiguous or each.nbytes != sizes[each.pointer.owner]:
                raise NotCapturable
            owners.append(each.pointer.owner)
        self._outputs = [(each.shape, each.dtype) for each in outputs]

        # Each owner gets a position among the bases, and an offset from that base.
        places, end = {owner: (at, 0) for at, owner in enumerate(owners)}, 8 * len(capture.words)
        for owner in sorted(set(range(len(sizes))) - set(owners)):
            end += -end % CACHE_LINE
            places[owner], end = (_WORKSPACE, end), end + sizes[owner]
        self._workspace = (end + CACHE_LINE,)
        words, patches = [], list[int]()
        for at, word in enumerate(capture.words):
            if isinstance(word, Pointer):
                base, offset = places[word.owner]
                patches += at, base
            words.append(offset + word.offset if isinstance(word, Pointer) else word)

        first, *others = (np.array(starts, INT64) for starts in capture.rounds)
        self._rounds = [(np.array(words, INT64), np.array(patches, INT64), first)]
        self._rounds += ((NO_ROWS, NO_ROWS, starts) for starts in others)
        self._threads = max(words[at + THREADS] for starts in capture.rounds for at in starts)
        self._constants, self._spins = capture.constants, capture.may_spin
        self._run, self._run_region = _run.compiled(capture, ()), run_region.address(capture, ())
        self._held = capture.budget.held
        self._cost = _MAX_COST - capture.time_slice.allowance
        self.nbytes = 8 * (len(words) + len(patches)) + sum(x.nbytes for x in self._constants)
        self._intermediates = self._held - sum(each.nbytes for each in outputs)
        if self.nbytes > _MAX_BYTES or self._intermediates > _MAX_INTERMEDIATE_BYTES:
            raise NotCapturable

    def replay(self, ctx: ExecContext, inputs: Sequence[Tensor]) -> list[Tensor] | None:
        """The inputs are laid out as their placeholders were. None says to run the drivers."""
        budget = ctx.budget
        ctx.time_slice.ensure_room(self._cost)
        if is_counted := not budget.is_unlimited:
            if self._held > budget.room:
                return None
            ctx.time_slice.spend(self._cost - self._held)
            budget.reserve(self._held)
        outputs = [*starmap(allocate, self._outputs)]
        bases = allocate(self._workspace, _BYTE), *inputs, *outputs
        for words, patches, starts in self._rounds:
            ctx.deadline.check()
            threads = 1 if self._threads == 1 else team_size(ctx, self._threads)
            run, team, spins = self._run_region, TEAM.address, self._spins
            if self._run(words, patches, starts, id(bases), run, team, threads, spins):
                budget.release_to(budget.held - self._held * is_counted)
                return None
        if is_counted:
            budget.release_to(budget.held - self._intermediates)
        return outputs


@inline
def _base(bases: Address, position: int) -> Address:
    """This is address_of(bases[position]), for a tuple."""
    return int64_at(int64_at(bases + _TUPLE_ITEMS)[position] + HEADER_BYTES)[0]  # type: ignore[no-any-return]


@kernel(warm=["int64"])
def _run(
    words: Counts,
    patches: Counts,
    starts: Counts,
    bases: int,
    run: int,
    team: int,
    threads: int,
    spins: bool,
) -> int:
    """Each patch is a word's position, and that of the base which is added to it."""
    workspace = _base(bases, _WORKSPACE) + CACHE_LINE - 1 & -CACHE_LINE
    copy_bytes(workspace, start_of(words), 8 * len(words))
    for at in range(0, len(patches), 2):
        base = patches[at + 1]
        int64_at(workspace)[patches[at]] += workspace if base == _WORKSPACE else _base(bases, base)
    for start in starts:
        fields = workspace + 8 * start
        size = 8 * (FIELDS + int64_at(fields)[ARGUMENTS])
        outcome = call_kernel(run, (0, 0, size, 1, fields, size, 1, team, threads, spins))
        if outcome:
            return outcome  # type: ignore[no-any-return]
    return 0
