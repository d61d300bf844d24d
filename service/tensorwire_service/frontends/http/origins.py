"""Which browser pages may call, and under which host names."""

import re
from functools import lru_cache
from ipaddress import ip_address

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware

from tensorwire._core.errors import error, shown

from ...runtime.settings import Settings, is_loopback, split_list
from . import declared

_EXPOSED = ["ETag", "Retry-After", "Server-Timing", "Tensorwire-Device", "X-Request-Id"]
_EXPOSED += ["Inference-Header-Content-Length"]
_HOST = re.compile(r"(?:([\w.-]+)|\[([0-9a-f:.]+)\])(?::\d*)?")


class Origins:
    """A page cannot guess a key, but it can reach a keyless server from its visitor's browser."""

    def __init__(self, settings: Settings, needs_key: bool) -> None:
        self._allowed = [each.lower().rstrip("/") for each in split_list(settings.allowed_origins)]
        self._hosts = {
            _name_in(each) or each.lower() for each in split_list(settings.allowed_hosts)
        }
        self._checks_origin = not (needs_key or "*" in self._allowed)
        is_local = not (needs_key or settings.no_auth)
        self._checks_host = is_local or bool(self._hosts)
        # Probes and scrapers call by IP address, which allowed_hosts cannot list. A probe's reply
        # reveals nothing.
        polled = (route for route in declared.ROUTES if not route.is_counted)
        self._for_any_host = {route.path for route in polled if route.is_open or not is_local}

    def check(self, path: str, host: str, origin: str) -> None:
        if origin and self._checks_origin and not self._may_call(origin.lower(), host.lower()):
            detail = f"a page from {shown(origin)} may not call this server"
            raise error("forbidden", f"{detail}; to let it in, add it to allowed_origins")
        is_checked = self._checks_host and path not in self._for_any_host
        if is_checked and not (_is_loopback_host(host) or _name_in(host) in self._hosts):
            detail = f"the host {shown(host)} is neither loopback nor in allowed_hosts"
            raise error("forbidden", detail)

    def _may_call(self, origin: str, host: str) -> bool:
        authority = origin.partition("://")[2]
        if origin in self._allowed or _is_loopback_host(authority):
            return True
        # The server's own /docs may call, but a DNS-rebinding page also has this origin.
        name = _name_in(host)
        return authority == host and (name in self._hosts or _is_address(name))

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


def _name_in(host: str) -> str:
    """The name or address, without a port or brackets. It is empty if the host is malformed."""
    match = _HOST.fullmatch(host.lower())
    return match[1] or match[2] if match else ""


@lru_cache(maxsize=16)  # Parsing an address would take a good part of a tiny request's time.
def _is_loopback_host(host: str) -> bool:
    return is_loopback(_name_in(host))


def _is_address(name: str) -> bool:
    try:
        return bool(ip_address(name))
    except ValueError:
        return False
