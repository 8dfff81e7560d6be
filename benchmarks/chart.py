"""The speed-ups of one run, beside their targets."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


def draw(results: list[dict[str, Any]], path: Path) -> None:
    shown = [
        result
        for result in reversed(results)
        if ", against" in result["what"] and not result["most"]
    ]
    figure = Figure(figsize=(8, 1 + 0.35 * len(shown)), layout="constrained")
    axes = figure.subplots()
    names, ratios = ([result[key] for result in shown] for key in ("what", "ratio"))
    bars = axes.barh(range(len(shown)), ratios, color="#9ecae1", tick_label=names)
    targets = [(r["least"], row) for row, r in enumerate(shown) if r["least"]]
    if targets:
        axes.scatter(*zip(*targets, strict=True), marker="|", s=250, color="black", label="target")
        figure.legend(loc="outside upper right")
    for bar, result in zip(bars, shown, strict=True):
        is_near = 0 < result["least"] - result["ratio"] < 4  # so the label would cover the target
        at = result["least" if is_near else "ratio"] + 0.4
        axes.text(at, bar.get_y() + bar.get_height() / 2, f"{result['ratio']:.3g}x", va="center")
    axes.set(xlabel="gpulog's speed, as a multiple of the other's")
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
