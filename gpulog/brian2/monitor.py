"""The monitor: its arguments, and the objects that it puts into a network."""

from collections.abc import Mapping, Sequence
from typing import Any

import brian2

from gpulog.brian2.keeper import Keeper
from gpulog.brian2.project import Project, project_of
from gpulog.brian2.runtime import Runtime
from gpulog.brian2.track import SPIKES, Track
from gpulog.errors import finite_number, listed, positive_number, printable, unknown
from gpulog.logger.logger import Logger
from gpulog.logger.names import clean_name
from gpulog.logger.variables import check_options, check_variables
from gpulog.units import in_seconds


def _check_variables(group: Any, variables: list[str]) -> None:
    check_variables("variables", variables)
    known = [name for name in group.variables if not name.startswith("_")]
    known += [SPIKES] if "spike" in getattr(group, "events", ()) else []
    for variable in set(variables) - set(known):
        is_spikes = variable == SPIKES
        reason = "it has no threshold" if is_spikes else unknown("variable", variable, known)
        raise ValueError(f"{group.name}: {reason}")


def _check_slot(when: Any, order: Any) -> None:
    finite_number("order", order)
    schedule = [*brian2.prefs.core.network.default_schedule, *brian2.magic_network.schedule]
    slots = [prefix + slot for prefix in ("", "before_", "after_") for slot in schedule]
    if not isinstance(when, str):
        raise TypeError(f"when must be the name of a slot, such as 'end', not {when!r}")
    if when not in slots:
        reason = unknown("slot", when, dict.fromkeys(slots))
        raise ValueError(f"when: {reason} (for a slot of your own, set monitor.when afterwards)")


def _clock_for(group: Any, dt: Any, is_standalone: bool) -> Any:
    if dt is None:
        return group.clock
    dt = positive_number("dt", in_seconds("dt", dt))
    # `restore` finds a clock by its name, and all with one dt have one state.
    name = "gpulog_clock_{}_{}".format(*dt.as_integer_ratio())
    return brian2.Clock(dt * brian2.second, name="gpulog_clock*" if is_standalone else name)


def _tolerances(given: Any, traces: list[str]) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        return dict.fromkeys(traces, given)
    for variable in given:
        if variable not in traces:
            raise ValueError(f"tolerance: {unknown('recorded variable', variable, traces)}")
    return given


class Monitor(brian2.BrianObject):
    """Records `variables` of `group` to `log`, as a StateMonitor and a SpikeMonitor do.

    Each is stored at `name`/variable in SI units, and "spikes" is a variable. `when`, `order` and
    `dt` are those of a StateMonitor, and do not apply to spikes. `array_options` are those of
    `Logger.create_array`, but `tolerance` has its variable's unit, and may be a dict by variable.
    The arrays are made when the monitor first runs, and start at the network's time. The line is
    the same in runtime mode, under `cpp_standalone` and under Brian2CUDA.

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
        when: str = "start",
        order: int = 0,
        dt: Any = None,
        **array_options: Any,
    ) -> None:
        self._path, self._group = clean_name(name), group
        self._variables = [variables] if isinstance(variables, str) else list(variables)
        check_options("Monitor", array_options, own=["units", "t0", "stamp", "ahead", "batch"])
        device = brian2.get_device()
        is_standalone = not isinstance(device, brian2.devices.RuntimeDevice)
        mode: Project | Runtime = project_of(device, group) if is_standalone else Runtime()
        _check_variables(group, self._variables)
        _check_slot(when, order)
        clock = _clock_for(group, dt, is_standalone)
        traces = [variable for variable in self._variables if variable != SPIKES]
        tolerances = _tolerances(array_options.get("tolerance"), traces)
        tracks: dict[str, Track] = {}
        for variable in self._variables:
            own_clock = group.clock if variable == SPIKES else clock
            options = array_options | {"tolerance": tolerances.get(variable)}
            tracks[variable] = Track(log, self._path, group, variable, own_clock, options)
            mode.admit(tracks[variable])
        # Objects of one slot run in the order of their names, so this goes where Brian2's would.
        super().__init__(clock=clock, when=when, order=order, name="statemonitor_gpulog*")
        self.add_dependency(group)
        self.contained_objects.append(Keeper(self, list(tracks.values()), mode.start_run))
        self._rows = mode.rows(self, [tracks[variable] for variable in traces])
        if SPIKES in tracks:
            source = group.thresholder["spike"] if hasattr(group, "thresholder") else group
            slot = {"clock": group.clock, "when": source.when, "order": source.order + 1}
            self.contained_objects.append(mode.spikes(tracks[SPIKES], slot))

    def __repr__(self) -> str:
        recorded = f"{listed(self._variables)} of {self._group.name}"
        return printable(f"<gpulog monitor {self._path}: {recorded}>")

    def before_run(self, run_namespace: Any) -> None:
        self.code_objects[:] = self._rows.prepare(self.name, run_namespace)
        super().before_run(run_namespace)

    def run(self) -> None:
        self._rows.take()
