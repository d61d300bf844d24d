"""The forms that a plan takes before it runs.

A `Plan` is a checked document whose parameters are still open. A `Program` has their values and
its steps fused; a single op is a program of one step. A `Call` is a program with its inputs.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeAlias

from tensorwire._core.errors import label
from tensorwire._core.nulls import Nullable
from tensorwire._core.values import ColumnName

from ..ops.framework.declaration import Op, Role
from ..ops.framework.inputs import InputSlot, Operand
from .pending_search import Outcome
from .plan_model import Origin

# The most numbers that one attribute can take from references.
MAX_ATTRIBUTE_ITEMS = 4096
_MAX_KEY_LENGTH = 1024


class FromCaller(NamedTuple):
    name: str


class FromStep(NamedTuple):
    step: str
    output: str


@dataclass(frozen=True)
class FromParameter:
    name: str


@dataclass(frozen=True, eq=False)
class Constant:
    value: Operand | Nullable
    # How a parameter was written. It is this string if it meets text.
    text: str | None = None


Source: TypeAlias = FromCaller | FromStep | FromParameter | ColumnName | Constant


@dataclass(frozen=True)
class Reference:
    """Stands for an attribute, or for an item of one, until its step runs."""

    source: Source


@dataclass(frozen=True, eq=False)
class Step:
    id: str
    op: Op
    inputs: Mapping[str, Source | list[Source]]
    attributes: Mapping[str, Any]
    # Where it was written, if it comes from an `expr`.
    origin: Origin | None = None
    # Whether its result is read only as a condition, so that a null boolean may become false.
    is_condition: bool = False

    @cached_property
    def title(self) -> str:
        if self.origin:
            return self.origin.title(self.op.name)
        return f"step {label(self.id)} ({self.op.name})" if self.id else self.op.name

    @cached_property
    def references(self) -> list[Source]:
        """The sources that its attributes refer to."""
        items = flattened(self.attributes.values())
        return [item.source for item in items if type(item) is Reference]

    @cached_property
    def sources(self) -> list[Source]:
        return [*flattened(self.inputs.values()), *self.references]

    @cached_property
    def key(self) -> str:
        """The step's part of a cache key. It is empty if the step is too long to cache."""
        links = [(n, source.step) for n, source in self.inputs.items() if type(source) is FromStep]
        key = repr((self.id, links, self.attributes, self.is_condition))
        return key if len(key) <= _MAX_KEY_LENGTH else ""

    @cached_property
    def result(self) -> FromStep:
        """The output of a step that has only one."""
        return FromStep(self.id, "out")


class Producer(Protocol):
    def __call__(self, step: Step, name: str, role: Role | None = None) -> Step | None:
        """Returns the step behind this input, if nothing else reads it and it has the role."""


class Fusion(NamedTuple):
    """A chain of steps, of which only the last one's outputs are needed.

    `attempt` is given each step as a `BoundStep`, without its inputs from within the chain. If
    they do not suit it, it says why, as in "y has rank 3, not 2", and the steps run one by one.
    """

    steps: tuple[Step, ...]
    attempt: Callable[..., Outcome | str]
    # If `attempt` declines, these run before the last step. By default, the other steps do.
    otherwise: "Sequence[Step | Fusion]" = ()
    # `attempt` is also given the values of these sources, after the chain.
    also_reads: tuple[Source, ...] = ()


