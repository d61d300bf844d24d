"""What ops are for, by which they are listed. A file of ops says so once, as its `PURPOSE`."""

import inspect
from enum import StrEnum


class Purpose(StrEnum):
    """In the order in which they are listed."""

    RANKING = "Ranking and search"
    INDEXING = "Indexing and lookup"
    SEQUENCES = "Sequences"
    REDUCING = "Reductions"
    ALONG_AN_AXIS = "Maths along an axis"
    MATHS = "Maths"
    LOGIC = "Comparisons and logic"
    SHAPES = "Shapes and dtypes"
    OTHER = "Other"


def declared_purpose() -> Purpose:
    """That of the file being imported, which may declare its ops through a helper."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    purpose: Purpose = frame.f_globals.get("PURPOSE", Purpose.OTHER) if frame else Purpose.OTHER
    return purpose
