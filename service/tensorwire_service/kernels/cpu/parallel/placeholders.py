"""What drivers run on while they are captured: tensors with no entries, numbers with no value."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from tensorwire._core.dtypes import DType, Tensor

_LAYOUT = frozenset({"dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size", "strides"})
_VIEWS = frozenset({"ravel", "reshape", "swapaxes", "transpose", "view"})


class NotCapturable(Exception):
    """The driver does more than allocate and launch kernels."""


@dataclass(frozen=True)
class Pointer:
    """An address that is known only at a replay: so many bytes into an input or an allocation."""

    owner: int
    offset: int


class _Opaque:
    """Any use of its contents raises, so what is done with it holds whatever they are.

    Its `__class__` is that of what it stands for, so that `isinstance` sends both the same way.
    """

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise NotCapturable

    # Python and NumPy would otherwise find an answer to these.
    __array__ = __bool__ = __eq__ = __iter__ = __repr__ = _refuse


class NumberPlaceholder(_Opaque):
    def __init__(self, sample: float, as_tensor: Callable[[DType], Tensor]) -> None:
        """A rule that asks only which dtypes hold the number may be given `sample`."""
        self.sample, self.as_tensor = sample, as_tensor

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.sample)


class Placeholder(_Opaque):
    def __init__(self, model: Tensor, pointer: Pointer) -> None:
        """NumPy works out the layout of each view from `model`, which is never read."""
        self._model, self.pointer = model, pointer

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def __getattr__(self, name: str) -> Any:
        if name in _LAYOUT:
            return getattr(self._model, name)
        if name in _VIEWS:
            return lambda *arguments: self._viewed(getattr(self._model, name)(*arguments))
        raise AttributeError(name)

    def __len__(self) -> int:
        return len(self._model)

    def __getitem__(self, index: Any) -> "Placeholder":
        return self._viewed(self._model[index])

    def _viewed(self, view: Any) -> "Placeholder":
        if not isinstance(view, np.ndarray) or view.base is None:
            raise NotCapturable
        if view.size and not np.may_share_memory(view, self._model):
            raise NotCapturable
        shift = view.ctypes.data - self._model.ctypes.data
        return Placeholder(view, Pointer(self.pointer.owner, self.pointer.offset + shift))
