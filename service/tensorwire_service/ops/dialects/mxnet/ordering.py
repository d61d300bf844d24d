from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from tensorwire._core.dtypes import BOOL, DTYPES, INT64, DType, Tensor, exact_below, is_float
from tensorwire._core.errors import invalid_attribute, invalid_input
from tensorwire._core.values import Value

from ....kernels.drivers import contiguous, copied, extent
from ....resources.context import ExecContext
from ... import extremes
from ... import sort as core_sort
from ... import topk as core_topk
from ...framework.axis import Along
from ...framework.declaration import Example, Variants, op
from ...framework.inference import Inferred
from ...framework.reductions import How, Reduction
from ...framework.stretches import first_where
from ...framework.tensor_type import TensorType

IndexDType: TypeAlias = Literal["float16", "float32", "float64", "int32", "int64", "uint8"]

_DATA = {"data": [[0.3, 0.2, 0.4], [0.1, 0.3, 0.2]]}
_OPTIONS: dict[str, Any] = {"wording": {"x": "data"}, "cuda": "kernel", "needs_host_inputs": True}
_RETURNS = {
    "indices": ("indices",),
    "value": ("values",),
    "both": ("values", "indices"),
    "mask": ("mask",),
}


def _sort_rule(data: TensorType, *, axis: int | None) -> Inferred[Along]:
    return core_sort.sort_rule(data, axis=axis)


def _argsort_rule(data: TensorType, *, axis: int | None, dtype: str) -> Inferred[Along]:
    places = core_sort.argsort_rule(data, axis=axis)
    return replace(places, outputs=places.out.with_dtype(DTYPES[dtype]))


def _topk_rule(
    data: TensorType, *, axis: int | None, k: int, ret_typ: str, is_ascend: bool, dtype: str
) -> Inferred[core_topk.Selection]:
    scores, at = (data.flattened(), 0) if axis is None else (data, axis)
    count = k if k > 0 else Along(scores, at).size or 0
    best = core_topk.topk_rule(scores, None, k=count, axis=at, largest=not is_ascend)
    values = best.named["values"]
    possible = {"values": values, "indices": values.with_dtype(DTYPES[dtype]), "mask": data}
    return replace(best, outputs={name: possible[name] for name in _RETURNS[ret_typ]})


def _position_rule(
    how: How, data: TensorType, *, axis: int | None, keepdims: bool
) -> Inferred[Reduction]:
    along = Along(data, axis)
    if not along.size:  # The core op's message would ask for a fill, which MXNet's lacks.
        raise invalid_input(f"there are no entries {along.place}: it is empty")
    places = extremes.extreme_rule(how, data, axis=axis, keepdims=keepdims)
    return replace(places, outputs=TensorType(data.dtype, places.out.shape or (1,)))


def _channel_rule(data: TensorType) -> Inferred[Reduction]:
    places = extremes.argmax_channel_rule(data)
    return replace(places, outputs=places.out.with_dtype(data.dtype))


@op(Example(_DATA), _sort_rule, name="mxnet.sort", **_OPTIONS)
def sort(
    ctx: ExecContext,
    along: Along,
    /,
    data: Tensor,
    *,
    axis: int | None = -1,
    is_ascend: bool = True,
) -> Tensor:
    """MXNet's `sort`.

    Args:
        data: The tensor to sort.
        axis: The axis. Null flattens `data` first.
        is_ascend: Put the least first.
    """
    return np.asarray(core_sort.sort(ctx, along, data, descending=not is_ascend))


@op(Example(_DATA), _argsort_rule, name="mxnet.argsort", **_OPTIONS)
def argsort(
    ctx: ExecContext,
    along: Along,
    /,
    data: Tensor,
    *,
    axis: int | None = -1,
    is_ascend: bool = True,
    dtype: IndexDType = "float32",
) -> Tensor:
    """MXNet's `argsort`, made stable.

    Args:
        data: The tensor to sort.
        axis: The axis. Null flattens `data` first.
        is_ascend: Put the least first.
        dtype: The dtype of the positions. One that it cannot hold exactly is refused.
    """
    places = core_sort.argsort(ctx, along, data, descending=not is_ascend)
    return _in_chosen_dtype(ctx, places, dtype)


