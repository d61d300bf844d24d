"""The server's settings. Each is a flag of `tensorwire serve` and a variable TENSORWIRE_<NAME>.

The command line loads this on Windows too, so it imports nothing of the store.
"""

import ipaddress
import re
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    FilePath,
    SecretStr,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from ..resources.machine import default_data_dir, usable_cpus, usable_memory
from .api_keys import parse_api_keys

PREFIX = "TENSORWIRE_"
DEFAULT_PORT = 8000
_MIB, _GIB = 1 << 20, 1 << 30

# Each role may do all that those before it may.
Role = Literal["metrics", "api", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)
# These settings control access, so an empty one probably means a missing secret.
_NEVER_EMPTY = {f"{role}_keys{end}" for role in ROLES for end in ("", "_file")} | {"ssl_ca_certs"}


def _unless_service_link(given: Any) -> Any:
    """For a Service named tensorwire, Kubernetes sets TENSORWIRE_PORT=tcp://10.0.0.1:8000."""
    return DEFAULT_PORT if re.match(r"(tcp|udp|sctp)://", str(given)) else given


def _one_slash_in_front(path: str) -> str:
    return f"/{path.strip('/')}".rstrip("/")


Port = Annotated[int, BeforeValidator(_unless_service_link), Field(ge=0, le=65535)]
RootPath = Annotated[
    str, Field(pattern=r"^[A-Za-z0-9/._~-]*$"), AfterValidator(_one_slash_in_front)
]
Size = Annotated[ByteSize, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def _setting(default: Any, description: str) -> Any:
    if callable(default):
        return Field(default_factory=default, description=description)
    return Field(default, description=description)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, hide_input_in_errors=True)

    host: str = _setting("127.0.0.1", "The address to listen on.")
    port: Port = _setting(DEFAULT_PORT, "The port to listen on.")
    root_path: RootPath = _setting("", "The prefix that a proxy strips from paths, such as /tw.")
    data_dir: Path = _setting(default_data_dir, "Where tables and pipelines are kept.")
    table_grace: Annotated[float, Field(ge=0, allow_inf_nan=False)] = _setting(
        300, "Seconds that a replaced or deleted table is kept for other replicas."
    )
    workers: Count = _setting(1, "Server processes.")
    threads: Count | None = _setting(None, "Compute threads in each worker.")
    device: Literal["auto", "cpu", "cuda"] = _setting("auto", "Where ops run: auto, cpu or cuda.")
    device_memory_bytes: Size | None = _setting(None, "The GPU's memory, for tables and plans.")

    max_body_bytes: Size = _setting(_GIB, "The largest body, other than a whole table's.")
    max_json_bytes: Size = _setting(32 * _MIB, "The largest JSON, in or out.")
    max_text_bytes: Size = _setting(64 << 10, "The longest entry of text, as UTF-8.")
    max_table_bytes: Size = _setting(64 * _GIB, "The largest table, as sent and as stored.")
    max_request_bytes: Size = _setting(
        4 * _GIB, "One request's inputs, intermediates and outputs. Tables are free."
    )
    max_memory_bytes: Size = _setting(
        lambda: usable_memory() // 2, "All requests together, shared out among the workers."
    )
    max_steps: Count = _setting(128, "Steps in a plan.")
    max_outputs: Count = _setting(4096, "Outputs of a step or a plan, and columns of a table.")
    max_queue: Annotated[int, Field(ge=0)] = _setting(
        128, "Requests that may wait in each of a worker's queues."
    )
    queue_timeout: Seconds = _setting(30, "Seconds that a request may wait in the queue.")
    upload_timeout: Seconds = _setting(30, "Seconds of silence in a body, in either direction.")
    min_upload_rate: Annotated[ByteSize, Field(ge=0)] = _setting(
        16 << 10, "Bytes a second that a body, other than a table's, must average."
    )
    compute_timeout: Seconds = _setting(60, "Seconds that a request may compute.")

    api_keys: SecretStr = _setting("", "Keys that may compute and read, comma-separated.")
    admin_keys: SecretStr = _setting("", "Keys that may also write, comma-separated.")
    metrics_keys: SecretStr = _setting("", "Keys that may read only /metrics, comma-separated.")
    api_keys_file: FilePath | None = _setting(None, "A file of further API keys.")
    admin_keys_file: FilePath | None = _setting(None, "A file of further admin keys.")
    metrics_keys_file: FilePath | None = _setting(None, "A file of further metrics keys.")
    no_auth: bool = _setting(False, "With no key, listen beyond loopback and serve any Host.")
    allowed_origins: str = _setting("", "Browser origins that may call, comma-separated, or *.")
    allowed_hosts: str = _setting("", "The Host names served besides loopback, comma-separated.")
    ssl_certfile: FilePath | None = _setting(None, "The TLS certificate chain.")
    ssl_keyfile: FilePath | None = _setting(None, "The TLS private key.")
    ssl_keyfile_password: SecretStr = _setting("", "The password of that key.")
    ssl_ca_certs: FilePath | None = _setting(None, "Require client certificates from these CAs.")

    access_log: bool = _setting(True, "Log a line for each request.")
    drain_delay: Annotated[int, Field(ge=0)] = _setting(
        0, "Seconds after SIGTERM in which requests are still accepted, though not ready."
    )
    shutdown_timeout: Count = _setting(70, "Seconds after that for requests to finish.")

    @model_validator(mode="before")
    @classmethod
    def _without_empty_values(cls, given: dict[str, Any]) -> dict[str, Any]:
        empty = {name for name, value in given.items() if value == ""}
        if missing := sorted(empty & _NEVER_EMPTY):
            raise ValueError(f"{missing[0]} is set, but empty; give it a value, or unset it")
        return {name: value for name, value in given.items() if name not in empty}

    @model_validator(mode="after")
    def _check_access(self) -> Self:
        keys = {role: set(self.keys(role)) for role in ROLES}
        for lesser, greater in combinations(ROLES, 2):
            if keys[lesser] & keys[greater]:
                raise ValueError(
                    f"a key is among both the {lesser} and the {greater} keys; keep it in one: "
                    f"{greater} keys may do all that {lesser} keys may"
                )
        if not (any(keys.values()) or self.no_auth or is_loopback(self.host)):
            raise ValueError(
                f"listening on {self.host} with no key would let anyone in: "
                f"set {PREFIX}API_KEYS or {PREFIX}ADMIN_KEYS, or pass --no-auth"
            )
        return self

    @field_validator("allowed_origins")
    @classmethod
    def _check_origins(cls, text: str) -> str:
        for origin in split_list(text):
            if origin not in ("*", "null") and not re.fullmatch(r"[\w+.-]+://[^/*]+/?", origin):
                raise ValueError(f"{origin} is no origin; write it as https://app.example.com")
        return text

    @model_validator(mode="after")
    def _check_device(self) -> Self:
        if self.device == "cuda" and self.workers > 1:
            raise ValueError("a server with a GPU has one worker; for more GPUs, run more servers")
        return self

    def keys(self, role: Role) -> list[str]:
        name, keys = f"{role}_keys", []
        if secret := getattr(self, name):
            keys += parse_api_keys(secret.get_secret_value(), name)
        if path := getattr(self, f"{name}_file"):
            # Bytes that are not UTF-8 do no harm in a comment, and are refused in a key.
            keys += parse_api_keys(
                path.read_text("utf-8", "surrogateescape"), f"{name}_file ({path})"
            )
        return keys

    @property
    def threads_per_worker(self) -> int:
        return self.threads or max(usable_cpus() // self.workers, 1)

    def limits(self) -> dict[str, Any]:
        """The limits in force, as `/v1/info` shows them."""
        others = ("queue_timeout", "upload_timeout", "min_upload_rate", "compute_timeout")
        names = (n for n in type(self).model_fields if n.startswith("max_") or n in others)
        return {name: getattr(self, name) + 0 for name in names}


def split_list(text: str) -> list[str]:
    """Split a setting at commas and white space."""
    return re.findall(r"[^,\s]+", text)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
