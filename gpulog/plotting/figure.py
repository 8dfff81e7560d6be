"""Lays the panels out."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpulog.plotting.choosing import Series, choose, joint_span, stored_series
from gpulog.plotting.frame import literal, with_margin
from gpulog.plotting.series import Raster
from gpulog.plotting.spikes import draw_spikes
from gpulog.plotting.stimulus import rebuilt_stimulus
from gpulog.plotting.traces import draw_trace
from gpulog.progress import Progress
from gpulog.reading.lpus import choose_lpu
from gpulog.reading.reader import FileReader
from gpulog.reading.recording import Recording, reader_of


def _panel_count(series: list[Series]) -> int:
    return len(series) + sum(isinstance(one, Raster) for one in series)


def _new_axes(count: int) -> Any:
    from matplotlib import pyplot  # the caller's own figure needs no backend

    size = (10, 0.6 + 1.7 * count)
    return pyplot.subplots(count, sharex=True, figsize=size, layout="constrained")[1]


def _draw_panels(axes: list[Any], series: list[Series], show: bool) -> None:
    view, free = joint_span(series), iter(axes)
    with Progress("Plotting", len(series), show) as progress:
        for one in series:
            panel = next(free)
            if not isinstance(one, Raster):
                draw_trace(panel, one, view, progress)
                continue
            draw_spikes(panel, next(free), one, progress)
            if sum(isinstance(other, Raster) for other in series) > 1:
                panel.set_ylabel(f"{literal(one.name)}\n{panel.get_ylabel()}")
    if view is not None:
        limits = with_margin(axes[0], *view, min(panel.bbox.width for panel in axes))
        for panel in axes:
            panel.set_xlim(limits)


def draw(
    reader: FileReader,
    group: str | None,
    ids: Any,
    start: float | None,
    stop: float | None,
    axes: Any = None,
    show: bool = False,
) -> Any:
    """As `plot`. With `show`, a terminal gets a progress bar."""
    lpu = choose_lpu(reader, group)
    series = stored_series(lpu)
    rebuilt = rebuilt_stimulus(reader, lpu) if lpu.stimulus is None else None
    if rebuilt is not None:
        series.insert(0, rebuilt)
    series = choose(lpu.name or "the recording", series, ids, start, stop)
    axes = list(np.ravel(_new_axes(_panel_count(series)) if axes is None else axes))
    # A stimulus that is rebuilt, or that lies beside a trace I, gives way to the caller's axes.
    named = [place for place, one in enumerate(series) if one.name == "stimulus"]
    if (rebuilt or len(named) > 1) and named and len(axes) == _panel_count(series) - 1 > 0:
        warnings.warn("the plot leaves out the stimulus, which needs one more axes", stacklevel=1)
        del series[named[-1]]
    if len(axes) < (count := _panel_count(series)):
        raise ValueError(f"this plot has {count} panels, so it needs as many axes, not {len(axes)}")
    _draw_panels(axes[:count], series, show)
    axes[0].set_title(literal(lpu.name))
    axes[count - 1].set_xlabel("time (s)")
    return axes[0].figure


def plot(
    recording: Recording,
    group: str | None = None,
    *,
    ids: Sequence[int] | Sequence[str] | None = None,
    start: float | None = None,
    stop: float | None = None,
    axes: Any = None,
) -> Any:
    """Draws one LPU, and returns the matplotlib figure.

    `group` names the LPU, if the recording has several. `ids` chooses neurons, and the plot shows
    start < t <= stop. `axes` needs one for the stimulus if there is one, one for each trace, and
    two for spikes.
    """
    if not isinstance(recording, Recording):
        raise TypeError(f"plot takes what gpulog.open returns, not {type(recording).__name__}")
    return draw(reader_of(recording), group, ids, start, stop, axes)
