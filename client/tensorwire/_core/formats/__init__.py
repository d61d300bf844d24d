"""The formats that the SDK speaks. The service reads and writes them with the same code."""

from typing import TypeAlias

# An encoded message comes in pieces, which are often views of the tensors themselves.
Chunks: TypeAlias = list[bytes | memoryview]
# Under this metadata key, an upload says why the SDK left a column out.
SKIPPED = "tensorwire.skipped"
