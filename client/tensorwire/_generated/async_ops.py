# Written by `make generate`. Do not edit.
# mypy: disable-error-code="no-any-return"
"""A method for each op."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, overload

from numpy.typing import DTypeLike

from .._core.arguments import several
from .._core.dtypes import Tensor
from .._core.expressions import Input
from .._core.lazy import checked_condition
from .._core.ragged import Ragged
from .._core.values import DenseLike, Value
from .results import TopK, Unique, Unpacked


class Ops:
    async def _call(
        self, op: str, inputs: Mapping[str, Any], attributes: Mapping[str, Any], bundle: Any = None
    ) -> Any:
        raise NotImplementedError

    @property
    def cntk(self) -> CNTKOps:
        """Ops with CNTK's names, defaults and result dtypes."""
        return CNTKOps(self)

    @property
    def mxnet(self) -> MXNetOps:
        """Ops with MXNet's names, defaults and result dtypes."""
        return MXNetOps(self)

    @property
    def nd4j(self) -> ND4JOps:
        """Ops with ND4J's names, defaults and result dtypes."""
        return ND4JOps(self)

    @property
    def paddle(self) -> PaddleOps:
        """Ops with Paddle's names, defaults and result dtypes."""
        return PaddleOps(self)

    @overload
    async def abs(self, x: DenseLike) -> Tensor: ...
    @overload
    async def abs(self, x: Input) -> Value: ...
    async def abs(self, x: Input) -> Value:
        """The magnitude. The least integer stays as it is.

        Args:
            x: A value or a number.
        """
        return await self._call("abs", {"x": x}, {})

    @overload
    async def add(self, x: DenseLike, y: DenseLike) -> Tensor: ...
    @overload
    async def add(self, x: Input, y: Input) -> Value: ...
    async def add(self, x: Input, y: Input) -> Value:
        """`x + y`, with NumPy's broadcasting and result dtype. Integers wrap around.

        Args:
            x: A value or a number. A ragged axis matches equal lengths or size 1.
            y: Likewise.
        """
        return await self._call("add", {"x": x, "y": y}, {})

    @overload
    async def all(
        self, x: DenseLike, *, axis: int | Sequence[int] | None = None, keepdims: bool = False
    ) -> Tensor: ...
    @overload
    async def all(
        self, x: Input, *, axis: int | Sequence[int] | None = None, keepdims: bool = False
    ) -> Value: ...
    async def all(
        self, x: Input, *, axis: int | Sequence[int] | None = None, keepdims: bool = False
    ) -> Value:
        """Whether every entry is true; true where there are none.

        Anything but zero is true, NaN included.

        Args:
            x: The value. Reducing the ragged axis gives a tensor.
            axis: The axis to reduce, or a list of them. Null reduces all.
            keepdims: Keep the reduced axis, with size 1.
        """
        return await self._call("all", {"x": x}, {"axis": axis, "keepdims": keepdims})

    @overload
    async def any(
        self, x: DenseLike, *, axis: int | Sequence[int] | None = None, keepdims: bool = False
    ) -> Tensor: ...
    @overload
    async def any(
        self, x: Input, *, axis: int | Sequence[int] | None = None, keepdims: bool = False
    ) -> Value: ...
    async def any(
        self, x: Input, *, axis: int | Sequence[int] | None = None, keepdims: bool = False
    ) -> Value:
        """Whether any entry is true; false where there are none.

        Anything but zero is true, NaN included.

        Args:
            x: The value. Reducing the ragged axis gives a tensor.
            axis: The axis to reduce, or a list of them. Null reduces all.
            keepdims: Keep the reduced axis, with size 1.
        """
        return await self._call("any", {"x": x}, {"axis": axis, "keepdims": keepdims})

    async def arange(
        self, start: Input, stop: Input | None = None, step: Input | None = None
    ) -> Tensor:
        """Evenly spaced numbers, as `np.arange`: int64, or float64 if any input is a float.

        Args:
            start: The first number. Without `stop` it is the stop, and the first number is 0.
            stop: The numbers end before this one.
            step: The gap between them, by default 1.
        """
        return await self._call("arange", {"start": start, "stop": stop, "step": step}, {})

    @overload
    async def arccos(self, x: DenseLike) -> Tensor: ...
    @overload
    async def arccos(self, x: Input) -> Value: ...
    async def arccos(self, x: Input) -> Value:
        """The angle from 0 to pi with this cosine; NaN if none has.

        Floats keep their dtype, and integers give float64. It is within 4 ulp.

        Args:
            x: A value or a number.
        """
        return await self._call("arccos", {"x": x}, {})

    @overload
    async def arcsin(self, x: DenseLike) -> Tensor: ...
    @overload
    async def arcsin(self, x: Input) -> Value: ...
    async def arcsin(self, x: Input) -> Value:
        """The angle from -pi/2 to pi/2 with this sine; NaN if none has.

        Floats keep their dtype, and integers give float64. It is within 4 ulp.

        Args:
            x: A value or a number.
        """
        return await self._call("arcsin", {"x": x}, {})

    @overload
    async def arctan2(self, x: DenseLike, y: DenseLike) -> Tensor: ...
    @overload
    async def arctan2(self, x: Input, y: Input) -> Value: ...
    async def arctan2(self, x: Input, y: Input) -> Value:
        """`np.arctan2(x, y)`: the angle from -pi to pi whose tangent is `x / y`.

        Floats keep their dtype, and integers give float64. It is within 4 ulp.

        Args:
            x: A value or a number. A ragged axis matches equal lengths or size 1.
            y: Likewise.
        """
        return await self._call("arctan2", {"x": x, "y": y}, {})

    @overload
    async def argmax(
        self,
        x: DenseLike,
        *,
        axis: int | None = None,
        keepdims: bool = False,
        fill: int | float | None = None,
    ) -> Tensor: ...
    @overload
    async def argmax(
        self,
        x: Input,
        *,
        axis: int | None = None,
        keepdims: bool = False,
        fill: int | float | None = None,
    ) -> Value: ...
    async def argmax(
        self,
        x: Input,
        *,
        axis: int | None = None,
        keepdims: bool = False,
        fill: int | float | None = None,
    ) -> Value:
        """The int64 position of the first greatest entry, or of the first NaN.

        Args:
            x: The value. Reducing the ragged axis gives a tensor.
            axis: The axis to reduce. Null gives the position among all entries.
            keepdims: Keep the reduced axis, with size 1.
            fill: The result for an empty sequence or axis, which is refused without it.
        """
        return await self._call(
            "argmax", {"x": x}, {"axis": axis, "keepdims": keepdims, "fill": fill}
        )

    async def argmax_channel(self, x: Input) -> Tensor:
        """`argmax` over axis 1.

        Args:
            x: A tensor of rank 2 or more.
        """
        return await self._call("argmax_channel", {"x": x}, {})

    @overload
    async def argmin(
        self,
        x: DenseLike,
        *,
        axis: int | None = None,
        keepdims: bool = False,
        fill: int | float | None = None,
    ) -> Tensor: ...
    @overload
    async def argmin(
        self,
        x: Input,
        *,
        axis: int | None = None,
        keepdims: bool = False,
        fill: int | float | None = None,
    ) -> Value: ...
    async def argmin(
        self,
        x: Input,
        *,
        axis: int | None = None,
        keepdims: bool = False,
        fill: int | float | None = None,
    ) -> Value:
        """The int64 position of the first least entry, or of the first NaN.

        Args:
            x: The value. Reducing the ragged axis gives a tensor.
            axis: The axis to reduce. Null gives the position among all entries.
            keepdims: Keep the reduced axis, with size 1.
            fill: The result for an empty sequence or axis, which is refused without it.
        """
        return await self._call(
            "argmin", {"x": x}, {"axis": axis, "keepdims": keepdims, "fill": fill}
        )

    @overload
    async def argsort(
        self, x: DenseLike, *, axis: int | None = -1, descending: bool = False
    ) -> Tensor: ...
    @overload
    async def argsort(
        self, x: Input, *, axis: int | None = -1, descending: bool = False
    ) -> Value: ...
    async def argsort(self, x: Input, *, axis: int | None = -1, descending: bool = False) -> Value:
        """The int64 positions that sort along an axis.

        It is stable: ties go to the lower position, descending too. NaN of either sign is above
        +inf, and -0.0 ties with 0.0.

        Args:
            x: The value to sort. On the ragged axis, positions count within each sequence.
            axis: The axis. Null flattens `x` first.
            descending: Put the greatest first.
        """
        return await self._call("argsort", {"x": x}, {"axis": axis, "descending": descending})

    async def argwhere(self, x: Input) -> Tensor:
        """The coordinates of the entries that are true, or not zero, as int64 (count, rank).

        Args:
            x: The value. For a ragged one, the first two coordinates are the row and the step.
        """
        return await self._call("argwhere", {"x": x}, {})

    @overload
    async def as_float(self, x: DenseLike) -> Tensor: ...
    @overload
    async def as_float(self, x: Input) -> Value: ...
    async def as_float(self, x: Input) -> Value:
        """Cast to the float in which NumPy computes a function such as `np.exp`.

        Floats stay as they are. Booleans and 8-bit integers give float16, 16-bit integers float32,
        and others float64.

        Args:
            x: A value or a number.
        """
        return await self._call("as_float", {"x": x}, {})

    @overload
    async def astype(self, x: DenseLike, dtype: DTypeLike) -> Tensor: ...
    @overload
    async def astype(self, x: Input, dtype: DTypeLike) -> Value: ...
    async def astype(self, x: Input, dtype: DTypeLike) -> Value:
        """Cast to another dtype.

        A cast to an integer truncates toward zero, and refuses NaN and values out of range. A cast
        to a float rounds to the nearest, and overflows to infinity. Anything but zero is true.

        Args:
            x: The value.
            dtype: The dtype of the result.
        """
        return await self._call("astype", {"x": x}, {"dtype": dtype})

    @overload
    async def batch_take(self, x: DenseLike, indices: DenseLike) -> Tensor: ...
    @overload
    async def batch_take(self, x: Input, indices: Input) -> Value: ...
    async def batch_take(self, x: Input, indices: Input) -> Value:
        """Take from each row its own positions: `out[i] = x[i][indices[i]]`.

        The result is ragged if `indices` is.

        Args:
            x: B rows, ragged or of rank 2 or more.
            indices: (B,), (B, K) or ragged. A negative one counts from the end of its row.
        """
        return await self._call("batch_take", {"x": x, "indices": indices}, {})

    @overload
    async def bitwise_and(self, x: DenseLike, y: DenseLike) -> Tensor: ...
    @overload
    async def bitwise_and(self, x: Input, y: Input) -> Value: ...
    async def bitwise_and(self, x: Input, y: Input) -> Value:
        """`x & y`, of two booleans or, bit by bit, of two integers.

        Args:
            x: A value or a number. A ragged axis matches equal lengths or size 1.
            y: Likewise.
        """
        return await self._call("bitwise_and", {"x": x, "y": y}, {})

    @overload
    async def bitwise_or(self, x: DenseLike, y: DenseLike) -> Tensor: ...
    @overload
    async def bitwise_or(self, x: Input, y: Input) -> Value: ...
    async def bitwise_or(self, x: Input, y: Input) -> Value:
        """`x | y`, of two booleans or, bit by bit, of two integers.

        Args:
            x: A value or a number. A ragged axis matches equal lengths or size 1.
            y: Likewise.
        """
        return await self._call("bitwise_or", {"x": x, "y": y}, {})

    @overload
    async def bitwise_xor(self, x: DenseLike, y: DenseLike) -> Tensor: ...
    @overload
    async def bitwise_xor(self, x: Input, y: Input) -> Value: ...
    async def bitwise_xor(self, x: Input, y: Input) -> Value:
        """`x ^ y`, of two booleans or, bit by bit, of two integers.

        Args:
            x: A value or a number. A ragged axis matches equal lengths or size 1.
            y: Likewise.
        """
        return await self._call("bitwise_xor", {"x": x, "y": y}, {})

    async def broadcast_to(self, x: Input, shape: Sequence[int]) -> Tensor:
        """Repeat a tensor to fill a shape, as `np.broadcast_to`. Nothing is copied.

        Args:
            x: The tensor.
            shape: The sizes of the result. Each of the last equals that of `x`, unless that is 1.
        """
        return await self._call("broadcast_to", {"x": x}, {"shape": shape})

    @overload
    async def cast_like(self, x: DenseLike, like: DenseLike) -> Tensor: ...
    @overload
    async def cast_like(self, x: Input, like: Input) -> Value: ...
    async def cast_like(self, x: Input, like: Input) -> Value:
        """Cast to the dtype of another value, as `astype` does.

        Args:
            x: The value. If it has that dtype already, it is not copied.
            like: A value of any shape, whose entries are not read.
        """
        return await self._call("cast_like", {"x": x, "like": like}, {})

    @overload
    async def ceil(self, x: DenseLike) -> Tensor: ...
    @overload
    async def ceil(self, x: Input) -> Value: ...
    async def ceil(self, x: Input) -> Value:
        """Round up, and keep the dtype.

        Args:
            x: A value or a number.
        """
        return await self._call("ceil", {"x": x}, {})

    @overload
    async def clip(
        self, x: DenseLike, min: DenseLike | None = None, max: DenseLike | None = None
    ) -> Tensor: ...
    @overload
    async def clip(self, x: Input, min: Input | None = None, max: Input | None = None) -> Value: ...
    async def clip(self, x: Input, min: Input | None = None, max: Input | None = None) -> Value:
        """Keep each entry within bounds: `minimum(maximum(x, min), max)`. The three broadcast.

        Args:
            x: A value or a number. A ragged axis matches equal lengths or size 1.
            min: The least result, if there is one. A NaN here or in `max` gives NaN.
            max: The greatest result, if there is one. It wins where the two cross.
        """
        return await self._call("clip", {"x": x, "min": min, "max": max}, {})

    async def compress(self, x: Input, mask: Input) -> Value:
        """Keep the rows, or the steps, where a mask is true.

        Args:
            x: The value.
            mask: Booleans. One of rank 1 has an entry for each row, and keeps rows. One that is
                (B, T) or ragged has one for each step; it keeps steps, and the result is ragged.
        """
        return await self._call("compress", {"x": x, "mask": mask}, {})

    @overload
    async def concat(
        self, xs: Sequence[DenseLike] | DenseLike, *more: DenseLike, axis: int | None = 0
    ) -> Tensor: ...
    @overload
    async def concat(
        self, xs: Sequence[Input] | Input, *more: Input, axis: int | None = 0
    ) -> Value: ...
    async def concat(
        self, xs: Sequence[Input] | Input, *more: Input, axis: int | None = 0
    ) -> Value:
        """Join values along an axis that they have, as `np.concatenate`.

        Of ragged values, axis 0 joins the batches, and axis 1 joins each row's sequences. The
        result is a tensor if each value can serve as one and their sizes then fit, or else ragged.

        Args:
            xs: One or more values. Their dtypes are promoted to a common one.
            axis: The only axis on which their sizes may differ. Null flattens them first.
        """
        return await self._call("concat", {"xs": several(xs, more)}, {"axis": axis})

    @overload
    async def cos(self, x: DenseLike) -> Tensor: ...
    @overload
    async def cos(self, x: Input) -> Value: ...
    async def cos(self, x: Input) -> Value:
        """The cosine of radians; from the C library beyond 2**24.

        Floats keep their dtype, and integers give float64. It is within 4 ulp.

        Args:
            x: A value or a number.
        """
        return await self._call("cos", {"x": x}, {})

    @overload
    async def cumsum(self, x: DenseLike, *, axis: int = -1) -> Tensor: ...
    @overload
    async def cumsum(self, x: Input, *, axis: int = -1) -> Value: ...
    async def cumsum(self, x: Input, *, axis: int = -1) -> Value:
        """The running totals along an axis, added in order.

        As in `sum`, floats keep their dtype but are added in float64. Integers give int64, or
        uint64 if unsigned, and wrap around.

        Args:
            x: The value.
            axis: The axis to work along. On the ragged axis, each sequence stands alone.
        """
        return await self._call("cumsum", {"x": x}, {"axis": axis})

    @overload
    async def ensure_rank(self, x: DenseLike, rank: int) -> Tensor: ...
    @overload
    async def ensure_rank(self, x: Input, rank: int) -> Value: ...
    async def ensure_rank(self, x: Input, rank: int) -> Value:
        """`x` itself, which is refused unless it has this rank.

        Args:
            x: The value.
            rank: The number of axes that it must have.
        """
        return await self._call("ensure_rank", {"x": x}, {"rank": rank})

    @overload
    async def equal(self, x: DenseLike, y: DenseLike) -> Tensor: ...
    @overload
    async def equal(self, x: Input, y: Input) -> Value: ...
    async def equal(self, x: Input, y: Input) -> Value:
        """`x == y`, entry by entry, as booleans.

        Integers compare exactly, whatever their dtypes. A plain number that meets a float first
        takes its dtype. As in NumPy, an int64 tensor that meets a float is rounded to float64.
        With a NaN, only `not_equal` is true.

        Args:
            x: A value or a number. A ragged axis matches equal lengths or size 1.
            y: Likewise.
        """
        return await self._call("equal", {"x": x, "y": y}, {})

    @overload
    async def erf(self, x: DenseLike) -> Tensor: ...
    @overload
    async def erf(self, x: Input) -> Value: ...
    async def erf(self, x: Input) -> Value:
        """The error function.

        Floats keep their dtype, and integers give float64. It is within 4 ulp.

        Args:
            x: A value or a number.
        """
        return await self._call("erf", {"x": x}, {})

    @overload
    async def exp(self, x: DenseLike) -> Tensor: ...
    @overload
    async def exp(self, x: Input) -> Value: ...
    async def exp(self, x: Input) -> Value:
        """e to the power of `x`.

        Floats keep their dtype, and integers give float64. It is within 4 ulp.

        Args:
            x: A value or a number.
        """
        return await self._call("exp", {"x": x}, {})

    @overload
    async def expand_dims(self, x: DenseLike, axis: int) -> Tensor: ...
    @overload
    async def expand_dims(self, x: Input, axis: int) -> Value: ...
    async def expand_dims(self, x: Input, axis: int) -> Value:
        """Insert an axis of size 1.

        Args:
            x: The value.
            axis: Where the new axis stands in the result; for a ragged `x`, within its elements.
        """
        return await self._call("expand_dims", {"x": x}, {"axis": axis})

    @overload
    async def expm1(self, x: DenseLike) -> Tensor: ...
    @overload
    async def expm1(self, x: Input) -> Value: ...
    async def expm1(self, x: Input) -> Value:
        """`exp(x) - 1`, which stays accurate near zero.

        Floats keep their dtype, and integers give float64. It is within 4 ulp.

        Args:
            x: A value or a number.
        """
        return await self._call("expm1", {"x": x}, {})

    @overload
    async def fill_null(self, x: DenseLike, value: DenseLike) -> Tensor: ...
    @overload
    async def fill_null(self, x: Input, value: Input) -> Value: ...
    async def fill_null(self, x: Input, value: Input) -> Value:
        """`x`, with `value` in place of each null, NaN or NaT. The two broadcast.

        Args:
            x: A value of any dtype, or a number.
            value: Likewise. The result has the dtype that `where` would give the two.
        """
        return await self._call("fill_null", {"x": x, "value": value}, {})

    async def flatten(self, x: Input) -> Tensor:
        """Join the sequences end to end, as one (total, *E) tensor.

        So `tags[flatten(best.indices)]` has each hit's tags. Unlike an array's `flatten()`, it
        keeps the axes of the elements.

        Args:
            x: (B, ragged, *E) or (B, T, *E). One sequence of rank 1 stays as it is.
        """
        return await self._call("flatten", {"x": x}, {})

    @overload
    async def floor(self, x: DenseLike) -> Tensor: ...
    @overload
    async def floor(self, x: Input) -> Value: ...
    async def floor(self, x: Input) -> Value:
        """Round down, and keep the dtype.

        Args:
            x: A value or a number.
        """
        return await self._call("floor", {"x": x}, {})

    @overload
    async def floor_divide(self, x: DenseLike, y: DenseLike) -> Tensor: ...
    @overload
    async def floor_divide(self, x: Input, y: Input) -> Value: ...
    async def floor_divide(self, x: Input, y: Input) -> Value:
        """`x // y`: the quotient, rounded down.

        An integer zero divisor is refused. Floats give an infinity or NaN.

        Args:
            x: A value or a number. A ragged axis matches equal lengths or size 1.
            y: Likewise.
        """
        return await self._call("floor_divide", {"x": x, "y": y}, {})

    @overload
    async def gather(
        self,
        x: DenseLike,
        indices: DenseLike,
        *,
        axis: int | None = 0,
        mode: Literal["raise", "clip", "wrap", "index", "numpy"] = "raise",
    ) -> Tensor: ...
    @overload
    async def gather(
        self,
        x: Input,
        indices: Input,
        *,
        axis: int | None = 0,
        mode: Literal["raise", "clip", "wrap", "index", "numpy"] = "raise",
    ) -> Value: ...
    async def gather(
        self,
        x: Input,
        indices: Input,
        *,
        axis: int | None = 0,
        mode: Literal["raise", "clip", "wrap", "index", "numpy"] = "raise",
    ) -> Value:
        """Take entries along an axis, as `np.take`.

        The axis is replaced by the shape of `indices`. On axis 0, ragged indices give a ragged
        result, and rank-1 indices into a ragged `x` give those sequences. On the ragged axis, the
        same positions are taken from every sequence.

        Args:
            x: The value to take from.
            indices: Integers, or floats that hold whole numbers.
            axis: The axis that the indices point along. Null flattens `x` first.
            mode: For an index outside the axis. `raise` counts a negative one from the end and
                refuses any other; `clip` takes the nearest end; `wrap` takes the remainder.
                `index` is a pipeline's `x[indices]`: as `raise`, but on axis 0 booleans are the
                mask of `compress`. `numpy` is the same under `@pipeline`, where a dense mask of any
                rank flattens the axes that it covers.
        """
        return await self._call(
            "gather", {"x": x, "indices": indices}, {"axis": axis, "mode": mode}
        )

    @overload
    async def gather_nd(
        self,
        x: DenseLike,
        i: DenseLike,
        j: DenseLike | None = None,
        k: DenseLike | None = None,
        m: DenseLike | None = None,
        *,
        axes: Sequence[int],
    ) -> Tensor: ...
    @overload
    async def gather_nd(
        self,
        x: Input,
        i: Input,
        j: Input | None = None,
        k: Input | None = None,
        m: Input | None = None,
        *,
        axes: Sequence[int],
    ) -> Value: ...
    async def gather_nd(
        self,
        x: Input,
        i: Input,
        j: Input | None = None,
        k: Input | None = None,
        m: Input | None = None,
        *,
        axes: Sequence[int],
    ) -> Value:
        """Index several axes at once, as NumPy's `x[i, j]` does.

        The indices broadcast, and their shape replaces those axes. If the axes are not consecutive,
        it comes first. Where `x` or an index is ragged, all but one index must be single numbers.

        Args:
            x: The value to take from.
            i: Positions along the first of `axes`, or a mask of rank 1.
            j: Likewise, along the second.
            k: Likewise, along the third.
            m: Likewise, along the fourth.
            axes: The axes that they point along, in order.
        """
        return await self._call(
            "gather_nd", {"x": x, "i": i, "j": j, "k": k, "m": m}, {"axes": axes}
        )

    @overload
    async def greater(self, x: DenseLike, y: DenseLike) -> Tensor: ...
    @overload
    async def greater(self, x: Input, y: Input) -> Value: ...
    async def greater(self, x: Input, y: Input) -> Value:
        """`x > y`, entry by entry, as booleans.

        Integers compare exactly, whatever their dtypes. A plain number that meets a float first
        takes its dtype. As in NumPy, an int64 tensor that meets a float is rounded to float64.
        With a NaN, only `not_equal` is true.

        Args:
            x: A value or a number. A ragged axis matches equal lengths or size 1.
            y: Likewise.
        """
        return await self._call("greater", {"x": x, "y": y}, {})

    @overload
    async def greater_equal(self, x: DenseLike, y: DenseLike) -> Tensor: ...
    @overload
    async def greater_equal(self, x: Input, y: Input) -> Value: ...
    async def greater_equal(self, x: Input, y: Input) -> Value:
        """`x >= y`, entry by entry, as booleans.

        Integers compare exactly, whatever their dtypes. A plain number that meets a float first
        takes its dtype. As in NumPy, an int64 tensor that meets a float is rounded to float64.
        With a NaN, only `not_equal` is true.

        Args:
            x: A value or a number. A ragged axis matches equal lengths or size 1.
            y: Likewise.
        """
        return await self._call("greater_equal", {"x": x, "y": y}, {})

    @overload
    async def invert(self, x: DenseLike) -> Tensor: ...
    @overload
    async def invert(self, x: Input) -> Value: ...
    async def invert(self, x: Input) -> Value:
        """`~x`: the opposite of a boolean, or an integer with every bit flipped.

        Args:
            x: A value or a number.
        """
        return await self._call("invert", {"x": x}, {})

    @overload
    async def is_null(self, x: DenseLike) -> Tensor: ...
    @overload
    async def is_null(self, x: Input) -> Value: ...
    async def is_null(self, x: Input) -> Value:
        """Where `x`, of any dtype, is null, NaN or NaT.

        A parameter gives one boolean. A table's column of lists or vectors gives one for each row:
        whether the list is null, or all of the vector is.

        Args:
            x: A value or a number.
        """
        return await self._call("is_null", {"x": x}, {})

    @overload
    async def isfinite(self, x: DenseLike) -> Tensor: ...
    @overload
    async def isfinite(self, x: Input) -> Value: ...
    async def isfinite(self, x: Input) -> Value:
        """Where `x` is neither infinite nor NaN.

        Args:
            x: A value or a number.
        """
        return await self._call("isfinite", {"x": x}, {})

    @overload
    async def isin(self, x: DenseLike, values: DenseLike) -> Tensor: ...
    @overload
    async def isin(self, x: Input, values: Input) -> Value: ...
    async def isin(self, x: Input, values: Input) -> Value:
        """Whether each entry of `x` equals one of `values`, as bool.

        Numbers are compared exactly, whatever their dtypes, and NaN equals nothing. Floats with
        no dtype first take that of the floats they meet, so 0.1 finds a float32 0.1. A table's
        column is indexed once for each version of the table, and `lookup` uses the same index.

        Args:
            x: Numbers or text.
            values: Likewise, in any shape, or ragged.
        """
        return await self._call("isin", {"x": x, "values": values}, {})

    @overload
    async def isinf(self, x: DenseLike) -> Tensor: ...
    @overload
    async def isinf(self, x: Input) -> Value: ...
    async def isinf(self, x: Input) -> Value:
        """Where `x` is infinite. No integer is.

        Args:
            x: A value or a number.
        """
        return await self._call("isinf", {"x": x}, {})

    @overload
    async def isnan(self, x: DenseLike) -> Tensor: ...
    @overload
    async def isnan(self, x: Input) -> Value: ...
    async def isnan(self, x: Input) -> Value:
        """Where `x` is NaN. No integer is.

        Args:
            x: A value or a number.
        """
        return await self._call("isnan", {"x": x}, {})

    async def lengths(self, x: Input) -> Tensor:
        """The length of each sequence, as int64 (B,).

        Args:
            x: B sequences.
        """
        return await self._call("lengths", {"x": x}, {})

    @overload
    async def less(self, x: DenseLike, y: DenseLike) -> Tensor: ...
    @overload
    async def less(self, x: Input, y: Input) -> Value: ...
    async def less(self, x: Input, y: Input) -> Value:
        """`x < y`, entry by entry, as booleans.

        Integers compare exactly, whatever their dtypes. A plain number that meets a float first
        takes its dtype. As in NumPy, an int64 tensor that meets a float is rounded to float64.
        With a NaN, only `not_equal` is true.

        Args:
            x: A value or a number. A ragged axis matches equal lengths or size 1.
            y: Likewise.
        """
        return await self._call("less", {"x": x, "y": y}, {})

    @overload
    async def less_equal(self, x: DenseLike, y: DenseLike) -> Tensor: ...
    @overload
    async def less_equal(self, x: Input, y: Input) -> Value: ...
    async def less_equal(self, x: Input, y: Input) -> Value:
        """`x <= y`, entry by entry, as booleans.

        Integers compare exactly, whatever their dtypes. A plain number that meets a float first
        takes its dtype. As in NumPy, an int64 tensor that meets a float is rounded to float64.
        With a NaN, only `not_equal` is true.

        Args:
            x: A value or a number. A ragged axis matches equal lengths or size 1.
            y: Likewise.
        """
        return await self._call("less_equal", {"x": x, "y": y}, {})

    @overload
    async def log(self, x: DenseLike) -> Tensor: ...
    @overload
    async def log(self, x: Input) -> Value: ...
    async def log(self, x: Input) -> Value:
        """The natural logarithm; -inf at zero, and NaN below it.

        Floats keep their dtype, and integers give float64. It is within 4 ulp.

        Args:
            x: A value or a number.
        """
        return await self._call("log", {"x": x}, {})

    @overload
    async def log10(self, x: DenseLike) -> Tensor: ...
    @overload
    async def log10(self, x: Input) -> Value: ...
    async def log10(self, x: Input) -> Value:
        """The logarithm to base 10; -inf at zero, and NaN below it.

        Floats keep their dtype, and integers give float64. It is within 4 ulp.

        Args:
            x: A value or a number.
        """
        return await self._call("log10", {"x": x}, {})

    @overload
    async def log1p(self, x: DenseLike) -> Tensor: ...
    @overload
    async def log1p(self, x: Input) -> Value: ...
    async def log1p(self, x: Input) -> Value:
        """`log(1 + x)`, which stays accurate near zero.

        Floats keep their dtype, and integers give float64. It is within 4 ulp.

        Args:
            x: A value or a number.
        """
        return await self._call("log1p", {"x": x}, {})

    @overload
    async def log2(self, x: DenseLike) -> Tensor: ...
    @overload
    async def log2(self, x: Input) -> Value: ...
    async def log2(self, x: Input) -> Value:
        """The logarithm to base 2; -inf at zero, and NaN below it.

        Floats keep their dtype, and integers give float64. It is within 4 ulp.

        Args:
            x: A value or a number.
        """
        return await self._call("log2", {"x": x}, {})

    @overload
    async def log_softmax(self, x: DenseLike, *, axis: int = -1) -> Tensor: ...
    @overload
    async def log_softmax(self, x: Input, *, axis: int = -1) -> Value: ...
    async def log_softmax(self, x: Input, *, axis: int = -1) -> Value:
        """The logarithm of `softmax`, which stays accurate where the probability would underflow.

        Floats keep their dtype, and integers give float64.

        Args:
            x: The value.
            axis: The axis to work along. On the ragged axis, each sequence stands alone.
        """
        return await self._call("log_softmax", {"x": x}, {"axis": axis})

    @overload
    async def logical_and(self, x: DenseLike, y: DenseLike) -> Tensor: ...
    @overload
    async def logical_and(self, x: Input, y: Input) -> Value: ...
    async def logical_and(self, x: Input, y: Input) -> Value:
        """Where both are true. Anything but zero is true.

        Args:
            x: A value or a number. A ragged axis matches equal lengths or size 1.
            y: Likewise.
        """
        return await self._call("logical_and", {"x": x, "y": y}, {})

    @overload
    async def logical_not(self, x: DenseLike) -> Tensor: ...
    @overload
    async def logical_not(self, x: Input) -> Value: ...
    async def logical_not(self, x: Input) -> Value:
        """Where `x` is false or zero.

        Args:
            x: A value or a number.
        """
        return await self._call("logical_not", {"x": x}, {})

    @overload
    async def logical_or(self, x: DenseLike, y: DenseLike) -> Tensor: ...
    @overload
    async def logical_or(self, x: Input, y: Input) -> Value: ...
    async def logical_or(self, x: Input, y: Input) -> Value:
        """Where either is true. Anything but zero is true.

        Args:
            x: A value or a number. A ragged axis matches equal lengths or size 1.
            y: Likewise.
        """
        return await self._call("logical_or", {"x": x, "y": y}, {})

    @overload
    async def logsumexp(
        self, x: DenseLike, *, axis: int | Sequence[int] | None = -1, keepdims: bool = False
    ) -> Tensor: ...
    @overload
    async def logsumexp(
        self, x: Input, *, axis: int | Sequence[int] | None = -1, keepdims: bool = False
    ) -> Value: ...
    async def logsumexp(
        self, x: Input, *, axis: int | Sequence[int] | None = -1, keepdims: bool = False
    ) -> Value:
        """`log(sum(exp(x)))` along an axis, without overflow; -inf where there are no entries.

        Floats keep their dtype, and integers give float64.

        Args:
            x: The value. Reducing the ragged axis gives a tensor.
            axis: The axis to reduce, or a list of them. Null reduces all.
            keepdims: Keep the reduced axis, with size 1.
        """
        return await self._call("logsumexp", {"x": x}, {"axis": axis, "keepdims": keepdims})

    async def lookup(
        self, keys: Input, ids: Input, *, missing: Literal["raise", "drop"] = "raise"
    ) -> Value:
        """The position of each id among `keys`, as int64; the first, if a key is repeated.

        A table's column is indexed once for each version of the table.

        Args:
            keys: Integers or text, of rank 1.
            ids: Likewise, in any shape or ragged.
            missing: `raise` refuses an unknown id. `drop` leaves it out: rank-1 ids then give
                rank 1, and a batch of rank 2 gives a ragged result.
        """
        return await self._call("lookup", {"keys": keys, "ids": ids}, {"missing": missing})

    @overload
    async def matmul(
        self,
        x: DenseLike,
        y: DenseLike,
        *,
        transpose_y: bool | Literal["all"] = False,
        batched: bool = True,
    ) -> Tensor: ...
    @overload
    async def matmul(
        self,
        x: Input,
        y: Input,
        *,
        transpose_y: bool | Literal["all"] = False,
        batched: bool = True,
    ) -> Value: ...
    async def matmul(
        self,
        x: Input,
        y: Input,
        *,
        transpose_y: bool | Literal["all"] = False,
        batched: bool = True,
    ) -> Value:
        """The matrix product, as `np.matmul`.

        Unlike in NumPy, 8- and 16-bit integers give int64, or uint64 if both are unsigned.
        float16 and bfloat16 are multiplied in float32 and keep their dtype; in a plan, `topk`,
        `argsort`, `argmax` and `argmin` rank such a product by its float32 scores.

        Args:
            x: (..., M, K). If `y` has rank 1 or 2, it may be ragged, with elements (..., K).
            y: (..., K, N).
            transpose_y: Swap the last two axes of `y`, as for a table with a row for each item.
                `all` reverses all its axes, as `y.T` does.
            batched: If false, refuse a `y` of rank 3 or more. The result is then that of `np.dot`.
        """
        return await self._call(
            "matmul", {"x": x, "y": y}, {"transpose_y": transpose_y, "batched": batched}
        )

    @overload
    async def max(
        self,
        x: DenseLike,
        *,
        axis: int | Sequence[int] | None = None,
        keepdims: bool = False,
        fill: int | float | None = None,
    ) -> Tensor: ...
    @overload
    async def max(
        self,
        x: Input,
        *,
        axis: int | Sequence[int] | None = None,
        keepdims: bool = False,
        fill: int | float | None = None,
    ) -> Value: ...
    async def max(
        self,
        x: Input,
        *,
        axis: int | Sequence[int] | None = None,
        keepdims: bool = False,
        fill: int | float | None = None,
    ) -> Value:
        """The greatest entry, or NaN if there is one.

        Args:
            x: The value. Reducing the ragged axis gives a tensor.
            axis: The axis to reduce, or a list of them. Null reduces all.
            keepdims: Keep the reduced axis, with size 1.
            fill: The result for an empty sequence or axis, which is refused without it.
        """
        return await self._call("max", {"x": x}, {"axis": axis, "keepdims": keepdims, "fill": fill})

    @overload
    async def maximum(self, x: DenseLike, y: DenseLike) -> Tensor: ...
    @overload
    async def maximum(self, x: Input, y: Input) -> Value: ...
    async def maximum(self, x: Input, y: Input) -> Value:
        """The greater of `x` and `y`, entry by entry; NaN if either is.

        Args:
            x: A value or a number. A ragged axis matches equal lengths or size 1.
            y: Likewise.
        """
        return await self._call("maximum", {"x": x, "y": y}, {})

    @overload
    async def maxsim(
        self, queries: DenseLike, documents: DenseLike, candidates: DenseLike
    ) -> Tensor: ...
    @overload
    async def maxsim(self, queries: Input, documents: Input, candidates: Input) -> Value: ...
    async def maxsim(self, queries: Input, documents: Input, candidates: Input) -> Value:
        """Late interaction: for each candidate, `(query @ document.T).max(axis=1).sum()`.

        The result has the shape of `candidates`. Documents are read where they lie, and never
        gathered. An empty query scores 0; for any other, an empty document scores -inf. A NaN among
        a pair's products makes its score NaN, which `topk` ranks first. Every vector counts, so
        give documents of different lengths as a ragged value, not padded with zeros.

        Scores are float32, or float64 if either input is that or has integers of 32 bits or more.
        A score depends on its query and its document alone.

        Args:
            queries: (B, T or ragged, D), or (T, D) for one.
            documents: (N, T or ragged, D).
            candidates: Positions in `documents`: (B, K or ragged), or (K,) for one query. Negatives
                count from the end, and repeats are allowed.
        """
        return await self._call(
            "maxsim", {"queries": queries, "documents": documents, "candidates": candidates}, {}
        )

    @overload
    async def mean(
        self,
        x: DenseLike,
        *,
        axis: int | Sequence[int] | None = None,
        keepdims: bool = False,
        fill: int | float | None = 0,
    ) -> Tensor: ...
    @overload
    async def mean(
        self,
        x: Input,
        *,
        axis: int | Sequence[int] | None = None,
        keepdims: bool = False,
        fill: int | float | None = 0,
    ) -> Value: ...
    async def mean(
        self,
        x: Input,
        *,
        axis: int | Sequence[int] | None = None,
        keepdims: bool = False,
        fill: int | float | None = 0,
    ) -> Value:
        """The mean of the entries. Floats keep their dtype; integers give float64.

        Args:
            x: The value. Reducing the ragged axis gives a tensor.
            axis: The axis to reduce, or a list of them. Null reduces all.
            keepdims: Keep the reduced axis, with size 1.
            fill: The result for an empty sequence or axis. Null refuses one.
        """
        return await self._call(
            "mean", {"x": x}, {"axis": axis, "keepdims": keepdims, "fill": fill}
        )

    @overload
    async def min(
        self,
        x: DenseLike,
        *,
        axis: int | Sequence[int] | None = None,
        keepdims: bool = False,
        fill: int | float | None = None,
    ) -> Tensor: ...
    @overload
    async def min(
        self,
        x: Input,
        *,
        axis: int | Sequence[int] | None = None,
        keepdims: bool = False,
        fill: int | float | None = None,
    ) -> Value: ...
    async def min(
        self,
        x: Input,
        *,
        axis: int | Sequence[int] | None = None,
        keepdims: bool = False,
        fill: int | float | None = None,
    ) -> Value:
        """The least entry, or NaN if there is one.

        Args:
            x: The value. Reducing the ragged axis gives a tensor.
            axis: The axis to reduce, or a list of them. Null reduces all.
            keepdims: Keep the reduced axis, with size 1.
            fill: The result for an empty sequence or axis, which is refused without it.
        """
        return await self._call("min", {"x": x}, {"axis": axis, "keepdims": keepdims, "fill": fill})

    @overload
    async def minimum(self, x: DenseLike, y: DenseLike) -> Tensor: ...
    @overload
    async def minimum(self, x: Input, y: Input) -> Value: ...
    async def minimum(self, x: Input, y: Input) -> Value:
        """The lesser of `x` and `y`, entry by entry; NaN if either is.

        Args:
            x: A value or a number. A ragged axis matches equal lengths or size 1.
            y: Likewise.
        """
        return await self._call("minimum", {"x": x, "y": y}, {})

    async def mmr(self, scores: Input, vectors: Input, k: int, *, diversity: float = 0.5) -> Value:
        """Maximal marginal relevance: the positions of k candidates that score well and differ.

        The best score comes first. Each next one has the greatest
        `(1 - diversity) * score - diversity * c`, where c is its greatest cosine with those chosen.
        That is computed in float64, and ties go to the lower position. A zero vector's cosine is 0.

        The result is ragged, since a list may have fewer than k candidates; rank 1 gives rank 1.
        A candidate is never chosen if its score is NaN, or its vector holds a NaN or an infinity.

        Args:
            scores: (B, K or ragged), or (K,) for one list. Greater is better. They are weighed
                against cosines, so scale them to a like range.
            vectors: The shape of `scores`, and then D, as `table[best.indices]` gives them.
            k: How many to choose.
            diversity: From 0, for the order of the scores, to 1, where only the first choice
                depends on them.
        """
        return await self._call(
            "mmr", {"scores": scores, "vectors": vectors}, {"k": k, "diversity": diversity}
        )

    @overload
    async def multiply(self, x: DenseLike, y: DenseLike) -> Tensor: ...
    @overload
    async def multiply(self, x: Input, y: Input) -> Value: ...
    async def multiply(self, x: Input, y: Input) -> Value:
        """`x * y`, with NumPy's broadcasting and result dtype. Integers wrap around.

        Args:
            x: A value or a number. A ragged axis matches equal lengths or size 1.
            y: Likewise.
        """
        return await self._call("multiply", {"x": x, "y": y}, {})

    @overload
    async def negative(self, x: DenseLike) -> Tensor: ...
    @overload
    async def negative(self, x: Input) -> Value: ...
    async def negative(self, x: Input) -> Value:
        """`-x`. Integers wrap around.

        Args:
            x: A value or a number.
        """
        return await self._call("negative", {"x": x}, {})

    async def ngrams(self, x: Input, n: int) -> Ragged:
        """Every window of n neighbours in each sequence.

        The result is ragged, with elements of shape (n, *E). A sequence shorter than n has none.

        Args:
            x: Sequences of elements of shape E.
            n: The width of a window.
        """
        return await self._call("ngrams", {"x": x}, {"n": n})

    async def nonzero(self, x: Input) -> Value:
        """The int64 positions of the entries that are true, or not zero. NaN is not zero.

        Args:
            x: Of rank 1. Or (B, T) or ragged, which gives the positions within each row, as ragged.
        """
        return await self._call("nonzero", {"x": x}, {})

    @overload
    async def normalize(self, x: DenseLike, *, axis: int = -1) -> Tensor: ...
    @overload
    async def normalize(self, x: Input, *, axis: int = -1) -> Value: ...
    async def normalize(self, x: Input, *, axis: int = -1) -> Value:
        """Divide by the L2 norm along an axis. A vector of zeros stays as it is.

        The norm neither overflows nor underflows.
        Floats keep their dtype, and integers give float64.

        Args:
            x: The value.
            axis: The axis to work along. On the ragged axis, each sequence stands alone.
        """
        return await self._call("normalize", {"x": x}, {"axis": axis})

    @overload
    async def not_equal(self, x: DenseLike, y: DenseLike) -> Tensor: ...
    @overload
    async def not_equal(self, x: Input, y: Input) -> Value: ...
    async def not_equal(self, x: Input, y: Input) -> Value:
        """`x != y`, entry by entry, as booleans.

        Integers compare exactly, whatever their dtypes. A plain number that meets a float first
        takes its dtype. As in NumPy, an int64 tensor that meets a float is rounded to float64.
        With a NaN, only `not_equal` is true.

        Args:
            x: A value or a number. A ragged axis matches equal lengths or size 1.
            y: Likewise.
        """
        return await self._call("not_equal", {"x": x, "y": y}, {})

    async def pack(self, x: Input, lengths: Input, *, axis: int = 1) -> Ragged:
        """Drop the padding of a batch: the inverse of `unpack`.

        Args:
            x: (B, T, *E), or (T, B, *E) if time-major.
            lengths: (B,), each from 0 to T.
            axis: The time axis: 1 is batch-major, 0 time-major.
        """
        return await self._call("pack", {"x": x, "lengths": lengths}, {"axis": axis})

    async def positions(self, x: Input) -> Ragged:
        """Each step's position in its sequence, as int64 (B, ragged).

        Args:
            x: B sequences.
        """
        return await self._call("positions", {"x": x}, {})

    @overload
    async def power(self, x: DenseLike, y: DenseLike) -> Tensor: ...
    @overload
    async def power(self, x: Input, y: Input) -> Value: ...
    async def power(self, x: Input, y: Input) -> Value:
        """`x ** y`. Floats are within 4 ulp, and integers wrap around.

        A negative power of an integer is refused: make either operand a float.

        Args:
            x: A value or a number. A ragged axis matches equal lengths or size 1.
            y: Likewise.
        """
        return await self._call("power", {"x": x, "y": y}, {})

    @overload
    async def prod(
        self, x: DenseLike, *, axis: int | Sequence[int] | None = None, keepdims: bool = False
    ) -> Tensor: ...
    @overload
    async def prod(
        self, x: Input, *, axis: int | Sequence[int] | None = None, keepdims: bool = False
    ) -> Value: ...
    async def prod(
        self, x: Input, *, axis: int | Sequence[int] | None = None, keepdims: bool = False
    ) -> Value:
        """Multiply the entries; 1 where there are none.

        Floats keep their dtype, but are multiplied in float64, and only the result can overflow or
        underflow. Integers give int64, or uint64 if unsigned, and wrap around as in NumPy.

        Args:
            x: The value. Reducing the ragged axis gives a tensor.
            axis: The axis to reduce, or a list of them. Null reduces all.
            keepdims: Keep the reduced axis, with size 1.
        """
        return await self._call("prod", {"x": x}, {"axis": axis, "keepdims": keepdims})

    @overload
    async def quantile(
        self,
        x: DenseLike,
        q: float | Sequence[float],
        *,
        axis: int | Sequence[int] | None = None,
        keepdims: bool = False,
    ) -> Tensor: ...
    @overload
    async def quantile(
        self,
        x: Input,
        q: float | Sequence[float],
        *,
        axis: int | Sequence[int] | None = None,
        keepdims: bool = False,
    ) -> Value: ...
    async def quantile(
        self,
        x: Input,
        q: float | Sequence[float],
        *,
        axis: int | Sequence[int] | None = None,
        keepdims: bool = False,
    ) -> Value:
        """The value at a fraction of the way through the sorted entries, interpolated linearly.

        It is NaN where there are no entries, or one is NaN. Floats keep their dtype, and integers
        give float64. As in NumPy, a list as `q` gives float64.

        Args:
            x: The value. Reducing the ragged axis gives a tensor.
            q: From 0 to 1; the median is at 0.5. A list gives the result a new first axis.
            axis: The axis to reduce, or a list of them. Null reduces all.
            keepdims: Keep the reduced axis, with size 1.
        """
        return await self._call("quantile", {"x": x}, {"q": q, "axis": axis, "keepdims": keepdims})

    @overload
    async def remainder(self, x: DenseLike, y: DenseLike) -> Tensor: ...
    @overload
    async def remainder(self, x: Input, y: Input) -> Value: ...
    async def remainder(self, x: Input, y: Input) -> Value:
        """`x % y`: what `floor_divide` leaves, which has the sign of `y`.

        An integer zero divisor is refused. Floats give NaN.

        Args:
            x: A value or a number. A ragged axis matches equal lengths or size 1.
            y: Likewise.
        """
        return await self._call("remainder", {"x": x, "y": y}, {})

    async def repeat(self, x: Input, repeats: Input, *, axis: int | None = None) -> Value:
        """Repeat each entry along an axis, as `np.repeat`.

        Args:
            x: The value.
            repeats: One count for all, or one for each entry along the axis. For axis 1, it may be
                (B, T) or ragged, with a count for each step of each row; the result is then ragged.
            axis: The axis. Null flattens `x` first.
        """
        return await self._call("repeat", {"x": x, "repeats": repeats}, {"axis": axis})

    async def reshape(self, x: Input, shape: Sequence[int]) -> Tensor:
        """The same entries, in row-major order, in another shape.

        Args:
            x: The tensor.
            shape: The new sizes. One may be -1, to take what is left.
        """
        return await self._call("reshape", {"x": x}, {"shape": shape})

    @overload
    async def round(self, x: DenseLike, *, decimals: int = 0) -> Tensor: ...
    @overload
    async def round(self, x: Input, *, decimals: int = 0) -> Value: ...
    async def round(self, x: Input, *, decimals: int = 0) -> Value:
        """Round to the nearest, ties to even, and keep the dtype.

        Integers are rounded exactly, and refused if their dtype cannot hold the result.
        As in NumPy, booleans give float16.

        Args:
            x: A value or a number.
            decimals: The places to keep after the point. With -2, the results are whole hundreds.
        """
        return await self._call("round", {"x": x}, {"decimals": decimals})

    async def search(
        self,
        queries: Input,
        table: Input,
        where: Input | None = None,
        bias: Input | None = None,
        exclude: Input | None = None,
        weight: Input | None = None,
        group: Input | None = None,
        *,
        k: int | None = None,
        metric: Literal["dot", "cosine", "sqeuclidean"] = "dot",
        threshold: int | float | None = None,
        per_group: int = 1,
    ) -> TopK[Value]:
        """The k rows of a table that score best for each query, exactly, and their positions.

        Best first, with ties to the lower position. The result is ragged, since fewer than k rows
        may qualify. A row never does if its score is NaN, or its vector, weight or bias is null. A
        query of rank 1 gives rank 1.

        A score is `weight * similarity + bias`. It is computed in float64, and rounded once to
        float32 unless the table is float64. A stored column is searched fastest, and a filter makes
        that faster still.

        Args:
            queries: (B, D), or (D,) for one. Rounded to float32, unless the table is float64.
            table: (N, D), of floats, int8 or uint8.
            where: bool, (N,) or (B, N), or one for all. Only rows that are true qualify.
            bias: (N,) or (B, N), added to the score.
            exclude: The positions to skip for each query: (B, K) or ragged, or of rank 1 for a
                query of rank 1. Negatives count from the end, and repeats are allowed.
            weight: (N,) or (B, N), of any sign. It multiplies a `dot` or a `cosine`.
            group: (N,) integers, booleans or text. The result is then the best k rows of which no
                group has over `per_group`. Each null is a group of its own.
            k: How many to keep. With `threshold` it may be null, for all rows that qualify.
            metric: With `dot` and `cosine` the greatest is best, and with `sqeuclidean` the
                least. A cosine is from -1 to 1, and a zero vector's is 0.
            threshold: Only scores at least this qualify, or at most this for `sqeuclidean`. It is
                first rounded as a score is.
            per_group: The most rows from one group.
        """
        return await self._call(
            "search",
            {
                "queries": queries,
                "table": table,
                "where": checked_condition(where),
                "bias": bias,
                "exclude": exclude,
                "weight": weight,
                "group": group,
            },
            {"k": k, "metric": metric, "threshold": threshold, "per_group": per_group},
            TopK,
        )

    @overload
    async def searchsorted(
        self, x: DenseLike, values: DenseLike, *, side: Literal["left", "right"] = "left"
    ) -> Tensor: ...
    @overload
    async def searchsorted(
        self, x: Input, values: Input, *, side: Literal["left", "right"] = "left"
    ) -> Value: ...
    async def searchsorted(
        self, x: Input, values: Input, *, side: Literal["left", "right"] = "left"
    ) -> Value:
        """The int64 position in a sorted `x` at which each value would keep it sorted.

        Numbers are compared exactly, whatever their dtypes. As in NumPy, the order of `x` is not
        checked.

        Args:
            x: Of rank 1, and rising, with NaN last, as `sort` leaves it. Or (B, T) or ragged, and
                then row i of `values` is sought in row i.
            values: In any shape, or ragged. The result has that shape.
            side: Whether a value goes before the entries that equal it, or after them.
        """
        return await self._call("searchsorted", {"x": x, "values": values}, {"side": side})

    async def segment_max(
        self, x: Input, ids: Input, *, count: int | None = None, fill: int | float | None = None
    ) -> Value:
        """The greatest entries of each group.

        Row i of `x` goes to group `ids[i]`, in any order. To group by text or by sparse numbers,
        use the `inverse` of `unique`.
        NaN wins.

        Args:
            x: (N, *E), which gives (count, *E). One number stands for every row.
            ids: (N,), each from 0 and below `count`. Or (B, T) or ragged, as the first two axes
                of `x` are; each sequence then has groups of its own, which gives (B, count, *E).
            count: How many groups there are. Null is the greatest id plus 1. With sequences,
                that is each one's own, and the result is ragged.
            fill: The result for an empty group. Null refuses one.
        """
        return await self._call("segment_max", {"x": x, "ids": ids}, {"count": count, "fill": fill})

    async def segment_mean(
        self, x: Input, ids: Input, *, count: int | None = None, fill: int | float | None = 0
    ) -> Value:
        """The mean of the rows of each group.

        Row i of `x` goes to group `ids[i]`, in any order. To group by text or by sparse numbers,
        use the `inverse` of `unique`.
        Dtypes are those of `mean`, and floats are added in float64.

        Args:
            x: (N, *E), which gives (count, *E). One number stands for every row.
            ids: (N,), each from 0 and below `count`. Or (B, T) or ragged, as the first two axes
                of `x` are; each sequence then has groups of its own, which gives (B, count, *E).
            count: How many groups there are. Null is the greatest id plus 1. With sequences,
                that is each one's own, and the result is ragged.
            fill: The result for an empty group. Null refuses one.
        """
        return await self._call(
            "segment_mean", {"x": x, "ids": ids}, {"count": count, "fill": fill}
        )

    async def segment_min(
        self, x: Input, ids: Input, *, count: int | None = None, fill: int | float | None = None
    ) -> Value:
        """The least entries of each group.

        Row i of `x` goes to group `ids[i]`, in any order. To group by text or by sparse numbers,
        use the `inverse` of `unique`.
        NaN wins.

        Args:
            x: (N, *E), which gives (count, *E). One number stands for every row.
            ids: (N,), each from 0 and below `count`. Or (B, T) or ragged, as the first two axes
                of `x` are; each sequence then has groups of its own, which gives (B, count, *E).
            count: How many groups there are. Null is the greatest id plus 1. With sequences,
                that is each one's own, and the result is ragged.
            fill: The result for an empty group. Null refuses one.
        """
        return await self._call("segment_min", {"x": x, "ids": ids}, {"count": count, "fill": fill})

    async def segment_sum(
        self, x: Input, ids: Input, *, count: int | None = None, fill: int | float | None = 0
    ) -> Value:
        """Add up the rows of each group.

        Row i of `x` goes to group `ids[i]`, in any order. To group by text or by sparse numbers,
        use the `inverse` of `unique`.
        Dtypes are those of `sum`, and floats are added in float64.

        Args:
            x: (N, *E), which gives (count, *E). One number stands for every row.
            ids: (N,), each from 0 and below `count`. Or (B, T) or ragged, as the first two axes
                of `x` are; each sequence then has groups of its own, which gives (B, count, *E).
            count: How many groups there are. Null is the greatest id plus 1. With sequences,
                that is each one's own, and the result is ragged.
            fill: The result for an empty group. Null refuses one.
        """
        return await self._call("segment_sum", {"x": x, "ids": ids}, {"count": count, "fill": fill})

    async def sequence_last(
        self,
        x: Input,
        lengths: Input | None = None,
        *,
        axis: int = 1,
        fill: int | float | str | None = None,
    ) -> Tensor:
        """The last real step of each sequence, as (B, *E).

        Args:
            x: Ragged, or padded: (B, T, *E), or (T, B, *E) if time-major.
            lengths: For a padded `x`: (B,), each from 0 to T. By default, all are T.
            axis: The time axis: 1 is batch-major, 0 time-major.
            fill: The result for an empty sequence, which is refused without it.
        """
        return await self._call(
            "sequence_last", {"x": x, "lengths": lengths}, {"axis": axis, "fill": fill}
        )

    async def sequence_mask(
        self, x: Input, lengths: Input, *, value: int | float | str = 0, axis: int = 1
    ) -> Tensor:
        """Set the steps past each sequence's length to `value`.

        Args:
            x: (B, T, *E), or (T, B, *E) if time-major.
            lengths: (B,), each from 0 to T.
            value: What those steps become. The dtype of `x` must be able to hold it. In text, 0 is
                the empty string.
            axis: The time axis: 1 is batch-major, 0 time-major.
        """
        return await self._call(
            "sequence_mask", {"x": x, "lengths": lengths}, {"value": value, "axis": axis}
        )

    @overload
    async def sequence_reverse(
        self, x: DenseLike, lengths: DenseLike | None = None, *, axis: int = 1
    ) -> Tensor: ...
    @overload
    async def sequence_reverse(
        self, x: Input, lengths: Input | None = None, *, axis: int = 1
    ) -> Value: ...
    async def sequence_reverse(
        self, x: Input, lengths: Input | None = None, *, axis: int = 1
    ) -> Value:
        """Reverse the real steps of each sequence. Padding stays where it is.

        Args:
            x: Ragged, or padded: (B, T, *E), or (T, B, *E) if time-major.
            lengths: For a padded `x`: (B,), each from 0 to T. By default, all are T.
            axis: The time axis: 1 is batch-major, 0 time-major.
        """
        return await self._call("sequence_reverse", {"x": x, "lengths": lengths}, {"axis": axis})

    async def sequence_stack(self, x: Input) -> Tensor:
        """Every element of every sequence, in order, as one (N, *E) tensor.

        One sequence of vectors is a batch of one: `[[[1, 2], [3, 4], [5, 6]]]` gives (3, 2).

        Args:
            x: Sequences of elements of shape E.
        """
        return await self._call("sequence_stack", {"x": x}, {})

    async def shape(self, x: Input) -> Tensor:
        """The sizes of all the axes, as int64.

        Args:
            x: The tensor.
        """
        return await self._call("shape", {"x": x}, {})

    @overload
    async def sigmoid(self, x: DenseLike) -> Tensor: ...
    @overload
    async def sigmoid(self, x: Input) -> Value: ...
    async def sigmoid(self, x: Input) -> Value:
        """`1 / (1 + exp(-x))`, without overflow.

        Floats keep their dtype, and integers give float64. It is within 4 ulp.

        Args:
            x: A value or a number.
        """
        return await self._call("sigmoid", {"x": x}, {})

    @overload
    async def sign(self, x: DenseLike) -> Tensor: ...
    @overload
    async def sign(self, x: Input) -> Value: ...
    async def sign(self, x: Input) -> Value:
        """-1, 0 or 1, in the dtype of `x`; NaN for NaN.

        Args:
            x: A value or a number.
        """
        return await self._call("sign", {"x": x}, {})

    @overload
    async def sin(self, x: DenseLike) -> Tensor: ...
    @overload
    async def sin(self, x: Input) -> Value: ...
    async def sin(self, x: Input) -> Value:
        """The sine of radians; from the C library beyond 2**24.

        Floats keep their dtype, and integers give float64. It is within 4 ulp.

        Args:
            x: A value or a number.
        """
        return await self._call("sin", {"x": x}, {})

    async def size(self, x: Input, *, axis: int | None = None) -> Tensor:
        """The size of an axis, as int64. In a plan it is a weakly typed number, as `x.shape[i]` is.

        Args:
            x: The value.
            axis: The axis. Null counts all the entries.
        """
        return await self._call("size", {"x": x}, {"axis": axis})

    @overload
    async def slice(
        self,
        x: DenseLike,
        *,
        start: int | None = None,
        stop: int | None = None,
        step: int = 1,
        axis: int = 0,
    ) -> Tensor: ...
    @overload
    async def slice(
        self,
        x: Input,
        *,
        start: int | None = None,
        stop: int | None = None,
        step: int = 1,
        axis: int = 0,
    ) -> Value: ...
    async def slice(
        self,
        x: Input,
        *,
        start: int | None = None,
        stop: int | None = None,
        step: int = 1,
        axis: int = 0,
    ) -> Value:
        """Python's `start:stop:step` along an axis. A tensor is not copied.

        On the ragged axis it cuts each sequence: `start=-50` keeps the last 50 steps.

        Args:
            x: The value.
            start: The first position; a negative one counts from the end.
            stop: The position to stop before. Either may lie outside the axis.
            step: The distance between positions. A negative one goes backwards.
            axis: The axis.
        """
        return await self._call(
            "slice", {"x": x}, {"start": start, "stop": stop, "step": step, "axis": axis}
        )

    @overload
    async def softmax(self, x: DenseLike, *, axis: int = -1) -> Tensor: ...
    @overload
    async def softmax(self, x: Input, *, axis: int = -1) -> Value: ...
    async def softmax(self, x: Input, *, axis: int = -1) -> Value:
        """Probabilities from logits: `exp(x) / sum(exp(x))` along an axis, without overflow.

        -inf has probability 0, even where every entry is -inf. With a NaN or +inf, all are NaN.
        Floats keep their dtype, and integers give float64.

        Args:
            x: The value.
            axis: The axis to work along. On the ragged axis, each sequence stands alone.
        """
        return await self._call("softmax", {"x": x}, {"axis": axis})

    @overload
    async def sort(
        self, x: DenseLike, *, axis: int | None = -1, descending: bool = False
    ) -> Tensor: ...
    @overload
    async def sort(self, x: Input, *, axis: int | None = -1, descending: bool = False) -> Value: ...
    async def sort(self, x: Input, *, axis: int | None = -1, descending: bool = False) -> Value:
        """Sort along an axis.

        NaN of either sign is above +inf, and -0.0 ties with 0.0. Every value keeps its bits, but
        which zero or which NaN stands where is not promised.

        Args:
            x: The value to sort. On the ragged axis, each sequence is sorted.
            axis: The axis. Null flattens `x` first.
            descending: Put the greatest first.
        """
        return await self._call("sort", {"x": x}, {"axis": axis, "descending": descending})

    @overload
    async def sqrt(self, x: DenseLike) -> Tensor: ...
    @overload
    async def sqrt(self, x: Input) -> Value: ...
    async def sqrt(self, x: Input) -> Value:
        """The square root; NaN below zero.

        Floats keep their dtype, and integers give float64. It is within 4 ulp.

        Args:
            x: A value or a number.
        """
        return await self._call("sqrt", {"x": x}, {})

    @overload
    async def squeeze(self, x: DenseLike, axis: int) -> Tensor: ...
    @overload
    async def squeeze(self, x: Input, axis: int) -> Value: ...
    async def squeeze(self, x: Input, axis: int) -> Value:
        """Drop an axis of size 1.

        Args:
            x: The value.
            axis: The axis. Dropping axis 0 or 1 of a ragged value gives a tensor.
        """
        return await self._call("squeeze", {"x": x}, {"axis": axis})

    async def stack(self, xs: Sequence[Input] | Input, *more: Input, axis: int = 0) -> Tensor:
        """Join tensors of one shape along a new axis, as `np.stack`.

        Args:
            xs: One or more tensors. Their dtypes are promoted to a common one.
            axis: Where the new axis stands in the result.
        """
        return await self._call("stack", {"xs": several(xs, more)}, {"axis": axis})

    @overload
    async def std(
        self,
        x: DenseLike,
        *,
        axis: int | Sequence[int] | None = None,
        keepdims: bool = False,
        ddof: float = 0,
    ) -> Tensor: ...
    @overload
    async def std(
        self,
        x: Input,
        *,
        axis: int | Sequence[int] | None = None,
        keepdims: bool = False,
        ddof: float = 0,
    ) -> Value: ...
    async def std(
        self,
        x: Input,
        *,
        axis: int | Sequence[int] | None = None,
        keepdims: bool = False,
        ddof: float = 0,
    ) -> Value:
        """The standard deviation: the square root of `var`; NaN where there are no entries.

        Floats keep their dtype, and integers give float64. The mean is found first, in
        float64, so a large one does not swamp the result.

        Args:
            x: The value. Reducing the ragged axis gives a tensor.
            axis: The axis to reduce, or a list of them. Null reduces all.
            keepdims: Keep the reduced axis, with size 1.
            ddof: Divide by the number of entries less this. Use 1 for a sample.
        """
        return await self._call("std", {"x": x}, {"axis": axis, "keepdims": keepdims, "ddof": ddof})

    @overload
    async def subtract(self, x: DenseLike, y: DenseLike) -> Tensor: ...
    @overload
    async def subtract(self, x: Input, y: Input) -> Value: ...
    async def subtract(self, x: Input, y: Input) -> Value:
        """`x - y`, with NumPy's broadcasting and result dtype. Integers wrap around.

        Args:
            x: A value or a number. A ragged axis matches equal lengths or size 1.
            y: Likewise.
        """
        return await self._call("subtract", {"x": x, "y": y}, {})

    @overload
    async def sum(
        self, x: DenseLike, *, axis: int | Sequence[int] | None = None, keepdims: bool = False
    ) -> Tensor: ...
    @overload
    async def sum(
        self, x: Input, *, axis: int | Sequence[int] | None = None, keepdims: bool = False
    ) -> Value: ...
    async def sum(
        self, x: Input, *, axis: int | Sequence[int] | None = None, keepdims: bool = False
    ) -> Value:
        """Add up the entries; 0 where there are none.

        Floats keep their dtype, but are added in float64. Integers give int64, or uint64 if
        unsigned, and wrap around as in NumPy.

        Args:
            x: The value. Reducing the ragged axis gives a tensor.
            axis: The axis to reduce, or a list of them. Null reduces all.
            keepdims: Keep the reduced axis, with size 1.
        """
        return await self._call("sum", {"x": x}, {"axis": axis, "keepdims": keepdims})

    @overload
    async def take(
        self,
        x: DenseLike,
        indices: DenseLike,
        *,
        axis: int | None = 0,
        mode: Literal["raise", "clip", "wrap", "index", "numpy"] = "raise",
    ) -> Tensor: ...
    @overload
    async def take(
        self,
        x: Input,
        indices: Input,
        *,
        axis: int | None = 0,
        mode: Literal["raise", "clip", "wrap", "index", "numpy"] = "raise",
    ) -> Value: ...
    async def take(
        self,
        x: Input,
        indices: Input,
        *,
        axis: int | None = 0,
        mode: Literal["raise", "clip", "wrap", "index", "numpy"] = "raise",
    ) -> Value:
        """Take entries along an axis, as `np.take`.

        The axis is replaced by the shape of `indices`. On axis 0, ragged indices give a ragged
        result, and rank-1 indices into a ragged `x` give those sequences. On the ragged axis, the
        same positions are taken from every sequence.

        Args:
            x: The value to take from.
            indices: Integers, or floats that hold whole numbers.
            axis: The axis that the indices point along. Null flattens `x` first.
            mode: For an index outside the axis. `raise` counts a negative one from the end and
                refuses any other; `clip` takes the nearest end; `wrap` takes the remainder.
                `index` is a pipeline's `x[indices]`: as `raise`, but on axis 0 booleans are the
                mask of `compress`. `numpy` is the same under `@pipeline`, where a dense mask of any
                rank flattens the axes that it covers.
        """
        return await self._call("take", {"x": x, "indices": indices}, {"axis": axis, "mode": mode})

    @overload
    async def take_along_axis(
        self, x: DenseLike, indices: DenseLike, *, axis: int | None = -1
    ) -> Tensor: ...
    @overload
    async def take_along_axis(
        self, x: Input, indices: Input, *, axis: int | None = -1
    ) -> Value: ...
    async def take_along_axis(self, x: Input, indices: Input, *, axis: int | None = -1) -> Value:
        """Take entries along an axis, as `np.take_along_axis`; it applies `argsort` and `topk`.

        Along the ragged axis, the result is ragged if `indices` is.

        Args:
            x: The value to take from.
            indices: Of the same rank; the other axes broadcast. Negatives count from the end.
            axis: The axis that the indices point along. Null flattens `x` first.
        """
        return await self._call("take_along_axis", {"x": x, "indices": indices}, {"axis": axis})

    @overload
    async def tan(self, x: DenseLike) -> Tensor: ...
    @overload
    async def tan(self, x: Input) -> Value: ...
    async def tan(self, x: Input) -> Value:
        """The tangent of radians; from the C library beyond 2**24.

        Floats keep their dtype, and integers give float64. It is within 4 ulp.

        Args:
            x: A value or a number.
        """
        return await self._call("tan", {"x": x}, {})

    @overload
    async def tanh(self, x: DenseLike) -> Tensor: ...
    @overload
    async def tanh(self, x: Input) -> Value: ...
    async def tanh(self, x: Input) -> Value:
        """The hyperbolic tangent.

        Floats keep their dtype, and integers give float64. It is within 4 ulp.

        Args:
            x: A value or a number.
        """
        return await self._call("tanh", {"x": x}, {})

    @overload
    async def topk(
        self,
        x: DenseLike,
        exclude: DenseLike | None = None,
        where: None = None,
        *,
        k: int,
        axis: int = -1,
        largest: bool = True,
    ) -> TopK[Tensor]: ...
    @overload
    async def topk(
        self,
        x: Input,
        exclude: Input | None = None,
        where: Input | None = None,
        *,
        k: int,
        axis: int = -1,
        largest: bool = True,
    ) -> TopK[Value]: ...
    async def topk(
        self,
        x: Input,
        exclude: Input | None = None,
        where: Input | None = None,
        *,
        k: int,
        axis: int = -1,
        largest: bool = True,
    ) -> TopK[Value]:
        """The k best entries along an axis, best first, and their int64 positions.

        Ties go to the lower position. NaN of either sign is above +inf, and -0.0 ties with 0.0.
        A ragged row gives at most k; a dense one with fewer than k to choose from is refused.
        With `where`, every row gives at most k, so the result is ragged, or of rank 1 if `x` is.
        To rank a table's rows by a product use `search`, which also leaves out NaN.

        Args:
            x: The scores.
            exclude: For a rank-2 `x`, the positions to skip in each row: (B, K) or ragged.
                Negatives count from the end, and repeats are allowed.
            where: For the last axis of an `x` of rank 1 or 2, booleans that broadcast to it. Only
                entries that are true can be chosen.
            k: How many to keep.
            axis: The axis to choose along.
            largest: Whether the greatest is best, or the least.
        """
        return await self._call(
            "topk",
            {"x": x, "exclude": exclude, "where": checked_condition(where)},
            {"k": k, "axis": axis, "largest": largest},
            TopK,
        )

    @overload
    async def transpose(self, x: DenseLike, *, axes: Sequence[int] | None = None) -> Tensor: ...
    @overload
    async def transpose(self, x: Input, *, axes: Sequence[int] | None = None) -> Value: ...
    async def transpose(self, x: Input, *, axes: Sequence[int] | None = None) -> Value:
        """Put the axes in another order, as `np.transpose`. Nothing is copied.

        Args:
            x: The value. A ragged one stays ragged if axes 0 and 1 stay in place. Otherwise its
                sequences need one length, and the result is a tensor.
            axes: For each axis of the result, the axis of `x` that it is. Null reverses them.
        """
        return await self._call("transpose", {"x": x}, {"axes": axes})

    @overload
    async def true_divide(self, x: DenseLike, y: DenseLike) -> Tensor: ...
    @overload
    async def true_divide(self, x: Input, y: Input) -> Value: ...
    async def true_divide(self, x: Input, y: Input) -> Value:
        """`x / y`, with NumPy's broadcasting and result dtype. Integers give float64.

        Results are IEEE's: dividing by zero gives an infinity, and 0 / 0 is NaN.

        Args:
            x: A value or a number. A ragged axis matches equal lengths or size 1.
            y: Likewise.
        """
        return await self._call("true_divide", {"x": x, "y": y}, {})

    async def unflatten(self, values: Input, lengths: Input) -> Ragged:
        """Cut rows into sequences of the given lengths: the inverse of `flatten`.

        Args:
            values: (total, *E).
            lengths: (B,), which add up to total.
        """
        return await self._call("unflatten", {"values": values, "lengths": lengths}, {})

    async def unique(self, x: Input) -> Unique[Value]:
        """The distinct entries in order, where each entry stands among them, and their counts.

        `inverse` numbers the groups of equal entries from 0, as the `segment` ops need. All
        NaNs are one value, the last, and -0.0 equals 0.0. Text is sorted by its UTF-8 bytes.

        Args:
            x: Numbers or text, of rank 1. Or (B, T) or ragged, and then all three results are
                ragged, with those of each row.
        """
        return await self._call("unique", {"x": x}, {}, Unique)

    async def unpack(
        self,
        x: Input,
        *,
        padding_value: int | float | str = 0,
        length: int | None = None,
        side: Literal["right", "left"] = "right",
        keep: Literal["first", "last"] = "first",
    ) -> Unpacked[Tensor]:
        """Pad sequences into one tensor.

        `data` is (B, T, *E). `mask` is bool (B, T), true on real steps.

        Args:
            x: B sequences of elements of shape E.
            padding_value: What the padding holds. The dtype of `x` must be able to hold it.
                In text, 0 is the empty string.
            length: T. By default, the length of the longest sequence.
            side: Where the padding goes.
            keep: Which end of a sequence longer than T is kept.
        """
        return await self._call(
            "unpack",
            {"x": x},
            {"padding_value": padding_value, "length": length, "side": side, "keep": keep},
            Unpacked,
        )

    @overload
    async def unstack(self, x: DenseLike, *, axis: int = 0) -> Sequence[Tensor]: ...
    @overload
    async def unstack(self, x: Input, *, axis: int = 0) -> Sequence[Value]: ...
    async def unstack(self, x: Input, *, axis: int = 0) -> Sequence[Value]:
        """Split into the slices along an axis: `out0`, `out1` and so on, or none if it is empty.

        On axis 0 a ragged value gives its sequences; within its elements, ragged slices.

        Args:
            x: The value to split.
            axis: The axis that the slices no longer have.
        """
        return await self._call("unstack", {"x": x}, {"axis": axis}, list)

    @overload
    async def var(
        self,
        x: DenseLike,
        *,
        axis: int | Sequence[int] | None = None,
        keepdims: bool = False,
        ddof: float = 0,
    ) -> Tensor: ...
    @overload
    async def var(
        self,
        x: Input,
        *,
        axis: int | Sequence[int] | None = None,
        keepdims: bool = False,
        ddof: float = 0,
    ) -> Value: ...
    async def var(
        self,
        x: Input,
        *,
        axis: int | Sequence[int] | None = None,
        keepdims: bool = False,
        ddof: float = 0,
    ) -> Value:
        """The variance: the mean squared distance from the mean; NaN where there are no entries.

        Floats keep their dtype, and integers give float64. The mean is found first, in
        float64, so a large one does not swamp the result.

        Args:
            x: The value. Reducing the ragged axis gives a tensor.
            axis: The axis to reduce, or a list of them. Null reduces all.
            keepdims: Keep the reduced axis, with size 1.
            ddof: Divide by the number of entries less this. Use 1 for a sample.
        """
        return await self._call("var", {"x": x}, {"axis": axis, "keepdims": keepdims, "ddof": ddof})

    @overload
    async def where(self, condition: DenseLike, x: DenseLike, y: DenseLike) -> Tensor: ...
    @overload
    async def where(self, condition: Input, x: Input, y: Input) -> Value: ...
    async def where(self, condition: Input, x: Input, y: Input) -> Value:
        """`x` where the condition is true, and `y` elsewhere. The three broadcast.

        Args:
            condition: Booleans, or numbers, of which anything but zero is true.
            x: A value or a number. A ragged axis matches equal lengths or size 1.
            y: Likewise. The result has the dtype that `add` would give the two.
        """
        return await self._call("where", {"condition": condition, "x": x, "y": y}, {})


