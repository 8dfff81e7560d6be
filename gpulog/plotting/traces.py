"""A trace's panel: lines for a few neurons, and a heat map for more."""

import functools
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap
from matplotlib.transforms import Bbox, TransformedBbox

from gpulog.plotting.artists import HeatMap
from gpulog.plotting.frame import add_heat_map, bin_counts, label_rows, literal, note, stacked
from gpulog.plotting.lanes import hide_one_another, spread_into_lanes
from gpulog.plotting.peaks import peaks, points_down, usual_values
from gpulog.plotting.series import Span, Trace
from gpulog.progress import Progress
from gpulog.reading.thinning import Envelope, bin_edges, edges_along, envelope

_MOST_LINES = 10
_HUGE = 1e300  # near the largest float, matplotlib's own arithmetic overflows
_COLOURS = ListedColormap(colormaps["inferno"](np.linspace(0, 0.93, 256)))  # none is near white
# Each kind's name, colour, marker, and height among lines. _COLOURS has none of these colours.
_MARKS = {
    "nan": ("NaN", "#00c000", "X", 0.82),
    "+inf": ("+inf", "#00c8ff", "^", 0.93),
    "-inf": ("-inf", "#2040ff", "v", 0.07),
}
_MARKS_ACROSS = 120
_MARK_ROOM = 0.45  # above and below the lines, as a share of their height
_LEGEND = {"fontsize": "x-small", "frameon": False}


