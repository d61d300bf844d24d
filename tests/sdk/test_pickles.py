import pickle

from support.checks import DATA
from tensorwire import NotFoundError, column


def test_results_that_the_first_release_pickled_still_load():
    best, ids, table, failure = pickle.loads((DATA / "first-release.pickle").read_bytes())
    assert best.values.tolist() == [[1, 2], []]
    assert ids == column("items", "id")
    assert table.columns["id"].shape == (2,)
    assert (type(failure), failure.code) == (NotFoundError, "not_found")
