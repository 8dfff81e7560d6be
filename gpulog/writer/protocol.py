"""What the driver and the writer process share.

The ring is a table of counters, four for each channel, followed by slots. A slot holds one band
of one channel. The driver fills it and counts the rows in; the writer counts the bands out.
Requests and replies travel over a socket. A pipe, the doorbell, tells the writer where each
band lies and when one is full.
"""

import ctypes
import os
import struct
import tempfile
from typing import BinaryIO

# Rows in the ring, steps given, steps that a spike channel has covered, bands written.
ROWS, STEPS, COVERED, RELEASED = range(4)
CHANNEL_BYTES = 32
MOST_CHANNELS = 16384
COUNTER_BYTES = MOST_CHANNELS * CHANNEL_BYTES

BELL = struct.Struct("<IIqq")  # logger, channel, band, its slot's offset or FULL
FULL = -1


def counters(memory: memoryview, channel: int) -> memoryview:
    return memory[channel * CHANNEL_BYTES : (channel + 1) * CHANNEL_BYTES].cast("q")


def anonymous_file() -> BinaryIO:
    """Memory that has a descriptor and no name, so that no crash can leave it behind."""
    libc = ctypes.CDLL(None)  # not every build of Python has os.memfd_create
    descriptor = libc.memfd_create(b"gpulog", 1) if hasattr(libc, "memfd_create") else -1
    if descriptor < 0:
        return tempfile.TemporaryFile(buffering=0)
    return os.fdopen(descriptor, "r+b", buffering=0)