@op(
    Example(_DATA, {"k": 2, "ret_typ": "both"}),
    _topk_rule,
    name="mxnet.topk",
    variants=Variants("ret_typ", _RETURNS, core_topk.TopK),
    **_OPTIONS,
)
def topk(
    ctx: ExecContext,
    selection: core_topk.Selection,
    /,
    data: Tensor,
    *,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: Literal["indices", "value", "both", "mask"] = "indices",
    is_ascend: bool = False,
    dtype: IndexDType = "float32",
) -> dict[str, Value]:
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
    scores, at = (contiguous(ctx, data).ravel(), 0) if axis is None else (data, axis)
    values, places = core_topk.topk(ctx, selection, scores, k=selection.k, largest=not is_ascend)
    if ret_typ == "value":
        return {"values": values}
    if ret_typ == "mask":
        mask = copied(ctx, np.broadcast_to(False, scores.shape), data.dtype)
        if mask.size:
            np.put_along_axis(mask, np.asarray(places), 1, at)
        return {"mask": mask.reshape(data.shape)}
    indices = _in_chosen_dtype(ctx, places, dtype)
    return {"values": values, "indices": indices} if ret_typ == "both" else {"indices": indices}


@op(Example(_DATA, {"axis": 1}), partial(_position_rule, "argmax"), name="mxnet.argmax", **_OPTIONS)
def argmax(
    ctx: ExecContext,
    reduction: Reduction,
    /,
    data: Tensor,
    *,
    axis: int | None = None,
    keepdims: bool = False,
) -> Tensor:
    """MXNet's `argmax`. The position has the dtype of `data`, and rank 0 becomes (1,).

    Args:
        data: The tensor. A position that its dtype cannot hold exactly is refused.
        axis: The axis to reduce. Null gives the position among all entries.
        keepdims: Keep the reduced axis, with size 1.
    """
    return _in_own_dtype(ctx, extremes.argmax(ctx, reduction, data), data)


@op(Example(_DATA, {"axis": 1}), partial(_position_rule, "argmin"), name="mxnet.argmin", **_OPTIONS)
def argmin(
    ctx: ExecContext,
    reduction: Reduction,
    /,
    data: Tensor,
    *,
    axis: int | None = None,
    keepdims: bool = False,
) -> Tensor:
    """MXNet's `argmin`. The position has the dtype of `data`, and rank 0 becomes (1,).

    Args:
        data: The tensor. A position that its dtype cannot hold exactly is refused.
        axis: The axis to reduce. Null gives the position among all entries.
        keepdims: Keep the reduced axis, with size 1.
    """
    return _in_own_dtype(ctx, extremes.argmin(ctx, reduction, data), data)


@op(Example(_DATA), _channel_rule, name="mxnet.argmax_channel", **_OPTIONS)
def argmax_channel(ctx: ExecContext, reduction: Reduction, /, data: Tensor) -> Tensor:
    """MXNet's `argmax_channel`: `argmax` over axis 1, in the dtype of `data`.

    Args:
        data: A tensor of rank 2 or more.
    """
    return _in_own_dtype(ctx, extremes.argmax_channel(ctx, reduction, data), data)


def _in_chosen_dtype(ctx: ExecContext, places: Value, name: str) -> Tensor:
    indices, lost = _narrowed(ctx, np.asarray(places), DTYPES[name])
    if lost is not None:
        raise invalid_attribute(f"dtype={name} cannot hold index {lost} of <data>; use int64")
    return indices


def _in_own_dtype(ctx: ExecContext, places: Value, data: Tensor) -> Tensor:
    indices, lost = _narrowed(ctx, np.atleast_1d(np.asarray(places)), data.dtype)
    if lost is not None:
        raise invalid_input(
            f"the result has the dtype of <data> which cannot hold index {lost}; "
            "the op of the same name without mxnet gives int64"
        )
    return indices


def _narrowed(ctx: ExecContext, places: Tensor, dtype: DType) -> tuple[Tensor, int | None]:
    """Give the positions in `dtype`, and the first position that it cannot hold, if any."""
    indices = contiguous(ctx, places, dtype)
    if is_float(dtype):
        exact_up_to = exact_below(dtype)
    else:
        exact_up_to = 1 if dtype == BOOL else np.iinfo(dtype).max
    if not places.size or extent(ctx, places)[1] <= exact_up_to:
        return indices, None
    wanted, got = places.ravel(), copied(ctx, indices, INT64).ravel()
    lost = first_where(ctx, len(wanted), lambda part: got[part] != wanted[part])
    return indices, None if lost is None else int(wanted[lost])
