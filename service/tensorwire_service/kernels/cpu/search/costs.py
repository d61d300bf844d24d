"""What each way of reading a table costs, in bytes moved. The planner and the kernels share it."""

from ..simd.blocks import BLOCK

# So many int8 or float32 multiplications cost as much as a byte moved.
CODES_A_BYTE, _FLOATS_A_BYTE = 16, 4
# A result costs this much beside its row's bytes, and a row's header in the index has the second.
_RESULT_COST, _HEADER_BYTES = 4096, 16
# Fetching a row from anywhere costs this much beside its bytes, and scoring it beside its entries.
_FETCHING_COST, _SCORING_COST = 256, 256


def kept_rows_cost(width: int, item_bytes: int, rows: float, scores: float) -> float:
    """For reading so many rows of the table, and computing so many exact scores."""
    return max(
        rows * (width * item_bytes + _FETCHING_COST), scores * (1.25 * width + _SCORING_COST)
    )


def blocks_cost(
    width: int, item_bytes: int, is_quantized: bool, blocks: float, products: float
) -> float:
    """For reading so many blocks, and computing so many products of a block and a query."""
    if is_quantized:
        return BLOCK * (width + _HEADER_BYTES) * (blocks + products / CODES_A_BYTE)
    making = width * (item_bytes + 2)
    return BLOCK * (blocks * making + products * (width + BLOCK) / _FLOATS_A_BYTE)


def results_cost(width: int, item_bytes: int, results: int) -> float:
    return results * (_RESULT_COST + width * item_bytes)


def search_cost(
    rows: int, width: int, item_bytes: int, queries: int, k: int, is_quantized: bool = False
) -> float:
    """For a search that reads every block."""
    scanning = blocks_cost(width, item_bytes, is_quantized, rows / BLOCK, rows / BLOCK * queries)
    return scanning + results_cost(width, item_bytes, queries * k)
