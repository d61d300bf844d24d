"""The search on a GPU. It gives the CPU's answer, from the CPU's quantized index and bounds.

`scan` multiplies the index with the queries on tensor cores, and lists the rows whose upper bound
reaches their query's threshold. `narrow` raises that threshold from the listed rows' lower bounds.
The two run on ever larger samples of the table, and last on all of it. Then `score` computes the
exact keys of the few rows that are left, and `rank` writes the best in order.
"""

from ..runtime import compute_capability
from .passes import scan
from .ptx import LEAST_CAPABILITY
from .queries import Search
from .selection import MOST_RESULTS

__all__ = ["MOST_RESULTS", "Search", "has_tensor_cores", "scan"]


def has_tensor_cores() -> bool:
    """Whether this card can scan."""
    return compute_capability() >= LEAST_CAPABILITY
