"""Runs a program's steps, keeping only the values that are still needed."""

from collections.abc import Container, Hashable, Iterable
from typing import Any

import numpy as np

from tensorwire._core.errors import (
    InvalidRequestError,
    LimitExceededError,
    TensorwireError,
    about,
    error,
    invalid_plan,
)
from tensorwire._core.nulls import Nullable, with_nulls
from tensorwire._core.ragged import Ragged
from tensorwire._core.rows import is_null_type
from tensorwire._core.text import Text
from tensorwire._core.values import ColumnName, Several, Value, as_value, entries, is_weak, typed

from ..kernels.drivers import is_in_gpu_worker, note_column, on_host
from ..ops.framework.declaration import Role
from ..ops.framework.stored import StoredColumn
from ..ops.framework.text import holds_text
from ..resources.context import ExecContext
from ..resources.time_slice import Interruption
from ..store.tables import Snapshot, TableStore
from . import weak_numbers
from .attribute_references import resolved
from .bound_step import BoundStep
from .fusion import pointwise
from .intermediates import refusal_for_memory, why_built
from .locators import locators_of
from .nulls import as_operand
from .pending_search import Outcome, PendingSearch, Scans
from .program import (
    Call,
    Constant,
    FromCaller,
    FromParameter,
    FromStep,
    Fusion,
    Step,
    flattened,
    steps_of,
)
from .recorded_steps import steps_to_record
from .replay import replayed

# The cost of fetching a step's inputs and freeing its results, in Python.
_NODE_COST = 1 << 15
# The kinds of input that are a column, or may hold one.
_TO_FETCH = frozenset({ColumnName, list, Several})
_NO_SHAPE = (
    "has no values yet, so it counts as one null in each row. If it is to hold lists or vectors, "
    "start the table with it in ragged, or as an empty array of their width"
)


def execute(
    call: Call, tables: TableStore | dict[ColumnName, StoredColumn], ctx: ExecContext
) -> dict[str, Value]:
    """Runs the call to its end. The calling thread must be one that is never interrupted."""
    return Execution(call, tables, ctx).advance()


