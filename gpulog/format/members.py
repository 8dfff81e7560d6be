"""How many members of a batch each step has, where trials had fewer than all.

It is stored beside the array and not with the trial, since a trial that is cut short is not listed.
"""

import numpy as np

from gpulog.format.sources import Places
from gpulog.format.spec import PRIVATE
from gpulog.format.timeline import GAPS, Timeline

MEMBERS = f"{PRIVATE}/members/"  # followed by an array's name
NO_CHANGES = np.empty((0, 2), np.int64)


def array_of(name: str) -> str:
    """Whose gaps or members this node holds. Any other node stands for itself."""
    return name.removeprefix(GAPS if name.startswith(GAPS) else MEMBERS)


class Members:
    """Each of the `changes` is a step, and the number of members that the steps after it have.

    Those are always the first of the batch. The others are absent.
    """

    def __init__(self, batch: int, changes: np.ndarray = NO_CHANGES) -> None:
        self.batch, self.changes = batch, changes
        self._steps, self._counts = changes[:, 0].copy(), np.r_[batch, changes[:, 1]]

    def count_at(self, steps: np.ndarray) -> np.ndarray:
        return self._counts[self._steps.searchsorted(steps)]

    def absent(self, timeline: Timeline, rows: Places, members: Places) -> np.ndarray:
        """A bool for each of these rows and members."""
        counts = self.count_at(timeline.step_of(np.asarray(rows, int)))
        return np.asarray(members, int) >= counts[:, None]

    def absences(self, stretches: np.ndarray) -> np.ndarray:
        """The parts of these recorded stretches that lack members.

        Each is the steps first < n <= last, and then the number of members that it has.
        """
        edges = np.union1d(stretches, self._steps)
        parts = np.stack([edges[:-1], edges[1:], self.count_at(edges[1:])], axis=1)
        is_recorded = stretches.ravel().searchsorted(edges[:-1], "right") % 2 == 1
        return parts[is_recorded & (parts[:, 2] < self.batch)]

    def member_steps(self, stretches: np.ndarray) -> int:
        """The steps of these stretches, of all members together."""
        first, last, count = self.absences(stretches).T
        missed = (last - first) * (self.batch - count)
        return int(np.diff(stretches).sum()) * self.batch - int(missed.sum())

    def timeline_of(self, member: int, whole: Timeline, steps: int) -> Timeline:
        """With the member's absences as further gaps, among an array's first `steps` steps."""
        clock = whole.clock
        absences = self.absences(whole.stretches(clock.start, clock.clipped(steps)))
        gaps = np.concatenate([whole.gaps, absences[absences[:, 2] <= member, :2]])
        return Timeline(clock, gaps[gaps[:, 0].argsort()])
