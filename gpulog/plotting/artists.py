"""Artists that fit their data to the pixels whenever they are drawn.

Matplotlib drops what is smaller than a pixel, and the pixels are known only at the last moment:
a figure can be resized, zoomed, or saved at any resolution.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.image import AxesImage
from matplotlib.transforms import IdentityTransform


class Ticks(LineCollection):
    """A tick for each spike, never less than a pixel wide or two high."""

    def __init__(self, times: np.ndarray, columns: np.ndarray, colour: Any) -> None:
        super().__init__([], colors=colour, snap=True, capstyle="butt")
        self._centres = np.stack([times, columns], axis=1)[:, None]
        self._reach(0.4)

    def _reach(self, neurons: float) -> None:
        self.set_segments(list(self._centres + np.array([[0, -neurons], [0, neurons]])))

    def draw(self, renderer: Any) -> None:
        axes: Any = self.axes
        point, pixel = renderer.points_to_pixels(1), 1 / renderer.get_image_magnification()
        neurons_a_pixel = abs(axes.viewLim.height) / axes.bbox.height
        self._reach(max(0.4, max(pixel, point) * neurons_a_pixel))
        self.set_linewidth(max(1, round(0.6 * point / pixel)) * pixel / point)
        super().draw(renderer)


def _cells(edges: np.ndarray, low: float, high: float, side: int) -> tuple[int, slice, np.ndarray]:
    """Cuts the pixels that rising `edges` cover, between `low` and `high`, into cells.

    Returns the first pixel, the bins in view, and the first of those in each cell.
    """
    first, end = int(np.floor(max(edges[0], low))), min(edges[-1], high)
    borders = np.arange(first, end, side)
    starts = (np.searchsorted(edges, borders, "right") - 1).clip(0, len(edges) - 2)
    starts[:1] = max(0, np.searchsorted(edges, low, "right") - 1)
    offset = starts[0] if len(starts) else 0
    return first, slice(offset, int(np.searchsorted(edges, end))), starts - offset


# Takes arrays of bins by neuron and time, and the first bin of each cell along those two axes.
# Returns the cells' values, and for each colour of a mark the cells that have it.
Pooling = Callable[
    [dict[str, np.ndarray], np.ndarray, np.ndarray], tuple[np.ndarray, dict[str, np.ndarray]]
]


class HeatMap(AxesImage):
    """Pools bins into cells of at least two pixels by two, so that every bin counts in one."""

    def __init__(
        self,
        axes: Any,
        times: np.ndarray,
        neurons: np.ndarray,
        bins: dict[str, np.ndarray],
        pool: Pooling,
        **style: Any,
    ) -> None:
        """`times` and `neurons` are the edges of the bins."""
        extent = (times[0], times[-1], neurons[0], neurons[-1])
        super().__init__(axes, origin="lower", extent=extent, interpolation="nearest", **style)
        self._times, self._neurons, self._bins, self._pool = times, neurons, bins, pool
        self.set_data(pool(bins, np.arange(len(neurons) - 1), np.arange(len(times) - 1))[0])

    def make_image(self, renderer: Any, magnification: float = 1.0, unsampled: bool = False) -> Any:
        axes: Any = self.axes
        half = max(1, round(0.4 * renderer.points_to_pixels(1) * magnification))
        y = axes.get_yaxis_transform().transform(np.c_[self._neurons * 0, self._neurons])[:, 1]
        x = axes.get_xaxis_transform().transform(np.c_[self._times, self._times * 0])[:, 0]
        bins, corner, starts = self._bins, [], []
        for axis, (edges, view) in enumerate([(y, axes.bbox.intervaly), (x, axes.bbox.intervalx)]):
            if edges[0] > edges[-1]:  # an inverted axis
                edges, bins = edges[::-1], {key: np.flip(bins[key], axis) for key in bins}
            low, high = view * magnification
            first, seen, own = _cells(edges * magnification, low, high, 2 * half)
            bins = {key: bins[key][(slice(None),) * axis + (seen,)] for key in bins}
            if not all(values.size for values in (own, *bins.values())):
                return None, 0, 0, None
            corner.append(first / magnification)
            starts.append(own)
        picture = self._paint(*self._pool(bins, *starts))
        return picture.repeat(half, 0).repeat(half, 1), corner[1], corner[0], IdentityTransform()

    def _paint(self, values: np.ndarray, marks: dict[str, np.ndarray]) -> np.ndarray:
        """A cell's value and its marks, of which there are three kinds, get a quarter at least."""
        layers = [(~np.isnan(values), self.to_rgba(values, bytes=True))]
        layers += [
            (has, (255 * to_rgba_array(colour)).astype(np.uint8)) for colour, has in marks.items()
        ]
        layers.sort(key=lambda layer: -layer[0].sum())  # the rarest gets what is left
        picture = np.zeros((2 * values.shape[0], 2 * values.shape[1], 4), np.uint8)
        for quarter, (row, column) in enumerate(np.ndindex(2, 2)):
            for has, colours in layers + layers[quarter : quarter + 1]:
                np.copyto(picture[row::2, column::2], colours, where=has[..., None])
        return picture
