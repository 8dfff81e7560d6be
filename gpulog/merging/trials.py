"""Joins the trials of files that follow each other, or that lie side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gpulog.format.kinds import SpikeSpec, TraceSpec
from gpulog.format.trials import Trial
from gpulog.merging.joins import JoinedArray, misfit
from gpulog.reading.reader import FileReader


def _true_start(file: FileReader, first: Trial, held: dict[str, JoinedArray]) -> float:
    """A table without t0 begins a file's first trial at 0, though the run began later."""
    if first.start or all(held[name].files[0] is file for name in first.steps):
        return first.start
    starts = (
        clock.time_of(first.steps[name][0])
        for name in first.steps
        if isinstance(spec := held[name].spec, TraceSpec | SpikeSpec) and (clock := spec.clock)
        if held[name].in_time
    )
    return min(starts, default=first.start)


def _moved(file: FileReader, planned: list[JoinedArray]) -> list[Trial]:
    """Its trials, with the steps as the joined arrays count them."""
    held = {joined.spec.name: joined for joined in planned if file in joined.files}
    shifts = {name: j.shifts[j.files.index(file)] if j.shifts else 0 for name, j in held.items()}

    def moved(name: str, steps: Sequence[int]) -> list[int]:
        return [min(max(0, step + shifts[name]), held[name].steps) for step in steps]

    def steps_of(trial: Trial) -> dict[str, Sequence[int]]:
        return {
            name: moved(name, trial.steps[name]) for name in sorted(trial.steps) if name in held
        }

    trials = [replace(trial, steps=steps_of(trial)) for trial in file.trials()]
    if trials:
        trials[0].start = _true_start(file, trials[0], held)
    return trials


def _add_by_time(trials: list[Trial], joined: JoinedArray) -> None:
    """For an array whose files knew nothing of trials. A reader does that for one logged ahead."""
    if (clock := joined.spec.clock) and joined.spec.is_listed and not clock.ahead:
        for trial in trials:
            first, last = (
                min(joined.steps, clock.steps_before(t)) for t in (trial.start, trial.stop)
            )
            trial.steps |= {joined.spec.name: (first, last)} if last > first else {}


@dataclass
class _Shared:
    trial: Trial
    place: tuple[int, int]  # by time, but never before an earlier trial of its own file
    files: list[FileReader] = field(default_factory=list)


def _refuse_overlaps(trials: list[_Shared], dt: float) -> None:
    latest = None  # the one that ends last, of those that have begun
    for shared in sorted(trials, key=lambda shared: (shared.trial.start, shared.trial.stop)):
        trial = shared.trial
        overlaps = latest and trial.start < min(trial.stop, latest.trial.stop) - dt / 2
        if latest and overlaps and set(latest.files).isdisjoint(shared.files):
            spans = (f"{t.start:.9g} to {t.stop:.9g} s" for t in (latest.trial, trial))
            files = [latest.files[0], shared.files[0]]
            raise misfit("the trials", files, "they overlap, from " + " and from ".join(spans))
        latest = max(latest or shared, shared, key=lambda shared: shared.trial.stop)


def join_trials(files: list[FileReader], planned: list[JoinedArray], dt: float) -> list[Trial]:
    """Trials of several files at the same time are one trial, and must have the same labels."""
    found: dict[tuple[int, int, int], _Shared] = {}
    for file in files:
        earlier: dict[tuple[int, int], int] = {}  # a file's own trials may share their times
        place = None
        for trial in _moved(file, planned):
            when = round(trial.start / dt), round(trial.stop / dt)
            earlier[when], place = earlier.get(when, 0) + 1, max(place or when, when)
            shared = found.setdefault((*when, earlier[when]), _Shared(trial, place))
            shared.files.append(file)
            if repr(sorted(shared.trial.labels.items())) != repr(sorted(trial.labels.items())):
                reason = f"it has {shared.trial.labels} and {trial.labels}"
                raise misfit(f"the trial from {trial.start:.9g} s", [shared.files[0], file], reason)
            for name, steps in trial.steps.items():
                both = [*steps, *shared.trial.steps.get(name, ())]
                shared.trial.steps[name] = [min(both), max(both)]
    _refuse_overlaps(list(found.values()), dt)
    trials = [shared.trial for shared in sorted(found.values(), key=lambda shared: shared.place)]
    for joined in planned:
        if not any(file.trials() for file in joined.files):
            _add_by_time(trials, joined)
    return trials
