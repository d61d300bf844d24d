"""`make bench`: measures us against the peers, and with --write puts the tables in the docs."""

import argparse
import tempfile
from pathlib import Path

import op_cases
import processes
import report
import wire
from clients import async_round_trips, calls_at_once
from measuring import measure, memory_bandwidth
from search import search_filters, search_flat, search_indexes, search_served, search_worst
from text_columns import text_columns
from writes import writes


def targets() -> str:
    results = [measure(make(), 9, 0.1) for make in op_cases.TARGETS]
    report.draw_chart(results)
    return report.ratios(results, memory_bandwidth())


def variations() -> str:
    return report.ratios([measure(make(), 5) for make in op_cases.variations()], memory_bandwidth())


def other_ops() -> str:
    cases = (
        make() for dtype in ("float32", "float16", "int64") for make in op_cases.other_ops(dtype)
    )
    return report.by_dtype([measure(case, 5) for case in cases])


def round_trips() -> str:
    with wire.server() as ours, processes.peer("flight") as theirs:
        return report.ratios([measure(case, 9, 0.1) for case in wire.round_trips(ours, theirs)])


def serving() -> str:
    with wire.server() as ours, tempfile.TemporaryDirectory() as folder:
        rows = [*wire.request_rate(ours, Path(folder)), *wire.tail_latency(ours)]
        rows += [*wire.transfer_memory(ours), *wire.start_up()]
    return report.table(["measure", "result", "target"], rows)


def tables() -> str:
    with wire.server() as ours, tempfile.TemporaryDirectory() as folder:
        return report.table(["measure", "result", "target"], wire.table_memory(ours, Path(folder)))


SECTIONS = {
    f.__name__: f
    for f in (
        targets,
        search_flat,
        search_indexes,
        search_filters,
        search_served,
        search_worst,
        round_trips,
        async_round_trips,
        calls_at_once,
        serving,
        tables,
        writes,
        text_columns,
        other_ops,
        variations,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}")
    for name in options.sections or SECTIONS:
        text = SECTIONS[name]()
        print(f"\n{name}\n\n{text}", flush=True)
        if options.write:
            report.publish(name, text)
