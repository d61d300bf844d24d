"""Counts the bytes of one request before they are allocated."""

from math import inf, prod

import numpy as np

from .dtypes import DType, Shape, Tensor, checked_shape, span
from .errors import error


class Budget:
    def __init__(self, limit: float = inf) -> None:
        self.limit = limit
        self.held = 0

    def foresee(self, nbytes: int, purpose: str) -> None:
        """Refuse now what would be refused later."""
        if self.held + nbytes > self.limit:
            raise error(
                "limit_exceeded",
                f"{purpose} needs {nbytes:,} bytes; with the {self.held:,} in use, that exceeds "
                f"max_request_bytes, {self.limit:,}",
            )

    def reserve(self, nbytes: int, purpose: str = "working memory") -> None:
        self.foresee(nbytes, purpose)
        self.held += nbytes

    def reserve_tensor(self, shape: Shape, dtype: DType) -> None:
        nbytes = prod(shape) * dtype.itemsize
        fits = self.held + nbytes <= self.limit
        # Naming a dtype is slow, so that is left to refusals.
        self.reserve(nbytes, "" if fits else f"a tensor of {dtype} {shape}")
        if not nbytes:
            self.check_empty(shape)

    def check_empty(self, shape: Shape) -> None:
        """An empty tensor holds nothing, yet a loop over its other axes could run for days."""
        if span(checked_shape(shape)) > self.limit:
            raise error(
                "limit_exceeded",
                f"the empty shape {shape} spans more than max_request_bytes, {self.limit:,}",
            )

    def empty(self, shape: Shape, dtype: DType) -> Tensor:
        self.reserve_tensor(shape, dtype)
        try:
            return np.empty(shape, dtype)
        except (MemoryError, ValueError):
            detail = f"a tensor of {dtype} {shape} does not fit in memory"
            raise error("limit_exceeded", detail) from None
