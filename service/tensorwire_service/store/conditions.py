"""What a caller expects of a table or a pipeline, as If-Match and If-None-Match say it."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorwire._core.errors import error

ANY = "*"


class Condition(NamedTuple):
    """The versions that a subject must and must not have. An absent one has the version None."""

    one_of: Sequence[str] | None = None
    none_of: Sequence[str] = ()

    def check(
        self, subject: str, current: str | None, outcome: str = "so it was left as it is"
    ) -> None:
        is_wanted = self.one_of is None or _is_among(current, self.one_of)
        if not is_wanted or _is_among(current, self.none_of):
            state = f"has version {current}" if current else "does not exist"
            raise error("version_conflict", f"{subject} {state}, {outcome}")

    def is_worth_sending(self, subject: str, current: str) -> bool:
        """A reader who has this version already is not refused, but is sent no body."""
        Condition(self.one_of).check(subject, current, "so it was not sent")
        return not _is_among(current, self.none_of)


def _is_among(current: str | None, versions: Sequence[str]) -> bool:
    return current is not None and not {current, ANY}.isdisjoint(versions)


ALWAYS = Condition()
