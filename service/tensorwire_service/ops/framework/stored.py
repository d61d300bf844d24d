"""What an op may know about an input that is a stored table's column."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

from tensorwire._core.dtypes import DType, Shape, Tensor
from tensorwire._core.values import Value

from ...kernels.backend import Lineage
from ...resources.context import ExecContext
from ...search.params import Locator

Index: TypeAlias = Mapping[str, Tensor]


class Following(NamedTuple):
    """How an index follows the changes to a keyed table, so that it need not be built again."""

    # How many things the value has to index. Room is counted in these.
    size: Callable[[Value], int]
    # As `IndexKind`'s two, with room for so many things.
    layout: Callable[[int, Value], Mapping[str, tuple[Shape, DType]]]
    fill: Callable[[ExecContext, Value, Index], None]
    # Makes the index of another version, earlier or later, into this value's. It is given the
    # rows that differ or are new, rising. The other version may have had more rows.
    update: Callable[[ExecContext, Value, Index, Tensor], None]
    # Whether the index of the first value can become that of the second.
    can_follow: Callable[[Value, Value], bool] = lambda _, __: True


class IndexKind(NamedTuple):
    """How to derive some arrays from a value. They may be saved, and used by other processes."""

    # Part of a file's name. Change its number whenever the arrays' meaning changes.
    name: str
    layout: Callable[[Value], Mapping[str, tuple[Shape, DType]]]
    # Fills arrays of that layout a piece at a time, and checks the deadline as it goes.
    fill: Callable[[ExecContext, Value, Index], None]
    # Without it, each version of a keyed table's column is indexed anew.
    following: Following | None = None


class StoredColumn(Protocol):
    """One column of one version. Requests that hold the same one get the same object."""

    @property
    def value(self) -> Value: ...

    @property
    def subject(self) -> Hashable:
        """The same for every version of the column."""

    @property
    def locator(self) -> Locator: ...

    @property
    def lineage(self) -> Lineage: ...

    def index(self, ctx: ExecContext, kind: IndexKind) -> Index:
        """Waits until it is built, which happens once and outside the request's budget."""

    def index_if_ready(self, ctx: ExecContext, kind: IndexKind) -> Index | None:
        """Never waits. If there is none yet, it is built in the background."""


@dataclass(frozen=True, slots=True)
class Sourced:
    """An input, with the column that it came from, if any."""

    value: Value
    column: StoredColumn | None = None

    def index(self, ctx: ExecContext, kind: IndexKind) -> Index:
        if self.column:
            return self.column.index(ctx, kind)
        arrays = {name: ctx.budget.empty(*each) for name, each in kind.layout(self.value).items()}
        kind.fill(ctx, self.value, arrays)
        return arrays
