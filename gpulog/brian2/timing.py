"""Brings the arrays of a network to the times of its runs.

The recording's time is the network's plus a shift, which is 0 until `restore()` or another run of a
standalone project turns the clock back. Each run finds the shift anew from the arrays' ends, so a
resume has nothing to bring back.
"""

import math
from fractions import Fraction

from gpulog.brian2.track import Track, next_tick
from gpulog.logger.recorder import Recorder


def _common_multiple(dts: list[float]) -> float:
    finest = min(dts)
    return finest * math.lcm(
        *(Fraction(dt / finest).limit_denominator(1000).numerator for dt in dts)
    )


def _shift_for(tracks: list[Track], now: float, least: float = 0.0) -> float:
    """The least after which no array has passed the network, and each clock is on its grid."""
    made = [track for track in tracks if track.array]
    leads = [(track.lead(now) - track.repeats) * track.array.clock.dt for track in made]
    period = _common_multiple([t.array.clock.dt if t.array else t.dt for t in tracks])
    return next_tick(max([least, *leads]), period) * period


def _trial_start(recorder: Recorder) -> float:
    """Of an open trial that follows the rows of other networks, and else 0."""
    if not (start := recorder.trials.start):
        return 0.0
    standings = recorder.timekeeper.standings().values()
    follows = any(own.stamp == "start" and start.is_reached_by(own, n) for own, n in standings)
    return start.time if follows else 0.0


def _create(recorder: Recorder, tracks: list[Track], time: float) -> None:
    """Those that have no array yet. All of one network must mean the same by a step's end."""
    stamp = next((track.array.clock.stamp for track in tracks if track.array), "start")
    is_first = not recorder.timekeeper.axis.reach()
    for track in tracks:
        if not track.array:
            track.create(time, stamp)
            if stamp == "end":  # so that a rewind treats it as it does the others
                recorder.timekeeper.set_origin(track.array, None)
            elif is_first:  # slower clocks have another t0
                recorder.timekeeper.set_origin(track.array, time)
            track.prepare(time)


def _line_up(recorder: Recorder, tracks: list[Track], now: float) -> float:
    """Brings the arrays of one network to the start of a run, and returns its shift."""
    for track in tracks:
        track.continue_stored()
        if track.array:
            track.prepare(now)
    if not (tracks := [track for track in tracks if track.array or track.is_active]):
        return 0.0
    is_new = not any(track.array for track in tracks)
    shift = _shift_for(tracks, now, max(0.0, _trial_start(recorder) - now) if is_new else 0.0)
    if shift and not recorder.trials.is_open:
        if any(track.is_active for track in tracks):
            first = next(t for t in tracks if t.array and t.lead(now) > t.repeats)
            due = first.array.clock.stamp_of(first.array.steps + 1)
            raise ValueError(
                f"{first.path} goes on at {due:.9g} s, but the network is at {now:.9g} s; after "
                "restore(), or to run a standalone project again, put each run in "
                "`with log.trial():`, across which time runs on"
            )
        if not now:  # a warm-up, which a resumed script may well run again
            return 0.0
    if not shift:
        recorder.trials.take_in_last_step([track.path for track in tracks if track.repeats])
    _create(recorder, tracks, now + shift)
    shift = _shift_for(tracks, now, shift)  # a trial may hold the new ones back
    for track in tracks:
        if shift and track.repeats:
            track.prepare(now + shift)
        track.skip_to(now + shift)
    return shift


def begin_run(tracks: list[Track], now: float) -> float:
    """For all tracks of one network and one logger. Returns the shift."""
    recorder = tracks[0].recorder
    if any(track.is_active for track in tracks):
        recorder.connection.check(tracks[0].path)
    return 0.0 if recorder.is_closed else _line_up(recorder, tracks, now)


def end_run(tracks: list[Track], time: float) -> None:
    """So the logger's time is the network's, for a trial or a checkpoint that follows."""
    for track in tracks:
        if track.array and not track.is_active and not track.recorder.is_closed:
            track.skip_to(time)
