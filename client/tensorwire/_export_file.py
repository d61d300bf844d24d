"""The file of an export, which takes its name only once it is whole."""

import os
import secrets
import stat
from contextlib import suppress
from pathlib import Path
from typing import Self

from ._core.arguments import Progress
from ._core.errors import error, invalid_input

_ARROW_FILE = ("application/vnd.apache.arrow.file", b"ARROW1")
# Each suffix has a media type, and the last bytes of a whole file.
_FORMATS = {
    ".parquet": ("application/vnd.apache.parquet", b"PAR1"),
    ".arrow": _ARROW_FILE,
    ".feather": _ARROW_FILE,
    ".arrows": ("application/vnd.apache.arrow.stream", b"\xff\xff\xff\xff\0\0\0\0"),
}


class ExportFile:
    def __init__(self, path: str | os.PathLike[str], progress: Progress | None) -> None:
        given = Path(path)
        if given.suffix.lower() not in _FORMATS:
            raise invalid_input(
                f"{given}: the suffix chooses the format; use {', '.join(_FORMATS)}"
            )
        self.media_type, self._end = _FORMATS[given.suffix.lower()]
        self._path, self._progress = given.expanduser().resolve(), progress
        if self._path.is_dir():
            raise invalid_input(f"{given} is a folder; name the file to write")
        # The name is hidden and has no known suffix, so a put of the folder would not read it.
        self._partial = self._path.with_name(f".{secrets.token_hex(8)}.partial")
        try:
            self._file = self._partial.open("x+b")
        except OSError as cause:
            raise OSError(cause.errno, cause.strerror, str(given)) from None
        with suppress(OSError):  # A file that was private stays so.
            self._partial.chmod(stat.S_IMODE(self._path.stat().st_mode))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # A full disk has been reported already.
            self._file.close()
        self._partial.unlink(missing_ok=True)

    def write(self, position: int, data: bytes | bytearray | memoryview) -> None:
        """Each piece follows the last, except that another attempt starts again at 0."""
        if not position:
            self._file.truncate(self._file.seek(0))
        self._file.write(data)
        if self._progress:
            self._progress(self._file.tell())

    def finish(self) -> None:
        """The end is checked, since a proxy may pass on a reply that broke off as a whole one."""
        size = self._file.tell()
        self._file.seek(max(size - len(self._end), 0))
        if size <= 2 * len(self._end) or self._file.read() != self._end:
            raise error("connection_failed", f"the export broke off after {size:,} bytes")
        self._file.flush()
        os.fsync(self._file.fileno())
        self._file.close()
        self._partial.replace(self._path)