class Execution:
    """The state of one call, which lets it resume after an interruption."""

    def __init__(
        self,
        call: Call,
        tables: TableStore | dict[ColumnName, StoredColumn],
        ctx: ExecContext,
        scans: Scans | None = None,
    ) -> None:
        self._program, self._inputs = call.program, call.inputs
        self._tables = tables
        self._ctx, self._scans = ctx, scans
        # The current step's search, from when its op returns until the step has its outputs.
        self._search: PendingSearch | None = None
        self._results: dict[FromStep, Value] = {}
        self._columns: dict[ColumnName, StoredColumn] | None = None
        self._position = 0
        self._may_replay = type(ctx) is ExecContext and call.explanation is None
        # The steps whose formulas are recorded for the scanner, and the columns that it can read.
        self._recorded: Container[Step] = ()
        self._located: Container[Hashable] = ()
        # The reason why a fusion declined, for each step that it would have skipped.
        self.declined: dict[str, str] = {}
        self._held_at_start = ctx.budget.held
        # The allocations behind the inputs and the stored text, which a step's view may share.
        self._counted: Container[int] | None = None

    def advance(self) -> dict[str, Value]:
        """Returns the outputs. After an `Interruption`, the next call resumes at the same step."""
        if self._search:
            self._ctx.budget.release_to(self._search.held)
        elif self._ctx.budget.held != self._held_at_start:
            self._recount()
        try:
            return self._run()
        except MemoryError:
            if is_in_gpu_worker(self._ctx):  # The CPU may still have room.
                raise
            raise error("limit_exceeded", "the work does not fit in memory") from None
        except InvalidRequestError as failure:
            for name, column in (self._columns or {}).items():
                if column.value.ndim == 1 and is_null_type(column.datum.dtype):
                    raise error(failure.code, f"{failure.detail}. {name} {_NO_SHAPE}") from None
            raise

    def _run(self) -> dict[str, Value]:
        program, ctx = self._program, self._ctx
        if self._columns is None:
            has_none = not program.columns and _TO_FETCH.isdisjoint(
                map(type, self._inputs.values())
            )
            self._columns = {} if has_none else self._read_columns()
            if self._columns and self._scans and self._scans.remote:
                self._recorded = steps_to_record(program, self._scanner_takes_formulas)
                self._located = locators_of(self._columns.values()) if self._recorded else ()
        if self._may_replay:
            if outputs := replayed(program, self._inputs, self._columns, ctx, execute):
                return outputs
            self._may_replay = False
        if program.outputs is None:
            return {name: _as_output(x) for name, x in self.step(program.steps[0]).items()}
        while self._position < len(program.schedule):
            ctx.time_slice.spend(_NODE_COST)
            node = program.schedule[self._position]
            if not (self._recorded and steps_of(node)[-1] in self._recorded):
                outputs = self._outputs_of(node)
            elif (outputs := self._recorded_outputs_of(node)) is None:
                continue
            kept, freed = program.lifetimes[self._position]
            for source in kept:
                if source.output in outputs:
                    self._results[source] = outputs[source.output]
            del outputs
            for source in freed:
                self._results.pop(source, None)
            self._recount()
            ctx.time_slice.end_step()
            self._position += 1
        with about("outputs"):
            return {name: _as_output(self.fetch(each)) for name, each in program.outputs.items()}

    def _scanner_takes_formulas(self, search: Step) -> bool:
        assert self._scans and self._scans.remote
        source = search.inputs["table"]
        name = self._inputs.get(source.name) if type(source) is FromCaller else source
        if type(name) is not ColumnName or (table := self.fetch(name)).ndim != 2 or not len(table):
            return False
        return self._scans.remote.takes_formulas(len(table), entries(table).size // len(table))

    def _recorded_outputs_of(self, node: Step | Fusion) -> dict[str, Value] | None:
        """After any failure this starts the plan again, so that errors are always the CPU's."""
        self._ctx.recorded_columns = self._located
        try:
            return self._outputs_of(node)
        except Interruption:
            raise
        except Exception:
            self._recorded, self._search, self._position = (), None, 0
            self._results.clear()
            self.declined.clear()
            self._recount()
            return None
        finally:
            self._ctx.recorded_columns = None

    def _read_columns(self) -> dict[ColumnName, StoredColumn]:
        if isinstance(self._tables, dict):  # The caller has chosen the version.
            return self._tables
        program = self._program
        given = [each for each in flattened(self._inputs.values()) if isinstance(each, ColumnName)]

        def read(snapshot: Snapshot) -> dict[ColumnName, StoredColumn]:
            columns = {}
            for column in (*program.columns, *given):
                try:
                    columns[column] = snapshot.column(column)
                except TensorwireError:  # Finding the subject is slow, so only a failure does it.
                    with about(program.title if column in given else program.user_of(column)):
                        raise
            return columns

        columns = self._tables.read(self._ctx, read) if given or program.columns else {}
        for column in columns.values():
            note_column(self._ctx, column.value, column.lineage)
        return columns

    def fetch(self, source: Any) -> Any:
        """The value of a source, or of a list of them. None for an input that was not given."""
        if type(source) is FromStep:
            if source not in self._results:
                raise invalid_plan(f"step {source.step[:80]} gave no output {source.output[:80]}")
            return self._results[source]
        if type(source) is Constant:
            return source.value
        if type(source) is FromParameter:
            return self._program.parameters[source].value
        if type(source) is FromCaller:
            source = self._inputs.get(source.name)
        if type(source) is ColumnName:
            assert self._columns
            return self._columns[source].datum
        return list(map(self.fetch, source)) if isinstance(source, list) else source

    def _operand(self, source: Any) -> Any:
        if type(source) is list:
            return list(map(self._operand, source))
        value = self.fetch(source)
        return value if type(source) is FromStep else as_operand(value)

    def _bound(self, step: Step, without: Container[object] = ()) -> BoundStep:
        inputs: dict[str, Any] = {}
        columns = {}
        try:
            self._ctx.deadline.check()
            for name, source in step.inputs.items():
                given = self._inputs.get(source.name) if type(source) is FromCaller else source
                if type(given) is np.ndarray:
                    inputs[name] = given
                elif type(given) is FromStep:
                    if given not in without:
                        inputs[name] = self.fetch(given)
                elif type(given) is ColumnName:
                    assert self._columns
                    column = columns[name] = self._columns[given]
                    inputs[name] = as_operand(column.datum)
                elif given is not None:
                    inputs[name] = self._operand(given)
        except TensorwireError as failure:
            raise error(failure.code, f"{step.title}: {failure.detail}") from None
        if step.references:
            step = resolved(step, self.fetch)
        return BoundStep(step, inputs, columns, self._program.parameters)

    def step(self, step: Step) -> dict[str, Any]:
        try:
            if self._search:
                return self._completed(step, self._search)
            bound = self._bound(step)
            if step.id and weak_numbers.is_arithmetic(step.op, bound.inputs):
                with bound.named_in_errors():
                    return {"out": weak_numbers.evaluate(step.op, bound.inputs)}
            outcome = bound.run(self._ctx)
            outputs = outcome if type(outcome) is dict else self._completed(step, outcome)
        except LimitExceededError as failure:
            raise self._with_intermediates(failure, step) from None
        if step.id and step.op.weak_result == "always":
            return {"out": np.asarray(on_host(outputs["out"])).item()}
        return outputs

    def chain(self, fusion: Fusion) -> list[BoundStep]:
        """The fusion's steps. Those that work on weak numbers alone run now, and are left out."""
        chain: list[BoundStep] = []
        inner: list[FromStep] = []
        for step in fusion.steps:
            bound, result = self._bound(step, without=inner), step.result
            if not weak_numbers.is_arithmetic(step.op, bound.inputs):
                chain.append(bound)
                inner.append(result)
            elif step is not fusion.steps[-1] and result not in self._results:
                self._results[result] = self.step(step)["out"]
        return chain

    def attempt(self, fusion: Fusion) -> dict[str, Value] | str:
        try:
            outcome = self._search or self._start(fusion)
            if not isinstance(outcome, str):
                return self._completed(fusion.steps[-1], outcome)
        except LimitExceededError as failure:
            raise self._with_intermediates(failure, fusion.steps[-1]) from None
        self.declined |= {step.id: outcome for step in fusion.steps[:-1]}
        return outcome

    def _start(self, fusion: Fusion) -> Outcome | str:
        if (last := fusion.steps[-1]) in self._recorded and last.op.role is Role.SEARCH:
            return "the GPU computes the filter"
        if not (steps := self.chain(fusion)):
            return "its steps work on numbers alone"
        # A search deals with its own nulls, so its filter counts as an elementwise chain.
        takes_nulls = fusion.attempt is pointwise.attempt or all(
            step.op.is_elementwise or step.op.role is Role.SEARCH for step in fusion.steps
        )
        chain = [each for bound in steps if (each := bound.on_codes(self._ctx, takes_nulls))]
        if len(chain) < len(steps):
            return "its chain holds text, nulls or times, or compares a list that has no dtype"
        return fusion.attempt(self._ctx, chain, *map(self.fetch, fusion.also_reads))

    def _completed(self, step: Step, outcome: Outcome | PendingSearch) -> dict[str, Value]:
        """Runs the search that a step has asked for, or goes on with it after an interruption."""
        if isinstance(outcome, dict):
            return outcome
        if not isinstance(outcome, PendingSearch):
            outcome = self._search = PendingSearch(outcome, self._ctx)
        with about(step.title):
            outputs = outcome.advance(self._scans, (self._columns or {}).values())
        self._search = None
        return outputs

    def _with_intermediates(self, failure: TensorwireError, step: Step) -> TensorwireError:
        if failure.code != "limit_exceeded":
            return failure
        reason = why_built(self._program, step, self.declined)
        return refusal_for_memory(failure, step, reason, self._results)

    def _outputs_of(self, node: Step | Fusion) -> dict[str, Value]:
        if isinstance(node, Step):
            return self.step(node)
        if isinstance(outputs := self.attempt(node), dict):
            return outputs
        for earlier in node.otherwise or node.steps[:-1]:
            if (result := steps_of(earlier)[-1].result) not in self._results:
                self._results[result] = self._outputs_of(earlier)["out"]
                self._recount()
        return self.step(node.steps[-1])

    def _recount(self) -> None:
        """Counts only the live results. A view keeps all of its base alive, and two count once."""
        if self._ctx.budget.is_unlimited:
            return
        held = self._held_at_start
        if self._results:
            if self._counted is None:
                stored = (column.value for column in (self._columns or {}).values())
                given = [*flattened(self._inputs.values()), *filter(holds_text, stored)]
                self._counted = _allocations(given)
            for allocation, nbytes in _allocations(self._results.values()).items():
                held += 0 if allocation in self._counted else nbytes
        self._ctx.budget.release_to(held)


def _as_output(result: Any) -> Any:
    if type(result) is np.ndarray and not result.dtype.metadata:
        return result
    if type(result) is Nullable:
        return with_nulls(typed(result.value), result.nulls, result.null_rows)
    return as_value(result) if is_weak(result) else typed(result)


def _allocations(values: Iterable[Any]) -> dict[int, int]:
    """The size of each allocation behind these values, by id. Mapped and device memory has none."""
    sizes: dict[int, int] = {}
    for value in values:
        nulls, value = (value.nulls, value.value) if type(value) is Nullable else (None, value)
        parts = (value.values, value.offsets) if isinstance(value, Ragged) else (value,)
        for array in (*parts, nulls):
            if isinstance(array, Text):
                sizes[id(array.dictionary)], array = array.dictionary.nbytes, array.codes
            if isinstance(array, np.ndarray):
                owner = array.base if isinstance(array.base, np.ndarray) else array
                if owner.flags.owndata:
                    sizes[id(owner)] = owner.nbytes
    return sizes
