"""What an op may know about an input that is a stored table's column."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

from tensorwire._core.dtypes import DType, Shape, Tensor
from tensorwire._core.nulls import Datum
from tensorwire._core.values import Value

from ...kernels.backend import Lineage
from ...resources.context import ExecContext
from ...search.params import Locator

Index: TypeAlias = Mapping[str, Tensor]
ArrayTypes: TypeAlias = Mapping[str, tuple[Shape, DType]]


class IndexKind(NamedTuple):
    """How to derive some arrays from a value, and keep them up to date as the value changes.

    The arrays may be saved, and used by other processes.
    """

    # This is part of a file's name. Change its number whenever the arrays' meaning changes.
    name: str
    # This counts the things in a value that are indexed. A capacity is in the same units.
    size: Callable[[Value], int]
    # An index that will be updated is given a capacity. With None, it need fit only this value.
    layout: Callable[[Value, int | None], ArrayTypes]
    # This fills arrays of that layout a piece at a time, and checks the deadline as it goes.
    fill: Callable[[ExecContext, Value, Index], None]
    # This turns the index of another version, earlier or later, into this value's. It is given the
    # rows that differ or are new, rising. The other version may have had more rows.
    update: Callable[[ExecContext, Value, Index, Tensor], None]
    # Where the index of the first value cannot become that of the second, one is built anew.
    can_update: Callable[[Value, Value], bool] = lambda _, __: True


class StoredColumn(Protocol):
    """One column of one version. Requests that hold the same one get the same object."""

    @property
    def value(self) -> Value:
        """This is what ops and indexes use. At a null it holds what `Nullable.value` does."""

    @property
    def datum(self) -> Datum:
        """This is the value with its masks, or the value itself if this version has no null."""

    @property
    def null_mask(self) -> "StoredColumn | None":
        """This is the column that marks its null rows, if it has one."""

    @property
    def subject(self) -> Hashable:
        """This is the same for every version of the column."""

    @property
    def locator(self) -> Locator: ...

    @property
    def lineage(self) -> Lineage: ...

    def index(self, ctx: ExecContext, kind: IndexKind) -> Index:
        """Wait until the index is built, which happens once and outside the request's budget."""

    def index_if_ready(self, ctx: ExecContext, kind: IndexKind) -> Index | None:
        """This never waits. If there is no index yet, it is built in the background."""


@dataclass(frozen=True, slots=True)
class Sourced:
    """An input, with the column that it came from, if any."""

    value: Value
    column: StoredColumn | None = None

    def index(self, ctx: ExecContext, kind: IndexKind) -> Index:
        if self.column:
            return self.column.index(ctx, kind)
        layout = kind.layout(self.value, None)
        arrays = {name: ctx.budget.empty(*each) for name, each in layout.items()}
        kind.fill(ctx, self.value, arrays)
        return arrays
