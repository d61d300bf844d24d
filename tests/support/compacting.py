from math import inf


def compact(tw, name="t"):
    """Compact the table whether or not it is due."""
    store = tw._service.tables
    store._compactor.start(store.open(name).generation, score=inf)
    store.wait_for_compactions()
