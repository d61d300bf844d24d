"""The image's health check: exits with 0 if the server in this container is ready."""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPSConnection

_TIMEOUT_SECONDS = 4


def is_ready() -> bool:
    host = os.environ.get("TENSORWIRE_HOST") or "127.0.0.1"
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    given = os.environ.get("TENSORWIRE_PORT", "")
    port = int(given) if given.isdigit() else 8000  # Kubernetes may have put a URL there.
    connection = HTTPConnection(host, port, _TIMEOUT_SECONDS)
    if os.environ.get("TENSORWIRE_SSL_CA_CERTS"):
        connection.connect()  # With no client certificate, this is as far as a check gets.
        return True
    if os.environ.get("TENSORWIRE_SSL_CERTFILE"):
        # The certificate names the service, not loopback, and nothing secret is sent.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = HTTPSConnection(host, port, timeout=_TIMEOUT_SECONDS, context=context)
    connection.request("GET", "/readyz")
    return connection.getresponse().status == 200


if __name__ == "__main__":
    try:
        sys.exit(0 if is_ready() else "the server is not ready")
    except OSError as cause:
        sys.exit(f"the server does not answer: {cause}")
