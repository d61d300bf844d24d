"""Changes single rows of a table's int8 copy."""

import numpy as np

from tensorwire._core.dtypes import Tensor

from ....resources.work import Work
from ..search.lanes import LANES
from ..search.quantizer import Screen, recode_blocks
from ..search.tiles import HEAD_BYTES
from ..simd.blocks import BLOCK, aligned

# A few megabytes of rows.
_ENTRIES_AT_ONCE = 1 << 20


def recode_rows(work: Work, table: Tensor, screen: Screen, rows: Tensor) -> None:
    """A row's part depends on no other row, so they are coded side by side and then moved."""
    count, block_bytes = max(_ENTRIES_AT_ONCE // table.shape[1], BLOCK), screen.blocks.shape[1]
    heads, steps = _by_row(screen.blocks)
    for start in range(0, len(rows), count):
        chosen = rows[start : start + count]
        numbers = np.arange(-(-len(chosen) // BLOCK))
        coded = aligned(len(numbers) * block_bytes, screen.blocks.dtype).reshape(-1, block_bytes)
        recode_blocks(work, table[chosen], Screen(screen.centre, coded), numbers)
        (block, row), (source, place) = divmod(chosen, BLOCK), divmod(np.arange(len(chosen)), BLOCK)
        new_heads, new_steps = _by_row(coded)
        heads[block, row // LANES, :, row % LANES] = new_heads[
            source, place // LANES, :, place % LANES
        ]
        steps[block, :, row] = new_steps[source, :, place]


def _by_row(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """Views of four bytes an entry: (block, strip, number, row) and (block, step, row)."""
    heads, steps = (part.view(np.uint32) for part in np.split(blocks, [HEAD_BYTES], axis=1))
    numbers = heads.shape[1] // BLOCK
    return (
        heads.reshape(len(blocks), BLOCK // LANES, numbers, LANES),
        steps.reshape(len(blocks), steps.shape[1] // BLOCK, BLOCK),
    )
