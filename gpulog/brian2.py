"""A Brian2 monitor that records into a `Logger`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpulog.errors import import_extra, listed, printable, unknown
from gpulog.logger.logger import ArrayLog, Logger, recorder_of
from gpulog.logger.names import clean_name
from gpulog.logger.variables import check_options, check_variables, spike_options

brian2 = import_extra("brian2", "brian2")
BrianObject: Any = brian2.BrianObject

__all__ = ["Monitor"]


class _Operation(BrianObject):
    """Calls a function at each step, without the checks of a NetworkOperation."""

    def __init__(self, function: Callable[[], None], clock: Any, when: str, order: int) -> None:
        super().__init__(clock=clock, when=when, order=order, name="gpulog_operation*")
        self.run = function


class Monitor(BrianObject):
    """Records `variables` of `group` to `log`, as a StateMonitor and a SpikeMonitor do.

    Each is stored at `name`/variable in SI units, and "spikes" is a variable. `array_options` are
    those of `Logger.create_array`. The arrays are made when the network first runs.

        monitor = gpulog.brian2.Monitor(neurons, log, "cortex", ["v", "spikes"])
        brian2.Network(neurons, monitor).run(1 * brian2.second)
    """

    add_to_magic_network = True
    invalidates_magic_network = False

    def __init__(
        self,
        group: Any,
        log: Logger,
        name: str,
        variables: str | Sequence[str],
        **array_options: Any,
    ) -> None:
        self._log, self._recorder, self._path = log, recorder_of(log), clean_name(name)
        self._group, self._options = group, array_options
        self._variables = [variables] if isinstance(variables, str) else list(variables)
        check_variables("variables", self._variables)
        check_options("Monitor", array_options, own=["units", "dt", "t0", "batch"])
        if not isinstance(brian2.get_device(), brian2.devices.RuntimeDevice):
            raise ValueError(
                "Monitor needs Brian2's runtime mode: a standalone run shows no arrays"
            )
        known = [name for name in group.variables if not name.startswith("_")]
        known += ["spikes"] if "spike" in getattr(group, "events", ()) else []
        for variable in set(self._variables) - set(known):
            reason = (
                "it has no threshold"
                if variable == "spikes"
                else unknown("variable", variable, known)
            )
            raise ValueError(f"{group.name}: {reason}")
        # Objects of one slot run in the order of their names, so this goes where Brian2's would.
        super().__init__(clock=group.clock, when="start", name="statemonitor_gpulog*")
        self.add_dependency(group)
        self._arrays: dict[str, Any] = {}
        self._lags: dict[str, float] = {}  # of the network's time, behind each array's
        self._sources: list[tuple[Callable[[Any], None], np.ndarray]] = []
        self._computed = [v for v in self._variables if v != "spikes" and not self._is_stored(v)]
        if self._computed:
            self._helper = brian2.StateMonitor(group, self._computed, record=True)
            self._contain(self._helper, _Operation(self._take_computed, self.clock, "start", 1))
        if "spikes" in self._variables:
            source = group.thresholder["spike"] if hasattr(group, "thresholder") else group
            self._contain(_Operation(self._take_spikes, self.clock, source.when, source.order + 1))

    def __repr__(self) -> str:
        recorded = f"{listed(self._variables)} of {self._group.name}"
        return printable(f"<gpulog monitor {self._path}: {recorded}>")

    def _contain(self, *objects: Any) -> None:
        self.contained_objects.extend(objects)

    def _is_stored(self, variable: str) -> bool:
        """Whether it lies in an array with a value for each neuron. Brian2 computes the others."""
        group = self._group
        index = "_sub_idx" if isinstance(group, brian2.Subgroup) and group.start else "_idx"
        is_array = isinstance(group.variables[variable], brian2.core.variables.ArrayVariable)
        return is_array and group.variables.indices[variable] == index

    def _create(self, variable: str, now: float, dt: float) -> ArrayLog:
        path, size = f"{self._path}/{variable}", len(self._group)
        stored = self._recorder.registry.resumable(path)
        # Brian2 samples at the start of a step, and gives a spike that time too.
        t0 = stored.spec.clock.t0 if stored and stored.spec.clock else now - dt
        options: dict[str, Any] = self._options | {"dt": dt, "t0": t0}
        if variable == "spikes":
            return self._log.create_spikes(path, size, **spike_options(options))
        about = self._group.variables[variable]
        units = "" if about.dim.is_dimensionless else str(brian2.get_unit(about.dim))
        return self._log.create_array(path, size, about.dtype, units=units, **options)

    def _require_next_step(self, variable: str, now: float, dt: float) -> None:
        array = self._recorder.appenders[path := f"{self._path}/{variable}"]
        if not math.isclose(dt, array.clock.dt):
            raise ValueError(
                f"{path} has dt = {array.clock.dt:g} s, so it cannot go on with {dt:g} s"
            )
        due, trials = array.clock.time_of(array.steps + 1), self._recorder.trials
        if abs(now - due) > dt / 2 and not trials.is_open:
            raise ValueError(
                f"{path} goes on at {due:.9g} s, but the network is at {now:.9g} s; after "
                "restore() or a pause, put each run in `with log.trial():`, across which "
                "time runs on"
            )
        has_begun = trials.has_steps_of(path)
        if has_begun and (gap := now - due + self._lags.get(path, 0.0)) > dt / 2:
            raise ValueError(
                f"{path} has missed {gap:.9g} s of the network's time inside a trial; "
                "end the trial before a monitor is paused"
            )
        self._lags[path] = due - now

    def before_run(self, run_namespace: Any) -> None:
        super().before_run(run_namespace)
        now, dt = float(self.clock.t_[:]), float(self.clock.dt_)
        for variable in sorted(self._variables, key=lambda variable: variable == "spikes"):
            if variable not in self._arrays:
                self._arrays[variable] = self._create(variable, now, dt)
            self._require_next_step(variable, now, dt)
        group, first = self._group, getattr(self._group, "start", 0)
        self._span = first, first + len(group)
        self._sources = [
            (array.append, group.variables[variable].get_value()[slice(*self._span)])
            for variable, array in self._arrays.items()
            if variable not in ("spikes", *self._computed)
        ]
        if "spikes" in self._arrays:
            self._fired = group.variables["_spikespace"].get_value()  # their number comes last

    def run(self) -> None:
        for append, values in self._sources:
            append(values)

    def _take_computed(self) -> None:
        for variable in self._computed:
            self._arrays[variable].append(self._helper.variables[variable].get_value()[-1])
        self._helper.resize(0)

    def _take_spikes(self) -> None:
        fired, (first, end) = self._fired[: self._fired[-1]], self._span
        if end - first < len(self._fired) - 1:
            fired = fired[(fired >= first) & (fired < end)] - first
        self._arrays["spikes"].append_indices(fired)
