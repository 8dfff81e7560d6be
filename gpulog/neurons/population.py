"""Neurons of one model that run together, as users see them."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from gpulog.errors import whole_number
from gpulog.logger.logger import Logger, recorder_of
from gpulog.logger.names import clean_name
from gpulog.neurons.model import Model
from gpulog.neurons.seeding import Seeding
from gpulog.neurons.simulation import Simulation


class Population:
    """What all models share. Each model's class describes the arguments."""

    _model: ClassVar[Model]

    def __init__(
        self,
        size: int,
        dt: float,
        *,
        device: str = "auto",
        dtype: DTypeLike = "float64",
        ids: Any = None,
        seed: int = 0,
        **values: Any,
    ) -> None:
        seeding = Seeding(whole_number("seed", seed, 0))
        self._simulation = Simulation(self._model, size, dt, device, dtype, ids, values, seeding)
        self._logs: set[Logger] = set()  # one that nobody holds closes itself

    def __repr__(self) -> str:
        return f"<gpulog {self._model.name}: {self._simulation.summary()}>"

    @property
    def time(self) -> float:
        """The time in seconds: the steps that it has run, and the gaps in its recording."""
        return self._simulation.time

    @property
    def device(self) -> str:
        """Where it runs: "cpu" or "cuda:N"."""
        return self._simulation.engine.name

    def __getitem__(self, variable: str) -> np.ndarray:
        """A copy of a variable or a parameter, with one value for each neuron."""
        return self._simulation.read(variable)

    def __setitem__(self, variable: str, values: Any) -> None:
        self._simulation.assign(variable, values)

    def record(
        self, log: Logger, name: str, variables: str | Iterable[str], **array_options: Any
    ) -> None:
        """From now on, logs each of `variables` to `log`, at `name`/variable.

        `array_options` are those of `Logger.create_array` that choose and store values. The arrays
        start at the population's time. The parameters are stored too, and so is each later change
        of one. No other population may have this `name`, or the same noise.

            cells.record(log, "antenna", ["V", "spikes"], every=10)
        """
        self._simulation.record(recorder_of(log), clean_name(name), variables, array_options)
        self._logs = {own for own in (*self._logs, log) if not recorder_of(own).is_closed}

    def run(self, steps: int, stimulus: Any, *, progress: bool = False, stream: Any = None) -> None:
        """Advances by `steps`. On a GPU it may return before the work, on `stream`, is done.

        `stimulus` is one number, one for each neuron, or an array with a row for each step.
        A value outside the model's range is refused. `progress` shows a bar in a terminal.

            cells.run(10_000, 20.0)
        """
        self._simulation.run(steps, stimulus, progress, stream)

    def reset(self) -> None:
        """Returns to the starting states. The parameters stay, and the time and the noise run on.

        The starting states are those that the population was made with.

            cells.reset()
        """
        self._simulation.reset({})

    def save(self, log: Logger, name: str) -> None:
        """Commits the rows of `log`, then stores the time, parameters and states at `name`.

        `restore` goes on from there with the same bits.

            cells.save(log, "checkpoint")
        """
        self._simulation.save(recorder_of(log), clean_name(name))

    def restore(self, recording: Any, name: str) -> None:
        """Takes the time, parameters and states that are stored at `name`. Call it before `record`.

        `recording` is `log.restored`, after `log.checkpoint({name: cells})`, or what `gpulog.open`
        returns, after `save`. A `name` such as "a/b" reaches into nested dicts.

            cells.restore(log.restored, "cells")
        """
        self._simulation.restore(recording, name)

    def __gpulog_state__(self) -> dict[str, np.ndarray]:
        return self._simulation.tables()
