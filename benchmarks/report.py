"""Results as Markdown tables and charts."""

import csv
import json
import platform
import re
import shutil
import statistics
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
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
_COLOURS = ("#2a6fb0", "#555555", "#d9822b", "#b0412a", "#3d8f5f")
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


def grid(corner: str, cells: dict[tuple[str, str], str]) -> str:
    """A table of cells that are keyed by their row and column."""
    names, columns = (list(dict.fromkeys(each)) for each in zip(*cells, strict=True))
    rows = ([name, *(cells.get((name, each), "") for each in columns)] for name in names)
    return table([corner, *columns], rows)


def cell(ratio: float, target: float, seconds: float | None = None) -> str:
    text = f"{ratio:.2f}x" if ratio >= target else f"**{ratio:.2f}x**"
    return text if seconds is None else f"{text}, {_ms(seconds)} ms"


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:.3g}" if seconds < 1 else f"{seconds * 1000:,.0f}"


def _ratio(result: Result) -> str:
    return cell(result.ratio, result.case.target or LEVEL)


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
    return table(list(columns), ([each(result) for each in columns.values()] for result in results))


def _by_family(results: list[Result]) -> dict[str, list[Result]]:
    grouped: dict[str, list[Result]] = {}
    for result in results:
        grouped.setdefault(result.case.family, []).append(result)
    return grouped


def families(results: list[Result], heading: str = "family", has_total: bool = True) -> str:
    rows = []
    for name, members in _by_family(results).items():
        worst = min(members, key=lambda result: result.ratio)
        place = f"{_ratio(worst)} {worst.fastest_peer}: {worst.case.name}"
        rows.append([name, *_summary(members), place])
    if has_total:
        rows.append(["**All**", *_summary(results), ""])
    return table([heading, "workloads", f"under {LEVEL}x", "mean", "worst"], rows)


def _summary(results: list[Result]) -> list[str]:
    losses = sum(result.ratio < LEVEL for result in results)
    return [str(len(results)), str(losses), f"{mean(results):.2f}x"]


@contextmanager
def _chart(name: str) -> Iterator[plt.Axes]:
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}
    figure, axes = plt.subplots(figsize=(9, 4.2), layout="constrained")
    axes.spines[["top", "right"]].set_visible(False)
    yield axes
    BUILD.mkdir(parents=True, exist_ok=True)
    figure.savefig(BUILD / f"{name}.svg", metadata={"Date": None, "Creator": None})


def draw_shares(points: dict[str, list[tuple[float, float, float]]], title: str) -> None:
    """Each rival has points of a filter's share, the seconds of a search, and its recall."""
    with _chart("search") as axes:
        for (name, line), colour in zip(points.items(), _COLOURS, strict=False):
            shares, times = (
                [factor * each[i] for each in line] for i, factor in enumerate((100, 1000))
            )
            style = "o-" if min(recall for *_, recall in line) > 0.999 else "o--"
            width, label = 2.5 if name == US else 1.2, name.replace("`", "")
            axes.plot(
                shares, times, style, color=colour, linewidth=width, markersize=4, label=label
            )
            for x, y, (*_, recall) in zip(shares, times, line, strict=True):
                if recall < 1:
                    axes.annotate(f"{recall:.3f}", (x, 1.12 * y), ha="center", color=colour)
        axes.set(xscale="log", yscale="log", title=title, ylabel="ms; lower is better")
        axes.set_xlabel("share of the rows that the filter keeps; a number is a recall under 1")
        axes.xaxis.set_major_formatter("{x:g}%")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))


def draw_chart(results: list[Result]) -> None:
    with _chart("speed") as axes:
        _draw_families(axes, results)


def _draw_families(axes: plt.Axes, results: list[Result]) -> None:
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
    axes.set_xlabel(
        f"speed over the fastest peer: worst, mean and best ({THREADS} threads allowed)"
    )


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