class CNTKOps:
    def __init__(self, ops: Ops) -> None:
        self._call = ops._call

    @overload
    async def unpack(
        self, x: Input, padding_value: int | float, no_mask_output: Literal[False] = False
    ) -> Unpacked[Tensor]: ...
    @overload
    async def unpack(
        self, x: Input, padding_value: int | float, no_mask_output: Literal[True]
    ) -> Tensor: ...
    @overload
    async def unpack(
        self, x: Input, padding_value: int | float, no_mask_output: bool = False
    ) -> Tensor | Unpacked[Tensor]: ...
    async def unpack(
        self, x: Input, padding_value: int | float, no_mask_output: bool = False
    ) -> Tensor | Unpacked[Tensor]:
        """CNTK's `sequence.unpack`: pad sequences at the end, to (B, T, *E).

        The mask is (B, T) in the dtype of `x`: 1 on real steps and 0 on padding.

        Args:
            x: B sequences of elements of shape E.
            padding_value: What the padding holds, rounded to the dtype of `x`.
            no_mask_output: Give `data` alone.
        """
        return await self._call(
            "cntk.unpack",
            {"x": x},
            {"padding_value": padding_value, "no_mask_output": no_mask_output},
            Unpacked,
        )


class MXNetOps:
    def __init__(self, ops: Ops) -> None:
        self._call = ops._call

    async def SequenceLast(
        self,
        data: Input,
        sequence_length: Input | None = None,
        use_sequence_length: bool = False,
        axis: int = 0,
    ) -> Tensor:
        """MXNet's `SequenceLast`: the last real step of each sequence, as (B, ...).

        Args:
            data: (T, B, ...), or (B, T, ...) with `axis=1`.
            sequence_length: (B,), each from 1 to T. Fractions are truncated.
            use_sequence_length: Must be true exactly when `sequence_length` is given.
            axis: The time axis.
        """
        return await self._call(
            "mxnet.SequenceLast",
            {"data": data, "sequence_length": sequence_length},
            {"use_sequence_length": use_sequence_length, "axis": axis},
        )

    async def SequenceMask(
        self,
        data: Input,
        sequence_length: Input | None = None,
        use_sequence_length: bool = False,
        value: int | float | str = 0,
        axis: int = 0,
    ) -> Tensor:
        """MXNet's `SequenceMask`: set the steps past each length to `value`.

        Args:
            data: (T, B, ...), or (B, T, ...) with `axis=1`.
            sequence_length: (B,), each 0 or more; over T masks nothing. Fractions are truncated.
            use_sequence_length: Must be true exactly when `sequence_length` is given.
            value: What those steps become, truncated toward zero for integer data.
            axis: The time axis.
        """
        return await self._call(
            "mxnet.SequenceMask",
            {"data": data, "sequence_length": sequence_length},
            {"use_sequence_length": use_sequence_length, "value": value, "axis": axis},
        )

    async def SequenceReverse(
        self,
        data: Input,
        sequence_length: Input | None = None,
        use_sequence_length: bool = False,
        axis: Literal[0] = 0,
    ) -> Tensor:
        """MXNet's `SequenceReverse`: reverse the real steps and leave the rest in place.

        Args:
            data: (T, B, ...).
            sequence_length: (B,), each from 0 to T. Fractions are truncated.
            use_sequence_length: Must be true exactly when `sequence_length` is given.
            axis: The time axis, which can only be 0.
        """
        return await self._call(
            "mxnet.SequenceReverse",
            {"data": data, "sequence_length": sequence_length},
            {"use_sequence_length": use_sequence_length, "axis": axis},
        )

    async def argmax(self, data: Input, axis: int | None = None, keepdims: bool = False) -> Tensor:
        """MXNet's `argmax`. The position has the dtype of `data`, and rank 0 becomes (1,).

        Args:
            data: The tensor. A position that its dtype cannot hold exactly is refused.
            axis: The axis to reduce. Null gives the position among all entries.
            keepdims: Keep the reduced axis, with size 1.
        """
        return await self._call(
            "mxnet.argmax", {"data": data}, {"axis": axis, "keepdims": keepdims}
        )

    async def argmax_channel(self, data: Input) -> Tensor:
        """MXNet's `argmax_channel`: `argmax` over axis 1, in the dtype of `data`.

        Args:
            data: A tensor of rank 2 or more.
        """
        return await self._call("mxnet.argmax_channel", {"data": data}, {})

    async def argmin(self, data: Input, axis: int | None = None, keepdims: bool = False) -> Tensor:
        """MXNet's `argmin`. The position has the dtype of `data`, and rank 0 becomes (1,).

        Args:
            data: The tensor. A position that its dtype cannot hold exactly is refused.
            axis: The axis to reduce. Null gives the position among all entries.
            keepdims: Keep the reduced axis, with size 1.
        """
        return await self._call(
            "mxnet.argmin", {"data": data}, {"axis": axis, "keepdims": keepdims}
        )

    async def argsort(
        self,
        data: Input,
        axis: int | None = -1,
        is_ascend: bool = True,
        dtype: Literal["float16", "float32", "float64", "int32", "int64", "uint8"] = "float32",
    ) -> Tensor:
        """MXNet's `argsort`, made stable.

        Args:
            data: The tensor to sort.
            axis: The axis. Null flattens `data` first.
            is_ascend: Put the least first.
            dtype: The dtype of the positions. One that it cannot hold exactly is refused.
        """
        return await self._call(
            "mxnet.argsort", {"data": data}, {"axis": axis, "is_ascend": is_ascend, "dtype": dtype}
        )

    async def batch_take(self, a: Input, indices: Input) -> Tensor:
        """MXNet's `batch_take`: `a[i, indices[i]]`, with each index clipped to the row.

        Args:
            a: (N, M).
            indices: N integers, in any shape, which is the shape of the result.
        """
        return await self._call("mxnet.batch_take", {"a": a, "indices": indices}, {})

    async def sort(self, data: Input, axis: int | None = -1, is_ascend: bool = True) -> Tensor:
        """MXNet's `sort`.

        Args:
            data: The tensor to sort.
            axis: The axis. Null flattens `data` first.
            is_ascend: Put the least first.
        """
        return await self._call(
            "mxnet.sort", {"data": data}, {"axis": axis, "is_ascend": is_ascend}
        )

    async def take(
        self,
        a: Input,
        indices: Input,
        axis: int = 0,
        mode: Literal["raise", "clip", "wrap"] = "clip",
    ) -> Tensor:
        """MXNet's `take`: entries along an axis, which is replaced by the shape of `indices`.

        Args:
            a: The tensor to take from.
            indices: Any numbers. Fractions are truncated toward zero.
            axis: The axis that the indices point along.
            mode: `clip` takes the nearest end, so -1 gives the first entry; `wrap` takes the
                remainder; `raise` refuses any index outside the axis, -1 too.
        """
        return await self._call(
            "mxnet.take", {"a": a, "indices": indices}, {"axis": axis, "mode": mode}
        )

    @overload
    async def topk(
        self,
        data: Input,
        axis: int | None = -1,
        k: int = 1,
        ret_typ: Literal["indices", "value", "mask"] = "indices",
        is_ascend: bool = False,
        dtype: Literal["float16", "float32", "float64", "int32", "int64", "uint8"] = "float32",
    ) -> Tensor: ...
    @overload
    async def topk(
        self,
        data: Input,
        axis: int | None,
        k: int,
        ret_typ: Literal["both"],
        is_ascend: bool = False,
        dtype: Literal["float16", "float32", "float64", "int32", "int64", "uint8"] = "float32",
    ) -> TopK[Tensor]: ...
    @overload
    async def topk(
        self,
        data: Input,
        axis: int | None = -1,
        k: int = 1,
        *,
        ret_typ: Literal["both"],
        is_ascend: bool = False,
        dtype: Literal["float16", "float32", "float64", "int32", "int64", "uint8"] = "float32",
    ) -> TopK[Tensor]: ...
    @overload
    async def topk(
        self,
        data: Input,
        axis: int | None = -1,
        k: int = 1,
        ret_typ: Literal["indices", "value", "both", "mask"] = "indices",
        is_ascend: bool = False,
        dtype: Literal["float16", "float32", "float64", "int32", "int64", "uint8"] = "float32",
    ) -> Tensor | TopK[Tensor]: ...
    async def topk(
        self,
        data: Input,
        axis: int | None = -1,
        k: int = 1,
        ret_typ: Literal["indices", "value", "both", "mask"] = "indices",
        is_ascend: bool = False,
        dtype: Literal["float16", "float32", "float64", "int32", "int64", "uint8"] = "float32",
    ) -> Tensor | TopK[Tensor]:
        """MXNet's `topk`: the k greatest entries, best first. Ties go to the lower position.

        Args:
            data: The scores.
            axis: The axis to choose along. Null flattens `data` first.
            k: How many to keep; 0 or less keeps all.
            ret_typ: `indices`; `value`; `both`, the values and then the indices; or `mask`, which
                has the shape and dtype of `data` and is 1 where an entry is chosen.
            is_ascend: Choose the least instead.
            dtype: The dtype of the positions. One that it cannot hold exactly is refused.
        """
        return await self._call(
            "mxnet.topk",
            {"data": data},
            {"axis": axis, "k": k, "ret_typ": ret_typ, "is_ascend": is_ascend, "dtype": dtype},
            TopK,
        )

    async def true_divide(self, lhs: Input, rhs: Input) -> Tensor:
        """MXNet's `true_divide`, in which integers keep their dtype and truncate: -7 / 2 is -3.

        An integer division by zero is refused, and so is one that overflows.

        Args:
            lhs: A tensor, or a number, which is first cast to the dtype of the other side.
            rhs: Likewise. The two broadcast as in NumPy.
        """
        return await self._call("mxnet.true_divide", {"lhs": lhs, "rhs": rhs}, {})


