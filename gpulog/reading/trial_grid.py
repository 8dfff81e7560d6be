"""One grid of times for the rows of all trials, which may start anywhere between two rows."""

import math

import numpy as np

from gpulog.format.clock import Clock
from gpulog.reading.trial_places import TrialPlaces, Window, tidy


class TrialGrid:
    """Its point g lies `phase + g * period` steps after a trial's start. Slots are as in `cut`."""

    def __init__(self, clock: Clock, trials: TrialPlaces) -> None:
        """It takes all the file's trials, so that results for some of them share their times."""
        self._clock = clock
        phases = tidy(-self._after_a_row(trials) % clock.period)[trials.have_steps]
        self._phase = float(phases[0]) if len(np.unique(phases)) == 1 else 0.0

    def _after_a_row(self, trials: TrialPlaces) -> np.ndarray:
        return trials.firsts % self._clock.period + trials.shifts

    def place(self, trials: TrialPlaces) -> tuple[np.ndarray, np.ndarray]:
        """Each trial's slot that is nearest to point 0, and the steps by which that moves its rows.

        A row halfway between two points goes to the one on which its stamp would keep it.
        """
        period, is_start = self._clock.period, self._clock.stamp == "start"
        steps = tidy(self._after_a_row(trials) + self._phase)
        periods = np.floor(steps / period + 0.5) if is_start else np.ceil(steps / period - 0.5)
        slots = trials.firsts // period + periods.astype(np.int64) + is_start
        return slots, tidy(steps - periods * period)

    def _point_before(self, limit: float) -> int:
        """The last that a window leaves out if it starts here, and keeps if it stops here."""
        points = tidy(limit - self._phase) / self._clock.period
        return math.ceil(points) - 1 if self._clock.stamp == "start" else math.floor(points)

    def points(self, trials: TrialPlaces, window: Window) -> range:
        """Those in the window. An open end takes in every row of each trial."""
        trials = trials[trials.have_steps]
        firsts, lasts = self._clock.multiples(np.stack([trials.firsts, trials.lasts]))
        if not self._clock.is_even:  # a trial's rows may span more slots than they are
            span = self._clock.time_of(lasts - 1) - self._clock.time_of(firsts)
            lasts = firsts + 1 + np.rint(span / self._clock.usual_step).astype(np.int64)
        zeros, first = self.place(trials)[0], self._point_before(window.start or 0)
        if window.start is None:
            first = (firsts - zeros).min(initial=first)
        last = (lasts - zeros).max(initial=first)
        return range(
            first + 1, (last if window.stop is None else self._point_before(window.stop)) + 1
        )

    def steps_of(self, points: range) -> np.ndarray:
        return self._phase + np.arange(points.start, points.stop, 1.0) * self._clock.period
