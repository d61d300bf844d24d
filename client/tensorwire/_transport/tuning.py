"""The SDK's waits and limits that tests lower. Code reads `TUNING` at each use."""

from dataclasses import dataclass


@dataclass(slots=True)
class Tuning:
    # The back-off between attempts starts here, and doubles.
    first_pause_seconds: float = 0.1
    # A refusal's body is not worth a long wait, once its status is known.
    refusal_seconds: float = 2.0
    # Load balancers commonly drop a connection after a minute, and some tell neither end. Those
    # that balance by connection also send a new replica nothing until callers reconnect.
    max_connection_seconds: float = 55.0
    # This is httpx's default. It is below a server's default max_queue, so no call is refused.
    calls_at_once: int = 100


TUNING = Tuning()
