"""A population's parameters and variables, on its device."""

from collections.abc import Mapping

import numpy as np

from gpulog.neurons.engines import Engine
from gpulog.neurons.faults import Faults
from gpulog.neurons.job import Buffer, KernelJob
from gpulog.neurons.model import Model
from gpulog.neurons.seeding import Seeding

SPIKE_COUNT = np.dtype(np.int32)


class State:
    """A method that touches the neurons must be called inside `engine.on`.

    The noise counts only the `steps` that have run, and the time also those that were `skipped`.
    """

    def __init__(
        self, model: Model, size: int, dt: float, dtype: np.dtype, engine: Engine, seeding: Seeding
    ) -> None:
        self.model, self.size, self.dt, self.dtype, self.engine = model, size, dt, dtype, engine
        self.steps, self.skipped, self.noise_key = 0, 0, seeding.noise_key()
        self._first_neuron = seeding.first_neuron
        self.input_limits = model.input.limits(dtype)
        self.faults = Faults(engine.fault_marks, model, size, dt)
        self.fields: dict[str, Buffer | float] = {}
        self._parameters = {field.name for field in model.parameters}
        self._stimuli: dict[int, Buffer] = {}  # by their width

    @property
    def now(self) -> int:
        """The time in steps."""
        return self.steps + self.skipped

    @property
    def time(self) -> float:
        return self.now * self.dt

    def move_to(self, now: int) -> None:
        if now != self.now:
            self.skipped = now - self.steps
            self.faults.skips.append((self.steps, self.skipped))

    def assign(self, values: Mapping[str, np.ndarray]) -> None:
        """Then settles any state that is NaN, and brings the derived variables up to date."""
        for name, value in values.items():
            if name in self._parameters and value.ndim == 0:
                self.fields[name] = float(value.astype(self.dtype))
                continue
            if isinstance(self.fields.get(name, 0.0), float):
                dtype = SPIKE_COUNT if name == "spikes" else self.dtype
                self.fields[name] = self.engine.empty((self.size,), dtype)
            self.engine.upload(self.fields[name], value)
        noise = self.noise_key, self._first_neuron
        layout = self.model, self.dtype, self.size, self.dt, self.fields
        self._job = KernelJob(*layout, self.engine.fault_marks, self.input_limits, *noise)
        self.engine.prepare(self._job)
        for _ in range(2):  # what is derived from a state can be found only once that has settled
            self.advance(0, 0.0)

    def read(self, name: str) -> np.ndarray:
        """A shared parameter comes as a scalar."""
        value = self.fields[name]
        return (
            np.array(value, self.dtype) if isinstance(value, float) else self.engine.download(value)
        )

    def place(self, stimulus: Buffer | float) -> Buffer | float:
        """Where the kernel can read it, in memory that the next call reuses."""
        if not isinstance(stimulus, np.ndarray) or self.engine.name == "cpu":
            return stimulus
        rows = self._stimuli.get(width := stimulus.shape[1])
        if rows is None or len(rows) < len(stimulus):
            rows = self._stimuli[width] = self.engine.empty(stimulus.shape, self.dtype)
        self.engine.upload(rows := rows[: len(stimulus)], stimulus)
        return rows

    def advance(
        self,
        steps: int,
        stimulus: Buffer | float,
        outputs: bytes | None = None,
        checks_input: bool = False,
    ) -> None:
        packed = self._job.pack(steps, stimulus, outputs, self.steps, checks_input)
        self.engine.launch(self._job, packed, steps)
        self.steps += steps
