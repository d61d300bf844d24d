"""The GPU, or Numba's simulator of one. All that differs between the two is in this file.

Device memory is arrays of `xp`: CuPy's on a GPU, and NumPy's in the simulator.
"""

import gc
import hashlib
import sys
from collections.abc import Callable
from functools import cache, cached_property, lru_cache, partial
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numba import config
from numba import cuda as cuda

from tensorwire._core.dtypes import DType, Tensor

from ...resources.context import ExecContext

Array: TypeAlias = Any
F = TypeVar("F", bound=Callable[..., Any])

IS_SIMULATED = bool(config.ENABLE_CUDASIM)
xp: Any = np if IS_SIMULATED else import_module("cupy")


def sized(on_gpu: int, simulated: int) -> int:
    """The simulator is slow. With small sizes, a dozen entries take the paths of millions."""
    return simulated if IS_SIMULATED else on_gpu


THREADS = sized(256, 4)
# A large GPU runs about this many threads at once.
BUSY_THREADS = sized(1 << 18, 16)
KERNELS: list["Kernel"] = []
_just_compiled: list["Kernel"] = []
_KEPT_LAUNCHES = 1024

if IS_SIMULATED:  # Its threads wait at a barrier for as long as another holds the interpreter.
    sys.setswitchinterval(1e-5)
else:  # Numba would warn of each small launch.
    cuda_config: Any = import_module("numba.cuda").config
    cuda_config.CUDA_LOW_OCCUPANCY_WARNINGS = 0


class Pointer:
    """A contiguous array that a kernel only indexes, perhaps as another dtype.

    A launch takes far less time to pass than an array, and its indices are never negative.
    """

    __slots__ = ("array", "dtype")

    def __init__(self, array: Array, dtype: DType | None = None) -> None:
        self.array, self.dtype = array, array.dtype if dtype is None else dtype


class Kernel:
    """A kernel is compiled at first use, for the dtypes that it is given, and cached on disk.

    One function can make several, each a `variant` in which some global names are `bound` to
    other values. A closure would do that too, but Numba could not find it in its cache again.
    """

    def __init__(
        self,
        function: Callable[..., None],
        shared_items: int = 0,
        variant: str = "",
        block_threads: int = THREADS,
        **bound: Any,
    ) -> None:
        self.name, self._block = f"{function.__name__}{variant}", block_threads
        self._source, self._bound = function, bound
        self._shared_bytes = 8 * shared_items
        self._by_kinds: dict[object, Any] = {}
        self._launchers = lru_cache(_KEPT_LAUNCHES)(self._launcher)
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
        if not (blocks := -(-threads // self._block)):
            return
        if not IS_SIMULATED and {*map(type, arguments)} == {int}:
            self._launchers(blocks, len(arguments))(*arguments)
            return
        kinds: list[object] = []
        given = _lowered(arguments, kinds)
        compiled = self._simulated if IS_SIMULATED else self._compiled(arguments, tuple(kinds))
        compiled[blocks, self._block, 0, self._shared_bytes](*given)

    def _launcher(self, blocks: int, count: int) -> Callable[..., None]:
        """Integers need no preparing, so they skip Numba's dispatcher and most of its time."""
        compiled, core = self._compiled((0,) * count, count), import_module("cuda.core")
        [function] = (each.library.get_cufunc() for each in compiled.overloads.values())
        sizes = core.LaunchConfig(grid=blocks, block=self._block, shmem_size=self._shared_bytes)
        return partial(core.launch, compiled[blocks, self._block].stream, sizes, function.kernel)

    def _compiled(self, arguments: Any, kinds: object) -> Any:
        """Compiles for just these types, since Numba takes longer to infer them than to launch."""
        if kinds not in self._by_kinds:
            _just_compiled.append(self)
            signature = tuple(map(numba_type, arguments))
            # As on the CPU, a name for each build keeps stale ones and other signatures apart.
            digest = hashlib.sha256(f"{_fingerprint()}{signature}".encode()).hexdigest()
            function = self.function(f"_{digest[:16]}")
            try:
                self._by_kinds[kinds] = cuda.jit(signature, cache=True)(function)
            except Exception:  # No cache folder is writable, or the cache is full or damaged.
                self._by_kinds[kinds] = cuda.jit(signature)(function)
        return self._by_kinds[kinds]


def free_what_compiling_held() -> None:
    """The compiler leaves cycles that hold its callers' frames, and so their device memory."""
    if _just_compiled:
        _just_compiled.clear()
        gc.collect()


@cache
def _fingerprint() -> str:
    """Hashes the source of all kernels, since those here take constants from the CPU's."""
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def numba_type(given: Any) -> Any:
    types = import_module("numba.cuda.types")
    if isinstance(given, tuple):
        return types.Tuple(tuple(map(numba_type, given)))
    if isinstance(given, int):
        return types.boolean if isinstance(given, bool) else types.int64
    item = getattr(types, given.dtype.name)
    return types.CPointer(item) if isinstance(given, Pointer) else item[::1]


def kernel(shared_items: int = 0) -> Callable[[Callable[..., None]], Kernel]:
    """Declare a kernel, whose `cuda.shared.array(0, dtype)` has this many 8-byte items.

    A shared array of a fixed size would do on a GPU, but the simulator's threads race to make one.
    """
    return lambda function: Kernel(function, shared_items)


def device_function(function: F) -> F:
    """Declare a function that kernels call."""
    if IS_SIMULATED and "cuda" not in function.__code__.co_names:  # Its wrapper only costs time.
        return function
    return cast(F, cuda.jit(function, device=True))


@device_function
def thread_number() -> Any:
    return np.int64(cuda.blockIdx.x) * THREADS + cuda.threadIdx.x


def _lowered(arguments: tuple[Any, ...], kinds: list[object]) -> tuple[Any, ...]:
    """Gives the arguments as Numba takes them, and adds what decides their types to `kinds`."""
    lowered = []
    for each in arguments:
        kinds.append(kind := type(each))
        if kind is Pointer:
            kinds.append(each.dtype)
            each = (
                _as_array(each.array.reshape(-1).view(each.dtype))
                if IS_SIMULATED
                else address_of(each.array)
            )
        elif isinstance(each, tuple):
            each = _lowered(each, kinds)
        elif not isinstance(each, int):
            kinds.append(each.dtype)
            each = _as_array(each)
        lowered.append(each)
    return tuple(lowered)


def _as_array(given: Array) -> Any:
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


def compute_capability() -> int:
    """Gives 86 for 8.6. The simulator lacks no instruction."""
    return 90 if IS_SIMULATED else int(xp.cuda.Device().compute_capability)


def free_bytes() -> int:
    return 1 << 30 if IS_SIMULATED else int(xp.cuda.Device().mem_info[0])


def return_freed_memory() -> None:
    if not IS_SIMULATED:
        xp.get_default_memory_pool().free_all_blocks()


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()
