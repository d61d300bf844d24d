"""Messages between the server and the GPU worker: JSON, and tensors in shared memory.

Each side writes its tensors to a buffer of its own, which both keep mapped, since fresh pages cost
more than the copy. The buffer is a nameless file whose descriptor goes over the socket. Unlike one
in /dev/shm, it has no size limit of its own, and it is freed however either process ends.
"""

import ctypes
import json
import mmap
import os
import select
import weakref
from collections.abc import Mapping
from functools import cache, partial
from math import prod
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any, NamedTuple

import numpy as np

from tensorwire._core.dtypes import DTYPES, NAMES, Tensor
from tensorwire._core.ragged import Ragged
from tensorwire._core.values import ColumnName

# A message with more bytes gets a buffer for itself, which is freed with its tensors.
BUFFER_BYTES = 64 << 20
_ALIGNMENT = 64
_CLOSE_ON_EXEC = 1
_libc = cache(partial(ctypes.CDLL, None, use_errno=True))


class _Buffer:
    """Its pages take no memory until they are written."""

    def __init__(self, size: int) -> None:
        # conda's builds of Python lack `os.memfd_create`.
        if (descriptor := _libc().memfd_create(b"tensorwire", _CLOSE_ON_EXEC)) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)
        os.ftruncate(descriptor, size)
        self.memory = mmap.mmap(descriptor, size)


class Written(NamedTuple):
    """Values that are in shared memory, and wait for their message."""

    descriptions: Mapping[str, Any] = {}
    size: int = 0
    buffer: _Buffer | None = None


class Channel:
    """The two sides take turns. A side's buffer is free again once its message is answered."""

    def __init__(self, descriptor: int) -> None:
        self._connection: Connection = Connection(descriptor)
        self._poller = select.poll()
        self._poller.register(descriptor, select.POLLIN)
        self._own = _Buffer(BUFFER_BYTES)
        self._is_shared = False
        self._theirs: mmap.mmap | None = None

    def write(self, values: Mapping[str, Any]) -> Written:
        """`values` holds tensors, on either device, ragged values, numbers, columns and lists."""
        packing = _Packing()
        descriptions = {name: packing.add(value) for name, value in values.items()}
        buffer = _Buffer(packing.size) if packing.size > BUFFER_BYTES else self._own
        packing.write(buffer.memory)
        return Written(descriptions, packing.size, buffer if packing.size else None)

    def send(self, message: Mapping[str, Any], values: Written | None = None) -> None:
        descriptions, size, buffer = values or Written()
        self._connection.send_bytes(json.dumps([message, descriptions, size]).encode())
        if buffer and not (buffer is self._own and self._is_shared):
            send_handle(self._connection, buffer.descriptor, 0)
            self._is_shared |= buffer is self._own

    def receive(self, *, to_keep: bool = False) -> tuple[dict[str, Any], dict[str, Any]]:
        """Raises EOFError or OSError if the other side has gone.

        Unless they are `to_keep`, the tensors are read-only, and hold only until the next message.
        """
        message, descriptions, size = json.loads(self._connection.recv_bytes())
        data = memoryview(bytearray())
        if size > BUFFER_BYTES:
            data = memoryview(self._mapped())
        elif size:
            self._theirs = self._theirs or self._mapped()
            data = memoryview(self._theirs)[:size]
            data = np.array(data).data if to_keep else data
        data = data if to_keep else data.toreadonly()
        return message, {name: _value(each, data) for name, each in descriptions.items()}

    def _mapped(self) -> mmap.mmap:
        with os.fdopen(recv_handle(self._connection), "r+b", buffering=0) as file:
            return mmap.mmap(file.fileno(), 0)

    def has_message(self, within: float = 0) -> bool:
        return bool(self._poller.poll(1000 * within))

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
