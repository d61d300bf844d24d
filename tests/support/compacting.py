import pytest

from tensorwire_service.store import compaction


def compact(tw, name="t"):
    """Whether or not it is due."""
    store = tw._service.tables
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compaction, "compaction_score", lambda *_: 1)
        store._compactor.consider(store.open(name), 0)
        store.wait_for_compactions()
