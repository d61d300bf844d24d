"""Estimates what a filter leaves of a scan's cost. This decides only where a search runs."""

import numpy as np

from tensorwire._core.dtypes import Tensor

from ..kernels.cpu.search.costs import blocks_cost, kept_rows_cost
from ..kernels.cpu.search.filters import SEED
from ..kernels.cpu.search.tiles import GROUP
from ..kernels.cpu.simd.blocks import BLOCK

# The sample has about so many blocks of each of so many queries.
_BLOCKS, _QUERIES = 128, 32


def share_of_scan(table: Tensor, where: Tensor | None, count: int) -> float:
    """The cost of the cheapest way for `count` queries, over that of reading the whole index."""
    (rows, width), size = table.shape, table.itemsize
    if where is None or rows < BLOCK or not count:
        return 1
    masks, blocks = np.atleast_2d(where), rows // BLOCK
    masks = masks[:: len(masks) // _QUERIES + 1] if masks.strides[0] else masks[:1]
    # The sample starts at random, so that no filter can be made to hide from it.
    step = blocks // _BLOCKS + 1
    sample = masks[:, : blocks * BLOCK].reshape(len(masks), blocks, BLOCK)[:, SEED % step :: step]
    flags = sample.ravel()
    words = np.packbits(flags).view(np.uint64)  # Each holds one block.
    kept, wanted = (int(np.count_nonzero(each)) / len(words) for each in (flags, words))
    # These are the costs of an average block, which is multiplied by a few queries at once.
    masks_in_use = count if len(masks) > 1 else 1
    by_rows = kept_rows_cost(width, size, kept * masks_in_use, kept * count)
    read, multiplied = (min(wanted * min(masks_in_use, each), 1) for each in (count, GROUP))
    by_blocks = blocks_cost(width, size, True, read, multiplied * count)
    return min(by_rows, by_blocks) / blocks_cost(width, size, True, 1, count)
