"""A store of documents' chunks, with tenants, dates and tags."""

import zlib
from datetime import UTC, datetime

import numpy as np

from tensorwire import Client, column, ops, pipeline

WIDTH = 256
tenant_of, document_of, added, tags, text, vectors = (
    column("chunks", name) for name in ("tenant", "document", "added", "tags", "text", "embedding")
)


@pipeline
def find_chunks(query, *, tenant, since=None, wanted=None, k=3):
    """A parameter that is left out does not narrow the search, except the tenant."""
    is_recent = since.is_null() | (added >= since)
    is_tagged = wanted.is_null() | np.isin(tags, wanted).any(axis=1)
    best = ops.search(query, vectors, where=(tenant_of == tenant) & is_recent & is_tagged, k=k)
    return {"document": document_of[best.indices], "text": text[best.indices]}


def embedded(words: str) -> np.ndarray:
    """This stands for a model: texts that share words get similar vectors."""
    slots = [zlib.crc32(word.encode()) % WIDTH for word in words.lower().split()]
    counts = np.bincount(slots, minlength=WIDTH).astype(np.float32)
    return counts / np.linalg.norm(counts)


def create(tw: Client) -> None:
    """The other columns take their types from the first rows."""
    names = ("id", "tenant", "document", "place", "added", "author", "text")
    empty = {name: [] for name in (*names, "tags")}
    data = empty | {"embedding": np.empty((0, WIDTH), np.float32)}
    tw.tables.put("chunks", data, key="id", ragged=["tags"], dtypes={"id": "string"})
    tw.pipelines.put("find_chunks", find_chunks)


def save(tw: Client, tenant: str, document: str, chunks: list[str], **about: object) -> None:
    """Add a document or a new version of it, whose surplus chunks are then removed."""
    shared = {"tenant": tenant, "document": document, "author": None, "tags": []}
    shared |= {"added": datetime.now(UTC), **about}
    records = [
        {"id": f"{tenant}/{document}#{n}", "place": n, "text": each, "embedding": embedded(each)}
        for n, each in enumerate(chunks)
    ]
    tw.tables.upsert("chunks", [record | shared for record in records])
    remove(tw, tenant, document, first=len(chunks))


def remove(tw: Client, tenant: str, document: str, first: int = 0) -> int | None:
    """One write removes all of the chunks. Users' text goes in `params`, which is never parsed."""
    where = "tenant == t and document == d and place >= first"
    params = {"t": tenant, "d": document, "first": first}
    return tw.tables.delete_rows("chunks", where=where, params=params).deleted


def find(tw: Client, tenant: str, question: str, **filters: object) -> list[tuple[str, str]]:
    found = tw.run("find_chunks", query=embedded(question)[None], tenant=tenant, **filters)
    return list(zip(found["document"].tolist()[0], found["text"].tolist()[0], strict=True))


if __name__ == "__main__":
    tw = Client()
    create(tw)
    leave = ["staff get thirty days of leave", "unused leave ends in March"]
    save(tw, "acme", "leave", leave, tags=["hr"], added=datetime(2024, 5, 1, tzinfo=UTC))
    save(tw, "acme", "travel", ["book travel ten days ahead"], tags=["hr", "money"], author="Ann")
    save(tw, "globex", "leave", ["staff get twenty days of leave"], tags=["hr"])

    print(find(tw, "acme", "days of leave", k=1))
    print(find(tw, "acme", "days of leave", since="2025-01-01T00:00Z", wanted=["money"]))
    print("Removed", remove(tw, "acme", "leave"), "chunks")
    tw.tables.delete("chunks")
