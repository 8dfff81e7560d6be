"""The two panels of spikes, a raster and the mean rate: by neuron, or by trial."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap

from gpulog.plotting.artists import HeatMap, Ticks
from gpulog.plotting.frame import add_heat_map, bin_counts, ink, label_rows, note, with_margin
from gpulog.plotting.series import Raster, TrialRaster
from gpulog.progress import Progress
from gpulog.reading.thinning import bin_edges, spike_histogram

_MOST_TICKS, _RATE_BINS = 30_000, 200
# Silence is left blank, and no colour is pale, so that a lone spike stands out.
_RATE_COLOURS = ListedColormap(colormaps["viridis"](np.linspace(0, 0.8, 256)))


def _rates(
    bins: dict[str, np.ndarray], neurons: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    counts, seconds = (
        np.add.reduceat(np.add.reduceat(bins[key], neurons, axis=0), times, axis=1)
        for key in ("counts", "seconds")
    )
    return np.divide(counts, seconds, np.full(counts.shape, np.nan), where=counts > 0), {}


def _draw_rate(axes: Any, bins: dict[str, np.ndarray], times: np.ndarray) -> None:
    # Wider bins where spikes are few, so that the rate is more than noise.
    edges = bin_edges(len(times) - 1, int(np.clip(bins["counts"].sum() // 40, 10, _RATE_BINS)))
    hertz = np.nan_to_num(_rates(bins, np.array([0]), edges[:-1])[0][0])
    axes.stairs(hertz, times[edges], baseline=None, color=ink(axes))
    axes.set_ylim(with_margin(axes, 0, 1.05 * hertz.max() or 1, axes.bbox.height))


def _draw_raster(
    axes: Any,
    bins: dict[str, np.ndarray],
    times: np.ndarray,
    rows: np.ndarray,
    events: Callable[[], tuple[np.ndarray, np.ndarray]],
) -> None:
    """`bins` has the spikes, and the seconds for which neurons were watched, by row and time."""
    if not (total := bins["counts"].sum()):
        note(axes, "no spikes")
    elif total <= _MOST_TICKS:
        axes.add_collection(Ticks(*events(), ink(axes)), autolim=False)
    else:
        image = HeatMap(axes, times, rows - 0.5, bins, _rates, cmap=_RATE_COLOURS)
        image.set_clim(0, np.max(bins["counts"] / np.where(bins["counts"], bins["seconds"], 1)))
        add_heat_map(axes, image, "spikes (Hz)")


def draw_spikes(axes: Any, rate_axes: Any, raster: Raster, progress: Progress) -> None:
    label_rows(axes, raster.ids)
    rate_axes.set_ylabel("mean rate (Hz)")
    if raster.span is None:
        note(axes, "not recorded in this time")
        return
    (time_bins, neuron_bins), spikes = bin_counts(axes), raster.spikes
    counts, times, columns = spike_histogram(spikes, time_bins * 2 // 5, neuron_bins, progress)
    bins = {"counts": counts.T, "seconds": np.outer(np.diff(columns), np.diff(times))}
    _draw_raster(axes, bins, times, columns, lambda: (spikes.times, spikes.columns))
    _draw_rate(rate_axes, bins, times)


def draw_trials(axes: Any, rate_axes: Any, raster: TrialRaster, progress: Progress) -> None:
    """A row has the spikes of all the chosen neurons in one trial."""
    label_rows(axes, raster.numbers, "trial")
    rate_axes.set_ylabel("mean rate (Hz)")
    (time_bins, row_bins), dt = bin_counts(axes), raster.spikes.clock.dt
    steps = bin_edges(int(raster.lengths.max()), time_bins * 2 // 5)
    rows = bin_edges(len(raster.numbers), row_bins)
    counts = np.zeros((len(rows) - 1, len(steps) - 1), np.int64)
    for own_steps, own_rows in raster.blocks():
        place = np.searchsorted(rows, own_rows, "right") - 1, np.searchsorted(steps, own_steps) - 1
        np.add.at(counts, place, 1)
    watched = [
        np.diff(np.minimum(steps, raster.lengths[first:end, None])).sum(axis=0)
        for first, end in itertools.pairwise(rows)
    ]
    bins = {"counts": counts, "seconds": np.array(watched) * dt * raster.spikes.width}

    def events() -> tuple[np.ndarray, np.ndarray]:
        own_steps, own_rows = map(np.concatenate, zip(*raster.blocks(), strict=True))
        return own_steps * dt, own_rows

    _draw_raster(axes, bins, steps * dt, rows, events)
    _draw_rate(rate_axes, bins, steps * dt)
    for panel in (axes, rate_axes):
        panel.set_xlim(with_margin(panel, 0, steps[-1] * dt, axes.bbox.width))
    rate_axes.set_xlabel("time in the trial (s)")
    progress.advance(1)