class ND4JOps:
    def __init__(self, ops: Ops) -> None:
        self._call = ops._call

    async def unpack(self, value: Input, axis: int) -> Sequence[Tensor]:
        """ND4J's `unstack`: the slices along an axis, never squeezed, or none if it is empty.

        Args:
            value: A tensor of rank 1 or more.
            axis: The axis that the slices no longer have.
        """
        return await self._call("nd4j.unpack", {"value": value}, {"axis": axis}, list)

    async def unstack(self, value: Input, axis: int) -> Sequence[Tensor]:
        """ND4J's `unstack`: the slices along an axis, never squeezed, or none if it is empty.

        Args:
            value: A tensor of rank 1 or more.
            axis: The axis that the slices no longer have.
        """
        return await self._call("nd4j.unstack", {"value": value}, {"axis": axis}, list)


class PaddleOps:
    def __init__(self, ops: Ops) -> None:
        self._call = ops._call

    async def gather(
        self,
        x: Input | None = None,
        index: Input | None = None,
        axis: int | None = None,
        *,
        input: Input | None = None,
    ) -> Tensor:
        """Paddle's `gather`: take entries along an axis. Negative indices count from the end.

        Args:
            x: A tensor of rank 1 or more. It also answers to `input`, its name in the 2018 API.
            index: int32 or int64: (K,) or (K, 1), or rank 0 to drop the axis.
            axis: The axis that the indices point along. Null means 0.
        """
        return await self._call(
            "paddle.gather", {"x": x, "index": index, "input": input}, {"axis": axis}
        )
