"""Servers and proxies on loopback that do whatever a test needs, for the SDK to cope with."""

import select
import socket
import threading
from contextlib import suppress
from http.client import parse_headers


def reply(status, body=b"", *headers):
    lines = [f"HTTP/1.1 {status} X", f"Content-Length: {len(body)}", *headers, "", ""]
    return "\r\n".join(lines).encode("latin-1") + body


INFO = reply(200, b'{"version": "v"}')
CLOSE = "Connection: close"


class Received:
    """A request whose head has been read."""

    def __init__(self, connection, file, line):
        self.connection, self._file = connection, file
        self.line = line.decode().removesuffix(" HTTP/1.1\r\n")
        self.headers = parse_headers(file)
        self.body_bytes = 0

    def body(self):
        if "transfer-encoding" not in self.headers:
            return self._file.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while not chunks or chunks[-1]:
            chunks.append(self._file.read(int(self._file.readline(), 16) + 2)[:-2])
        return b"".join(chunks)

    def discard_the_rest(self):
        """Until the client hangs up."""
        while data := self._file.read1(1 << 20):
            self.body_bytes += len(data)


class MockServer:
    """Calls `answer(request)` for each request. Unless that gives True, the connection ends."""

    def __init__(self, answer, tls=None):
        self._answer, self._tls = answer, tls
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.port = self._listener.getsockname()[1]
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.port}"
        self.requests, self.open, self.accepted = [], set(), 0
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                connection, address = self._listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.accepted += 1
                self.open.add(address)
                threading.Thread(
                    target=self._serve, args=(connection, address), daemon=True
                ).start()

    def _serve(self, connection, address):
        with suppress(OSError):
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True)
            with connection, connection.makefile("rb") as file:
                while line := file.readline():
                    self.requests.append(request := Received(connection, file, line))
                    if not self._answer(request):
                        break
        self.open.discard(address)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


def echo(request):
    """To the SDK, a server whose every op gives back its one input."""
    is_info = request.line.endswith("/v1/info")
    request.connection.sendall(INFO if is_info else reply(200, request.body()))
    return True


def script(*replies):
    """Gives each reply on a connection of its own. None stays silent."""
    remaining = iter(replies)

    def answer(request):
        each = next(remaining)
        request.discard_the_rest() if each is None else request.connection.sendall(each)

    return answer


def at_once(data):
    """Answers without waiting for the body, and then goes on reading, as uvicorn does."""

    def answer(request):
        request.connection.sendall(data)
        request.discard_the_rest()

    return answer


def tunnel(request):
    port = int(request.line.removeprefix("CONNECT 127.0.0.1:"))
    with socket.create_connection(("127.0.0.1", port)) as server:
        request.connection.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
        other_end = {server: request.connection, request.connection: server}
        while True:
            for end in select.select(other_end, [], [])[0]:
                if not (data := end.recv(1 << 16)):
                    return
                other_end[end].sendall(data)
