"""Reads attributes such as `k={"ref": "size_1"}` when their step is about to run."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tensorwire._core.errors import about, invalid_attribute
from tensorwire._core.nulls import Nullable
from tensorwire._core.values import describe, entries

from ..kernels.drivers import on_host
from ..ops.framework.text import holds_text
from ..ops.framework.times import holds_times
from .program import MAX_ATTRIBUTE_ITEMS, Reference, Source, Step


def resolved(step: Step, fetch: Callable[[Source], Any]) -> Step:
    """The step with each reference replaced by its value, and with its attributes checked."""

    def read(name: str, given: Any, max_rank: int = 1) -> Any:
        if isinstance(given, list):
            return [read(name, each, 0) for each in given] if max_rank else given
        return _as_json(name, fetch(given.source), max_rank) if type(given) is Reference else given

    with about(step.title):
        given = {name: read(name, each) for name, each in step.attributes.items()}
        return replace(step, attributes=step.op.attributes.checked(given))


def _as_json(name: str, value: Any, max_rank: int) -> Any:
    if isinstance(value, int | float):
        return value
    if isinstance(value, Nullable):
        if entries(value).size <= MAX_ATTRIBUTE_ITEMS and np.any(value.nulls):
            raise invalid_attribute(f"{name} refers to a null; replace it with fill_null")
        value = value.value
    if (
        holds_text(value)
        or holds_times(value)
        or value.ndim > max_rank
        or value.size > MAX_ATTRIBUTE_ITEMS
    ):
        subject = name if max_rank else f"an item of {name}"
        vector = f", or a vector of at most {MAX_ATTRIBUTE_ITEMS:,}" * max_rank
        raise invalid_attribute(f"{subject} refers to {describe(value)}; give a number{vector}")
    return np.asarray(on_host(value)).tolist()
