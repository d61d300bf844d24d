"""The sections that race ops against other libraries."""

import re
import sys
import timeit
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import count
from math import inf
from statistics import median
from unittest.mock import patch

import numpy as np

import report
from measuring import Case, Result, measure
from op_cases import every_op, headline
from op_cases.racing import tw
from tensorwire import pipeline
from tensorwire_service.engine.prepared import CACHE
from tensorwire_service.resources.tuning import TUNING


def _raced(
    section: str,
    workloads: Iterable[tuple[str, Callable[[], Case]]],
    options: Namespace,
    rounds: int = 3,
    seconds_a_turn: float = 0.02,
) -> list[Result]:
    results = []
    for title, build in workloads:
        if re.search(options.only, title):
            result = measure(build(), rounds, seconds_a_turn, lead=3)
            result.case.calls = {}  # They hold the inputs.
            results.append(result)
            print(report.line(result), file=sys.stderr, flush=True)
    if not results:
        raise SystemExit(f"No workload of {section} matches {options.only}")
    report.save_rows(section, results)
    return results


@contextmanager
def _without_graphs() -> Iterator[None]:
    CACHE.clear()
    with patch.object(TUNING, "calls_before_capture", inf):
        yield


def ops(options: Namespace) -> str:
    results = _raced("ops", every_op(options.seed, 16), options)
    report.draw_chart(results)
    return report.families(results)


def mid_sized_ops(options: Namespace) -> str:
    results = []
    for mib, is_replayed in ((1, True), (4, True), (1, False)):
        workloads, name = every_op(options.seed, mib, ["float32"]), f"ops_of_{mib}_mib"
        with nullcontext() if is_replayed else _without_graphs():
            raced = _raced(name if is_replayed else f"new_{name}", workloads, options, 3, 0.01)
        for result in raced:
            result.case.family = f"{mib} to {2 * mib} MiB{'' if is_replayed else ', with no graph'}"
        results += raced
    return report.families(results, "inputs of", has_total=False)


def headline_ops(options: Namespace) -> str:
    results = _raced("headline_ops", headline.headline(options.seed), options, 7, 0.1)
    return f"{report.ratios(results)}\n\nTheir geometric mean is {report.mean(results):.2f}x."


def tiny_calls(_: Namespace) -> str:
    x, rows = np.random.default_rng(0).standard_normal((8, 128), np.float32), np.arange(4)
    calls = {
        "argmax": lambda: tw.argmax(x, axis=1),
        "topk k=5": lambda: tw.topk(x, k=5),
        "sum": lambda: tw.sum(x, axis=1),
        "add": lambda: tw.add(x, x),
        "gather": lambda: tw.gather(x, rows),
        "sort": lambda: tw.sort(x),
    }
    one_step = pipeline(lambda x: x.argmax(axis=1))
    three_steps = pipeline(lambda x, *, a: (x + a).sum(axis=1).argmax())
    numbers = (1 / each for each in count(1))
    calls["argmax, as a plan"] = lambda: tw.run(one_step, x=x)
    calls["add, sum, argmax, with a new parameter"] = lambda: tw.run(
        three_steps, x=x, a=next(numbers)
    )

    def row(title: str) -> list[str]:
        times = (median(timeit.repeat(call, number=1000, repeat=9)) for call in calls.values())
        return [title, *(f"{1000 * each:.0f}" for each in times)]

    repeated = row("repeated")
    with _without_graphs():
        return report.table(["µs", *calls], [repeated, row("with no graph")])


def patterns(options: Namespace) -> str:
    return report.families(_raced("patterns", headline.patterns(options.seed), options), "data")
