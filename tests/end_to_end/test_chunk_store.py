"""The example of a chunk store."""

from datetime import UTC, datetime

from chunk_store import create, find, remove, save


def test_tenants_dates_tags_and_removing_a_document(either):
    def found(tenant="acme", **filters):
        return sorted(text for _, text in find(either, tenant, "days of leave", k=9, **filters))

    create(either)
    assert (found(), remove(either, "acme", "leave")) == ([], 0)
    old = datetime(2024, 5, 1, tzinfo=UTC)
    save(either, "acme", "leave", ["a days", "b leave", "c"], added=old)
    save(either, "acme", 'x" or True', ["d days"], tags=["hr", "money"], author="Ann")
    save(either, "globex", "leave", ["e days of leave"], tags=["hr"])
    assert (found(), found("globex")) == (["a days", "b leave", "c", "d days"], ["e days of leave"])
    assert found(since="2025-01-01T00:00Z") == found(wanted=["hr"]) == ["d days"]
    assert found(None) == found(wanted=[]) == []
    assert len(either.tables.download("chunks", where="author is None")["id"]) == 4
    save(either, "acme", "leave", ["f leave", "g"])
    assert found() == ["d days", "f leave", "g"]
    assert (remove(either, "acme", "leave"), found()) == (2, ["d days"])
    assert (remove(either, "acme", 'x" or True'), found()) == (1, [])
    assert found("globex") == ["e days of leave"]
    either.tables.delete("chunks")
