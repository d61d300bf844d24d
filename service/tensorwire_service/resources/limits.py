"""What one request may use. The server takes these from its settings; `Embedded` has none."""

from dataclasses import dataclass
from math import inf

from tensorwire._core.errors import error


@dataclass(frozen=True)
class Limits:
    max_request_bytes: float = inf
    max_json_bytes: float = inf
    max_table_bytes: float = inf
    max_text_bytes: float = inf
    max_steps: float = inf
    max_outputs: float = inf
    compute_timeout: float = inf

    def check_outputs(self, count: int) -> None:
        if count > self.max_outputs:
            detail = f"{count:,} outputs exceed max_outputs, {self.max_outputs:,}"
            raise error("limit_exceeded", detail)
