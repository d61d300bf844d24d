"""Results as Markdown tables and a chart."""

import platform
import re
import shutil
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

import matplotlib.pyplot as plt

from measuring import THREADS, US, Result

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs/performance.md"
CHART = ROOT / "build/speed.svg"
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
    return f"**{text}**" if result.ratio < (result.case.target or 1) else text


def ratios(results: list[Result], bandwidth: float | None = None) -> str:
    columns = {
        "workload": lambda r: r.case.name,
        "tensorwire, ms": lambda r: _ms(r.seconds[US]),
        "fastest peer, ms": lambda r: f"{r.fastest_peer} {_ms(r.seconds[r.fastest_peer])}",
        "ratio": _ratio,
    }
    if any(result.case.target for result in results):
        columns["target"] = lambda r: f"{r.case.target}x"
    if bandwidth:
        share = f"share of {bandwidth / 1e9:.1f} GB/s"
        columns[share] = lambda r: f"{r.case.nbytes / r.seconds[US] / bandwidth:.0%}"
    return table(list(columns), ([cell(result) for cell in columns.values()] for result in results))


def by_dtype(results: list[Result]) -> str:
    cells = {(r.case.name, r.case.group): f"{_ratio(r)}, {_ms(r.seconds[US])} ms" for r in results}
    names, dtypes = (list(dict.fromkeys(each)) for each in zip(*cells, strict=True))
    return table(["op", *dtypes], ([n, *(cells.get((n, d), "") for d in dtypes)] for n in names))


def draw_chart(results: list[Result]) -> None:
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}
    figure, axes = plt.subplots(figsize=(9, 3.6), layout="constrained")
    bars = axes.barh([r.case.name for r in results], [r.ratio for r in results], color="#2a6fb0")
    axes.bar_label(bars, [f"{r.ratio:.1f}x {r.fastest_peer}" for r in results], padding=3)
    axes.axvline(1, color="#888888", linewidth=1)
    axes.invert_yaxis()
    axes.margins(x=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(f"speed over the fastest peer (float32, {THREADS} threads each)")
    CHART.parent.mkdir(exist_ok=True)
    figure.savefig(CHART, metadata={"Date": None, "Creator": None})


def _machine() -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    return (
        f"{cpu[1] if cpu else platform.machine()}; Python {platform.python_version()}; {libraries}."
    )


def publish(section: str, text: str) -> None:
    """Replace what stands between <!-- section --> and the next <!-- end -->."""
    page = PAGE.read_text()
    for name, new in ((section, text), ("machine", _machine())):
        start = page.index(f"<!-- {name} -->\n") + len(f"<!-- {name} -->\n")
        page = f"{page[:start]}{new}\n{page[page.index('<!-- end -->', start) :]}"
    PAGE.write_text(page)
    if section == "targets":
        shutil.copy(CHART, PAGE.with_name(CHART.name))
