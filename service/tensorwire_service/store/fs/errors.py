"""Says what a failure of the disk means to a caller."""

import errno
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

from tensorwire._core.errors import TensorwireError, error

P = ParamSpec("P")
T = TypeVar("T")

logger = logging.getLogger("tensorwire")

# Deleting other files can cure these.
SHORT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT)
# These say nothing about the file, and pass by themselves.
SHORT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_FULL = (*SHORT_OF_SPACE, errno.EFBIG)
_NOT_WRITABLE = (errno.EROFS, errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.EEXIST)
_MISSING = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


def _overloaded(cause: OSError) -> TensorwireError:
    return error("overloaded", f"no more files can be opened now, so retry: {cause.strerror}")


def is_stale(cause: Exception) -> bool:
    """NFS says so of a file that another node has replaced, and then looks its name up anew."""
    return isinstance(cause, OSError) and cause.errno == errno.ESTALE


def retry_stale(action: Callable[P, T]) -> Callable[P, T]:
    def attempt(*arguments: P.args, **options: P.kwargs) -> T:
        try:
            return action(*arguments, **options)
        except OSError as cause:
            if not is_stale(cause):
                raise
        return action(*arguments, **options)

    return attempt


def _out_of_date(subject: str) -> TensorwireError:
    return error("not_ready", f"another node changed {subject} as it was being read; retry")


@contextmanager
def read_errors() -> Iterator[None]:
    try:
        yield
    except OSError as cause:
        if cause.errno in SHORT_OF_RESOURCES:
            raise _overloaded(cause) from None
        if is_stale(cause):
            raise _out_of_date("the data folder") from None
        raise error("internal", f"the data folder cannot be read: {cause.strerror}") from cause


@contextmanager
def storage_errors() -> Iterator[None]:
    """Callers retry `overloaded`, so a write must open no file once it has taken effect."""
    try:
        yield
    except OSError as cause:
        if cause.errno in SHORT_OF_RESOURCES:
            raise _overloaded(cause) from None
        if cause.errno in (*_FULL, *_NOT_WRITABLE):
            state = "has no room" if cause.errno in _FULL else "cannot be written"
            raise error("storage_full", f"the data folder {state}: {cause.strerror}") from None
        logger.error("a write to the data folder failed", exc_info=cause)
        outcome = "the write was made wholly or not at all, so look before you repeat it"
        raise error("internal", f"the disk failed: {cause.strerror or cause}; {outcome}") from cause


# Reading a table's files can raise these.
READ_FAILURES = (OSError, ValueError, LookupError, TypeError)


def unreadable_table(table: str, part: str, cause: Exception) -> TensorwireError:
    if isinstance(cause, OSError) and cause.errno in SHORT_OF_RESOURCES:
        return _overloaded(cause)
    if is_stale(cause):
        return _out_of_date(f"table {table}")
    state, reason = "is damaged, so upload it again", str(cause).partition("\n")[0]
    if isinstance(cause, OSError):
        state = state if isinstance(cause, _MISSING) else "cannot be read"
        reason = cause.strerror or reason
    return error("damaged_table", f"table {table} {state}: {part}: {reason}")
