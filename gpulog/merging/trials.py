"""Joins the trials of files that follow each other, or that lie side by side."""

from dataclasses import replace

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


def join_trials(files: list[FileReader], planned: list[JoinedArray], dt: float) -> list[Trial]:
    """Trials of several files at the same time are one trial, and must have the same labels."""
    found: dict[tuple[int, int, int], tuple[Trial, FileReader]] = {}
    for file in files:
        earlier: dict[tuple[int, int], int] = {}  # a file's own trials may share their times
        for trial in _moved(file, planned):
            when = round(trial.start / dt), round(trial.stop / dt)
            earlier[when] = earlier.get(when, 0) + 1
            known, owner = found.setdefault((*when, earlier[when]), (trial, file))
            if repr(sorted(known.labels.items())) != repr(sorted(trial.labels.items())):
                what = f"the trial from {trial.start:.9g} s"
                raise misfit(what, [owner, file], f"it has {known.labels} and {trial.labels}")
            known.steps |= trial.steps
    trials = [found[key][0] for key in sorted(found)]
    for joined in planned:
        if not any(file.trials() for file in joined.files):
            _add_by_time(trials, joined)
    return trials
