"""Bounds the memory of a Parquet footer before pyarrow parses it, which it does with no limit.

The footer is in Thrift's compact protocol. Field numbers are those of parquet.thrift.
"""

import binascii
import re
import struct
from base64 import b64decode
from collections.abc import Iterator

from tensorwire._core.errors import error, unreadable

from ..resources.context import ExecContext
from .arrow_metadata import MAX_FIELDS, SCHEMA, admit_schema, message_at
from .contents import JOINED_FILES

MAX_FOOTER_BYTES = 64 << 20

_SIGNATURE = b"PAR1"
_TRAILER_BYTES = 4 + len(_SIGNATURE)
# An ordinary footer takes up to this many times its size once it is parsed.
_USUAL_GROWTH = 20
# The largest struct in a list, a column chunk, takes about this much; it can be written in 3 bytes.
_STRUCT_BYTES = 768
_MOST_GROWTH = _STRUCT_BYTES // 3
# The chunks are listed in a row group, in the footer. Structs further in are small.
_CHUNK_DEPTH = 2
# This is the overhead of a C++ string, or the size of any other small item.
_STRING_BYTES = 32
# Each leaf keeps its whole path, in several forms.
_PATH_COPIES = 4
_SEARCH_BYTES = 4 << 20

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
_FILE_SCHEMA = 2
_ELEMENT_NAME, _ELEMENT_CHILDREN = 4, 5
# This matches the key, and the header of the value that follows it.
_ARROW_SCHEMA = re.compile(rb"\x0cARROW:schema\x18")


class Footer:
    def __init__(self, file: memoryview) -> None:
        end = len(file) - _TRAILER_BYTES
        size = int.from_bytes(file[end : end + 4], "little")
        if file[-4:] != _SIGNATURE or not 0 < size <= end - len(_SIGNATURE):
            raise EOFError("it does not end with a footer")
        self._file = file
        self._start = end - size
        self._data = file[self._start : end]
        # Thrift allocates a list before reading it, so its length is bounded by the footer's size.
        self.longest_list = size // 4 + 1024

    def admit(self, ctx: ExecContext) -> None:
        size, budget = len(self._data), ctx.budget
        if size > MAX_FOOTER_BYTES:
            detail = (
                f"a Parquet footer is at most {MAX_FOOTER_BYTES:,} bytes; write larger row groups"
            )
            raise error("limit_exceeded", detail)
        budget.reserve(_USUAL_GROWTH * size, "the Parquet footer")
        budget.reserve(self._schema_bytes(ctx), "the Parquet schema")
        self._admit_arrow_schema(ctx)
        # Walking a footer in Python is slow, so it is done only if the worst case is too large.
        if _MOST_GROWTH * size > min(budget.room / 4, MAX_FOOTER_BYTES * _USUAL_GROWTH):
            parsed = _Cursor(self._data, 0, ctx).skip(_STRUCT)
            budget.reserve(max(parsed - _USUAL_GROWTH * size, 0), "the Parquet footer")

    def _schema_bytes(self, ctx: ExecContext) -> int:
        """The memory of the paths from the root to each field, whose names may be long."""
        cursor = _Cursor(self._data, 0, ctx)
        for field, kind in cursor.fields():
            if (field, kind) == (_FILE_SCHEMA, _LIST):
                break
            cursor.skip(kind)
        else:
            raise ValueError("the footer has no schema")
        count, _ = cursor.list_header()
        if count > MAX_FIELDS:
            raise error("limit_exceeded", f"a Parquet schema has at most {MAX_FIELDS:,} fields")
        # `parents` holds, for each field still to come, the bytes of its parent's path.
        total, parents = 0, [0]
        for _ in range(count):
            path, children = parents.pop(), 0
            for field, kind in cursor.fields():
                if (field, kind) == (_ELEMENT_NAME, _BINARY):
                    path += len(cursor.binary()) + _STRING_BYTES
                elif (field, kind) == (_ELEMENT_CHILDREN, _I32):
                    children = cursor.varint() >> 1
                else:
                    cursor.skip(kind)
            if len(parents) + children > count:
                raise ValueError("the schema's fields have more children than there are")
            parents += [path] * children
            total += _PATH_COPIES * path + _STRUCT_BYTES
        return total

    def _admit_arrow_schema(self, ctx: ExecContext) -> None:
        """pyarrow also unfolds the Arrow schema that a writer may have left in the footer."""
        left = len(self._data)
        for match in _ARROW_SCHEMA.finditer(self._data):
            ctx.deadline.check()
            encoded = _Cursor(self._data, match.end(), ctx).binary()
            if (left := left - len(encoded)) < 0:
                raise ValueError("the footer's metadata overlaps")
            try:
                message = message_at(memoryview(b64decode(encoded)), 0)
            except (binascii.Error, struct.error, EOFError):  # It was a text column's statistics.
                continue
            if not isinstance(message, int) and message.kind == SCHEMA:
                admit_schema(message.header, ctx)

    def check_coverage(self, data_end: int, ctx: ExecContext) -> None:
        """Refuse two files joined end to end, where the second's footer points into the first.

        The gap between the data and the footer is then longer than the first file, so that file's
        end is sought within the gap's length of the start. Page indexes also leave a small gap.
        """
        limit = min(self._start - max(data_end, 0) + _TRAILER_BYTES, self._start)
        for start in range(0, limit, _SEARCH_BYTES):
            ctx.deadline.check()
            run = bytes(self._file[start : min(start + _SEARCH_BYTES + 3, limit)])
            for match in re.finditer(_SIGNATURE, run):
                if self._ends_a_footer(start + match.start() - 4):
                    raise unreadable(f"the Parquet file has a second footer; {JOINED_FILES}")

    def _ends_a_footer(self, end: int) -> bool:
        """A footer begins with its version and its schema, and ends with a 0 and then its size."""
        size = int.from_bytes(self._file[max(end, 0) : end + 4], "little")
        head = self._file[end - size : end] if 8 <= size < end else b""
        return bool(head) and (head[0], head[2], head[-1]) == (0x10 | _I32, 0x10 | _LIST, 0)


