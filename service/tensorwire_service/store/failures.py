"""Says what a failure of the disk means to a caller."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from tensorwire._core.errors import TensorwireError, error

# Deleting other files can cure these.
SHORT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT)
# These say nothing about the file, and pass by themselves.
SHORT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_FULL = (*SHORT_OF_SPACE, errno.EFBIG)
_NOT_WRITABLE = (errno.EROFS, errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.EEXIST)
_MISSING = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


def _overloaded(cause: OSError) -> TensorwireError:
    return error("overloaded", f"no more files can be opened now, so retry: {cause.strerror}")


@contextmanager
def resource_errors() -> Iterator[None]:
    try:
        yield
    except OSError as cause:
        if cause.errno not in SHORT_OF_RESOURCES:
            raise
        raise _overloaded(cause) from None


@contextmanager
def storage_errors() -> Iterator[None]:
    try:
        with resource_errors():
            yield
    except OSError as cause:
        if cause.errno not in (*_FULL, *_NOT_WRITABLE):
            raise
        state = "has no room" if cause.errno in _FULL else "cannot be written"
        raise error("storage_full", f"the data folder {state}: {cause.strerror}") from None


# What reading a table's files can raise.
READ_FAILURES = (OSError, ValueError, LookupError, TypeError)


def unreadable_table(table: str, part: str, cause: Exception) -> TensorwireError:
    if isinstance(cause, OSError) and cause.errno in SHORT_OF_RESOURCES:
        return _overloaded(cause)
    state, reason = "is damaged, so upload it again", str(cause).partition("\n")[0]
    if isinstance(cause, OSError):
        state = state if isinstance(cause, _MISSING) else "cannot be read"
        reason = cause.strerror or reason
    return error("damaged_table", f"table {table} {state}: {part}: {reason}")
