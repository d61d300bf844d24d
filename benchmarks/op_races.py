"""The sections that race ops against other libraries."""

import re
import sys
import timeit
from argparse import Namespace
from collections.abc import Callable, Iterable
from itertools import count
from statistics import median

import numpy as np

import report
from measuring import Case, Result, measure
from op_cases import every_op, headline
from op_cases.racing import tw
from tensorwire import pipeline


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


def ops(options: Namespace) -> str:
    results = _raced("ops", every_op(options.seed, 16), options)
    report.draw_chart(results)
    return report.families(results)


def mid_sized_ops(options: Namespace) -> str:
    results = []
    for mib in (1, 4):
        workloads = every_op(options.seed, mib, ["float32"])
        for result in _raced(f"ops_of_{mib}_mib", workloads, options, 3, 0.01):
            result.case.family = f"{mib} to {2 * mib} MiB"
            results.append(result)
    return report.families(results, "inputs of")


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
    times = (median(timeit.repeat(call, number=1000, repeat=9)) for call in calls.values())
    return report.table(["", *calls], [["µs", *(f"{1000 * each:.0f}" for each in times)]])


def patterns(options: Namespace) -> str:
    return report.families(_raced("patterns", headline.patterns(options.seed), options), "data")
