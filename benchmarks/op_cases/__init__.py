"""The ops' workloads. Each is built only when its turn comes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from measuring import Case

from . import elementwise, grouping, moving, ordering, reducing, reranking
from .racing import DTYPES, Draw

FAMILIES = elementwise.FAMILIES | reducing.FAMILIES | ordering.FAMILIES | moving.FAMILIES
FAMILIES |= grouping.FAMILIES | reranking.FAMILIES


def every_op(
    seed: int, least_mib: float, dtypes=DTYPES
) -> Iterator[tuple[str, Callable[[], Case]]]:
    """Each workload's title, and what builds it."""

    def build(family: str, label: str, dtype: str) -> Case:
        case = FAMILIES[family][label].build(Draw(f"{seed} {label}", dtype, least_mib))
        return replace(case, name=f"{label}, {case.name}", family=family)

    for family, workloads in FAMILIES.items():
        for label, workload in workloads.items():
            for dtype in (each for each in workload.dtypes if each in dtypes):
                yield f"{family}: {label}, {dtype}", partial(build, family, label, dtype)
