"""Checks an API key against the role that a route needs."""

from hashlib import blake2s
from hmac import compare_digest

from tensorwire._core.errors import error

from .settings import ROLES, Role, Settings

_REFUSALS = {
    "metrics": "this key may read only /metrics",
    "api": "this key may compute and read; writing takes an admin key",
}


class Access:
    def __init__(self, settings: Settings) -> None:
        # All digests have the same length, so a comparison's time does not reveal a key's length.
        self._roles = {
            blake2s(key.encode()).digest(): role for role in ROLES for key in settings.keys(role)
        }
        self.needs_key = bool(self._roles)

    def check(self, key: bytes, least: Role) -> None:
        digest = blake2s(key).digest()
        roles = [role for known, role in self._roles.items() if compare_digest(digest, known)]
        if not roles:
            raise error("unauthenticated", "the key is not one that this server knows")
        if ROLES.index(roles[0]) < ROLES.index(least):
            raise error("forbidden", _REFUSALS[roles[0]])
