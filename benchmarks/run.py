"""`make bench`: measures us against the peers, and with --write puts the tables in the docs."""

import argparse
import shutil
import tempfile
from pathlib import Path

import processes
import report
import wire
from clients import async_round_trips, calls_at_once
from measuring import measure
from op_races import headline_ops, mid_sized_ops, ops, patterns, tiny_calls
from op_shares import serial_shares
from search import search_flat, search_options, search_served, search_worst
from search_filters import search_filters, search_shares
from text_columns import text_columns
from writes import writes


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


OP_SECTIONS = (ops, mid_sized_ops, tiny_calls, headline_ops, serial_shares, patterns)
SECTIONS = {
    f.__name__: f
    for f in (
        *OP_SECTIONS,
        search_shares,
        search_filters,
        search_flat,
        search_options,
        search_served,
        search_worst,
        round_trips,
        async_round_trips,
        calls_at_once,
        serving,
        tables,
        writes,
        text_columns,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    parser.add_argument("--seed", type=int, default=0, help="draws the ops' sizes and data")
    parser.add_argument("--only", default="", help="a regular expression for the ops to race")
    options = parser.parse_args()
    if options.write and options.only:
        parser.error("--write needs whole sections, so it cannot go with --only")
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}")
    shutil.rmtree(report.BUILD, ignore_errors=True)
    for name in options.sections or SECTIONS:
        section = SECTIONS[name]
        text = section(options) if section in OP_SECTIONS else section()
        print(f"\n{name}\n\n{text}", flush=True)
        if options.write:
            report.publish(name, text)
