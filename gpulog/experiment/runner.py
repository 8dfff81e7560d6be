"""Runs an experiment, in slices between which it can save a checkpoint or stop."""

import contextlib
import signal
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpulog.errors import positive_number
from gpulog.experiment.inputs.values import seconds
from gpulog.experiment.outputs import Outputs
from gpulog.experiment.ranks import Ranks
from gpulog.experiment.resuming import mode_to_resume, require_own_debug_files, restore, saved_steps
from gpulog.experiment.schema import Experiment, Overrides, load_experiment
from gpulog.experiment.share import LpuShare, neurons_by_lpu
from gpulog.format.clock import FOREVER
from gpulog.interrupts import noting
from gpulog.logger.health import reaction_to
from gpulog.logger.lifetime import shared_writer
from gpulog.logger.logger import Logger, recorder_of
from gpulog.neurons.debug_files import open_debug_file
from gpulog.progress import Progress

_CHECKPOINT_EVERY = 600  # seconds of real time, unless an interval is given
_TRIAL_BYTES, _ENTRY_BYTES = 60, 30  # of a stored trial, and of each of its labels and arrays


@dataclass
class Request:
    source: Path
    output: Path
    overrides: Overrides
    debug: bool = False
    checkpoint: str | None = None
    overwrite: bool = False
    resume: bool = False
    on_nonfinite: str = "ignore"


@dataclass
class Outcome:
    experiment: Experiment
    files: list[Path]
    devices: list[str]
    first_step: int
    last_step: int
    seconds: float
    signal: int  # the one that stopped it, or 0
    not_finite: str  # where the value is that stopped it, if one did


