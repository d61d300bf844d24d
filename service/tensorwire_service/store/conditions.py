"""What a caller expects of a table or a pipeline, as If-Match and If-None-Match say it."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorwire._core.errors import error

ANY = "*"


class Condition(NamedTuple):
    """Versions that it must and must not have. `current` is None if it does not exist."""

    one_of: Sequence[str] | None = None
    none_of: Sequence[str] = ()

    def is_ruled_out(self, current: str | None) -> bool:
        return _is_among(current, self.none_of)

    def check_match(self, subject: str, current: str | None) -> None:
        if self.one_of is not None and not _is_among(current, self.one_of):
            raise error("version_conflict", _state(subject, current))

    def check_write(self, subject: str, current: str | None) -> None:
        is_wanted = self.one_of is None or _is_among(current, self.one_of)
        if not is_wanted or self.is_ruled_out(current):
            raise error("version_conflict", f"{_state(subject, current)}, so it was left as it is")


def _is_among(current: str | None, versions: Sequence[str]) -> bool:
    return current is not None and not {current, ANY}.isdisjoint(versions)


def _state(subject: str, current: str | None) -> str:
    return f"{subject} has version {current}" if current else f"{subject} does not exist"


ALWAYS = Condition()
