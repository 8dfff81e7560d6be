"""Owns a logger's memory on the GPU. See native/gpu/device_buffer.h for what happens in it."""

import _thread
import contextlib
import errno
import os

from gpulog import native
from gpulog.cuda import driver
from gpulog.cuda.context import Context, Memory
from gpulog.cuda.driver import CudaError
from gpulog.errors import WriteError
from gpulog.logger.connection import Connection
from gpulog.logger.host_buffer import HostBuffer

# WSL may hold a launch back until something waits for it, as only an event does.
USES_SIGNALS = not os.path.exists("/dev/dxg")
_PADDING = 64  # of a block, so that rows which fill the budget still fit


def _allocate(context: Context, size: int, budget: int) -> Memory:
    try:
        return Memory(context, size)
    except CudaError as error:
        if error.code != driver.ERROR_OUT_OF_MEMORY:
            raise
        raise CudaError(
            f"cuda:{context.device} has no room for the logger's buffer_bytes={budget}: "
            "free some of its memory, or give the Logger a smaller buffer_bytes",
            error.code,
        ) from None


class DeviceBuffer(native.DeviceBuffer):
    def __init__(
        self, connection: Connection, host: HostBuffer, context: Context, interval: float
    ) -> None:
        self.context, self._connection, self._is_started = context, connection, False
        self.budget, size = host.budget, host.budget + _PADDING
        self._memory = _allocate(context, native.SIGNAL_BYTES + size, host.budget)
        blocks = self._memory.pointer + native.SIGNAL_BYTES
        flags = self._memory.pointer if USES_SIGNALS else 0
        with context:
            super().__init__(host.slots, context, blocks, size, flags, interval)

    def start(self) -> None:
        """Not through Thread.start, which waits on a condition that Ctrl-C can leave locked."""
        if not self._is_started:
            _thread.start_new_thread(self.ship_until_closed, (self._fail,))
            self._is_started = True

    def _fail(self, reason: str) -> None:
        self._connection.fail(WriteError(errno.EIO, reason))

    def drain(self) -> None:
        """Returns when every row added so far is in the shared memory."""
        self.start()
        try:
            super().drain()
        finally:
            self._connection.raise_failure()

    def close(self) -> None:
        """Ships what is left, and frees everything. It can be called again if interrupted."""
        self.begin_closing()
        self.ship_until_closed(self._fail)  # here, if no thread has begun to
        with contextlib.suppress(CudaError):  # the context may have gone first
            super().close()
        self._memory.free()
