"""The formats that the SDK speaks. The service reads and writes them with the same code."""

from typing import TypeAlias

# An encoded message, in pieces that are often views of the tensors themselves.
Chunks: TypeAlias = list[bytes | memoryview]
# The metadata with which an upload says why the SDK has left a column out.
SKIPPED = "tensorwire.skipped"
