"""An output processor for Neurodriver's LPUs."""

import os
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from gpulog.errors import listed, printable, unknown, whole_number
from gpulog.logger.logger import ArrayLog, Logger
from gpulog.logger.variables import check_variables

_SPIKES = "spike_state"


def _rows_of(buffer: Any) -> list[Any]:
    """Neurodriver keeps a variable's last few steps in a ring of pitched rows."""
    about = {"version": 3, "shape": (buffer.size,), "typestr": buffer.dtype.str}
    first, pitch = int(buffer.gpudata), buffer.ld * buffer.dtype.itemsize
    return [
        SimpleNamespace(
            __cuda_array_interface__=about | {"data": (first + row * pitch, False)}, buffer=buffer
        )
        for row in range(buffer.buffer_length)
    ]


class OutputProcessor:
    """Takes the place of Neurodriver's `FileOutputProcessor`, and writes a gpulog recording.

    `var_list` holds pairs of a variable and the uids to record, or None for all. Traces keep every
    `sample_interval`-th step, and spikes all. An existing `filename` is replaced.

        output = OutputProcessor([("V", None), ("spike_state", None)], "lpu.h5")
        lpu = LPU(dt, "obj", graph, output_processors=[output], manager=False)
    """

    def __init__(
        self,
        var_list: Sequence[tuple[str, Sequence[Any] | None]],
        filename: str | os.PathLike[str],
        sample_interval: int = 1,
    ) -> None:
        # A manager pickles this before the run, so nothing is opened yet.
        self._wanted = dict(var_list)
        check_variables("var_list", [variable for variable, _ in var_list])
        self._path, self._every = filename, whole_number("sample_interval", sample_interval, 1)
        self._log: Logger | None = None
        self._arrays: list[tuple[ArrayLog, int, Any, list[Any]]] = []
        self._steps = 0
        self.LPU_obj: Any = None

    def __repr__(self) -> str:
        about = f"{listed(self._wanted)}: {os.fspath(self._path)}"
        return printable(f"<gpulog output processor of {about}>")

    def _columns(self, variable: str) -> dict[str, Any]:
        """The options that choose them. As in Neurodriver, they come in the LPU's order."""
        stored = self.LPU_obj.memory_manager.variables
        if variable not in stored:
            raise ValueError(unknown("variable", variable, stored))
        places, wanted = stored[variable]["uids"], self._wanted[variable]
        wanted = list(places if wanted is None or not len(wanted) else dict.fromkeys(wanted))
        for uid in wanted:
            if uid not in places:
                raise ValueError(f"{variable}: {unknown('uid', uid, places)}")
        found = sorted(wanted, key=places.get)
        ids = [f"/{column}" for column in range(stored[variable]["buffer"].size)]  # of no uid
        for uid, column in places.items():
            ids[column] = str(uid)
        return {"ids": ids, "select": None if len(found) == len(ids) else list(map(str, found))}

    def _pre_run(self) -> None:
        lpu, every = self.LPU_obj, self._every
        columns = {variable: self._columns(variable) for variable in self._wanted}
        log = self._log = Logger(self._path, lpu.dt, mode="w")
        self._steps = 0
        clock = {"t0": lpu.time, "stamp": "start"}
        for variable, chosen in columns.items():
            buffer = lpu.memory_manager.get_buffer(variable)
            size, options = buffer.size, clock | chosen
            array: ArrayLog
            if variable == _SPIKES:
                array, first_step = log.create_spikes(variable, size, **options), 1
            else:
                # Neurodriver gives the row of this step the time at which the run began.
                first_step = every
                array = log.create_array(variable, size, buffer.dtype, every=every, **options)
            self._arrays.append((array, first_step, buffer, _rows_of(buffer)))

    def run_step(self) -> None:
        """Logs each variable's present values.

        The LPU calls it in every step.

            output.run_step()
        """
        self._steps += 1
        for array, first_step, buffer, rows in self._arrays:
            if self._steps >= first_step:
                array.append(rows[buffer.current])

    def post_run(self) -> None:
        """Closes the file.

        The LPU calls it when the run ends.

            output.post_run()
        """
        log, self._log, self._arrays = self._log, None, []
        if log:
            log.close()
