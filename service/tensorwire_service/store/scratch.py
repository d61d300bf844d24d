"""Working memory in a file of the data folder, whose pages the system can take back."""

import numpy as np

from tensorwire._core.dtypes import Tensor

from .folder import DataFolder
from .index_file import allocate
from .mapping import mapped


def scratch_bytes(folder: DataFolder, nbytes: int) -> Tensor:
    """Zeros. The file has no name, and goes with the last view of them."""
    with folder.spool() as file:
        folder.retry_if_full(lambda: allocate(file, folder.root, nbytes))
        return np.frombuffer(mapped(file, writable=True), np.uint8)
