"""The GPU, or Numba's simulator of one. All that differs between the two is in this file.

Device memory is arrays of `xp`: CuPy's on a GPU, and NumPy's in the simulator.
"""

import hashlib
import sys
from collections.abc import Callable
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numba import config
from numba import cuda as cuda

from tensorwire._core.dtypes import Tensor

from ...resources.context import ExecContext

Array: TypeAlias = Any
F = TypeVar("F", bound=Callable[..., Any])

IS_SIMULATED = bool(config.ENABLE_CUDASIM)
xp: Any = np if IS_SIMULATED else import_module("cupy")


def sized(on_gpu: int, simulated: int) -> int:
    """The simulator is slow. With small sizes, a dozen entries take the paths of millions."""
    return simulated if IS_SIMULATED else on_gpu


THREADS = sized(256, 4)
KERNELS: list["Kernel"] = []

if IS_SIMULATED:  # Its threads wait at a barrier for as long as another holds the interpreter.
    sys.setswitchinterval(1e-5)


class Kernel:
    """A kernel is compiled at first use, for the dtypes that it is given, and cached on disk.

    One function can make several, each a `variant` in which some global names are `bound` to
    other values. A closure would do that too, but Numba could not find it in its cache again.
    """

    def __init__(
        self, function: Callable[..., None], shared_items: int = 0, variant: str = "", **bound: Any
    ) -> None:
        self.name = f"{function.__name__}{variant}"
        self._source, self._bound = function, bound
        self._shared_bytes = 8 * shared_items
        self._by_kinds: dict[object, Any] = {}
        KERNELS.append(self)

    def function(self, suffix: str = "") -> Callable[..., None]:
        source = self._source
        clone = FunctionType(source.__code__, source.__globals__ | self._bound, self.name)
        clone.__qualname__ = self.name + suffix
        return clone

    @cached_property
    def _simulated(self) -> Any:
        return cuda.jit(self.function())

    def __call__(self, ctx: ExecContext, threads: int, *arguments: Any) -> None:
        """Arrays are flat and contiguous. Spare threads fill up the last block."""
        ctx.deadline.check()
        if threads:
            given = _argument(arguments)
            compiled = self._simulated if IS_SIMULATED else self._compiled(arguments, given)
            compiled[-(-threads // THREADS), THREADS, 0, self._shared_bytes](*given)

    def _compiled(self, arguments: Any, given: Any) -> Any:
        """Compiles for just these types, since Numba takes longer to infer them than to launch."""
        if (kinds := _kinds(arguments)) not in self._by_kinds:
            signature = tuple(map(import_module("numba.cuda.typing.typeof").typeof, given))
            # As on the CPU, a name for each build keeps stale ones and other signatures apart.
            digest = hashlib.sha256(f"{_fingerprint()}{signature}".encode()).hexdigest()
            function = self.function(f"_{digest[:16]}")
            try:
                self._by_kinds[kinds] = cuda.jit(signature, cache=True)(function)
            except Exception:  # No cache folder is writable, or the cache is full or damaged.
                self._by_kinds[kinds] = cuda.jit(signature)(function)
        return self._by_kinds[kinds]


@cache
def _fingerprint() -> str:
    """Hashes the source of all kernels, since those here take constants from the CPU's."""
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _kinds(given: Any) -> object:
    if isinstance(given, tuple):
        return tuple(map(_kinds, given))
    return type(given) if isinstance(given, int) else given.dtype


def kernel(shared_items: int = 0) -> Callable[[Callable[..., None]], Kernel]:
    """Declare a kernel, whose `cuda.shared.array(0, dtype)` has this many 8-byte items.

    A shared array of a fixed size would do on a GPU, but the simulator's threads race to make one.
    """
    return lambda function: Kernel(function, shared_items)


def device_function(function: F) -> F:
    """Declare a function that kernels call."""
    return cast(F, cuda.jit(function, device=True))


@device_function
def thread_number() -> Any:
    return np.int64(cuda.blockIdx.x) * THREADS + cuda.threadIdx.x


def _argument(given: Any) -> Any:
    if isinstance(given, tuple):
        return tuple(map(_argument, given))
    if isinstance(given, int):
        return given
    array = given if given.size else xp.empty(1, given.dtype)  # An empty array has no address.
    if IS_SIMULATED:
        return cuda.cudadrv.devicearray.FakeCUDAArray(array)
    # Both libraries use the default stream, so neither has to wait for the other.
    return cuda.from_cuda_array_interface(array.__cuda_array_interface__ | {"stream": None}, array)


def address_of(array: Array) -> int:
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


def copy_to_device(target: Array, source: Tensor) -> None:
    if IS_SIMULATED:
        target[...] = source
    else:
        target.set(source)


def copy_to_host(target: Tensor, source: Array) -> None:
    if IS_SIMULATED:
        target[...] = source
    else:
        source.get(out=target)


def wait_for_kernels() -> None:
    if not IS_SIMULATED:
        xp.cuda.Device().synchronize()


def free_bytes() -> int:
    return 1 << 30 if IS_SIMULATED else int(xp.cuda.Device().mem_info[0])


def return_freed_memory() -> None:
    if not IS_SIMULATED:
        xp.get_default_memory_pool().free_all_blocks()


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()
