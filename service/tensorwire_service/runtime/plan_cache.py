"""Checked plans. Callers run one again and again, and checking can take longer than running."""

import threading
from collections.abc import Hashable
from operator import attrgetter

from cachetools import LRUCache

from ..engine.plan import Plan


class PlanCache:
    """Bounded in bytes. A plan that would not fit at all is checked anew each time."""

    def __init__(self, capacity: int) -> None:
        self._plans: LRUCache[Hashable, Plan] = LRUCache(capacity, attrgetter("nbytes"))
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Plan | None:
        with self._lock:
            return self._plans.get(key)

    def keep(self, key: Hashable, plan: Plan) -> None:
        if plan.nbytes <= self._plans.maxsize:
            with self._lock:
                self._plans[key] = plan
