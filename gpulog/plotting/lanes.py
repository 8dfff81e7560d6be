"""A lane for each of a few lines that are so dense that they would hide one another."""

import math
from typing import Any

import numpy as np
from matplotlib.transforms import Affine2D

from gpulog.reading.thinning import bin_edges

_CELLS = 300  # across a panel, each a few lines' widths wide
_MOST_HIDDEN = 0.1  # of a panel's area
_PITCH = 1.15  # from lane to lane, as a multiple of the values' range


def hide_one_another(low: np.ndarray, high: np.ndarray) -> bool:
    """Whether one line covers much of another. These are their limits in each bin of time."""
    if low.shape[1] < 2 or len(low) < _CELLS or np.isnan(low).all():
        return False
    starts = bin_edges(len(low), _CELLS)[:-1]
    low, high = np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)
    first, second = np.triu_indices(low.shape[1], 1)
    shared = np.minimum(high[:, first], high[:, second]) - np.maximum(low[:, first], low[:, second])
    hidden = np.fmax(shared, 0).mean(axis=0).max()
    return bool(hidden > _MOST_HIDDEN * (np.nanmax(high) - np.nanmin(low)))


def spread_into_lanes(axes: Any, lines: list[Any], names: list[str], margin: float) -> None:
    """All have one scale, which the lowest lane shows. The lines keep their values."""
    values = [line.get_ydata() for line in lines]
    low, high = np.nanmin(values), np.nanmax(values)
    rises = _PITCH * (high - low) * np.arange(len(lines))
    for line, rise in zip(lines, rises, strict=True):
        line.set_transform(Affine2D().translate(0, rise) + axes.transData)
    room = margin * (high - low + rises[-1])
    axes.set_ylim(low - room, high + rises[-1] + room)
    axes.set_yticks((low + high) / 2 + rises, names or map(str, range(len(lines))))
    axes.tick_params(axis="y", length=0)
    scale = axes.secondary_yaxis("right")
    ends = [round(float(end), 2 - math.floor(math.log10(high - low))) for end in (low, high)]
    scale.set_yticks([low, high], [f"{end:z.12g}" for end in ends], fontsize="x-small")
    scale.set_yticks(np.r_[low + rises[1:], high + rises[1:]], minor=True)
