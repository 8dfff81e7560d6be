"""Lays the panels out."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpulog.format.trials import Trial
from gpulog.plotting.choosing import Series, choose, joint_span, stored_series
from gpulog.plotting.frame import literal, stacked, with_margin
from gpulog.plotting.groups import grouped
from gpulog.plotting.series import Raster, TrialRaster, across_trials
from gpulog.plotting.shading import CAPTION, shade_unrecorded
from gpulog.plotting.spikes import draw_spikes, draw_trials
from gpulog.plotting.stimulus import rebuilt_stimulus
from gpulog.plotting.traces import draw_trace
from gpulog.progress import Progress
from gpulog.reading.lpus import Lpu, choose_lpu
from gpulog.reading.reader import FileReader
from gpulog.reading.recording import Recording, reader_of

_FRAME_INCHES, _PANEL_INCHES = 0.6, 1.7


def _panel_count(series: list[Series]) -> int:
    return len(series) + sum(isinstance(one, Raster) for one in series)


def _panel_names(series: list[Series], by_trial: list[TrialRaster]) -> str:
    names = [f"two for {one.name}" if isinstance(one, Raster) else one.name for one in series]
    return ", ".join(names + [f"two for {raster.name} across trials" for raster in by_trial])


def _new_axes(in_time: int, rasters_of_trials: int) -> Any:
    from matplotlib import pyplot  # the caller's own figure needs no backend

    size = (10, _FRAME_INCHES + _PANEL_INCHES * (count := in_time + 2 * rasters_of_trials))
    axes = np.ravel(pyplot.subplots(count, figsize=size, layout="constrained")[1])
    for shared in np.split(axes, range(in_time, count, 2)):
        for panel in shared[:-1]:
            panel.sharex(shared[-1])
            panel.tick_params(labelbottom=False)
    return axes


def _draw_panels(
    axes: list[Any], series: list[Series], by_trial: list[TrialRaster], show: bool
) -> dict[Any, int]:
    """Returns the panels that are divided, each with the number of its lanes or groups."""
    view, free, is_shaded, rows = joint_span(series), iter(axes), False, {}
    with Progress("Plotting", len(series) + len(by_trial), show) as progress:
        for one in series:
            panels = [panel := next(free)]
            if isinstance(one, Raster):
                panels.append(next(free))
                draw_spikes(panel, panels[1], one, progress)
                if "/" in one.name or sum(isinstance(other, Raster) for other in series) > 1:
                    panel.set_ylabel(f"{stacked(one.name)}\n{panel.get_ylabel()}")
            else:
                rows[panel] = draw_trace(panel, one, view, progress)
            if view and one.span:
                for panel in panels:
                    is_shaded |= shade_unrecorded(panel, one.recorded, view)
        for raster in by_trial:
            draw_trials(panel := next(free), rate_panel := next(free), raster, progress)
            rows[panel] = rows[rate_panel] = len(raster.groups.names) if raster.groups else 1
            if "/" in raster.name or len(by_trial) > 1:
                panel.set_ylabel(f"{stacked(raster.name)}\n{panel.get_ylabel()}")
    axes = axes[: _panel_count(series)]
    axes[-1].set_xlabel("time (s)" + CAPTION * is_shaded)
    if view is not None:
        limits = with_margin(axes[0], *view, min(panel.bbox.width for panel in axes))
        for panel in axes:
            panel.set_xlim(limits)
    return rows


def _make_room(axes: list[Any], rows: dict[Any, int]) -> None:
    heights = [float(np.clip(rows.get(panel, 1) / 4, 1, 2.5)) for panel in axes]
    axes[0].get_gridspec().set_height_ratios(heights)
    axes[0].figure.set_figheight(_FRAME_INCHES + _PANEL_INCHES * sum(heights))


def _title(lpus: list[Lpu], number: int | None, trial: Trial | None, member: int) -> str:
    parts = [lpu.name for lpu in lpus if lpu.name]
    batched = [item for lpu in lpus for item in lpu.batched]
    if trial is not None:
        own = trial.labels_of(member if batched else None)
        labels = ", ".join(f"{key} = {value}" for key, value in own.items())
        parts.append(f"trial {number}" + (f" ({textwrap.shorten(labels, 70)})" if labels else ""))
    if batched:
        parts.append(f"member {member} of a batch of {batched[0].batch}")
    return literal(", ".join(parts))


def _chosen_lpus(reader: FileReader, group: str | Sequence[str] | None) -> list[Lpu]:
    names = [group] if group is None or isinstance(group, str) else list(group)
    if not names:
        raise ValueError("group names no LPU")
    return list({(lpu := choose_lpu(reader, name)).name: lpu for name in names}.values())


def _series_of(reader: FileReader, lpu: Lpu, trial: Trial | None, member: int) -> list[Series]:
    series = stored_series(lpu.of_member(member), trial)
    if rebuilt := rebuilt_stimulus(reader, lpu) if lpu.stimulus is None else None:
        series.insert(0, rebuilt.narrowed([], trial.start, trial.stop) if trial else rebuilt)
    return series


def draw(
    reader: FileReader,
    group: str | Sequence[str] | None,
    ids: Any,
    start: float | None,
    stop: float | None,
    trial: int | None = None,
    batch: int | None = None,
    by: str | None = None,
    axes: Any = None,
    show: bool = False,
) -> Any:
    """As `plot`. With `show`, a terminal gets a progress bar."""
    lpus = _chosen_lpus(reader, group)
    owner = " with ".join(lpu.name or "the recording" for lpu in lpus)
    if batch is not None and not any(lpu.batched for lpu in lpus):
        raise ValueError(f"{owner} has no batch to choose from")
    if by is not None and trial is not None:
        raise ValueError("by groups several trials, so it cannot be given with one trial")
    chosen, series = None if trial is None else reader.trial(trial), list[Series]()
    for lpu in lpus:
        own = _series_of(reader, lpu, chosen, batch or 0)
        prefix = f"{lpu.name}/" if len(lpus) > 1 and lpu.name else ""
        series += [replace(one, name=prefix + one.name) for one in own]
    series = choose(owner, series, ids, start, stop)
    rasters = (one for one in series if isinstance(one, Raster))
    by_trial = [found for one in rasters if (found := across_trials(one, reader.trials()))]
    if by is not None:
        by_trial = grouped(reader, owner, by_trial, by, batch or 0)
    is_own = axes is None
    axes = list(np.ravel(_new_axes(_panel_count(series), len(by_trial)) if is_own else axes))
    if len(axes) < (count := _panel_count(series) + 2 * len(by_trial)):
        raise ValueError(
            f"this plot has {count} panels, so it needs as many axes, not {len(axes)}: "
            f"{_panel_names(series, by_trial)}"
        )
    rows = _draw_panels(axes, series, by_trial, show)
    if is_own:
        _make_room(axes, rows)
    axes[0].set_title(_title(lpus, trial, chosen, batch or 0))
    return axes[0].figure


def plot(
    recording: Recording,
    group: str | Sequence[str] | None = None,
    *,
    ids: Sequence[int] | Sequence[str] | None = None,
    start: float | None = None,
    stop: float | None = None,
    axes: Any = None,
    trial: int | None = None,
    batch: int | None = None,
    by: str | None = None,
) -> Any:
    """Draws one LPU of `recording`, or several on one time axis, and returns the matplotlib figure.

    `group` is an LPU's name or a list of names, and may be left out if there is only one. `ids`
    chooses neurons, and `start` and `stop` choose times as in `sel`. `trial` shows one trial, and
    without it a raster across the trials is added. `by` names a label, by which that raster is
    grouped, with a rate for each value. `batch` is the member of a batch, by default the first.
    `axes` needs one for the stimulus if there is one, one for each trace, two for spikes, and two
    more for spikes across trials.

        gpulog.plot(recording, ["antenna", "lobe"], stop=2.0).savefig("run.png")
    """
    if not isinstance(recording, Recording):
        raise TypeError(f"plot takes what gpulog.open returns, not {type(recording).__name__}")
    with (reader := reader_of(recording)).held():
        return draw(reader, group, ids, start, stop, trial, batch, by, axes)
