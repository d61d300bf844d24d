"""One request's bytes: within its own limit, and claimed from the memory that all share."""

from math import inf

from tensorwire._core.budget import Budget

from .lane import INLINE_COST, Lane, Weight
from .memory import Claim


class RequestBudget(Budget):
    def __init__(self, limit: float, lane: Lane, claim: Claim | None) -> None:
        super().__init__(limit)
        self._lane = lane
        self._claim = claim

    def foresee(self, nbytes: int, purpose: str) -> None:
        if self.held + nbytes > self.limit:
            super().foresee(nbytes, purpose)
        self._lane.foresee(nbytes)  # Filling memory takes time too.
        self._cover(self.held + nbytes)

    def _cover(self, nbytes: int) -> None:
        # So that heavy requests which hold all the memory cannot turn a small one away.
        if self._claim and (nbytes > INLINE_COST or self._lane.weight is Weight.HEAVY):
            self._claim.cover(nbytes)

    def reserve(self, nbytes: int, purpose: str = "working memory") -> None:
        super().reserve(nbytes, purpose)
        self._lane.spend(nbytes)

    @property
    def room(self) -> float:
        """The most bytes that could still be reserved."""
        return min(self.limit, self._claim.capacity if self._claim else inf) - self.held

    def borrow(self, nbytes: int) -> None:
        """Claim memory that a parser needs for a while, and that is no part of the values."""
        self._lane.spend(nbytes)
        if self._claim:
            self._cover(min(self.held + nbytes, self._claim.capacity))

    def release_to(self, nbytes: int) -> None:
        """Everything beyond this many bytes has been freed."""
        self.held = nbytes
        if self._claim:
            self._claim.shrink_to(nbytes)
