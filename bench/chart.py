"""Draws the times of `scripts/bench peers`, at the most threads that it measured."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from gatherfuse._workloads.case import DIRECTIONS

#: The label, the colour and the marker of each side.
STYLES = {
    "floor": ("floor (read inputs, fill outputs)", "#000000", "|"),
    "ours": ("gatherfuse", "#0072b2", "o"),
    "unfused": ("gatherfuse, unfused", "#56b4e9", "v"),
    "onnxruntime": ("ONNX Runtime", "#009e73", "D"),
    "torchvision": ("torchvision", "#d55e00", "s"),
    "compiled": ("torchvision's deterministic form, compiled", "#cc79a7", "^"),
}


def draw(rows: Sequence[dict[str, Any]], machine: str, path: Path) -> None:
    threads = max(row["threads"] for row in rows)
    workloads = list(dict.fromkeys(row["workload"] for row in rows))
    timed = [row for row in rows if row["threads"] == threads and "ms" in row]
    figure = Figure(figsize=(9, 1.9 + 0.38 * len(workloads)), layout="constrained")
    panels, marks = figure.subplots(1, len(DIRECTIONS), sharex=True, sharey=True), {}
    for panel, direction in zip(panels, DIRECTIONS, strict=True):
        for side, (label, colour, marker) in STYLES.items():
            if own := [row for row in timed if (row["side"], row["direction"]) == (side, direction)]:
                times, places = [row["ms"] for row in own], [workloads.index(row["workload"]) for row in own]
                size = 200 if side == "floor" else 45
                marks[label] = panel.scatter(times, places, size, colour, marker=marker, alpha=0.9, zorder=3)
        panel.set(title=direction, xscale="log", xlabel="milliseconds", ylim=(len(workloads) - 0.5, -0.5))
        panel.set_yticks(range(len(workloads)), workloads)
        panel.xaxis.set_major_formatter("{x:g}")
        panel.xaxis.set_minor_formatter("")
        panel.grid(color="#e4e4e4")
        panel.tick_params(which="both", length=0)
        panel.spines[:].set_visible(False)
    figure.legend(marks.values(), marks.keys(), loc="outside upper center", ncols=3, frameon=False)
    note = f"roi_align at {threads} threads. A side has no mark where it cannot run."
    figure.supxlabel(f"{note}\n{machine}", fontsize="small", color="#555555")
    # Text stays text, and the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
