"""Compiles kernels, one specialisation at a time, and caches them on disk."""

import hashlib
import inspect
import os
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from math import inf
from pathlib import Path
from time import monotonic
from types import FunctionType
from typing import Annotated, Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from llvmlite import binding as llvm
from numba import types

from tensorwire._core.dtypes import INT64, DType, Tensor

from ...resources.context import ExecContext
from ..ordering import Order

# A kernel's annotations are its Numba signature. Every array is flat, contiguous and aligned.
Items: TypeAlias = Annotated[Tensor, "any dtype", "read"]
ItemsOut: TypeAlias = Annotated[Tensor, "any dtype", "write"]
Counts: TypeAlias = Annotated[Tensor, "int64", "read"]
CountsOut: TypeAlias = Annotated[Tensor, "int64", "write"]

# A bool is a whole word, as `simd/calls.py` needs.
_SCALARS = {int: types.int64, bool: types.int64}
_SCALARS |= {type(each): numba.typeof(each) for each in (Order(0, 0, 0, 0), b"")}
# Kernels allocate nothing, so they can do without reference counts.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_WRITABLE: set[Any] = set()
_compiling = threading.Lock()
if hasattr(os, "register_at_fork"):  # A child must not inherit this lock, or Numba's, held.
    _release = _compiling.release
    os.register_at_fork(
        before=_compiling.acquire, after_in_parent=_release, after_in_child=_release
    )
# Served requests wait for this thread without holding one of their own.
_compiler = ThreadPoolExecutor(1, thread_name_prefix="tensorwire-compiler")
# A request often needs several kernels in a row, so the warm-up lets this long pass after each.
_RIGHT_OF_WAY_SECONDS = 0.25

F = TypeVar("F", bound=Callable[..., Any])
KERNELS: list["Kernel"] = []


class _Requests:
    """Tracks whether requests want the compiler. The warm-up starts no kernel while they do."""

    def __init__(self) -> None:
        self._waiting: set[object] = set()
        self._last_served = -inf

    def compile(self, kernel: "Kernel", dtypes: tuple[DType, ...]) -> Callable[..., Any]:
        self._waiting.add(request := object())
        try:
            return kernel.compile(dtypes)
        finally:
            self._last_served = monotonic()
            self._waiting.remove(request)

    def have_right_of_way(self) -> bool:
        return bool(self._waiting) or monotonic() < self._last_served + _RIGHT_OF_WAY_SECONDS


_requests = _Requests()


