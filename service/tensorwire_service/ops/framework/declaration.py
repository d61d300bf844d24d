"""`@op` turns a typed function into an op. Routes, SDK methods and docs all derive from it.

The function takes an `ExecContext`, then its inputs, then its attributes as keyword-only ones.
An input's annotation says what it arrives as:

    Tensor        dense; a ragged value whose sequences have one length is viewed as one
    Ragged        ragged; a tensor of rank 2 or more is viewed as one
    Value         either, as it came
    Sourced       either, with the stored column that it came from, for its indexes
    Operand       either, or a weakly typed Python number
    list[Tensor]  any number of tensors; or list[Value], of either

Its rule takes, by name, those of the inputs and attributes that it needs, with a `TensorType` for
each value. It refuses what shapes, dtypes and attributes show to be wrong, and gives an `Inferred`.
The function runs only after that, so it checks nothing but entries. It returns its result, or a
`SearchRequest` from which the engine makes the result.

In the detail of an error, `<x>` becomes the input's name, dtype and shape.
"""

import inspect
import re
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, get_args, get_origin

from tensorwire._core.dtypes import MAX_RANK, Tensor
from tensorwire._core.errors import invalid_input
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import describe

from ...resources.context import ExecContext
from ...search.params import SearchRequest
from . import times
from .attributes import Attributes
from .inference import UNDECLARED_SCRATCH_AN_ENTRY, Inferred
from .inputs import InputSlot
from .purposes import Purpose, declared_purpose
from .tensor_type import TensorType
from .text import TextUse, Treatment, as_codes, check_text, holds_text, with_text_outputs

Rule: TypeAlias = Callable[..., Inferred[Any]]
F = TypeVar("F", bound=Callable[..., Any])

DECLARED: dict[str, "Op"] = {}


class Role(Enum):
    """What the engine may take an op for. It then relies on the inputs and `details` named here."""

    # Entries of `x` at `indices`, with the attribute `mode`; a `Gathering`.
    GATHER = auto()
    # `x` times `y`, entry by entry; an `Elementwise`.
    PRODUCT = auto()
    # Likewise `x` over `y`, `x` plus `y`, `x` less `y`, and `x` with its sign changed.
    QUOTIENT = auto()
    SUM = auto()
    DIFFERENCE = auto()
    NEGATION = auto()
    # A view of `x` with its axes in another order.
    TRANSPOSITION = auto()
    # Of `x`, to values that do not depend on where a row stands in its segment; a `Reduction`.
    REDUCTION = auto()
    # Another reduction of `x` along `axis`, whose driver reads `x` only through `reduce_by`.
    STATISTIC = auto()
    # `x` times `y`; a `MatrixProduct`.
    MATRIX_PRODUCT = auto()
    # The best entries of `x`, less those in `exclude` or not in `where`; a `Selection`.
    SELECTION = auto()
    # Positions that depend only on the order of the entries of `x`.
    RANKING = auto()
    # The best rows of `table`, by a scan that others may share if that is stored.
    SEARCH = auto()


class Example(NamedTuple):
    inputs: dict[str, Any]
    attributes: Mapping[str, Any] = {}


