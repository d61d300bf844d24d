"""A quantizer makes the compact copy of a column that a scan reads in place of its rows."""

from typing import Protocol

from tensorwire._core.dtypes import DType, Shape, Tensor

from ..kernels.cpu.search import quantizer as int8
from ..kernels.cpu.search.quantizer import QuantizedIndex as QuantizedIndex
from ..resources.context import ExecContext


class Quantizer(Protocol):
    """A module of functions meets this. Each row's code must come with a bound on its error."""

    # The name of its index files. It changes whenever the meaning of their bytes does.
    NAME: str

    def code_size(self, width: int) -> int:
        """The bytes of one row."""

    def layout(self, rows: int, width: int) -> dict[str, tuple[Shape, DType]]:
        """The arrays of an index, by the names of its fields."""

    def train(self, ctx: ExecContext, table: Tensor, index: QuantizedIndex) -> None:
        """Choose what all rows' codes depend on. Later changes to the table leave that alone."""

    def encode(self, ctx: ExecContext, table: Tensor, index: QuantizedIndex) -> None:
        """Write the codes of all rows."""

    def encode_rows(
        self, ctx: ExecContext, table: Tensor, index: QuantizedIndex, rows: Tensor
    ) -> None:
        """Write the codes of the rows at these positions."""


INT8: Quantizer = int8
