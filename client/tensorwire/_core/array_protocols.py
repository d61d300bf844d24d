"""What a type checker takes for an array of another library."""

from typing import Any, Protocol


class SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...


class SupportsArray(Protocol):
    def __array__(self) -> Any: ...


class SupportsArrow(Protocol):
    def __arrow_c_stream__(self) -> Any: ...
