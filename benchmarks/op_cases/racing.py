"""Draws a workload's inputs from a seed, and lines up the rivals."""

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from measuring import THREADS, US, Case
from peers import Node, onnx_call
from tensorwire import Ragged
from tensorwire_service import Embedded

tw = Embedded(threads=THREADS)
tensor = torch.from_numpy
DTYPES = ("float32", "float16", "int64")
FLOATS = DTYPES[:2]
# The ranges that widths are drawn from.
SHORT, MEDIUM, LONG = (5, 40), (100, 1500), (20_000, 60_000)


class Draw:
    """The largest input has from `least_mib` to twice that, unless `shape` fixes it."""

    def __init__(self, seed: str, dtype: str, least_mib: float = 16) -> None:
        self.rng = np.random.default_rng(zlib.crc32(seed.encode()))
        self.dtype = np.dtype(dtype)
        self.entries = int(self.rng.uniform(1, 2) * least_mib * 2**20) // self.dtype.itemsize
        self.pattern = "random"
        self.shape: tuple[int, ...] | None = None

    def size(self, bounds: tuple[int, int]) -> int:
        return int(self.rng.integers(*bounds, endpoint=True))

    def values(self, *shape: int, whole_range: bool = False) -> np.ndarray:
        """Integers are small enough for sums and powers, unless they take the whole range."""
        if self.dtype.kind == "i":
            bound = np.iinfo(self.dtype).max if whole_range else 1000
            x = self.rng.integers(-bound, bound, shape, self.dtype)
        else:
            x = self.rng.standard_normal(shape, np.float32).astype(self.dtype, copy=False)
        if self.pattern == "sorted":
            x.sort()
        elif self.pattern == "reversed":
            x = np.sort(x)[..., ::-1].copy()
        elif self.pattern == "constant":
            x[...] = 1
        elif self.pattern == "NaN":
            x[self.rng.random(shape, np.float32) < 0.1] = np.nan
        return x

    def tensor(self, *bounds: tuple[int, int], whole_range: bool = False) -> np.ndarray:
        """The sizes after the first are drawn from `bounds`."""
        inner = list(map(self.size, bounds))
        shape = self.shape or (-(-self.entries // int(np.prod(inner))), *inner)
        return self.values(*shape, whole_range=whole_range)

    def ragged(self, *bounds: tuple[int, int]) -> Ragged:
        values, longest = self.tensor(*bounds), self.size((30, 200))
        ends = np.cumsum(self.rng.integers(1, longest + 1, len(values)))
        offsets = np.r_[0, ends[ends < len(values)], len(values)]
        return Ragged.from_lengths(values, np.diff(offsets))

    def mask(self, *shape: int) -> np.ndarray:
        return self.rng.random(shape, np.float32) < 0.5


class Workload(NamedTuple):
    build: Callable[[Draw], Case]
    dtypes: tuple[str, ...]


def workload(build: Callable[..., Case], *arguments: Any, dtypes=DTYPES, **named: Any) -> Workload:
    return Workload(lambda draw: build(draw, *arguments, **named), dtypes)


def race(
    x: np.ndarray,
    ours: Callable[[], Any],
    numpy: Callable[[], Any] | None = None,
    pytorch: Callable[[], Any] | None = None,
    onnx: Node | None = None,
    *,
    digits: float | None = None,
    **more: Any,
) -> Case:
    """`x` is the main input. Floats agree to `digits`, or to what float16 holds, else exactly."""
    calls = {US: ours, "NumPy": numpy, "PyTorch": pytorch, "ONNX Runtime": onnx and onnx_call(onnx)}
    tolerance = 10 ** -min(digits, 2 if x.itemsize == 2 else 9) if digits else 0
    case = partial(Case, f"{x.dtype} {x.shape}", tolerance=tolerance, **more)
    return case({name: call for name, call in calls.items() if call})


def as_float(x: np.ndarray) -> Callable[[], torch.Tensor]:
    """PyTorch takes integers to float32 where we and NumPy give float64."""
    return tensor(x).double if x.dtype.kind == "i" else partial(tensor, x)
