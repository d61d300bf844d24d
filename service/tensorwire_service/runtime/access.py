"""Who may do what."""

from hashlib import blake2s
from hmac import compare_digest

from tensorwire._core.errors import error

from .settings import Settings


class Access:
    def __init__(self, settings: Settings) -> None:
        # Digests have one length, so a comparison's time tells nothing about a key's.
        self._api = [blake2s(key.encode()).digest() for key in settings.keys("api")]
        self._admin = [blake2s(key.encode()).digest() for key in settings.keys("admin")]
        self.needs_key = bool(self._api or self._admin)

    def check(self, key: bytes, *, writes: bool) -> None:
        digest = blake2s(key).digest()
        is_api = sum([compare_digest(digest, known) for known in self._api])
        is_admin = sum([compare_digest(digest, known) for known in self._admin])
        if not (is_api or is_admin):
            raise error("unauthenticated", "the key is not one that this server knows")
        if writes and not is_admin:
            raise error("forbidden", "this key may compute and read; writing takes an admin key")
