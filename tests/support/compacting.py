from math import inf


def compact(tw, name="t"):
    """Compact the table whether or not it is due."""
    store = tw._service.tables
    store._compactor._ensure_running(store.open(name), score=inf)
    store.wait_for_compactions()
