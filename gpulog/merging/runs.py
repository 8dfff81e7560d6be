"""Lays the consecutive runs of one array on one clock."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from gpulog.format.clock import Clock, grid_step
from gpulog.format.timeline import NO_GAPS
from gpulog.merging.joins import JoinedArray, misfit
from gpulog.reading.reader import FileReader
from gpulog.reading.views import View


@dataclass
class Runs:
    """Consecutive runs of one array."""

    files: list[FileReader]  # in the order of time
    shifts: list[int]  # the steps that come before each file's
    clock: Clock
    steps: int
    gaps: np.ndarray

    def timed(self, joined: JoinedArray) -> JoinedArray:
        """The array, whose rows are in the order of these files, with their times."""
        spec, in_time = replace(joined.spec, clock=self.clock), len(self.files) > 1
        return replace(joined, spec=spec, in_time=in_time, gaps=self.gaps, shifts=self.shifts)


def first_recorded(view: View) -> int:
    """The steps before the first that it recorded, or all if there is none."""
    return int(view.stretches[:, 0].min(initial=view.span[1]))


def last_recorded(view: View) -> int:
    """The last step that it recorded, or where it has skipped to if there is none."""
    return int(view.stretches[:, 1].max(initial=first_recorded(view)))


def _shift(name: str, files: list[FileReader], clock: Clock, own: Clock) -> int:
    try:
        shift = grid_step("t0", own.t0, clock.dt, clock.t0)
    except ValueError as error:
        raise misfit(name, files, str(error)) from None
    if shift % clock.every:
        reason = f"their t0 are {abs(shift)} steps apart, which is no multiple of every"
        raise misfit(name, files, f"{reason} = {clock.every}, so they keep other steps")
    return shift


def _recorded(views: list[View], shifts: list[int], clock: Clock) -> np.ndarray:
    """The stretches of all. Runs may miss each other by steps that have no rows."""
    pairs = zip(views, shifts, strict=True)
    runs = [(view, own + shift) for view, shift in pairs if len(own := view.stretches)]
    for (before, earlier), (view, later) in itertools.pairwise(runs):
        end, start = int(earlier[-1, 1]), int(later[0, 0])
        if clock.multiples(start) < clock.multiples(end):
            reason = (
                f"they overlap: the second starts at {clock.time_of(start):.9g} s, before the "
                f"first ends at {clock.time_of(end):.9g} s; give a later run its start as t0"
            )
            raise misfit(view.name, [before.reader, view.reader], reason)
        if clock.multiples(start) == clock.multiples(end):
            later[0, 0] = min(start, end)
    return np.concatenate([NO_GAPS, *(own for _, own in runs)])


def gaps_between(stretches: np.ndarray, first: int, last: int) -> np.ndarray:
    """What they leave of the steps first < n <= last."""
    starts, ends = stretches[np.argsort(stretches[:, 0])].T
    gaps = np.stack([np.maximum.accumulate(np.r_[first, ends]), np.r_[starts, last]], axis=1)
    return gaps[gaps[:, 0] < gaps[:, 1]]


def consecutive(
    name: str, files: list[FileReader], placed: Mapping[FileReader, Clock] | None = None
) -> Runs:
    """What no file has recorded is a gap. `placed` has clocks that stand in for the files' own."""
    views = [View(file, name) for file in files]
    clocks = placed or {view.reader: view.clock for view in views}
    views.sort(key=lambda view: clocks[view.reader].time_of(first_recorded(view)))
    files = [view.reader for view in views]
    clock = clocks[files[0]]
    shifts = [_shift(name, [files[0], file], clock, clocks[file]) for file in files]
    end, last = max((view.span[1] + shifts[at], at) for at, view in enumerate(views))
    gaps = gaps_between(_recorded(views, shifts, clock), clock.start, end)
    stop, shift = views[last].clock.stop, shifts[last]
    clock = replace(clock, stop=None if stop is None else stop + shift)
    return Runs(files, shifts, clock, max(0, shift + views[last].steps), gaps)