class Kernel:
    def __init__(self, function: Any, warm: Sequence[str]) -> None:
        self._function = function
        self._annotations = list(inspect.get_annotations(function).values())[:-1]
        self._generic = [i for i, each in enumerate(self._annotations) if each in (Items, ItemsOut)]
        self._counts = [i for i, of in enumerate(self._annotations) if of in (Counts, CountsOut)]
        self.is_read_only = [each in (Items, Counts) for each in self._annotations]
        self._warm = warm
        self._compiled: dict[tuple[DType, ...], Callable[..., Any]] = {}
        KERNELS.append(self)

    def __call__(self, ctx: ExecContext, *arguments: Any) -> Any:
        return self.compiled(ctx, arguments)(*arguments)

    def compiled(self, ctx: ExecContext, arguments: Sequence[Any]) -> Callable[..., Any]:
        """Gives the specialisation for these arguments. The last numbers may be left out."""
        dtypes: tuple[DType, ...] = ()
        for position in self._generic:
            dtypes += (arguments[position].dtype,)
        return self._compiled.get(dtypes) or self._first_use(ctx, dtypes)

    def address(self, ctx: ExecContext, arguments: Sequence[Any]) -> int:
        """Gives that specialisation to `call_kernel`, which checks no types."""
        for position in self._counts:
            assert position >= len(arguments) or arguments[position].dtype == INT64
        return _address(self.compiled(ctx, arguments))

    def _first_use(self, ctx: ExecContext, dtypes: tuple[DType, ...]) -> Callable[..., Any]:
        build = partial(_requests.compile, self, dtypes)
        if ctx.time_slice.scheduling_class is not None:
            # Each request has a future of its own, so one that leaves cancels only that.
            start = partial(_compiler.submit, build)
            return ctx.time_slice.wait_for((self, dtypes), start, is_computing=False)
        ctx.deadline.pause()
        try:
            return build()
        finally:
            ctx.deadline.resume()

    def warm_dtypes(self) -> Iterator[tuple[DType, ...]]:
        for names in map(str.split, self._warm):
            yield tuple(map(np.dtype, names * (len(self._generic) // len(names))))

    def compile(self, dtypes: tuple[DType, ...]) -> Callable[..., Any]:
        with _compiling:
            if dtypes not in self._compiled:
                self._compiled[dtypes] = self._build(dtypes)
        return self._compiled[dtypes]

    def _build(self, dtypes: tuple[DType, ...]) -> Any:
        chosen = dict(zip(self._generic, dtypes, strict=True))
        signature = tuple(
            _SCALARS.get(each)
            or types.Array(
                numba.from_dtype(chosen.get(i, INT64)), 1, "C", readonly=self.is_read_only[i]
            )
            for i, each in enumerate(self._annotations)
        )
        # Numba makes an argument's type without a lock, and threads that do so at once can be left
        # with no matching definition. So the types of writable arguments are made now, and kept.
        _WRITABLE.update(
            each.copy(readonly=False) for each in signature if type(each) is types.Array
        )
        # Numba names cache files after the function, overlooks changes to what it calls, and
        # mixes up signatures saved by two processes at once. A name for each build cures both.
        source = self._function
        clone = FunctionType(source.__code__, source.__globals__, source.__name__)
        digest = hashlib.sha256(f"{_fingerprint()}{signature}".encode()).hexdigest()
        clone.__qualname__ = f"{source.__name__}_{digest[:16]}"
        try:
            return numba.njit([signature], cache=True, **_OPTIONS)(clone)
        except Exception:  # No cache folder is writable, or the cache is full or damaged.
            return numba.njit([signature], **_OPTIONS)(clone)


@cache
def _address(compiled: Any) -> int:
    [build] = compiled.overloads.values()
    return int(build.library.get_pointer_to_function(build.fndesc.llvm_func_name))


def kernel(*, warm: Sequence[str] = ("int32", "int64")) -> Callable[[Callable[..., Any]], Kernel]:
    """Declare a kernel, to be called as `kernel(ctx, *arguments)` or shared by `parallel_for`.

    `warm` lists the specialisations that float32 and int64 requests need, each as the dtypes of
    the `Items` arguments, or as one dtype for all of them.
    """
    return lambda function: Kernel(function, warm)


def inline(function: F) -> F:
    """Declare a short function that kernels call. Numba optimises it again in each caller."""
    return cast(F, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def noinline(function: F) -> F:
    """Declare a long function with several callers. It should start with `keep_small()`."""
    return cast(F, numba.njit(forceinline=False, no_cpython_wrapper=True, **_OPTIONS)(function))


def always_inline(function: F) -> F:
    """Declare a long function that is compiled only as a part of its caller."""
    return cast(F, numba.njit(inline="always", **_OPTIONS)(function))


def warm_up(stop: threading.Event, report: Callable[[int, int], None] = lambda *_: None) -> None:
    """Build what float32 and int64 requests need. `report` gets the builds done, and all."""
    builds = [(each, dtypes) for each in KERNELS for dtypes in each.warm_dtypes()]
    # Workers that start together then mostly compile different kernels, and load the rest.
    random.shuffle(builds)
    for done, (each, dtypes) in enumerate(builds, 1):
        while _requests.have_right_of_way() and not stop.wait(_RIGHT_OF_WAY_SECONDS / 4):
            pass
        if stop.is_set():
            return
        each.compile(dtypes)
        report(done, len(builds))


@cache
def _fingerprint() -> str:
    """Hash the source of all kernels, since any may call any other, and the CPU's features."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    host = (llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    cpu = (host, numba.config.CPU_NAME, numba.config.CPU_FEATURES)
    return f"{digest.hexdigest()}{cpu}{numba.config.BOUNDSCHECK}"
