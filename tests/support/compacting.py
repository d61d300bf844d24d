import pytest

from tensorwire_service.store.maintenance import compactor


def compact(tw, name="t"):
    """Whether or not it is due."""
    store = tw._service.tables
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compactor, "compaction_score", lambda *_: 1)
        store._compactor.consider(store.open(name), 0)
        store.wait_for_compactions()
