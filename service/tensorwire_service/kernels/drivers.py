"""The drivers that ops call. In the GPU worker, each hands over to its namesake in `cuda`.

A result from there is a `DeviceTensor`. It has a tensor's shape, dtype and views, so an op's
rules run unchanged; code that needs its values asks for `on_host`.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from tensorwire._core.dtypes import Tensor
from tensorwire._core.ragged import Ragged

from ..resources.work import Work
from .cpu import bags, elementwise, ends, gather, halves, products, sequences, sorting, topk
from .cpu import extremes as cpu_extremes
from .cpu import sums as cpu_sums

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


def is_on_device(given: object) -> bool:
    if isinstance(given, list):
        return any(map(is_on_device, given))
    return hasattr(given.values if isinstance(given, Ragged) else given, "download")


def on_host(given: T) -> T:
    if not is_on_device(given):
        return given
    if isinstance(given, list):
        return cast(T, list(map(on_host, given)))
    if isinstance(given, Ragged):
        return cast(T, Ragged._trusted(on_host(given.values), given.offsets))
    return cast(T, np.asarray(given))


def is_in_gpu_worker(work: Work) -> bool:
    return work.cuda is not None


def checked_on_device(work: Work, indices: Tensor, size: int | Tensor, mode: str) -> Tensor | None:
    """As int64 positions in [0, size); None if the host has to look, perhaps to refuse them."""
    positions: Tensor | None = work.cuda.checked_positions(work, indices, size, mode)
    return positions


def _portable(driver: F, *, follows_data: bool = False) -> F:
    """One that `follows_data` is not worth a transfer, so it runs where its first operand is."""

    @wraps(driver)
    def call(work: Work, first: Any, *others: Any, **options: Any) -> Any:
        if work.cuda is None or (follows_data and not is_on_device(first)):
            return driver(work, first, *others, **options)
        return getattr(work.cuda, driver.__name__)(work, first, *others, **options)

    return cast(F, call)


argsort = _portable(sorting.argsort)
best_entries = _portable(topk.best_entries)
best_products = _portable(products.best_products)
combined = _portable(elementwise.combined)
extremes = _portable(cpu_extremes.extremes)
multiplied = _portable(products.multiplied)
pad = _portable(sequences.pad)
pick = _portable(gather.pick)
real_steps = _portable(sequences.real_steps)
reduce_bags = _portable(bags.reduce_bags)
reverse = _portable(sequences.reverse)
sort = _portable(sorting.sort)
sums = _portable(cpu_sums.sums)
take = _portable(gather.take)
take_runs = _portable(gather.take_runs)
time_major = _portable(sequences.time_major)

contiguous = _portable(elementwise.contiguous, follows_data=True)
copied = _portable(halves.copied_as, follows_data=True)
extent = _portable(ends.extent, follows_data=True)
fill_rows = _portable(elementwise.fill_rows, follows_data=True)
joined = _portable(elementwise.joined, follows_data=True)
truths = _portable(ends.truths, follows_data=True)