class Variants(NamedTuple):
    """The outputs of an op that chooses them by one attribute, and returns them as a dict."""

    attribute: str
    outputs: Mapping[Any, tuple[str, ...]]
    # The NamedTuple of the variant that has several.
    bundle: type


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    function: Callable[..., Any]
    example: Example
    rule: Rule
    purpose: Purpose = field(default_factory=declared_purpose)
    role: Role | None = None
    # Whether its `details` are an `Elementwise`, whose formula can be joined to its neighbours'.
    is_elementwise: bool = False
    variants: Variants | None = None
    # A dialect has its own name for each input that a core op's errors mention.
    wording: Mapping[str, str] = field(default_factory=dict)
    # Other names that an input answers to.
    input_aliases: Mapping[str, str] = field(default_factory=dict)
    # Whether tensors alone can give a ragged result, which the SDK's types must then allow.
    ragged_from_dense: bool = False
    # The optional inputs with which they can, if they cannot without.
    ragged_if_given: tuple[str, ...] = ()
    # `kernel` if a GPU speeds it up, and `views` if it can pass on a tensor that is there
    # already. With neither, its inputs are first brought to the host.
    cuda: Literal["kernel", "views"] | None = None
    # Whether it reads entries with NumPy even so, and needs them on the host.
    needs_host_inputs: bool = False
    # A protocol that has to name a dtype needs the inputs that are positions, lengths or ids, and
    # those that are masks.
    integer_inputs: tuple[str, ...] = ()
    boolean_inputs: tuple[str, ...] = ()
    # Which inputs may be text, and what becomes of it. Without this, text is refused.
    text: TextUse | None = None
    # Its function is handed these inputs as a `Nullable` if they have nulls.
    nullable_inputs: tuple[str, ...] = ()
    # When its result within a plan is a weak number, which takes the dtype of what it meets.
    weak_result: Literal["always", "of_weak_inputs"] | None = None
    alias_of: str | None = None

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def inputs(self) -> dict[str, InputSlot]:
        _ctx, *parameters = self._signature.parameters.values()
        named = (each for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD)
        return {each.name: InputSlot.of(each) for each in named}

    @cached_property
    def takes_details(self) -> bool:
        """Whether the function wants the rule's `details`."""
        _ctx, second, *_ = self._signature.parameters.values()
        return second.kind is second.POSITIONAL_ONLY

    @cached_property
    def _rule_parameters(self) -> list[str]:
        names = inspect.signature(self.rule).parameters
        return [name for name in names if name in self.inputs or name in self.attributes]

    @property
    def dialect(self) -> str:
        """The framework whose names it has; empty for a core op."""
        return self.name.rpartition(".")[0]

    @property
    def group(self) -> str:
        """The heading under which it is listed."""
        return f"Dialect: {self.dialect}" if self.dialect else self.purpose.value

    @cached_property
    def attributes(self) -> Attributes:
        parameters = self._signature.parameters.values()
        return Attributes(each for each in parameters if each.kind is each.KEYWORD_ONLY)

    @property
    def returns(self) -> Any:
        returned = self.variants.bundle if self.variants else self._signature.return_annotation
        return get_args(returned)[0] if get_origin(returned) is SearchRequest else returned

    @property
    def output_kind(self) -> Literal["Tensor", "Ragged", "Value"]:
        """What each of its outputs is, whatever the inputs."""
        part = self.returns
        if self.variants:
            return "Tensor"
        if get_origin(part) is list:
            [part] = get_args(part)
        elif hasattr(part, "_fields"):
            part = part.__annotations__[part._fields[0]]
        return "Tensor" if part == Tensor else "Ragged" if part is Ragged else "Value"

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.function) or ""

    @property
    def summary(self) -> str:
        return self.doc.partition("\n")[0]

    @property
    def description(self) -> str:
        return self.doc.partition("\n\nArgs:\n")[0]

    @cached_property
    def argument_docs(self) -> dict[str, str]:
        entries = re.findall(r"^    (\w+): (.*(?:\n     .*)*)", self.doc, re.MULTILINE)
        return {name: " ".join(text.split()) for name, text in entries}

    def outputs(self, attributes: Mapping[str, Any]) -> tuple[str, ...] | None:
        """The names of the outputs; None when they are out0, out1 and so on."""
        if self.variants:
            chosen = self.variants.outputs.get(attributes.get(self.variants.attribute))
            possible = (name for names in self.variants.outputs.values() for name in names)
            return chosen or tuple(dict.fromkeys(possible))
        return (
            None if get_origin(self.returns) is list else getattr(self.returns, "_fields", ("out",))
        )

    def infer(
        self,
        inputs: Mapping[str, Any],
        attributes: Mapping[str, Any],
        ctx: ExecContext,
        stored: Container[str] = (),
    ) -> Inferred[Any]:
        """The rule's answer for values or their types, with all of its memory filled in."""
        known, has_text, timed = dict(attributes), False, ""
        for name, given in inputs.items():
            known[name] = given = self.inputs[name].for_rule(given, ctx, name in stored)
            has_text = has_text or holds_text(given)
            timed = timed or (name if times.holds_times(given) else "")
        if has_text:
            check_text(self.text, {name: known[name] for name in inputs})
            known |= {name: as_codes(known[name]) for name in inputs}
            if self.text and known.get(self.text.fill or "") is not None:
                known[str(self.text.fill)] = 0  # Any code will do.
        arguments = {name: known.get(name) for name in self._rule_parameters}
        if timed:
            if not self.is_elementwise:  # The engine hands ticks to the others that take times.
                raise times.refusal(timed)
            inferred: Inferred[Any] = times.elementwise_rule(self.name, self.rule, arguments)
        else:
            inferred = self.rule(**arguments)
        outputs = inferred.distinct_outputs
        for tensor_type in outputs:
            if tensor_type.ndim > MAX_RANK:
                detail = f"the result's rank {tensor_type.ndim} is above the highest, {MAX_RANK}"
                raise invalid_input(detail)
        if inferred.output_bytes is None:
            inferred.output_bytes = inferred.most_output_bytes
        if inferred.scratch is None:
            entries = _entries([outputs, *(known[name] for name in inputs)])
            inferred.scratch = UNDECLARED_SCRATCH_AN_ENTRY * entries
        treatment = self.text.treatment if has_text and self.text else None
        gives_text = treatment in (Treatment.MOVED, Treatment.READ)
        return with_text_outputs(inferred) if gives_text else inferred

    def explained(self, detail: str, inputs: Mapping[str, Any]) -> str:
        """An error's detail, with each `<x>` filled in."""

        def expand(match: re.Match[str]) -> str:
            name, position, after = self.wording.get(match[1], match[1]), match[2], match[3]
            if name not in inputs:
                return match[0]
            value = inputs[name][int(position[1:-1])] if position else inputs[name]
            described = repr(value) if isinstance(value, TensorType) else describe(value)
            return f"{name}{position}, {described}{',' if after else ''}{after}"

        return re.sub(r"<(\w+)(\[\d+\]|)>( ?)", expand, detail)


def _entries(tensor_types: object) -> int:
    if isinstance(tensor_types, list):
        return sum(map(_entries, tensor_types))
    if not isinstance(tensor_types, TensorType):
        return 0
    return tensor_types.size + (tensor_types.ragged.count if tensor_types.ragged else 0)


def op(
    example: Example,
    rule: Rule,
    *,
    name: str | None = None,
    aliases: Iterable[str] = (),
    **options: Any,
) -> Callable[[F], F]:
    """Declare an op. `options` are further fields of `Op`."""
    if options.get("is_elementwise"):  # Every device runs formulas.
        options["cuda"] = "kernel"

    def declare(function: F) -> F:
        main = name or function.__name__
        DECLARED[main] = Op(main, function, example, rule, **options)
        for alias in aliases:
            DECLARED[alias] = Op(alias, function, example, rule, alias_of=main, **options)
        return function

    return declare
