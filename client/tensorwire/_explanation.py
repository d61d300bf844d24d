"""What `explain` gives, and the table that shows it."""

from collections.abc import Mapping
from typing import Any

from ._core.errors import label
from ._core.origins import Origin

_OUTPUTS_SHOWN = 3
_NUMERIC_HEADINGS = ("ms", "bytes")


class Explanation(dict[str, Any]):
    """The reply of `/v1/explain`. Its `str` is a table, with a row for each of its `steps`."""

    def __init__(self, reply: Mapping[str, Any], origins: Mapping[str, Origin]) -> None:
        super().__init__(reply)
        self._origins = {step["id"]: origins.get(step["id"]) for step in self["steps"]}

    @property
    def _ms(self) -> float:
        return float(sum(step["ms"] for step in self["steps"]))

    def __repr__(self) -> str:
        return f"<Explanation of {len(self['steps'])} steps, {self._ms:,.3f} ms>"

    def __str__(self) -> str:
        rows = [*map(self._row, self["steps"]), {"step": "total", "ms": f"{self._ms:,.3f}"}]
        notes = [
            f"{label(step['id'])} was not fused away: {step['reason']}."
            for step in self["steps"]
            if "reason" in step
        ]
        notes += [
            f"{label(step['id'])} read {search['rows_read']:,} rows ({search['way']}), and scored "
            f"{search['rows_scored']:,}."
            for step in self["steps"]
            if (search := step.get("search"))
        ]
        notes += [
            f"{label(step['id'])} scanned rows {shard['rows'][0]:,} to {shard['rows'][1]:,} on "
            f"shard {shard['shard']}, on node {shard['node']}, in {shard['ms']:,.3f} ms."
            for step in self["steps"]
            for shard in step.get("shards", ())
        ]
        if not_run := self.get("not_run"):
            notes.append(f"Not run, since no output needs them: {', '.join(map(label, not_run))}.")
        return "\n".join([*_aligned(rows), *[""] * bool(notes), *notes])

    def _row(self, step: Mapping[str, Any]) -> dict[str, str]:
        origin = self._origins[step["id"]]
        return {
            "step": label(step["id"]),
            "op": step["op"],
            "outputs": _described(step["outputs"]),
            "ms": f"{step['ms']:,.3f}",
            "bytes": f"{step['bytes']:,}",
            "device": step["device"],
            "fused with": ", ".join(map(label, step["fused_with"])),
            "line": origin.brief if origin else " ".join(step.get("expr", "").split()),
        }


def _described(outputs: Mapping[str, Any]) -> str:
    parts = [
        f"{'' if name == 'out' else name} {each['dtype']} {tuple(each['shape'])}".lstrip()
        for name, each in outputs.items()
    ]
    if len(parts) > _OUTPUTS_SHOWN:
        parts[1:] = [f"and {len(parts) - 1:,} more"]
    return ", ".join(parts).replace("None", "ragged")


def _aligned(rows: list[dict[str, str]]) -> list[str]:
    """The first row has every heading. A column with nothing in it is left out."""
    headings = [heading for heading in rows[0] if any(row.get(heading) for row in rows)]
    columns = []
    for heading in headings:
        cells = [heading, *(row.get(heading, "") for row in rows)]
        pad, width = str.rjust if heading in _NUMERIC_HEADINGS else str.ljust, max(map(len, cells))
        columns.append([pad(cell, width) for cell in cells])
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
