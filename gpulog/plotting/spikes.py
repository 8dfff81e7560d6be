"""The two panels of spikes, a raster and the mean rate: by neuron, or by trial."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap
from matplotlib.patches import StepPatch

from gpulog.plotting.artists import HeatMap, Ticks
from gpulog.plotting.frame import add_heat_map, bin_counts, ink, label_rows, note, with_margin
from gpulog.plotting.groups import add_group_legend, label_groups
from gpulog.plotting.series import Groups, Raster, TrialRaster
from gpulog.plotting.shading import CAPTION, shade
from gpulog.progress import Progress
from gpulog.reading.stretches import recorded_until
from gpulog.reading.thinning import bin_edges, edges_along, spike_histogram

_MOST_TICKS, _RATE_BINS = 30_000, 200
_ROUNDING = 1e-3  # of a sum of steps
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


def _rate_edges(seconds: np.ndarray, count: int) -> np.ndarray:
    """Joins bins into about `count` wider ones, but none that a gap has between them."""
    runs = np.flatnonzero(np.diff(np.pad(seconds > 0, 1))).reshape(-1, 2)
    shares = np.maximum(1, np.rint(np.diff(runs).ravel() / np.diff(runs).sum() * count))
    pairs = zip(runs.tolist(), shares.astype(int).tolist(), strict=True)
    return np.concatenate([first + bin_edges(end - first, own) for (first, end), own in pairs])


def _rate_line(
    bins: dict[str, np.ndarray], times: np.ndarray, recorded: np.ndarray, spikes: int, colour: Any
) -> StepPatch:
    """It is drawn only in the `recorded` stretches. `stairs` would be far slower."""
    # Wider bins where spikes are few, so that the rate is more than noise.
    count = int(np.clip(spikes // 40, 10, _RATE_BINS))
    edges = _rate_edges(bins["seconds"].sum(axis=0), count)
    hertz = np.nan_to_num(_rates(bins, np.array([0]), edges[:-1])[0][0])
    corners = np.union1d(times[edges], recorded)
    shown = hertz[times[edges].searchsorted(corners[:-1], "right") - 1]
    shown[recorded.ravel().searchsorted(corners[:-1], "right") % 2 == 0] = np.nan
    style: dict[str, Any] = {"baseline": None, "fill": False, "edgecolor": colour}
    if len(recorded) > 1:  # or a stretch that is narrower than a pixel would vanish
        style |= {"capstyle": "round", "snap": False}
    return StepPatch(shown, corners, **style)


def _draw_rates(axes: Any, lines: list[StepPatch]) -> None:
    for line in lines:
        axes.add_artist(line)
    highest = max((np.nan_to_num(line.get_data()[0]).max() for line in lines), default=0)
    axes.set_ylim(with_margin(axes, 0, 1.05 * highest or 1, axes.bbox.height))


def _draw_raster(
    axes: Any,
    bins: dict[str, np.ndarray],
    times: np.ndarray,
    rows: np.ndarray,
    events: Callable[[], tuple[np.ndarray, np.ndarray]],
    groups: Groups | None = None,
) -> None:
    """`bins` has the spikes, and the seconds for which neurons were watched, by row and time."""
    if not (total := bins["counts"].sum()):
        note(axes, "no spikes")
    elif total <= _MOST_TICKS:
        own_times, own_rows = events()
        colour = groups.colours.repeat(np.diff(groups.edges), 0)[own_rows] if groups else ink(axes)
        axes.add_collection(Ticks(own_times, own_rows, colour), autolim=False)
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
    stretches = spikes.stretches
    steps, columns = (
        edges_along(stretches, time_bins * 2 // 5),
        bin_edges(spikes.width, neuron_bins),
    )
    seconds = np.diff(recorded_until(stretches, steps)) * spikes.clock.dt
    counts, times = spike_histogram(spikes, steps, columns, progress), spikes.true_times(steps)
    seconds -= np.diff(spikes.clock.time_of(steps) - times)  # a selection may cut a step
    bins = {"counts": counts.T, "seconds": np.outer(np.diff(columns), seconds)}
    _draw_raster(axes, bins, times, columns, lambda: (spikes.times, spikes.columns))
    _draw_rates(rate_axes, [_rate_line(bins, times, raster.recorded, counts.sum(), ink(axes))])


def _watched(raster: TrialRaster, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """How many steps the trials have in each bin, and how many of those were recorded."""
    stretches, found = raster.spikes.stretches, []
    for own in np.split(raster.order, rows[1:-1]):
        lasted = np.minimum(steps, raster.durations[own, None])
        edges = raster.starts[own, None] + np.minimum(lasted, raster.lengths[own, None])
        found.append(np.diff([lasted, recorded_until(stretches, edges)]).sum(axis=1))
    return np.stack(found, axis=1)


def _draw_trial_rates(
    axes: Any, bins: dict[str, np.ndarray], times: np.ndarray, rows: np.ndarray, raster: TrialRaster
) -> None:
    """One for all trials, or one for each group."""
    groups = raster.groups
    edges = rows.searchsorted(groups.edges if groups else rows[[0, -1]])
    spikes, lines = bins["counts"].sum() // (len(edges) - 1), {}
    for number, (first, end) in enumerate(itertools.pairwise(edges)):
        own = {key: values[first:end] for key, values in bins.items()}
        if len(runs := np.flatnonzero(np.diff(np.pad(own["seconds"].any(axis=0), 1)))):
            colour = groups.colours[number] if groups else ink(axes)
            lines[number] = _rate_line(own, times, times[runs].reshape(-1, 2), spikes, colour)
    _draw_rates(axes, list(lines.values()))
    if groups and lines:
        add_group_legend(axes, groups, list(lines))


def draw_trials(axes: Any, rate_axes: Any, raster: TrialRaster, progress: Progress) -> None:
    """A row has the spikes of all the chosen neurons in one trial."""
    if groups := raster.groups:
        label_groups(axes, groups)
    else:
        label_rows(axes, raster.numbers, "trial")
    rate_axes.set_ylabel("mean rate (Hz)")
    (time_bins, row_bins), dt = bin_counts(axes), raster.spikes.clock.dt
    steps = bin_edges(int(raster.lengths.max()), time_bins * 2 // 5)
    rows = bin_edges(len(raster.order), row_bins)
    rows = np.union1d(rows, groups.edges) if groups else rows
    counts = np.zeros((len(rows) - 1, len(steps) - 1), np.int64)
    for own_steps, _, own_rows in raster.blocks():
        place = np.searchsorted(rows, own_rows, "right") - 1, np.searchsorted(steps, own_steps) - 1
        np.add.at(counts, place, 1)
    (lasted, watched), times = _watched(raster, rows, steps), steps * dt
    bins = {"counts": counts, "seconds": watched * dt * raster.spikes.width}

    def events() -> tuple[np.ndarray, np.ndarray]:
        _, own_times, own_rows = map(np.concatenate, zip(*raster.blocks(), strict=True))
        return own_times, own_rows

    _draw_raster(axes, bins, times, rows, events, groups)
    _draw_trial_rates(rate_axes, bins, times, rows, raster)
    if has_gaps := bool((watched < lasted - _ROUNDING).any()):
        shade(axes, times, rows - 0.5, (lasted - watched) / np.maximum(lasted, 1))
        shade(
            rate_axes,
            times,
            [0, 1],
            ~watched.any(axis=0),
            transform=rate_axes.get_xaxis_transform(),
        )
    for panel in (axes, rate_axes):
        panel.set_xlim(with_margin(panel, 0, steps[-1] * dt, axes.bbox.width))
    rate_axes.set_xlabel("time in the trial (s)" + CAPTION * has_gaps)
    progress.advance(1)
