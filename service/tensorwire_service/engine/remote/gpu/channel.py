"""Messages between the server and the GPU worker: JSON, and tensors in shared memory.

The memory is a nameless file whose descriptor goes over the socket. Unlike one in /dev/shm, it
has no size limit of its own, and it is freed however either process ends.
"""

import ctypes
import json
import mmap
import os
from collections.abc import Mapping
from functools import cache, partial
from math import prod
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any

import numpy as np

from tensorwire._core.dtypes import DTYPES, NAMES, Tensor
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import ColumnName

_ALIGNMENT = 64
_CLOSE_ON_EXEC = 1
_libc = cache(partial(ctypes.CDLL, None, use_errno=True))


def _nameless_file() -> int:
    """`os.memfd_create`, which conda's builds of Python lack."""
    descriptor: int = _libc().memfd_create(b"tensorwire", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


class Channel:
    def __init__(self, descriptor: int) -> None:
        self._connection: Connection = Connection(descriptor)

    def send(self, message: Mapping[str, Any], values: Mapping[str, Any] | None = None) -> None:
        """`values` holds tensors, on either device, ragged values, numbers, columns and lists."""
        packing = _Packing()
        descriptions = {name: packing.add(value) for name, value in (values or {}).items()}
        size = packing.size
        text = json.dumps([message, descriptions, size]).encode()
        if not size:
            self._connection.send_bytes(text)
            return
        with os.fdopen(_nameless_file(), "r+b", buffering=0) as file:
            file.truncate(size)
            packing.write(mmap.mmap(file.fileno(), size))
            self._connection.send_bytes(text)
            send_handle(self._connection, file.fileno(), 0)

    def receive(self, *, writable: bool = False) -> tuple[dict[str, Any], dict[str, Any]]:
        """Raises EOFError or OSError if the other side has gone."""
        message, descriptions, size = json.loads(self._connection.recv_bytes())
        data = memoryview(bytearray())
        if size:
            access = mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
            with os.fdopen(recv_handle(self._connection), "rb", buffering=0) as file:
                data = memoryview(mmap.mmap(file.fileno(), size, access=access))
        return message, {name: _value(each, data) for name, each in descriptions.items()}

    def has_message(self, within: float = 0) -> bool:
        return self._connection.poll(within)

    def close(self) -> None:
        self._connection.close()


class _Packing:
    def __init__(self) -> None:
        self.size = 0
        self._tensors: list[tuple[Any, int]] = []

    def add(self, value: Any) -> Any:
        """Gives the value's description."""
        if isinstance(value, int | float):
            return value
        if isinstance(value, list):
            return list(map(self.add, value))
        if isinstance(value, ColumnName):
            return {"column": [value.table, value.name]}
        if isinstance(value, Ragged):
            return {"ragged": self.add([value.values, value.offsets])}
        self._tensors.append((value, at := self.size))
        self.size += value.nbytes + -value.nbytes % _ALIGNMENT
        return {"tensor": [NAMES[value.dtype], value.shape, at]}

    def write(self, memory: mmap.mmap) -> None:
        for tensor, at in self._tensors:
            target = np.frombuffer(memory, tensor.dtype, tensor.size, at).reshape(tensor.shape)
            if isinstance(tensor, np.ndarray):
                np.copyto(target, tensor)
            else:
                tensor.download(target)


def _value(described: Any, data: memoryview) -> Any:
    match described:
        case list():
            return [_value(each, data) for each in described]
        case {"column": names}:
            return ColumnName(*names)
        case {"ragged": parts}:
            return Ragged._trusted(*_value(parts, data))
        case {"tensor": [name, shape, at]}:
            tensor: Tensor = np.frombuffer(data, DTYPES[name], prod(shape), at)
            return tensor.reshape(shape)
    return described
