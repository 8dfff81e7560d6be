"""The two panels of spikes: a raster, and the mean rate."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap

from gpulog.plotting.artists import HeatMap, Ticks
from gpulog.plotting.frame import add_heat_map, bin_counts, ink, label_neurons, note, with_margin
from gpulog.plotting.series import Raster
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
    return np.where(counts > 0, counts / seconds, np.nan), {}


def _draw_rate(axes: Any, counts: np.ndarray, times: np.ndarray, neurons: int) -> None:
    # Wider bins where spikes are few, so that the rate is more than noise.
    edges = bin_edges(len(counts), int(np.clip(counts.sum() // 40, 10, _RATE_BINS)))
    hertz = np.add.reduceat(counts, edges[:-1]) / np.diff(times[edges]) / neurons
    axes.stairs(hertz, times[edges], baseline=None, color=ink(axes))
    axes.set_ylim(with_margin(axes, 0, 1.05 * hertz.max() or 1, axes.bbox.height))


def draw_spikes(axes: Any, rate_axes: Any, raster: Raster, progress: Progress) -> None:
    label_neurons(axes, raster.ids)
    rate_axes.set_ylabel("mean rate (Hz)")
    if raster.span is None:
        note(axes, "not recorded in this time")
        return
    time_bins, neuron_bins = bin_counts(axes)
    counts, times, columns = spike_histogram(
        raster.spikes, time_bins * 2 // 5, neuron_bins, progress
    )
    if not counts.any():
        note(axes, "no spikes")
    elif counts.sum() <= _MOST_TICKS:
        ticks = Ticks(raster.spikes.times, raster.spikes.columns, ink(axes))
        axes.add_collection(ticks, autolim=False)
    else:
        bins = {"counts": counts.T, "seconds": np.outer(np.diff(columns), np.diff(times))}
        image = HeatMap(axes, times, columns - 0.5, bins, _rates, cmap=_RATE_COLOURS)
        image.set_clim(0, (bins["counts"] / bins["seconds"]).max())
        add_heat_map(axes, image, "spikes (Hz)")
    _draw_rate(rate_axes, counts.sum(axis=1), times, len(raster.ids))
