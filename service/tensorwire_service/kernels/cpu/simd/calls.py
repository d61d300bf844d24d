"""Calls a kernel by its address, so that one compiled caller serves every kernel.

Numba passes a kernel's arguments as a flat list of words. Each of ours has 64 bits, and in every C
calling convention a function ignores the words that follow its own.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from .addresses import address_of
from .emitting import I64, load_at
from .intrinsics import intrinsic

FAILED = -1
# There is room for a dozen arrays and as many numbers, of which the last four are a chunk's bounds.
MOST_WORDS, _BOUNDS = 96, 4
_WORDS = types.UniTuple(types.int64, MOST_WORDS)


def as_words(arguments: Sequence[Any], is_read_only: Sequence[bool]) -> list[int]:
    words: list[int] = []
    for each, is_constant in zip(arguments, is_read_only, strict=False):
        if type(each) is int:
            words.append(each)
        elif isinstance(each, np.ndarray):
            (size,), itemsize = each.shape, each.itemsize
            assert size < 2 or each.strides == (itemsize,)
            # Numba's array starts with two owners, which a kernel does without.
            words += 0, 0, size, itemsize, address_of(each, is_constant), size, itemsize
        else:
            words += each if isinstance(each, tuple) else [each]
    assert len(words) + _BOUNDS <= MOST_WORDS
    return words


@intrinsic
def words_at(_: Any, _address: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        return load_at(builder, pointer, context.get_value_type(_WORDS))

    return _WORDS(types.int64), emit


@intrinsic
def call_kernel(_: Any, _address: Any, arguments: Any) -> Any:
    """Takes a tuple. Gives the kernel's result, 0 if it has none, or FAILED if it raises."""

    def emit(context: Any, builder: Any, _signature: Any, given: Any) -> Any:
        convention, kinds = context.call_conv, [arguments]
        kind = convention.get_function_type(types.int64, kinds)
        function = builder.inttoptr(given[0], kind.as_pointer())
        status, result = convention.call_function(builder, function, types.int64, kinds, given[1:])
        return builder.select(status.is_error, I64(FAILED), result)

    return types.int64(types.int64, arguments), emit
