"""What a rule says of a call before it runs: its outputs, its memory and its cost.

A cost is in bytes moved, or the equivalent in time. It need only be about right, since drivers
also spend from the time slice and reserve from the budget as they go.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from .tensor_type import TensorType

D = TypeVar("D")

# If a rule does not say, each entry that goes in or comes out gets eight int64 temporaries.
# np.unique, among NumPy's hungriest, takes about five.
UNDECLARED_SCRATCH_AN_ENTRY = 64
# The cost of making one array in Python, or of looking at one.
TENSOR_COST = 1 << 12
# The cost of reading from a place that is not in the cache.
ROW_COST = 32


@dataclass(frozen=True)
class Slices(Mapping[str, TensorType]):
    """The outputs out0, out1 and so on, which may be too many to list."""

    each: TensorType
    count: int

    def __getitem__(self, name: str) -> TensorType:
        number = name.removeprefix("out")
        if not (number.isdecimal() and len(number) < 20 and int(number) < self.count):
            raise KeyError(name)
        return self.each

    def __iter__(self) -> Iterator[str]:
        return (f"out{position}" for position in range(self.count))

    def __len__(self) -> int:
        return self.count


@dataclass(slots=True)
class Inferred(Generic[D]):
    """What a rule leaves out is assumed to be bad, so the op is slow or refused, but bounded."""

    # One `TensorType`, or one for each name.
    outputs: TensorType | Mapping[str, TensorType]
    # If it is not given, the op always runs on a heavy thread.
    cost: float | None = None
    # The working memory that the op does not reserve itself: 0 if it only calls drivers.
    scratch: int | None = None
    # The memory to set aside for outputs; by default, all that they may take. A view needs none.
    # Where a bound is loose, give what is certain, and reserve the rest once it is known.
    output_bytes: int | None = None
    # Whether an op that has a CUDA kernel has none for these dtypes.
    needs_cpu: bool = False
    # What the rule worked out. An op that wants it has a second parameter before a `/`. It may
    # serve many calls, so nothing may change it.
    details: D = None  # type: ignore[assignment]

    @property
    def out(self) -> TensorType:
        assert isinstance(self.outputs, TensorType)
        return self.outputs

    @property
    def named(self) -> Mapping[str, TensorType]:
        return {"out": self.outputs} if isinstance(self.outputs, TensorType) else self.outputs

    @property
    def distinct_outputs(self) -> list[TensorType]:
        if type(self.outputs) is Slices:
            return [self.outputs.each] * bool(self.outputs.count)
        return list(self.named.values())

    @property
    def most_output_bytes(self) -> int:
        if isinstance(self.outputs, TensorType):
            return self.outputs.nbytes
        if isinstance(self.outputs, Slices):
            return self.outputs.count * self.outputs.each.nbytes
        return sum(each.nbytes for each in self.outputs.values())


def view(out: TensorType, details: D = None) -> Inferred[D]:  # type: ignore[assignment]
    """The op only changes a shape. If it has to copy after all, a driver counts that."""
    return Inferred(out, cost=0, scratch=0, output_bytes=0, details=details)


def copying(out: TensorType, rows: int = 0, details: D = None) -> Inferred[D]:  # type: ignore[assignment]
    """A driver reads each entry of the result once, from `rows` scattered places."""
    return Inferred(out, cost=2 * out.nbytes + ROW_COST * rows, scratch=0, details=details)
