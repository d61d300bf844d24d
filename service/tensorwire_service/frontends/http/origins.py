"""Which browser pages may call, and under which host names."""

from urllib.parse import urlsplit

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware

from tensorwire._core.errors import error, shown

from ...runtime.settings import Settings, is_loopback, words

_EXPOSED = ["ETag", "Retry-After", "Server-Timing", "Tensorwire-Device", "X-Request-Id"]
_EXPOSED += ["Inference-Header-Content-Length"]


class Origins:
    def __init__(self, settings: Settings, needs_key: bool) -> None:
        self._allowed = [each.lower().rstrip("/") for each in words(settings.allowed_origins)]
        self._hosts = {each.lower().strip("[]") for each in words(settings.allowed_hosts)}
        # A page cannot guess a key, but it can reach a keyless server on its visitor's machine.
        self._is_guarded = not (needs_key or settings.no_auth or "*" in self._allowed)
        self.checks_host = bool(self._hosts)

    def check_origin(self, origin: str) -> None:
        """After DNS rebinding `Origin` equals `Host`, so the two agreeing proves nothing."""
        is_allowed = origin.lower() in self._allowed or is_loopback(_host_in(origin))
        if self._is_guarded and not is_allowed:
            detail = f"a page from {shown(origin)} may not call this server"
            raise error("forbidden", f"{detail}; to let it in, add it to allowed_origins")

    def check_host(self, host: str) -> None:
        name = _host_in(f"//{host}")
        if name not in self._hosts and not is_loopback(name):
            raise error("forbidden", f"the host {shown(host)} is not in allowed_hosts")

    def allow_cors(self, app: FastAPI) -> None:
        if self._allowed:
            app.add_middleware(
                CORSMiddleware,
                allow_origins=self._allowed,
                allow_methods=["*"],
                allow_headers=["*"],
                allow_private_network=True,
                expose_headers=_EXPOSED,
            )


def _host_in(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
