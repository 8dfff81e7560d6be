"""The part of an LPU that one rank simulates and records."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpulog.experiment.lpu import Lpu, Recorded
from gpulog.experiment.schema import Experiment
from gpulog.experiment.stimuli import Window
from gpulog.format.clock import Clock
from gpulog.format.spec import STIMULI
from gpulog.logger.recorder import Recorder
from gpulog.neurons.olfactory_receptor import binding_rates
from gpulog.neurons.simulation import Simulation


def neurons_by_lpu(lpus: list[Lpu], rank: int, ranks: int) -> dict[str, range]:
    """Lays the LPUs end to end, and cuts them into equal shares."""
    total = sum(len(lpu.ids) for lpu in lpus)
    first, end = (-(-total * r // ranks) for r in (rank, rank + 1))
    shares = {}
    for lpu in lpus:
        if own := range(max(0, first), min(len(lpu.ids), end)):
            shares[lpu.name] = own
        first, end = first - len(lpu.ids), end - len(lpu.ids)
    return shares


@dataclass
class LpuShare:
    experiment: Experiment
    lpu: Lpu
    neurons: range

    def __post_init__(self) -> None:
        lpu, own = self.lpu, slice(self.neurons.start, self.neurons.stop)
        values: dict[str, Any] = {k: v[own] if v.ndim else v for k, v in lpu.values.items()}
        if "binding_rate" in lpu.model.settable and "binding_rate" not in values:
            values["binding_rate"] = binding_rates(self.experiment.seed, self.neurons, lpu.name)
        size, dt, device = len(self.neurons), self.experiment.dt, self.experiment.device
        self.cells = Simulation(lpu.model, size, dt, device, lpu.dtype, lpu.ids[own], values)
        self._stimulus_log: Any = None

    def options_for(self, recorded: Recorded) -> dict[str, Any] | None:
        """None if nothing of this variable is kept here."""
        chosen, options = recorded.chosen, dict(recorded.options)
        if len(self.neurons) == len(self.lpu.ids):
            return options
        columns = np.arange(chosen.width) if chosen.columns is None else chosen.columns
        here = (columns >= self.neurons.start) & (columns < self.neurons.stop)
        if not here.any():
            return None
        if chosen.columns is not None:
            options["select"] = self.lpu.ids[columns[here]]
        if chosen.weights is not None:
            options["reduce"] = chosen.weights[here]
        if chosen.reduce:  # partial sums stay exact until they are joined
            options |= {"store_as": None, "tolerance": None}
        return options

    def sizes(self, done: int) -> tuple[int, int]:
        """Bytes of its traces: in a row of each, and in the steps that are left."""
        row = total = 0
        for variable, recorded in self.lpu.record.items():
            options = self.options_for(recorded)
            if options is None or variable == "spikes":
                continue
            clock = recorded.spec.clock or Clock(1.0)
            width = 1 if recorded.chosen.reduce else len(options.get("select", self.neurons))
            size = width * recorded.spec.dtype.itemsize
            row += size * (recorded.spec.chunk or (1,))[0]
            total += size * (clock.rows_after(self.experiment.steps) - clock.rows_after(done))
        return row, total

    def record(self, log: Recorder) -> None:
        lpu = self.lpu
        self.cells.record(log, lpu.name, [], {})  # the parameters, even where no trace is kept
        for variable, recorded in lpu.record.items():
            if (options := self.options_for(recorded)) is not None:
                self.cells.record(log, lpu.name, variable, options)
        if self.neurons.start == 0 and lpu.stimulus.width <= 16 and "I" not in lpu.record:
            width, columns = lpu.stimulus.width, lpu.stimulus.column_of
            fed = None if columns is None else lpu.ids[np.argsort(columns)[-width:]]
            self._stimulus_log = log.create_array(
                f"{STIMULI}/{lpu.name}", width, "float64", units=lpu.model.input_unit, ids=fed
            )

    def record_debug(self, currents: Recorder, voltages: Recorder) -> None:
        options = {"store_as": "float64"}
        self.cells.tap(currents, "array", "I", options)
        self.cells.tap(voltages, "array", "V", options)
        if "I_drive" in self.lpu.model.outputs:
            self.cells.tap(currents, "I_drive", "I_drive", options)
            self.cells.write_binding_rate(currents)

    def advance(self, done: int, steps: int) -> None:
        self.cells.run(steps, Window(self.lpu.stimulus, done, steps, self.neurons))
        if self._stimulus_log is not None:
            self._stimulus_log.extend(self.lpu.stimulus.read(done, done + steps, slice(None)))