def _mark_times(axes: Any, trace: Trace, thin: Envelope, view: Span, on_frame: bool) -> list[Any]:
    """Markers where values are not finite, labelled with their count."""
    middles, lines = trace.times((thin.rows[:-1] + thin.rows[1:] - 1) // 2), []
    for kind, counts in thin.not_finite.items():
        if not counts.any():
            continue
        name, colour, marker, height = _MARKS[kind]
        times = middles[counts.any(axis=1)]
        slots = (times - view[0]) // ((view[1] - view[0]) / _MARKS_ACROSS)
        times = times[np.unique(slots, return_index=True)[1]]  # a solid row would pass for a line
        lines += axes.plot(
            times,
            np.full(len(times), 1 if on_frame else height),
            marker,
            color=colour,
            markersize=5,
            markeredgewidth=0,
            label=f"{counts.sum():,} {name}",
            transform=axes.get_xaxis_transform(),
            scaley=False,
            zorder=3,
        )
        room = TransformedBbox(Bbox([[0, 0], [1, 2]]), axes.transAxes)  # also above the frame
        lines[-1].set(clip_box=room, in_layout=False)
    return lines


def _pool(
    is_down: bool, bins: dict[str, np.ndarray], neurons: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    def pooled(pick: np.ufunc, key: str) -> np.ndarray:
        return pick.reduceat(pick.reduceat(bins[key], neurons, axis=0), times, axis=1)

    usual = usual_values(bins["sample"], neurons)
    marks = {_MARKS[kind][1]: pooled(np.logical_or, kind) for kind in _MARKS if kind in bins}
    return peaks(pooled(np.fmin, "low"), pooled(np.fmax, "high"), usual, is_down), marks


def _rows_across(trace: Trace) -> float:
    """How many it would have without gaps."""
    steps = trace.pieces[1]
    return max(len(trace.rows), (steps[-1, 1] - steps[0, 0]) / trace.timeline.clock.every)


def _draw_heat_map(axes: Any, trace: Trace, thin: Envelope, view: Span, label: str) -> None:
    bins = {"low": thin.low.T, "high": thin.high.T, "sample": thin.sample.T}
    pool = functools.partial(_pool, points_down(**bins))
    marked = {kind: counts.T > 0 for kind, counts in thin.not_finite.items() if counts.any()}
    starts, stops = trace.covered(thin.rows).T
    gaps = np.flatnonzero(starts[1:] > stops[:-1]) + 1  # each gets an empty bin
    bins = {key: np.insert(own, gaps, np.nan, axis=1) for key, own in bins.items()}
    bins |= {kind: np.insert(own, gaps, False, axis=1) for kind, own in marked.items()}
    times = np.r_[np.insert(starts, gaps, stops[gaps - 1]), stops[-1]]
    neurons = thin.columns / trace.width * len(trace.ids) - 0.5
    image = HeatMap(axes, times, neurons, bins, pool, cmap=_COLOURS)
    if np.isnan(thin.low).all():
        image.set_clim(0, 1)
    is_pooled = 2 * _rows_across(trace) > axes.bbox.width or 2 * trace.width > axes.bbox.height
    *lpu, variable = label.rsplit("\n", 1)
    add_heat_map(axes, image, "\n".join([*lpu, f"peak {variable}" if is_pooled else variable]))
    if trace.has_electrodes:
        numbers = np.arange(len(trace.ids)) if trace.columns is None else trace.columns
        label_rows(axes, numbers, "electrode")
    else:
        label_rows(axes, trace.ids)
    if marks := _mark_times(axes, trace, thin, view, on_frame=True):
        place = {"loc": "lower right", "bbox_to_anchor": (0.97, 1)}
        axes.legend(handles=marks, ncols=len(marks), **place, **_LEGEND)


def _dot_loose_ends(line: Any, breaks: np.ndarray, brief: float) -> None:
    """A value beside a NaN, or in a brief piece of the line, could go unseen."""
    times, is_nan = line.get_xdata(), np.isnan(line.get_ydata())
    is_bad = np.pad(is_nan, 1)
    is_bad[breaks + 1] = False
    ends = is_bad[:-2] | is_bad[2:]
    pieces = np.stack([np.r_[0, breaks + 1], np.r_[breaks, len(times)] - 1])
    ends[pieces[:, times[pieces[1]] - times[pieces[0]] < brief]] = True
    if (ends := ends & ~is_nan).any():
        line.set(marker="o", markersize=2.5, markevery=ends)


def _points(trace: Trace, thin: Envelope) -> tuple[np.ndarray, np.ndarray]:
    """The lines' rows and values. A bin that holds a gap becomes an upright stroke."""
    firsts, lasts = thin.rows[:-1], thin.rows[1:] - 1
    if len(firsts) == len(trace.rows):
        return firsts, thin.low
    lasts = np.where(trace.pieces_of(firsts) == trace.pieces_of(lasts), lasts, firsts)
    pairs = np.stack([thin.low, thin.high], axis=1)
    is_falling = np.gradient(thin.low + thin.high, axis=0)[:, None] < 0
    values = np.where(is_falling, pairs[:, ::-1], pairs).reshape(-1, trace.width)
    return np.stack([firsts, lasts], axis=1).reshape(-1), values


def _draw_lines(axes: Any, trace: Trace, thin: Envelope, view: Span) -> int:
    rows, values = _points(trace, thin)
    times, gaps = trace.times(rows), np.flatnonzero(np.diff(trace.pieces_of(rows))) + 1
    lines = axes.plot(
        np.insert(times, gaps, times[gaps - 1]),
        np.insert(values, gaps, np.nan, axis=0),
        linewidth=0.9 if len(thin.low) == len(trace.rows) else 0.8,
    )
    for line in lines:
        _dot_loose_ends(line, gaps + np.arange(len(gaps)), 0.01 * (view[1] - view[0]))
    is_named = len(trace.row_shape) == 1 and (trace.has_electrodes or not trace.is_common)
    keys = list(zip(lines, map(literal, trace.ids[:]), strict=True)) if is_named else []
    marks = _mark_times(axes, trace, thin, view, on_frame=False)
    if has_lanes := hide_one_another(thin.low, thin.high):
        spread_into_lanes(axes, lines, [name for _, name in keys], _MARK_ROOM if marks else 0.02)
        keys = []
    if marks:
        keys += [(mark, mark.get_label()) for mark in marks]
        axes.set_ymargin(_MARK_ROOM)
    if np.isnan(thin.low).all():
        note(axes, "no finite value")
        axes.set_yticks([])
    if keys:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        axes.legend(*zip(*keys, strict=True), ncols=1 + (len(keys) > 6), **place, **_LEGEND)
    return len(lines) if has_lanes else 1


def _row_edges(trace: Trace, most: int) -> np.ndarray:
    """Of bins that are short in time, however few rows a stretch has."""
    rows, stretches = trace.rows, trace.pieces[1]
    if len(stretches) == 1 or len(rows) <= most:
        return bin_edges(len(rows), most)
    edges = np.array([*map(trace.timeline.rows_after, edges_along(stretches, most).tolist())])
    return np.unique(np.r_[0, (edges - rows.start).clip(0, len(rows)), len(rows)])


def draw_trace(axes: Any, trace: Trace, view: Span | None, progress: Progress) -> int:
    """Returns the number of its lanes."""
    label = stacked(trace.name) + literal(f" ({trace.units})" if trace.units else "")
    label = f"{trace.window}\n{label}" if trace.window else label
    axes.set_ylabel(label)
    if view is None or trace.span is None:
        note(axes, "not recorded in this time")
        return 1
    (time_bins, neuron_bins), rows = bin_counts(axes), len(trace.rows)
    is_few = trace.width <= _MOST_LINES
    if is_few and rows <= 2 * time_bins:  # two points a bin would be no fewer
        time_bins = rows
    edges = _row_edges(trace, time_bins), bin_edges(trace.width, neuron_bins)
    thin = envelope(trace.read(trace.rows, trace.columns), *edges, progress)
    if (thin.high > _HUGE).any() or (thin.low < -_HUGE).any():
        thin.low, thin.high, thin.sample = thin.low / _HUGE, thin.high / _HUGE, thin.sample / _HUGE
        axes.set_ylabel(label := f"{label} / {_HUGE:g}")
    if is_few:
        return _draw_lines(axes, trace, thin, view)
    _draw_heat_map(axes, trace, thin, view, label)
    return 1
