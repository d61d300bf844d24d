"""An array's methods and attributes, for lazy values. Each is the NumPy function of its name."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from .lazy import Lazy


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(x: Any, /, *arguments: Any, **options: Any) -> Any:
        return function(x, *arguments, **options)

    call.__name__, call.__doc__ = function.__name__, f"As `np.{function.__name__}`."
    return call


def _in_place(name: str, way_out: str) -> Callable[..., NoReturn]:
    def refuse(x: Any, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(f"{name} works in place, but {x!r} cannot be changed; use {way_out}")

    return refuse


def _attribute(function: Callable[[Any], Any]) -> Any:
    return property(function, doc=f"As `np.{function.__name__}`.")


class ArrayMethods(Lazy):
    all = _method(np.all)
    any = _method(np.any)
    argmax = _method(np.argmax)
    argmin = _method(np.argmin)
    argpartition = _method(np.argpartition)
    argsort = _method(np.argsort)
    astype = _method(np.astype)
    copy = _method(np.copy)
    cumsum = _method(np.cumsum)
    diagonal = _method(np.diagonal)
    dot = _method(np.dot)
    flatten = ravel = _method(np.ravel)
    max = _method(np.max)
    mean = _method(np.mean)
    min = _method(np.min)
    nonzero = _method(np.nonzero)
    prod = _method(np.prod)
    repeat = _method(np.repeat)
    round = _method(np.round)
    searchsorted = _method(np.searchsorted)
    squeeze = _method(np.squeeze)
    std = _method(np.std)
    sum = _method(np.sum)
    swapaxes = _method(np.swapaxes)
    take = _method(np.take)
    trace = _method(np.trace)
    var = _method(np.var)

    dtype = _attribute(np.result_type)
    mT = _attribute(np.matrix_transpose)
    ndim = _attribute(np.ndim)
    shape = _attribute(np.shape)
    size = _attribute(np.size)

    def clip(self, min: Any = None, max: Any = None) -> Any:
        """As `np.clip`."""
        return np.clip(self._as_array, min, max)

    def isin(self, values: Any) -> Any:
        """Whether each entry is one of `values`, which may also be a set."""
        return np.isin(self._as_array, list(values) if isinstance(values, set) else values)

    def reshape(self, *shape: Any) -> Any:
        """As `np.reshape`, with the sizes together or one by one."""
        return np.reshape(self._as_array, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Any:
        """As `np.transpose`, with the axes together or one by one."""
        return np.transpose(self._as_array, axes[0] if len(axes) == 1 else axes or None)

    @property
    def _as_array(self) -> Any:
        """For the type checker, since NumPy's annotations know only its own arrays."""
        return self

    if not TYPE_CHECKING:  # A type checker would take these for abilities.
        sort = _in_place("sort", "np.sort(x)")
        partition = _in_place("partition", "np.partition(x, kth)")
        fill = _in_place("fill", "np.full_like(x, value)")
        put = _in_place("put", "np.where(mask, value, x)")
        resize = _in_place("resize", "x.reshape(shape)")
        __setitem__ = _in_place("x[...] = value", "np.where(mask, value, x)")

        def __len__(self) -> NoReturn:
            raise TypeError(f"len needs a number now, but {self!r} has none yet; use x.shape[0]")

        def item(self) -> NoReturn:
            raise TypeError(
                f"{self!r} is no Python number until the plan runs. Use NumPy's functions in "
                "place of those of math, and np.arange(n, like=x) in place of range(n)"
            )

        __index__ = __int__ = __float__ = tolist = item
