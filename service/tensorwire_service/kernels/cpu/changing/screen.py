"""Changes single rows of a table's int8 copy."""

import numpy as np

from tensorwire._core.dtypes import Tensor

from ....resources.work import Work
from ..search.lanes import LANES
from ..search.quantizer import QuantizedIndex, encode_blocks
from ..search.tiles import HEADER_BYTES
from ..simd.blocks import BLOCK, aligned

# A few megabytes of rows.
_ENTRIES_AT_ONCE = 1 << 20


def encode_rows(work: Work, table: Tensor, index: QuantizedIndex, rows: Tensor) -> None:
    """A row's part depends on no other row, so they are coded side by side and then moved."""
    count, block_bytes = max(_ENTRIES_AT_ONCE // table.shape[1], BLOCK), index.blocks.shape[1]
    headers, steps = _by_row(index.blocks)
    for start in range(0, len(rows), count):
        chosen = rows[start : start + count]
        numbers = np.arange(-(-len(chosen) // BLOCK))
        coded = aligned(len(numbers) * block_bytes, index.blocks.dtype).reshape(-1, block_bytes)
        encode_blocks(work, table[chosen], QuantizedIndex(index.centre, coded), numbers)
        (block, row), (source, place) = divmod(chosen, BLOCK), divmod(np.arange(len(chosen)), BLOCK)
        new_headers, new_steps = _by_row(coded)
        headers[block, row // LANES, :, row % LANES] = new_headers[
            source, place // LANES, :, place % LANES
        ]
        steps[block, :, row] = new_steps[source, :, place]


def _by_row(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """Views of four bytes an entry: (block, strip, number, row) and (block, step, row)."""
    headers, steps = (part.view(np.uint32) for part in np.split(blocks, [HEADER_BYTES], axis=1))
    numbers = headers.shape[1] // BLOCK
    return (
        headers.reshape(len(blocks), BLOCK // LANES, numbers, LANES),
        steps.reshape(len(blocks), steps.shape[1] // BLOCK, BLOCK),
    )
