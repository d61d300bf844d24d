"""Who may do what."""

from hashlib import blake2s
from hmac import compare_digest

from tensorwire._core.errors import error

from ...runtime.settings import Settings
from .exchange import Exchange

HEALTH_PATHS = frozenset({"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"})
OPEN_PATHS = HEALTH_PATHS | {"/", "/docs", "/openapi.json"}


class Access:
    def __init__(self, settings: Settings) -> None:
        # Digests have one length, so a comparison's time tells nothing about a key's.
        self._api = [blake2s(key.encode()).digest() for key in settings.keys("api")]
        self._admin = [blake2s(key.encode()).digest() for key in settings.keys("admin")]

    def check(self, exchange: Exchange) -> None:
        if not (self._api or self._admin) or exchange.path in OPEN_PATHS:
            return
        scheme, _, key = exchange.header(b"authorization").partition(" ")
        if scheme.lower() != "bearer":
            raise error("unauthenticated", "send a key in the header Authorization: Bearer KEY")
        digest = blake2s(key.strip().encode("latin-1")).digest()
        is_api = sum([compare_digest(digest, known) for known in self._api])
        is_admin = sum([compare_digest(digest, known) for known in self._admin])
        if not (is_api or is_admin):
            raise error("unauthenticated", "the key is not one that this server knows")
        if not is_admin and exchange.scope["method"] in ("PUT", "DELETE"):
            raise error("forbidden", "this key may compute and read; writing takes an admin key")
