import pytest

from support.searching import TINY_THRESHOLDS


@pytest.fixture
def tiny(local, tune):
    tune(**TINY_THRESHOLDS)
    return local