@dataclass(frozen=True, eq=False)
class Program:
    schedule: list[Step | Fusion]
    # The caller supplies these.
    inputs: Mapping[str, InputSlot]
    # None stands for all the outputs of the last step.
    outputs: Mapping[str, Source] | None
    # This gives the program in JSON's types, so that another process can build it too.
    definition: Callable[[], Mapping[str, Any]]
    # Errors about the inputs begin with this.
    title: str = ""
    aliases: Mapping[str, str] = field(default_factory=dict)
    # The steps that no output needs. They are checked, and their tables must exist.
    unneeded: Sequence[Step] = ()
    # The values of the parameters that steps take as inputs.
    parameters: Mapping[FromParameter, Constant] = field(default_factory=dict)
    # Programs that differ only in those values have equal keys. With none, nothing is cached.
    key: Hashable = field(default_factory=object)

    def with_parameters(
        self,
        parameters: Mapping[FromParameter, Constant],
        definition: Callable[[], Mapping[str, Any]],
    ) -> "Program":
        """The copy shares all that is derived from the schedule."""
        copy = object.__new__(Program)
        derived = {"lifetimes": self.lifetimes, "columns": self.columns}
        vars(copy).update(vars(self), **derived, parameters=parameters, definition=definition)
        return copy

    @cached_property
    def steps(self) -> list[Step]:
        return [step for node in self.schedule for step in steps_of(node)]

    @cached_property
    def last_uses(self) -> dict[Source, int]:
        """For each source, the position in the schedule after which it can be freed."""
        uses = {
            source: position
            for position, node in enumerate(self.schedule)
            for source in sources_of(node)
        }
        return uses | dict.fromkeys((self.outputs or {}).values(), len(self.schedule))

    @cached_property
    def lifetimes(self) -> list[tuple[list[FromStep], list[FromStep]]]:
        """For each node, its results that are read later, and the results that it reads last."""
        positions = {steps_of(node)[-1].id: at for at, node in enumerate(self.schedule)}
        kept: list[list[FromStep]] = [[] for _ in self.schedule]
        freed: list[list[FromStep]] = [[] for _ in range(len(self.schedule) + 1)]
        for source, position in self.last_uses.items():
            if type(source) is FromStep:
                freed[position].append(source)
                if source.step in positions:
                    kept[positions[source.step]].append(source)
        return list(zip(kept, freed, strict=False))

    @cached_property
    def columns(self) -> list[ColumnName]:
        sources = [*self.last_uses, *(source for step in self.unneeded for source in step.sources)]
        return list(dict.fromkeys(source for source in sources if isinstance(source, ColumnName)))

    def user_of(self, source: Source) -> str:
        """The first step that reads a source, for a message."""
        steps = (*self.steps, *self.unneeded)
        return next((step.title for step in steps if source in step.sources), "outputs")


class Call(NamedTuple):
    """A program with its inputs, as every front end hands it to the engine."""

    program: Program
    # Each input is a value, a weak number, a `ColumnName`, or a list of these.
    inputs: Mapping[str, Any]
    # If this is given, running the call fills it in with what each step did.
    explanation: dict[str, Any] | None = None


def needed_and_not(
    steps: Sequence[Step], outputs: Iterable[Source]
) -> tuple[list[Step], list[Step]]:
    """The steps that the outputs depend on, and the others."""
    ids = {source.step for source in outputs if isinstance(source, FromStep)}
    for step in reversed(steps):
        if step.id in ids:
            ids.update(source.step for source in step.sources if isinstance(source, FromStep))
    return [s for s in steps if s.id in ids], [s for s in steps if s.id not in ids]


def steps_of(node: Step | Fusion) -> tuple[Step, ...]:
    return node.steps if isinstance(node, Fusion) else (node,)


def sources_of(node: Step | Fusion) -> list[Source]:
    own = [source for step in steps_of(node) for source in step.sources]
    return [*own, *node.also_reads] if isinstance(node, Fusion) else own


def flattened(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        yield from item if isinstance(item, list) else [item]


def single_op(op: Op, attributes: Mapping[str, Any]) -> Program:
    sources = {name: FromCaller(name) for name in op.inputs}
    step = Step("", op, sources, op.attributes.checked(attributes))
    definition = {"op": op.name, "values": step.attributes}.copy
    key = step.key and op.name + step.key
    return Program([step], op.inputs, None, definition, op.name, op.input_aliases, key=key)


def column_named(reference: str) -> ColumnName:
    """Reads `@items.embedding` or `@items`."""
    table, dot, name = reference[1:].partition(".")
    return ColumnName(table, name if dot else None)
