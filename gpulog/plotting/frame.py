"""The limits, labels and notes that all panels share."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from gpulog.errors import printable
from gpulog.ids import Ids

_MARGIN_POINTS = 5


def literal(text: object) -> str:
    """Matplotlib would take $...$ for mathematics, and a control character breaks an SVG file."""
    return printable(str(text)).replace("$", r"\$")


def stacked(name: str) -> str:
    """A series' name, under that of its LPU if it has one."""
    return "\n".join(map(literal, name.rsplit("/", 1)))


def ink(axes: Any) -> Any:
    """Black, unless the caller's style is dark."""
    return axes.yaxis.label.get_color()


def bin_counts(axes: Any) -> tuple[int, int]:
    """How finely to thin time and neurons: finer than the pixels, within a bound on memory."""
    return int(np.clip(axes.bbox.width, 1500, 4000)), int(np.clip(axes.bbox.height, 400, 800))


def with_margin(axes: Any, low: float, high: float, pixels: float) -> tuple[float, float]:
    """Limits for an axis that is `pixels` long, such that the frame hides nothing."""
    share = min(0.25, _MARGIN_POINTS * axes.figure.dpi / 72 / pixels)
    margin = (high - low) * share / (1 - 2 * share)
    return low - margin, high + margin


def label_rows(axes: Any, ids: Ids, what: str = "neuron") -> None:
    axes.set_ylabel(what)
    if len(ids):
        even = MaxNLocator(6, steps=[1, 2, 5], integer=True).tick_values(0, max(1, len(ids) - 1))
        places = [int(place) for place in even if 0 <= place < len(ids)]
        axes.set_yticks(places, [literal(label) for label in ids[places]])
        axes.set_ylim(with_margin(axes, -0.5, len(ids) - 0.5, axes.bbox.height))


def add_heat_map(axes: Any, image: Any, label: str) -> None:
    axes.add_image(image)
    axes.figure.colorbar(image, cax=axes.inset_axes([1.01, 0, 0.015, 1]), label=label)


def note(axes: Any, text: str) -> None:
    """Says why a panel is empty."""
    axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center", color="grey")
