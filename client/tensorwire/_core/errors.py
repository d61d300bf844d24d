"""The exception tree, and the stable codes that it shares with the HTTP API."""

import reprlib
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice
from typing import Any


class TensorwireError(Exception):
    """Any failure of a call.

    `code` is stable and meant for programs; `detail` says how to fix the call; `status` is the
    HTTP status, or None when no reply came.
    """

    def __init__(self, code: str, detail: str, status: int | None = None) -> None:
        super().__init__(code, detail, status)
        self.code = code
        self.detail = detail
        self.status = status

    def __str__(self) -> str:
        return self.detail


class InvalidRequestError(TensorwireError, ValueError):
    """An input, an attribute, a plan or a format is wrong."""


class UnusableColumn(InvalidRequestError):
    """The data is valid, but no tensor can hold it."""


class AccessDeniedError(TensorwireError):
    """The key is missing, unknown or not allowed to do this."""


class NotFoundError(TensorwireError, LookupError):
    """No op, table, column or pipeline has that name."""


class VersionConflictError(TensorwireError):
    """Another writer changed the table first."""


class LimitExceededError(TensorwireError):
    """The call needs more bytes, steps or time than the server allows."""


class UnavailableError(TensorwireError):
    """The server could not be reached, or stayed busy through every retry."""


class ServerError(TensorwireError):
    """The server failed through no fault of the call."""


CODES: dict[str, tuple[int | None, type[TensorwireError]]] = {
    "unreadable_body": (400, InvalidRequestError),
    "unauthenticated": (401, AccessDeniedError),
    "forbidden": (403, AccessDeniedError),
    "not_found": (404, NotFoundError),
    "method_not_allowed": (405, InvalidRequestError),
    "not_acceptable": (406, InvalidRequestError),
    "upload_stalled": (408, UnavailableError),
    "version_conflict": (412, VersionConflictError),
    "limit_exceeded": (413, LimitExceededError),
    "unsupported_format": (415, InvalidRequestError),
    "invalid_input": (422, InvalidRequestError),
    "invalid_attribute": (422, InvalidRequestError),
    "invalid_plan": (422, InvalidRequestError),
    "index_out_of_range": (422, InvalidRequestError),
    "compute_timeout": (422, LimitExceededError),
    "overloaded": (429, UnavailableError),
    "internal": (500, ServerError),
    "damaged_table": (500, ServerError),
    "not_ready": (503, UnavailableError),
    "storage_full": (507, ServerError),
    "connection_failed": (None, UnavailableError),
    "redirected": (None, UnavailableError),
    "timeout": (None, UnavailableError),
}


def error(code: str, detail: str) -> TensorwireError:
    status, kind = CODES[code]
    return kind(code, detail, status)


def invalid_input(detail: str) -> TensorwireError:
    return error("invalid_input", detail)


def unusable(detail: str) -> UnusableColumn:
    return UnusableColumn("invalid_input", detail, CODES["invalid_input"][0])


def invalid_attribute(detail: str) -> TensorwireError:
    return error("invalid_attribute", detail)


def invalid_plan(detail: str) -> TensorwireError:
    return error("invalid_plan", detail)


def unreadable(detail: str) -> TensorwireError:
    return error("unreadable_body", detail)


class about:
    """Put a subject in front of the detail of any TensorwireError raised inside."""

    def __init__(self, subject: str) -> None:
        self._subject = subject

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, raised: BaseException | None, _traceback: object) -> None:
        if isinstance(raised, TensorwireError) and self._subject:
            raise error(raised.code, f"{self._subject}: {raised.detail}") from None


_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 80
_brief.maxlevel = 2


def shown(anything: Any) -> str:
    """Quote what a user sent, briefly and with no control characters."""
    return _brief.repr(anything)


def label(name: str) -> str:
    """Show a user's name for something: bare if it is an identifier, and otherwise quoted."""
    return name if name.isidentifier() and len(name) <= 80 else shown(name)


def listed(names: Iterable[str], most: int = 12) -> str:
    first = [label(name) for name in islice(names, most + 1)]
    return ", ".join([*first[:most], "..."] if len(first) > most else first) or "none"


def suggestion(name: str, known: Iterable[str]) -> str:
    """Suggest a known name that differs from this one only by a typo or by case."""
    by_lower_case = {each[:80].lower(): each for each in islice(known, 1000)}
    typed = name[:80].lower()
    # At a lower ratio, softmax resembles max; a swap in a short name, as in smu, scores as low.
    matches = get_close_matches(typed, by_lower_case, n=1, cutoff=0.75) or [
        each for each in by_lower_case if sorted(each) == sorted(typed)
    ]
    return f" (did you mean {label(by_lower_case[matches[0]])}?)" if matches else ""