class Run:
    """Each phase is run by all ranks together, so that a failure on one ends them all."""

    def __init__(self, request: Request, ranks: Ranks) -> None:
        self._request, self._ranks = request, ranks
        self._logs: list[Logger] = []
        self._closing = contextlib.ExitStack()
        self._done = 0
        self._own_findings: list[str] = []
        self._finding = ""  # of any rank: where the first value is that is not finite

    def run(self) -> Outcome:
        began, ranks = time.monotonic(), self._ranks
        with warnings.catch_warnings(record=True) as doubts:  # a refusal stays one line
            devices = ranks.together(self._prepare)
            if self._request.resume:
                self._done = self._resume_step()
                ranks.first_rank(self._require_own_debug_files)
                ranks.together(self._restore)
            self._require_room()
            ranks.together(self._experiment.check_trials)
        for doubt in doubts:
            warnings.showwarning(doubt.message, doubt.category, doubt.filename, doubt.lineno)
        first = self._done
        with noting(signal.SIGINT, signal.SIGTERM) as signals:
            if ranks.size > 1:
                ranks.first_rank(self._outputs.remove_joined)
            try:
                ranks.together(self._open)
                stopped_by = self._simulate(signals)
                ranks.together(self._closing.close)
                fault = self._share_findings()
            finally:
                with contextlib.suppress(OSError):  # all ranks must leave with the one error
                    self._closing.close()
            if ranks.size > 1:
                ranks.first_rank(self._outputs.join)
        names = sorted({name for own in devices for name in own})
        files, taken = list(self._outputs.parts()), time.monotonic() - began
        return Outcome(self._experiment, files, names, first, self._done, taken, stopped_by, fault)

    def _prepare(self) -> list[str]:
        request, ranks = self._request, self._ranks
        if request.overwrite and request.resume:
            raise ValueError("--overwrite and --resume exclude each other")
        reaction_to("--on-nonfinite", request.on_nonfinite)
        shared_writer()  # it starts while the experiment is read
        experiment = self._experiment = load_experiment(request.source, request.overrides)
        self._interval = FOREVER
        if request.checkpoint is not None:
            interval = positive_number("--checkpoint", seconds("--checkpoint", request.checkpoint))
            self._interval = max(1, round(interval / experiment.dt))
        self._outputs = Outputs(experiment, request.output.resolve(), request.debug, ranks.size)
        self._outputs.check(request.source.resolve(), request.overwrite or request.resume)
        self._path = self._outputs.of_rank(self._outputs.path, ranks.rank)
        own = neurons_by_lpu(experiment.lpus, ranks.rank, ranks.size)
        with ranks.own_gpu(experiment.device):
            lpus = (lpu for lpu in experiment.lpus if lpu.name in own)
            self._shares = [LpuShare(experiment, lpu, own[lpu.name]) for lpu in lpus]
        # The experiment goes last: a file that has it has the others.
        self._attrs: dict[str, Any] = {
            "seed": experiment.seed,
            "ranks": ranks.size,
            "debug": request.debug,
        }
        self._attrs["experiment"] = experiment.resolved
        return [share.cells.engine.name for share in self._shares]

    def _debug_paths(self) -> list[tuple[LpuShare, tuple[Path, Path]]]:
        shares = self._shares if self._request.debug else []
        return [(s, self._outputs.debug_pair(s.lpu.name, self._ranks.rank)) for s in shares]

    def _own_paths(self) -> list[Path]:
        return [self._path, *(path for _, pair in self._debug_paths() for path in pair)]

    def _resume_step(self) -> int:
        """The last checkpoint that all ranks have."""
        lpus = [share.lpu.name for share in self._shares]
        found = self._ranks.together(
            lambda: (
                saved_steps(self._path, self._attrs, lpus),
                [path for path in self._own_paths() if not path.exists()],
                self._path.exists(),
            )
        )
        saved = [steps for steps, _, _ in found if steps is not None]
        missing = [path for _, own, _ in found for path in own]
        if missing and (any(saved) or not any(exists for _, _, exists in found)):
            raise ValueError(f"there is nothing to resume: {missing[0]} does not exist")
        step = max(set.intersection(*saved), default=0)
        if step > self._experiment.steps:
            raise ValueError(
                f"the run has reached {step * self._experiment.dt:.9g} s, beyond this duration"
            )
        return step

    def _require_own_debug_files(self) -> None:
        outputs = self._outputs
        if debug_files := outputs.debug_files():
            require_own_debug_files(outputs.parts()[outputs.path], debug_files)

    def _restore(self) -> None:
        if self._done and self._shares:
            restore(self._path, self._done, self._shares)

    def _require_room(self) -> None:
        left = self._experiment.steps - self._done
        traces = sum(share.sizes(self._done)[1] for share in self._shares)
        if (sweep := self._experiment.sweep).axes:
            entries = len(sweep.axes) + sum(len(share.lpu.record) for share in self._shares)
            traces += left // self._experiment.trial_steps * (_TRIAL_BYTES + entries * _ENTRY_BYTES)
        widths = (len(s.neurons) * (2 + len(s.debug_currents)) for s, _ in self._debug_paths())
        debug = 8 * left * sum(widths)
        needs = self._ranks.together(
            lambda: (traces, debug, [] if self._done else self._own_paths())
        )
        replaced = [path for _, _, own in needs for path in own]
        totals = sum(need[0] for need in needs), sum(need[1] for need in needs)
        self._ranks.first_rank(lambda: self._outputs.require_room(*totals, replaced))

    @property
    def _reached(self) -> float:
        return self._done * self._experiment.dt

    def _opening(self, path: Path) -> dict[str, Any]:
        if not self._done:
            return {"mode": "w" if self._request.overwrite or self._request.resume else "x"}
        if not self._shares:  # it has no time, and so nothing to go back to
            return {"mode": "a"}
        return {"mode": mode_to_resume(path, self._done), "rewind": self._reached}

    def _open(self) -> None:
        experiment = self._experiment
        widest = sum(share.sizes(0)[0] + 8 * len(share.neurons) for share in self._shares)
        log = Logger(
            self._path,
            experiment.dt,
            **self._opening(self._path),
            compression=experiment.compression,
            buffer_bytes=max(256 << 20, 4 * widest),
            on_nonfinite=self._request.on_nonfinite,
        )
        recorder_of(log).health.react = self._own_findings.append  # all ranks stop at one step
        self._logs.append(self._closing.enter_context(log))
        log.attrs.update(self._attrs)
        for share in self._shares:
            share.record(recorder_of(log))
        for share, paths in self._debug_paths():
            for path in paths:
                debug_log = open_debug_file(
                    path, len(share.neurons), experiment.dt, **self._opening(path)
                )
                self._logs.append(self._closing.enter_context(debug_log))
                debug_log.attrs["run"] = recorder_of(log).catalog.identity
            share.record_debug(*map(recorder_of, self._logs[-2:]))

    def _slice_steps(self) -> int:
        """A fraction of a second's work."""
        effort = max(1, self._experiment.dt / 1e-4)
        load = sum(len(s.neurons) / s.cells.engine.neuron_steps for s in self._shares) * effort
        return max(16, min(20_000, int(2 / max(load, 1e-9))))

    def _simulate(self, signals: list[int]) -> int:
        ranks, total = self._ranks, self._experiment.steps
        length = min(ranks.together(self._slice_steps))
        due, stopped_by = time.monotonic() + _CHECKPOINT_EVERY, 0

        def advance() -> tuple[int, bool]:
            self._advance(steps)
            return max(signals, default=0), self._interval == FOREVER and time.monotonic() > due

        with Progress("Simulating", total, ranks.rank == 0, self._done) as progress:
            must_stop = self._must_stop(is_saving=False)  # a checkpoint may hold a broken state
            while self._done < total and not stopped_by and not must_stop:
                periods = self._experiment.trial_steps, self._interval
                steps = min(length, *(period - self._done % period for period in periods))
                news = ranks.together(advance)
                stopped_by = max(number for number, _ in news)
                self._done += steps
                progress.advance(steps)
                is_due = self._done % self._interval == 0 or any(overdue for _, overdue in news)
                is_saving = is_due or bool(stopped_by) or self._done == total
                must_stop = self._must_stop(is_saving)
                if is_saving and not must_stop:
                    ranks.together(self._save)
                    due = time.monotonic() + _CHECKPOINT_EVERY
        return stopped_by if self._done < total else 0

    def _advance(self, steps: int) -> None:
        """They lie within one trial."""
        sweep, length = self._experiment.sweep, self._experiment.trial_steps
        trial, into = divmod(self._done, length)
        for share in self._shares:
            if trial and not into:
                share.begin_trial(sweep.labels(trial))
            share.advance(self._done, steps)
        for log in self._logs if sweep.axes and into + steps == length else ():
            recorder_of(log).trials.add(sweep.labels(trial), length)

    def _must_stop(self, is_saving: bool) -> bool:
        if self._request.on_nonfinite != "ignore" and not self._finding:
            self._ranks.together(lambda: self._look_for_nonfinite(is_saving))
        return bool(self._share_findings())

    def _look_for_nonfinite(self, is_saving: bool) -> None:
        """The writer sees only what is recorded, and a moment late, but it knows the very step."""
        broken = [found for share in self._shares if (found := share.broken_state())]
        if broken or is_saving:
            self._logs[0].flush()
        self._own_findings += broken

    def _share_findings(self) -> str:
        """Warns once of a value that is not finite, or returns where it is if it ends the run."""
        reaction = self._request.on_nonfinite
        if reaction != "ignore" and not self._finding:
            found = self._ranks.together(lambda: self._own_findings)
            self._finding = next((own[0] for own in found if own), "")
            if self._finding and reaction == "warn" and self._ranks.rank == 0:
                warnings.warn(self._finding, RuntimeWarning, stacklevel=1)
        return self._finding if reaction == "raise" else ""

    def _save(self) -> None:
        """The output comes last, so that the debug files have every checkpoint that it has."""
        state = {share.lpu.name: share.cells.tables() for share in self._shares}
        for log in self._logs[1:]:
            recorder_of(log).checkpoint({}, self._reached)
        if state:
            recorder_of(self._logs[0]).checkpoint(state, self._reached)
