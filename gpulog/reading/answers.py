"""`per_trial` and `around`: from the caller's times to steps, and from values to xarray."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from gpulog.errors import finite_number, import_extra
from gpulog.format.clock import FOREVER, Clock
from gpulog.reading.analysis import steps_of_a_bin
from gpulog.reading.cutting import cut
from gpulog.reading.labelling import labelled, trial_coords
from gpulog.reading.spikes import SpikeView
from gpulog.reading.trial_counts import trial_counts
from gpulog.reading.trial_grid import TrialGrid
from gpulog.reading.trial_places import (
    TrialPlaces,
    Window,
    choose_trials,
    places_of,
    tidy,
    trials_holding,
)
from gpulog.reading.uneven import cut_uneven, nearest_row_times
from gpulog.reading.views import ArrayView
from gpulog.units import in_seconds

_SECONDS = {"units": "s"}
_Read = Callable[[str | None], np.ndarray]  # the values of a table's field, or else of None


def _in_steps(what: str, time: Any, clock: Clock) -> float:
    """One that only its rounding sets apart from a whole number of steps is that number."""
    given, step = in_seconds(what, time), clock.usual_step
    steps = finite_number(what, given) / step
    if abs(steps) >= 1 << 53:
        raise ValueError(f"{what}, {given:.12g} s, is too far to count steps")
    is_whole = abs(steps - round(steps)) <= 1e-6 + clock.rounding_of(given) / step
    return float(round(steps)) if is_whole else steps


def _window_steps(window: Any, clock: Clock) -> Window:
    try:
        start, stop = (None, None) if window is None else window
    except (TypeError, ValueError):
        raise TypeError(f"window must be (start, stop) in seconds, not {window!r:.80}") from None
    first = None if start is None else _in_steps("the window's start", start, clock)
    last = None if stop is None else _in_steps("the window's stop", stop, clock)
    if last is not None and last <= (first or 0):
        raise ValueError(f"the window's stop must lie after its start, unlike in {window!r:.80}")
    return Window(first, last)


def _seconds(steps: np.ndarray, clock: Clock) -> np.ndarray:
    """Rounded, so that 3 steps of 0.1 s are found by `sel(time=0.3)`."""
    return np.round(steps * clock.usual_step, 11 - math.floor(math.log10(clock.usual_step)))


def _by_field(array: ArrayView, read: _Read, along: str, coords: dict[str, Any]) -> Any:
    """A DataArray or, of a table, a Dataset with one for each field."""
    if not array.dtype.names:
        return labelled(array, {None: read(None)}, along, coords)
    return labelled(array, {field: read(field) for field in array.dtype.names}, along, coords)


def _hide(values: np.ndarray, is_shown: np.ndarray, has_batch: bool) -> np.ndarray:
    trials, members = np.nonzero(~is_shown)
    values[(trials, slice(None), members) if has_batch else trials] = np.nan
    return values


def _per_trial_coords(
    view: ArrayView | SpikeView, trials: TrialPlaces, steps: np.ndarray, **more: Any
) -> dict[str, Any]:
    stored = view.reader.trials()
    own = [stored[number] for number in trials.numbers]
    coords = {
        "trial": ("trial", trials.numbers),
        "time": ("time", _seconds(steps, view.clock), _SECONDS),
        "start": ("trial", [trial.start for trial in own], _SECONDS),
        "stop": ("trial", [trial.stop for trial in own], _SECONDS),
        **more,
    }
    return coords | trial_coords(view, trials.numbers, "trial", coords)


def trace_per_trial(array: ArrayView, where: Mapping[str, Any] | None, window: Any) -> Any:
    import_extra("xarray", "xarray")
    clock = array.clock
    window, places = _window_steps(window, clock), places_of(array)
    trials, is_shown = choose_trials(array, places, where)
    grid = TrialGrid(clock, places)
    points, (zeros, moved) = grid.points(trials, window), grid.place(trials)
    if not points and window.stop is not None:
        step = clock.usual_step * clock.every
        raise ValueError(f"{array.name} has a row every {step:g} s, and the window holds none")
    floors, ceilings = map(clock.multiples, trials.allowed(window))
    before = zeros + points.start - 1
    if clock.is_even:
        pieces = partial(cut, array, before)
    else:  # the slots count from each trial's first row
        starts = clock.time_of(trials.firsts) + (before - trials.firsts) * clock.usual_step
        pieces = partial(cut_uneven, array, starts)

    def read(field: str | None) -> np.ndarray:
        return _hide(pieces(len(points), (floors, ceilings), field), is_shown, bool(array.batch))

    own = {"moved": ("trial", _seconds(moved, clock), _SECONDS)}
    coords = _per_trial_coords(array, trials, grid.steps_of(points), **own)
    return _by_field(array, read, "trial", coords)


def spikes_per_trial(
    spikes: SpikeView, width: Any, where: Mapping[str, Any] | None, window: Any
) -> Any:
    import_extra("xarray", "xarray")
    clock = spikes.clock
    seconds, whole_steps = steps_of_a_bin(spikes, width)
    window = _window_steps(window, clock)
    trials, is_shown = choose_trials(spikes, places_of(spikes), where)
    steps, first = whole_steps or seconds / clock.dt, window.start or 0.0
    last = trials.lengths.max() if window.stop is None else window.stop
    count = max(0, math.floor((last - first) / steps + 1e-6 / max(1, steps)))
    if not count and last > first:
        raise ValueError(
            f"{spikes.name}: a bin of {seconds:g} s does not fit into the "
            f"{(last - first) * clock.dt:g} s of the window, or of the longest trial"
        )
    counts = trial_counts(spikes, trials, window, steps, count)
    coords = _per_trial_coords(spikes, trials, first + (np.arange(count) + 0.5) * steps)
    found = labelled(spikes, {None: _hide(counts, is_shown, bool(spikes.batch))}, "trial", coords)
    return found.assign_attrs(units="count", width=seconds)


def _event_times(given: Any) -> np.ndarray:
    times = np.atleast_1d(in_seconds("times", given))
    if times.ndim > 1 or times.dtype.kind not in "iuf":
        raise TypeError(
            f"times must be a vector of seconds, such as spikes.times, not {given!r:.80}"
        )
    if not np.isfinite(times).all():
        raise ValueError(f"times must be finite, unlike {times[~np.isfinite(times)][0]}")
    return times


def _even_pieces(array: ArrayView, times: np.ndarray, points: range) -> tuple[np.ndarray, _Read]:
    """The time of the row that is nearest to each event, and what reads the rows around those."""
    clock = array.clock
    with np.errstate(over="ignore"):
        steps = tidy((times - clock.stamp_of(0)) / clock.dt)
    nearest = np.floor((steps + clock.lead) / clock.period + 0.5).astype(np.int64)
    limits = nearest + points.start - 1, nearest + points.stop - 1
    row_times = clock.stamp_of(nearest * clock.period - clock.lead)
    return row_times, partial(cut, array, limits[0], len(points), limits)


def _uneven_pieces(array: ArrayView, times: np.ndarray, points: range) -> tuple[np.ndarray, _Read]:
    row_times = nearest_row_times(array, times)
    starts = row_times + points.start * array.clock.usual_step
    return row_times, partial(cut_uneven, array, starts, len(points), (0, FOREVER))


def around(array: ArrayView, times: Any, before: Any, after: Any) -> Any:
    import_extra("xarray", "xarray")
    clock, times = array.clock, _event_times(times)
    first = math.ceil(-_in_steps("before", before, clock) / clock.period)
    last = math.floor(_in_steps("after", after, clock) / clock.period)
    if last < first:
        raise ValueError(
            f"{array.name} has no row from before = {before} to after = {after}: "
            "both count away from the event, as in around(times, 0.02, 0.01)"
        )
    cut_around = _even_pieces if clock.is_even else _uneven_pieces
    row_times, read = cut_around(array, times.astype(float), range(first, last + 1))
    coords = {
        "event": ("event", np.arange(len(times))),
        "time": ("time", _seconds(np.arange(first, last + 1.0) * clock.period, clock), _SECONDS),
        "event_time": ("event", times.astype(float), _SECONDS),
        "row_time": ("event", row_times, _SECONDS),
    }
    if array.reader.trials():
        coords["trial"] = "event", (numbers := trials_holding(array, times))
        coords |= trial_coords(array, numbers, "event", coords)
    return _by_field(array, read, "event", coords)