class _Cursor:
    def __init__(self, data: memoryview, place: int, ctx: ExecContext) -> None:
        self._data = data
        self._place = place
        self._ctx = ctx

    def _byte(self) -> int:
        self._place += 1
        return self._data[self._place - 1]

    def varint(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            byte = self._byte()
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number
        raise ValueError("the footer has a number that never ends")

    def binary(self) -> memoryview:
        size = self.varint()
        self._place += size
        return self._data[self._place - size : self._place]

    def fields(self) -> Iterator[tuple[int, int]]:
        """The number and the kind of each field of a struct. The caller reads past its value."""
        field = 0
        while kind := (header := self._byte()) & 0xF:
            field = field + (header >> 4) if header >> 4 else self.varint() >> 1
            yield field, kind

    def list_header(self) -> tuple[int, int]:
        header = self._byte()
        count = self.varint() if header >> 4 == 0xF else header >> 4
        if count > len(self._data) - self._place:
            raise EOFError("a list runs past the footer's end")
        return count, header & 0xF

    def skip(self, kind: int, depth: int = 0) -> int:
        """Read past a value; gives about the memory that it takes when parsed."""
        if kind in (_I16, _I32, _I64):
            self.varint()
        elif kind == _BINARY:
            return len(self.binary())
        elif kind == _STRUCT:
            return sum(self.skip(each, depth + 1) for _, each in self.fields())
        elif kind in (_LIST, _SET):
            self._ctx.deadline.check()
            count, item = self.list_header()
            item = _BYTE if item in (_TRUE, _FALSE) else item  # A boolean takes a byte in a list.
            is_large = item == _STRUCT and depth <= _CHUNK_DEPTH
            nbytes = count * (_STRUCT_BYTES if is_large else _STRING_BYTES)
            self._ctx.budget.ensure_room(nbytes, "the Parquet footer")
            return nbytes + sum(self.skip(item, depth) for _ in range(count))
        elif kind in (_BYTE, _DOUBLE):
            self._place += 1 if kind == _BYTE else 8
        elif kind not in (_TRUE, _FALSE):
            raise ValueError("the footer has a value of no known kind")
        return 0
