"""Joins the trials of files that follow each other, or that lie side by side."""

from dataclasses import dataclass, field, replace

from gpulog.format.trials import Trial
from gpulog.merging.joins import JoinedArray, misfit
from gpulog.reading.reader import FileReader


def _moved(file: FileReader, planned: list[JoinedArray]) -> list[Trial]:
    """Its trials, with the steps as the joined arrays count them."""
    held = (joined for joined in planned if file in joined.files)
    shifts = {j.spec.name: j.shifts[j.files.index(file)] if j.shifts else 0 for j in held}

    def steps_of(trial: Trial) -> dict[str, list[int]]:
        kept = trial.steps.keys() & shifts.keys()
        return {name: [step + shifts[name] for step in trial.steps[name]] for name in sorted(kept)}

    return [replace(trial, steps=dict(steps_of(trial))) for trial in file.trials()]


def _add_by_time(trials: list[Trial], joined: JoinedArray) -> None:
    """For an array whose files knew nothing of trials."""
    if (clock := joined.spec.clock) and joined.spec.is_listed:
        for trial in trials:
            first, last = (
                min(joined.steps, clock.steps_until(t)) for t in (trial.start, trial.stop)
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
            shared.trial.steps |= trial.steps
    _refuse_overlaps(list(found.values()), dt)
    trials = [shared.trial for shared in sorted(found.values(), key=lambda shared: shared.place)]
    for joined in planned:
        if not any(file.trials() for file in joined.files):
            _add_by_time(trials, joined)
    return trials
