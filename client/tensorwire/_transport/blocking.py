"""Carries out a round trip's steps on the caller's thread."""

from typing import Any

from .connections import Connections
from .endpoint import Endpoint
from .messages import Outgoing, Reply
from .steps import Wait, block_until_ready


class SocketTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._connections = Connections(endpoint)

    def send(self, outgoing: Outgoing) -> Reply:
        steps = self._connections.round_trip(outgoing)
        answer: Any = None
        try:
            while True:
                try:
                    step = steps.send(answer)
                except StopIteration as finished:
                    reply: Reply = finished.value
                    return reply
                answer = block_until_ready(step) if isinstance(step, Wait) else step and step()
        finally:
            steps.close()

    def close(self) -> None:
        self._connections.close()
