"""Results as Markdown tables and a chart."""

import csv
import json
import platform
import re
import shutil
import statistics
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

import matplotlib.pyplot as plt

from measuring import THREADS, US, Result
from tensorwire import __version__

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs/performance.md"
MACHINES = ROOT / "docs/results/machines.json"
BUILD = ROOT / "build/bench"
_VECTORS = {"avx512_vnni": "AVX-512 VNNI", "avx512f": "AVX-512", "avx2": "AVX2"}
# From this ratio up, we count as level with a peer.
LEVEL = 0.9
_LIBRARIES = [
    "numba",
    "numpy",
    "torch",
    "onnxruntime",
    "faiss-cpu",
    "lancedb",
    "pyarrow",
    "fastapi",
]


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:.3g}" if seconds < 1 else f"{seconds * 1000:,.0f}"


def _ratio(result: Result) -> str:
    text = f"{result.ratio:.2f}x"
    return f"**{text}**" if result.ratio < (result.case.target or LEVEL) else text


def mean(results: Iterable[Result]) -> float:
    return statistics.geometric_mean(result.ratio for result in results)


def line(result: Result) -> str:
    times = ", ".join(f"{name} {_ms(seconds)}" for name, seconds in result.seconds.items())
    return f"{result.ratio:5.2f}x  {result.case.name}: {times} ms"


def ratios(results: list[Result]) -> str:
    columns = {
        "workload": lambda r: r.case.name,
        "tensorwire, ms": lambda r: _ms(r.seconds[US]),
        "fastest peer, ms": lambda r: f"{r.fastest_peer} {_ms(r.seconds[r.fastest_peer])}",
        "ratio": _ratio,
    }
    if any(result.case.target for result in results):
        columns["target"] = lambda r: f"{r.case.target}x"
    return table(list(columns), ([cell(result) for cell in columns.values()] for result in results))


def _by_family(results: list[Result]) -> dict[str, list[Result]]:
    grouped: dict[str, list[Result]] = {}
    for result in results:
        grouped.setdefault(result.case.family, []).append(result)
    return grouped


def families(results: list[Result], heading: str = "family") -> str:
    rows = []
    for name, members in _by_family(results).items():
        worst = min(members, key=lambda result: result.ratio)
        place = f"{_ratio(worst)} {worst.fastest_peer}: {worst.case.name}"
        rows.append([name, *_summary(members), place])
    rows.append(["**All**", *_summary(results), ""])
    return table([heading, "workloads", f"under {LEVEL}x", "mean", "worst"], rows)


def _summary(results: list[Result]) -> list[str]:
    losses = sum(result.ratio < LEVEL for result in results)
    return [str(len(results)), str(losses), f"{mean(results):.2f}x"]


def draw_chart(results: list[Result]) -> None:
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}
    figure, axes = plt.subplots(figsize=(9, 4.2), layout="constrained")
    grouped = sorted(_by_family(results).items(), key=lambda each: mean(each[1]))
    for place, (_, members) in enumerate(grouped):
        spread = [result.ratio for result in members]
        axes.plot([min(spread), max(spread)], [place] * 2, color="#a9c4e0", linewidth=5)
        axes.plot(mean(members), place, "o", color="#2a6fb0")
        axes.annotate(f"{mean(members):.1f}x", (mean(members), place + 0.25), ha="center")
    axes.set_yticks(range(len(grouped)), [name for name, _ in grouped])
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="#888888", linewidth=1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(
        f"speed over the fastest peer: worst, mean and best ({THREADS} threads allowed)"
    )
    BUILD.mkdir(exist_ok=True)
    figure.savefig(BUILD / "speed.svg", metadata={"Date": None, "Creator": None})


def save_rows(section: str, results: list[Result]) -> None:
    rivals = list(dict.fromkeys(name for result in results for name in result.seconds))
    (BUILD / "results").mkdir(parents=True, exist_ok=True)
    with (BUILD / f"results/{section}.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["family", "workload", "ratio", *(f"{name}, ms" for name in rivals)])
        for result in results:
            seconds = map(result.seconds.get, rivals)
            times = [each and f"{each * 1000:.4g}" for each in seconds]
            writer.writerow([result.case.family, result.case.name, f"{result.ratio:.2f}", *times])


def _machine() -> str:
    about = Path("/proc/cpuinfo").read_text()
    cpu = re.search(r"model name\s*: (.*)", about)
    vectors = next(
        (f" with {name}" for flag, name in _VECTORS.items() if flag in about.split()), ""
    )
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    processor = f"{cpu[1] if cpu else platform.machine()}{vectors}"
    return (
        f"tensorwire {__version__} on {processor}; Python {platform.python_version()}; {libraries}"
    )


def _machines(section: str) -> str:
    """Notes where this section ran, and gives that for all of them."""
    machines = json.loads(MACHINES.read_text()) | {section: _machine()}
    MACHINES.write_text(json.dumps(machines, indent=2) + "\n")
    sections: dict[str, list[str]] = {}
    for name, machine in machines.items():
        sections.setdefault(machine, []).append(f"`{name}`")
    return table(["machine", "sections"], ([m, ", ".join(s)] for m, s in sections.items()))


def publish(section: str, text: str) -> None:
    """Replace what stands between <!-- section --> and <!-- end -->, and copy the files."""
    page = PAGE.read_text()
    for name, new in ((section, text), ("machine", _machines(section))):
        start = page.index(f"<!-- {name} -->\n") + len(f"<!-- {name} -->\n")
        page = f"{page[:start]}{new}\n{page[page.index('<!-- end -->', start) :]}"
    PAGE.write_text(page)
    if BUILD.exists():
        shutil.copytree(BUILD, PAGE.parent, dirs_exist_ok=True)
