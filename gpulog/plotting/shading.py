"""Grey where nothing was recorded, which would else look like silence."""

from typing import Any

import numpy as np
from matplotlib.collections import QuadMesh
from matplotlib.colors import to_rgba

from gpulog.plotting.frame import bin_counts
from gpulog.plotting.series import Span
from gpulog.reading.stretches import recorded_until

CAPTION = "; grey: not recorded"
_GREY = to_rgba("grey", 0.3)
_SLIVER = 1e-3  # of the view; coarse steps end that much before fine ones


def shade(axes: Any, times: np.ndarray, rows: Any, shares: np.ndarray, **style: Any) -> None:
    """`shares` says how much is missing of each bin, between these edges."""
    colours = np.tile(_GREY, (shares.size, 1))
    colours[:, 3] *= shares.clip(0, 1).ravel()
    corners = np.stack(np.meshgrid(times, rows), axis=-1)
    mesh = QuadMesh(corners, antialiased=False, facecolors=colours, edgecolors="none", **style)
    mesh.set(zorder=-1, rasterized=True, in_layout=False)
    axes.add_collection(mesh, autolim=False)


def shade_unrecorded(axes: Any, recorded: np.ndarray, view: Span) -> bool:
    """Whether there was any such time. Gaps that are too many to tell apart make a paler grey."""
    times, most = np.r_[view[0], recorded.ravel().clip(*view), view[1]], bin_counts(axes)[0]
    gaps = times.reshape(-1, 2)
    widths = np.diff(gaps).ravel() / (view[1] - view[0])
    if len(recorded) == 1 and widths.sum() < _SLIVER:
        return False
    if len(gaps) > most // 4:
        times = np.r_[np.linspace(*view, most // 30), gaps[widths > 4 / most].ravel()]
    times = np.unique(times)
    shares = 1 - np.diff(recorded_until(recorded, times)) / np.diff(times)
    shade(axes, times, [0, 1], shares, transform=axes.get_xaxis_transform())
    return True
