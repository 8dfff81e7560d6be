"""Where the trials lie among an array's steps, and which of them are asked for."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from gpulog.errors import unknown
from gpulog.format.clock import FOREVER
from gpulog.format.trials import Trial
from gpulog.reading.reader import FileReader
from gpulog.reading.views import View

_DIGITS = 6  # of a step; what lies beyond them is the rounding of times


def tidy(steps: Any) -> Any:
    """Parts of steps, such that one that only rounding sets apart from an edge lies on it."""
    return np.round(np.clip(steps, -FOREVER // 4, FOREVER // 4), _DIGITS)


class Window(NamedTuple):
    """In steps from a trial's start. None stands for the trial's own edge."""

    start: float | None
    stop: float | None


@dataclass
class TrialPlaces:
    """Each has a value for every trial. All but `numbers` count the array's steps."""

    numbers: np.ndarray
    firsts: np.ndarray  # the trial has the steps first < n <= last
    lasts: np.ndarray
    shifts: np.ndarray  # from `firsts` to the trial's start, which may lie inside a step
    lengths: np.ndarray  # from that start to the array's end in the trial, or 0 if it is absent
    floors: np.ndarray  # no other trial has the steps floor < n <= ceiling
    ceilings: np.ndarray

    def __getitem__(self, chosen: np.ndarray) -> "TrialPlaces":
        return TrialPlaces(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @property
    def have_steps(self) -> np.ndarray:
        return (self.lasts > self.firsts) & (self.lengths > 0)

    def steps_before(self, offsets: Any, stamp: str) -> np.ndarray:
        """As `Clock.steps_before`, for limits that lie so many steps after each trial's start."""
        rounded = np.ceil if stamp == "start" else np.floor
        return self.firsts + rounded(tidy(self.shifts + offsets)).astype(np.int64)

    def allowed(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """The steps first < n <= last that each may show. A window reaches into the pauses."""
        firsts = self.firsts if window.start is None else self.floors
        lasts = np.minimum(self.lasts, self.ceilings) if window.stop is None else self.ceilings
        return firsts, lasts


def _has_one_step_size(view: View) -> bool:
    names = {name for trial in view.reader.trials() for name in trial.steps}
    clocks = [array.spec.clock for array in map(view.reader.find, names) if array]
    return all(clock.dt == view.clock.dt for clock in clocks if clock)


def _shifts(view: View, times: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """From the steps at the trials' edges to their times.

    These may be another array's, whose t0 differs. Then a trial's edge is that of its steps.
    """
    clock = view.clock
    shifts = tidy((times - clock.time_of(steps)) / clock.usual_step)
    if clock.ahead:
        return shifts
    is_inside_step = (shifts != 0) & (abs(shifts) < 1)
    if is_inside_step.any() and _has_one_step_size(view):
        is_inside_step[:] = False
    began_later = (steps == 0) & (shifts < 0) & bool(clock.elapsed(0))
    return np.where(is_inside_step | began_later, shifts, 0.0)


def _floors(firsts: np.ndarray, lasts: np.ndarray, least: int) -> np.ndarray:
    """Where the pause before each trial begins. Another program's may overlap, in any order."""
    order = np.flatnonzero(lasts > firsts)
    order = order[firsts[order].argsort()]
    reached = np.maximum.accumulate(np.r_[least, lasts[order]])
    return np.minimum(reached[firsts[order].searchsorted(firsts)], firsts)


def places_of(view: View) -> TrialPlaces:
    clock, trials = view.clock, view.reader.trials()
    if not trials:
        raise ValueError(f"{view.name} cannot be cut by trial: {view.reader.path.name} has none")
    firsts, lasts = np.array([view.steps_in(trial) for trial in trials], np.int64).T
    starts, stops = np.array([(trial.start, trial.stop) for trial in trials]).T
    is_absent = (lasts <= firsts) & (not clock.ahead)
    for number in np.flatnonzero(is_absent):
        firsts[number], lasts[number] = view.steps_between(starts[number], stops[number])
    shifts = _shifts(view, starts, firsts)
    lengths = tidy((stops - starts) / clock.usual_step) if clock.ahead else lasts - firsts - shifts
    floors, ceilings = _floors(firsts, lasts, 0), -_floors(-lasts, -firsts, -FOREVER)
    lengths[is_absent], ceilings[is_absent] = 0, floors[is_absent]
    return TrialPlaces(np.arange(len(trials)), firsts, lasts, shifts, lengths, floors, ceilings)


def _edges(view: View) -> np.ndarray:
    """Each trial's start and stop, by the view's clock."""
    stated = np.array([(trial.start, trial.stop) for trial in view.reader.trials()])
    if view.clock.ahead:
        return stated
    trials = places_of(view)
    steps = trials.firsts + trials.shifts, trials.lasts + _shifts(view, stated[:, 1], trials.lasts)
    return view.clock.time_of(np.stack(steps, axis=1))


def trials_holding(view: View, times: np.ndarray) -> np.ndarray:
    """The number of each time's trial, or -1. Of several, it is the one that began last."""
    clock, edges = view.clock, _edges(view)
    # A time on an edge belongs to the side that the stamp says, however it was rounded.
    exact, order = times.astype(float), times.argsort()
    slack = 10.0**-_DIGITS * clock.usual_step + 1e-15 * abs(exact) + clock.rounding_of(times)
    places = (exact + slack if clock.stamp == "start" else exact - slack)[order].searchsorted(edges)
    numbers = np.full(len(times), -1)
    for number in edges[:, 0].argsort(kind="stable"):
        numbers[order[slice(*places[number])]] = number
    return numbers


def require_label(reader: FileReader, label: str) -> None:
    if not (trials := reader.trials()):
        raise ValueError(f"there is no label {label!r}: {reader.path.name} has no trials")
    if not any(label in trial.labels for trial in trials):
        known = dict.fromkeys(key for trial in trials for key in trial.labels)
        raise ValueError(f"{reader.path.name}: {unknown('label', label, known)}")


def _plain(value: Any) -> Any:
    """As a stored label would be."""
    value = value.values if hasattr(value, "dims") else value
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(map(_plain, value)) if isinstance(value, list | tuple | range | Set) else value


def _in_float32(value: Any) -> Any:
    """The float32 that is printed as this value, or else the value."""
    if isinstance(value, float) and abs(value) < 1e38 and float(str(np.float32(value))) == value:
        return float(np.float32(value))
    return value


def _is_wanted(label: Any, wanted: Any) -> bool:
    """A label may itself be a list, may be NaN, and may have been rounded to float32."""
    choices = [wanted, *wanted] if isinstance(wanted, list) else [wanted]
    choices += [_in_float32(one) for one in choices]
    return label in choices or (label != label and any(one != one for one in choices))


def _matches(view: View, trial: Trial, where: Mapping[str, Any]) -> list[bool]:
    """For each member that the view shows, or once if it shows no batch."""

    def matches(member: int | None) -> bool:
        labels = trial.labels_of(member)
        return all(_is_wanted(labels.get(key), wanted) for key, wanted in where.items())

    if where.keys().isdisjoint(trial.member_labels):
        return [matches(None)] * (view.batch or 1)
    if view.batch:
        return list(map(matches, range(view.batch)))
    members = range(trial.members or 0) if view.member is None else [view.member]
    return [any(map(matches, members))]


def _presence(view: View, trials: list[Trial]) -> np.ndarray:
    """An absent member's rows in a pause belong to the trial no more than its label does."""
    members = np.arange(view.batch) if view.batch else np.array([view.member or 0])
    counts = [FOREVER if view.clock.ahead else trial.members or FOREVER for trial in trials]
    return members < np.array(counts, np.int64)[:, None]


def choose_trials(
    view: View, places: TrialPlaces, where: Mapping[str, Any] | None
) -> tuple[TrialPlaces, np.ndarray]:
    """Those that the view's selection touches and that have these labels.

    They come with a bool for each trial and member, or for each trial in one column, which says
    whether it is to be shown.
    """
    if not isinstance(where, Mapping | None):
        raise TypeError(f"where must be a dict of labels and values, not {where!r:.80}")
    trials = view.reader.trials()
    is_shown = _presence(view, trials)
    is_chosen = view.selects_trials(places.firsts, places.lasts)
    if not is_chosen.any():
        raise ValueError(f"{view.name} has no trial between the selection's start and stop")
    if where:
        for key in where:
            require_label(view.reader, key)
        wanted = {key: _plain(value) for key, value in where.items()}
        matches = np.array([_matches(view, trial, wanted) for trial in trials])
        is_chosen, is_shown = is_chosen & matches.any(axis=1), is_shown & matches
        if not is_chosen.any():
            raise ValueError(f"{view.name} has no trial where {wanted!r:.200}")
    return places[is_chosen], is_shown[is_chosen]
