"""Where the server is, how it is reached, and what every request tells it."""

import urllib.request
from base64 import b64encode
from functools import cached_property

import httpx

from .._core.errors import shown

DEFAULT_URL = "http://127.0.0.1:8000"


class Endpoint:
    def __init__(self, url: str, api_key: str | None, timeout: float | None) -> None:
        self.url = _parsed(url)
        if self.url.scheme not in ("http", "https") or not self.url.host:
            raise ValueError(f"{shown(url)} is not an http or https URL")
        self.timeout = httpx.Timeout(timeout).read
        self.path_prefix = self.url.raw_path.partition(b"?")[0].rstrip(b"/").decode()
        self.headers = {"host": self.url.netloc.decode(), "accept-encoding": "identity"}
        if api_key is not None:
            if not (api_key.isascii() and api_key.strip().isprintable()):
                raise ValueError("api_key may hold only printable ASCII")
            self.headers["authorization"] = f"Bearer {api_key.strip()}".rstrip()
        self.headers |= user_as_header(self.url, "authorization")

    @cached_property
    def proxy(self) -> httpx.URL | None:
        """This is not used with a caller's httpx client, which has its own proxy settings."""
        return _proxy_in_environment(self.url)

    @property
    def needs_httpx(self) -> bool:
        """Only httpx speaks to a SOCKS proxy, or to a proxy that is itself reached by TLS."""
        return self.proxy is not None and self.proxy.scheme != "http"

    def __str__(self) -> str:
        return f"{self.url.scheme}://{self.headers['host']}"


def user_as_header(url: httpx.URL, name: str) -> dict[str, str]:
    if not (url.username or url.password):
        return {}
    return {name: f"Basic {b64encode(f'{url.username}:{url.password}'.encode()).decode()}"}


def _parsed(url: str) -> httpx.URL:
    try:
        return httpx.URL(url if "://" in url else f"http://{url}")
    except httpx.InvalidURL as cause:
        raise ValueError(f"{shown(url)} is not a URL: {cause}") from None


def _proxy_in_environment(url: httpx.URL) -> httpx.URL | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    hosts = (url.host, url.netloc.decode())
    if not proxy or any(map(urllib.request.proxy_bypass, hosts)):
        return None
    # httpx honours these spellings in NO_PROXY too, and urllib does not.
    spellings = {"*", *(f"{scheme}://{host}" for scheme in (url.scheme, "all") for host in hosts)}
    is_exempt = any(each.strip() in spellings for each in proxies.get("no", "").split(","))
    return None if is_exempt else _parsed(proxy)
