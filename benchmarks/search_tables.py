"""The tables and queries that search is measured on."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open

from measuring import THREADS
from tensorwire import Column, column
from tensorwire_service import Embedded

MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
K = 10
rng = np.random.default_rng(0)


@cache
def real() -> np.ndarray:
    """The model's word embeddings, (250037, 384), normalised."""
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "numpy") as weights:
        table = weights.get_tensor("embeddings.word_embeddings.weight")
    return table / np.linalg.norm(table, axis=1, keepdims=True)


def random(rows: int, width: int) -> np.ndarray:
    return rng.standard_normal((rows, width), np.float32)


def queries_for(table: np.ndarray, count: int) -> np.ndarray:
    """Each is the mean of five rows, as a user's vector might be."""
    return table[rng.integers(0, len(table), (count, 5))].mean(axis=1)


def defeating() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Tables whose scores the int8 copy cannot tell apart, each with 32 queries."""
    noise, queries = random(125_000, 384), random(32, 384)
    yield "near copies of one row", noise[0] + 1e-4 * noise, queries
    yield "near copies of two rows", noise[rng.integers(0, 2, len(noise))] + 1e-4 * noise, queries
    yield "one row throughout", np.tile(noise[0], (len(noise), 1)), queries
    weights = np.ones(384, np.float32)
    weights[0] = 1e4
    yield "one huge coordinate, which the queries ignore", noise * weights, queries / weights**2
    alike = queries[0] + 0.1 * queries
    yield "sorted, with the best rows last", noise[np.argsort(noise @ queries[0])], alike
    yield "half the rows NaN", np.where(noise[:, :1] > 0, np.float32("nan"), noise), queries
    yield "entries near 1e-20", noise * np.float32(1e-20), queries
    yield "entries near 1e-30", noise * np.float32(1e-30), queries


@contextmanager
def service() -> Iterator[tuple[Embedded, Callable[..., Column]]]:
    """With a function that stores a table and other columns, and waits for its int8 copy."""
    with tempfile.TemporaryDirectory() as folder, Embedded(folder, threads=THREADS) as tw:

        def store(table: np.ndarray, **others: np.ndarray) -> Column:
            tw.tables.put("items", {"embedding": table, **others})
            tw.search(table[0], column("items", "embedding"), k=K)
            tw._service.tables.wait_for_indexes()
            return column("items", "embedding")

        yield tw, store
