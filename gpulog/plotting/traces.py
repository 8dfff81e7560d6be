"""A trace's panel: lines for a few neurons, and a heat map for more."""

import functools
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap
from matplotlib.transforms import Bbox, TransformedBbox

from gpulog.plotting.artists import HeatMap
from gpulog.plotting.frame import add_heat_map, bin_counts, label_rows, literal, note, stacked
from gpulog.plotting.peaks import peaks, points_down, usual_values
from gpulog.plotting.series import Span, Trace
from gpulog.progress import Progress
from gpulog.reading.thinning import Envelope, bin_edges, envelope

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
_LEGEND = {"fontsize": "x-small", "frameon": False}


def _mark_times(axes: Any, trace: Trace, thin: Envelope, view: Span, on_frame: bool) -> list[Any]:
    """Markers where values are not finite, labelled with their count."""
    middles, lines = trace.times((thin.rows[:-1] + thin.rows[1:] - 1) / 2), []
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


def _draw_heat_map(axes: Any, trace: Trace, thin: Envelope, view: Span, label: str) -> None:
    bins = {"low": thin.low.T, "high": thin.high.T, "sample": thin.sample.T}
    pool = functools.partial(_pool, points_down(**bins))
    bins |= {kind: counts.T > 0 for kind, counts in thin.not_finite.items() if counts.any()}
    neurons = thin.columns / trace.width * len(trace.ids) - 0.5
    image = HeatMap(axes, trace.times(thin.rows - 1), neurons, bins, pool, cmap=_COLOURS)
    if np.isnan(thin.low).all():
        image.set_clim(0, 1)
    is_pooled = 2 * len(trace.rows) > axes.bbox.width or 2 * trace.width > axes.bbox.height
    *lpu, variable = label.rsplit("\n", 1)
    add_heat_map(axes, image, "\n".join([*lpu, f"peak {variable}" if is_pooled else variable]))
    label_rows(axes, trace.ids)
    if marks := _mark_times(axes, trace, thin, view, on_frame=True):
        place = {"loc": "lower right", "bbox_to_anchor": (0.97, 1)}
        axes.legend(handles=marks, ncols=len(marks), **place, **_LEGEND)


def _dot_loose_ends(line: Any, is_brief: bool) -> None:
    """A line needs two points that lie apart, so a value beside a gap could go unseen."""
    gap = np.pad(np.isnan(line.get_ydata()), 1, constant_values=is_brief)
    if (ends := ~gap[1:-1] & (gap[:-2] | gap[2:])).any():
        line.set(marker="o", markersize=2.5, markevery=ends)


def _draw_lines(axes: Any, trace: Trace, thin: Envelope, view: Span) -> None:
    first, last = trace.times(thin.rows[:-1]), trace.times(thin.rows[1:] - 1)
    if len(first) == len(trace.rows):
        lines = axes.plot(first, thin.low, linewidth=0.9)
    else:
        pairs = np.stack([thin.low, thin.high], axis=1)
        is_falling = np.gradient(thin.low + thin.high, axis=0)[:, None] < 0
        values = np.where(is_falling, pairs[:, ::-1], pairs).reshape(-1, trace.width)
        lines = axes.plot(np.stack([first, last], axis=1).reshape(-1), values, linewidth=0.8)
    for line in lines:
        _dot_loose_ends(line, is_brief=last[-1] - first[0] < 0.01 * (view[1] - view[0]))
    is_named = len(trace.row_shape) == 1 and not trace.is_common
    keys = list(zip(lines, map(literal, trace.ids[:]), strict=True)) if is_named else []
    if marks := _mark_times(axes, trace, thin, view, on_frame=False):
        keys += [(mark, mark.get_label()) for mark in marks]
        axes.set_ymargin(0.45)  # keeps the lines clear of the marks
    if np.isnan(thin.low).all():
        note(axes, "no finite value")
        axes.set_yticks([])
    if keys:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        axes.legend(*zip(*keys, strict=True), ncols=1 + (len(keys) > 6), **place, **_LEGEND)


def draw_trace(axes: Any, trace: Trace, view: Span | None, progress: Progress) -> None:
    label = stacked(trace.name) + literal(f" ({trace.units})" if trace.units else "")
    axes.set_ylabel(label)
    if view is None or trace.span is None:
        note(axes, "not recorded in this time")
        return
    (time_bins, neuron_bins), rows = bin_counts(axes), len(trace.rows)
    is_few = trace.width <= _MOST_LINES
    if is_few and rows <= 2 * time_bins:  # two points a bin would be no fewer
        time_bins = rows
    edges = bin_edges(rows, time_bins), bin_edges(trace.width, neuron_bins)
    thin = envelope(trace.read(trace.rows, trace.columns), *edges, progress)
    if (thin.high > _HUGE).any() or (thin.low < -_HUGE).any():
        thin.low, thin.high, thin.sample = thin.low / _HUGE, thin.high / _HUGE, thin.sample / _HUGE
        axes.set_ylabel(label := f"{label} / {_HUGE:g}")
    if is_few:
        _draw_lines(axes, trace, thin, view)
    else:
        _draw_heat_map(axes, trace, thin, view, label)
