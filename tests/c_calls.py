"""Calls gpulog.h from the tests, through c_calls.c."""

import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import gpulog

WIDTH, FOREVER = 64, 2**62
ROWS, DEVICE_ROWS, SAMPLES, EVERY_INDEX = range(4)
STRICT_C99 = ["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]


class CallFailed(Exception):
    pass


def refused(text):
    return pytest.raises(CallFailed, match=re.escape(text))


class Job(ctypes.Structure):
    """A row of ROWS is its `mark`, and then the number of the job's earlier rows."""

    _fields_ = (
        ("handle", ctypes.c_void_p),
        ("kind", ctypes.c_int64),
        ("steps", ctypes.c_int64),
        ("device_row", ctypes.c_void_p),
        ("mark", ctypes.c_double),
        ("logged", ctypes.c_int64),
        ("error", ctypes.c_char * 512),
    )


def _word(given):
    if isinstance(given, np.ndarray):
        return ctypes.c_void_p(given.ctypes.data)
    return ctypes.c_void_p(getattr(given, "handle", getattr(given, "ptr", given)))


class Calls:
    """Each of the header's calls is a method, which raises its error."""

    def __init__(self, folder, include=None):
        self.path, source = folder / "calls.so", Path(__file__).with_suffix(".c")
        include = f"-I{include or gpulog.get_include()}"
        subprocess.run([*STRICT_C99, "-pthread", include, source, "-o", self.path], check=True)
        self.library = ctypes.CDLL(self.path)
        self.library.error.restype = ctypes.c_char_p

    def __getattr__(self, name):
        def call(handle, *arguments):
            if getattr(self.library, name)(_word(handle), *map(_word, arguments)):
                raise CallFailed(self.error(handle))

        return call

    def error(self, handle):
        return self.library.error(_word(handle)).decode()

    def append_row(self, array, row):
        row = np.ascontiguousarray(row)
        self.append(array, row, row.nbytes)

    def run(self, job):
        self.library.run(ctypes.byref(job))

    def run_in_threads(self, jobs, holding_gil=False):
        """Returns them as they have ended."""
        library = ctypes.PyDLL(self.path) if holding_gil else self.library
        library.run_in_threads(jobs := (Job * len(jobs))(*jobs), ctypes.c_int64(len(jobs)))
        return list(jobs)
