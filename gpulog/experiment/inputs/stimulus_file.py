"""Stimuli in files: HDF5, MATLAB, .npy, CSV and TSV."""

import csv
import re
from collections.abc import Collection
from pathlib import Path

import h5py
import numpy as np

from gpulog.experiment.inputs.beside import names_ids, read_beside, take_ids, warn_of_unread_times
from gpulog.experiment.inputs.delimited import read_delimited
from gpulog.experiment.inputs.headings import counts_rows, has_time_unit, seconds_per_unit
from gpulog.experiment.inputs.matlab_file import is_matlab, read_variables
from gpulog.experiment.inputs.table import Table
from gpulog.experiment.inputs.wiring import Neurons
from gpulog.format.kinds import TraceSpec, reduction_of
from gpulog.format.spec import STIMULI
from gpulog.reading.recording import Recording, reader_of
from gpulog.reading.stored import decoded

_USUAL = re.compile(r"array|(.*/)?I|I/data")
# An array's name, a unit, or the name of a Neurokernel output file.
_VOLTAGE = re.compile(r"(.*/)?(V|Vm|V_m|[Vv]oltage)(/data)?|.*[(\[]mV[)\]]|.*_(gpot|V)\.h5")


def _warn_of_voltage(table: Table, *names: str) -> None:
    if name := next(filter(_VOLTAGE.fullmatch, names), None):
        table.warn(f"{name} looks like a voltage, but is played as the stimulus")


def _take_headings(table: Table, header: list[str], neurons: Neurons, dt: float) -> None:
    values, columns = table.values, []
    for column, name in enumerate(header):
        # Beside a neuron named t, "t (ms)" is still the time.
        is_id = neurons.place_of(name) is not None and not has_time_unit(
            re.split(r"[(\[]", name)[1:]
        )
        if len(header) > 1 and not is_id and counts_rows(name, values[:, column]):
            continue
        if is_id or (unit := seconds_per_unit(name, values[:, column])) is None:
            columns.append(column)
        elif table.starts is None:
            table.set_times(values[:, column], unit, dt)
        else:
            raise ValueError(f"the column {name!r} is a second column of times; keep one")
    if not columns:
        raise ValueError("it has no column of values beside its times or row numbers")
    table.columns = columns
    if header != ["", "0"]:  # pandas numbers a column that has no name
        table.labels = [header[column] for column in columns]
        _warn_of_voltage(table, *(k for k in table.labels if "mV" in k))


def _from_text(path: Path, neurons: Neurons, dt: float) -> Table:
    values, header, empty_row = read_delimited(path, neurons)
    table = Table(path.name, values)
    if header:
        _take_headings(table, header, neurons, dt)
    is_numbered = table.width < values.shape[1]  # by times or by row numbers
    if empty_row and not is_numbered:
        raise ValueError(
            f"line {empty_row} is a row without values: fill it in, or remove it if it is no step"
        )
    table.warn_of_resampling(dt, may_be_export=True)
    return table


def _the_input(names: Collection[str]) -> str:
    names = [name for name in names if not names_ids(name)] or names
    usual = list(filter(_USUAL.fullmatch, names))
    if len(usual or names) != 1:
        found = ", ".join(list(names)[:6]) or "none"
        raise ValueError(f"it must hold /array, the variable I, or one array alone; it has {found}")
    return next(iter(usual or names))


def _from_matlab(path: Path, neurons: Neurons, dt: float) -> Table:
    variables = read_variables(path)
    matrices = {n: m for n, m in variables.items() if m.dtype.kind in "biufc" and m.size}
    name = _the_input([n for n, m in matrices.items() if m.size > 1 or n == "I"] or matrices)
    values = variables.pop(name)
    if values.ndim == 2 and len(values) == 1 and values.size not in neurons.widths:
        values = values.T  # a row vector, which cannot be one step
    table = Table(path.name, values)
    take_ids(table, variables)
    warn_of_unread_times(table, variables, dt)
    _warn_of_voltage(table, name)
    return table


def _recorded_input(recording: Recording) -> str:
    """Where `gpulog run` recorded no I, it stored its stimulus, unless that was wide."""
    arrays = reader_of(recording).listed()
    names = [name for name, array in arrays.items() if isinstance(array.spec, TraceSpec)]
    stored = [f"{STIMULI}/{lpu}" for lpu in recording[STIMULI]] if STIMULI in recording else []
    is_one_current = len(names) == 1 and names[0].rpartition("/")[2].startswith("I")
    if not stored or is_one_current or any(map(_USUAL.fullmatch, names)):
        return _the_input(names)
    if len(stored) > 1:
        lpus = ", ".join(recording[STIMULI])
        raise ValueError(f"it holds the stimuli of several LPUs ({lpus}), where one is needed")
    return stored[0]


def _as_typed(time: float) -> float:
    """float32's 0.0001 is a little less, and would drift from the steps."""
    single = np.float32(time)
    return float(str(single)) if float(single) == time else time


def _from_hdf5(path: Path, dt: float) -> Table:
    recording = Recording(path)
    name = _recorded_input(recording)
    values, entry = recording[name], reader_of(recording).stored(name)
    table = Table(path.name, values)
    is_ours = reader_of(recording).identity is not None
    uids = f"{name.removesuffix('data')}uids"
    if entry.labels and not reduction_of(entry.spec):
        table.labels = [str(label) for label in values.ids]
    elif name.endswith("/data") and uids in recording:
        table.labels = [str(label) for label in decoded(np.ravel(recording[uids][...]))]
    if table.labels is not None and len(table.labels) != table.width:
        raise ValueError(f"it has {len(table.labels)} uids for {table.width} columns")
    # gpulog numbers the neurons that were given no ids.
    table.has_ids = not is_ours or table.labels != list(map(str, range(table.width)))
    _warn_of_voltage(table, name, f"{name} ({values.units})", path.name)
    if not is_ours:
        read_beside(path, name, table, None if entry.spec.clock else dt)
    if clock := entry.spec.clock:
        table.period = _as_typed(clock.dt) * clock.every / dt
        # gpulog stamps an input with the end of its step, and Neurodriver with the start.
        table.first_start = (clock.time_of(clock.step_of(0)) - is_ours * clock.dt) / dt
        table.warn_of_resampling(dt, may_be_export=not is_ours)
    return table


def read_stimulus_file(path: Path, neurons: Neurons, dt: float) -> Table:
    with path.open("rb") as file:
        start = file.read(128)
    try:
        if start.startswith(b"\x93NUMPY"):
            table = Table(path.name, np.load(path, mmap_mode="r", allow_pickle=False))
        elif start.startswith((b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0")):
            raise ValueError("it is an archive or a workbook; save it as CSV, .npy or HDF5")
        elif is_matlab(path, start):
            table = _from_matlab(path, neurons, dt)
        else:
            table = _from_hdf5(path, dt) if h5py.is_hdf5(path) else _from_text(path, neurons, dt)
        values = table.values
        if values.dtype.kind not in "biuf" or values.ndim not in (1, 2) or 0 in values.shape:
            raise ValueError(
                f"it must hold real numbers of shape (steps, columns), not {values.dtype} "
                f"of shape {values.shape}"
            )
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path.name}: {error}") from None
    return table
