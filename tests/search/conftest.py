import pytest

from support.searching import TINY_THRESHOLDS


@pytest.fixture
def tiny(local, monkeypatch):
    for module, name, value in TINY_THRESHOLDS:
        monkeypatch.setattr(module, name, value)
    return local
