"""What a kernel has found wrong in a run. See kernels/models/faults.h."""

import ctypes
import functools

from gpulog.cuda.context import Context, LastUse
from gpulog.cuda.driver import call, query
from gpulog.neurons.model import Model

FaultMarks = ctypes.c_uint64 * 2  # of the stimulus, and of the spikes


def _free(address: int, last_use: LastUse) -> None:
    call("cuEventSynchronize", last_use.event)
    call("cuMemFreeHost", address)


def pinned_marks(context: Context, last_use: LastUse) -> ctypes.Array:
    """A GPU writes to these directly, so the host sees them without a call or a wait."""
    with context:
        address = query("cuMemHostAlloc", ctypes.sizeof(FaultMarks), 0)
    marks = FaultMarks.from_address(address)
    marks[:] = [0, 0]
    context.release_with(marks, functools.partial(_free, address, last_use))
    return marks


class Faults:
    """Without a `dt`, the marks do not tell the time."""

    def __init__(self, marks: ctypes.Array, model: Model, size: int, dt: float | None) -> None:
        self._marks, self._model, self._size, self._dt = marks, model, size, dt
        self._is_reported = False
        self.skips = [(0, 0)]  # after how many steps the time had skipped how many in all

    def raise_any(self) -> None:
        """Also every later time, since the neurons have gone on from the fault."""
        if self._marks[0] or self._marks[1]:
            self._is_reported = True
            raise ValueError(self._problem()) from None

    def raise_unreported(self) -> None:
        if not self._is_reported:
            self.raise_any()

    def _problem(self) -> str:
        model = self._model
        if self._marks[0]:
            return (
                f"the stimulus on the GPU was out of range {self._place(self._marks[0])}: "
                f"{model.input_rule}. That neuron's values are NaN from there on, so mend the "
                "stimulus and make the neurons again"
            )
        return (
            f"{model.name} returned a wrong number of spikes {self._place(self._marks[1])}: "
            "advance must return a whole number of 0 or more, and a step holds up to 255. "
            "Mend its header, or use a smaller dt"
        )

    def _place(self, mark: int) -> str:
        step, neuron = divmod(mark - 1, self._size)
        step += next(skipped for done, skipped in reversed(self.skips) if done <= step)
        when = f" in the step that ends at {(step + 1) * self._dt:.9g} s" if self._dt else ""
        return f"for neuron {neuron}{when}"
