"""Sends a file's pages to the disk during the run, which leaves closing little to wait for."""

import ctypes
import os
import threading

_sync_file_range = getattr(ctypes.CDLL(None), "sync_file_range", None)  # Linux only
_WHOLE_FILE = (ctypes.c_int64(0), ctypes.c_int64(0))
_START_ONLY = 2  # SYNC_FILE_RANGE_WRITE, which leaves any error for fsync to report
_WORTH_STARTING = 32 << 20  # new bytes


class Writeback:
    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._sent = descriptor, 0
        self._thread = threading.Thread()

    def start(self) -> None:
        """On a thread, because the call waits while the disk's queue is full."""
        size = os.fstat(self._descriptor).st_size
        if _sync_file_range and size - self._sent > _WORTH_STARTING and not self._thread.is_alive():
            arguments = (self._descriptor, *_WHOLE_FILE, _START_ONLY)
            self._thread = threading.Thread(target=_sync_file_range, args=arguments)
            self._thread.start()
            self._sent = size
