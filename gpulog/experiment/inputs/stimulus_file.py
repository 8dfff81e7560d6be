"""Stimuli in files: HDF5, NWB, MATLAB, .npy, CSV and TSV."""

import contextlib
import csv
import math
import re
from collections.abc import Collection
from pathlib import Path

import h5py
import numpy as np

from gpulog.experiment.inputs.beside import (
    is_beside,
    read_beside,
    require_one_row_a_step,
    settings_in,
    take_labels,
)
from gpulog.experiment.inputs.delimited import read_delimited
from gpulog.experiment.inputs.headings import Heading, is_same_unit, split_unit
from gpulog.experiment.inputs.matlab_file import is_matlab, read_variables
from gpulog.experiment.inputs.table import Table
from gpulog.experiment.inputs.text_file import TextFile
from gpulog.experiment.inputs.timing import check_times, require_start_at_zero
from gpulog.experiment.inputs.wiring import Neurons
from gpulog.format.kinds import TraceSpec, electrodes_of, reduction_of
from gpulog.format.spec import STIMULI
from gpulog.format.timeline import Timeline
from gpulog.reading.recording import Recording, reader_of
from gpulog.reading.standards.nwb import SI_UNITS
from gpulog.reading.stored import decoded

_USUAL = re.compile(r"array|(.*/)?I|I/data")
_VOLTAGE = re.compile(r"(.*/)?(Vm?([_ ]\D*)?|(.*[_ ])?(voltage|potential))(/data)?", re.I)
_VOLTAGE_FILE = re.compile(r".*_(gpot|V)\.h5")  # as Neurokernel names its outputs
_NO_UNITS = ("n.a.", "n/a", "unknown")  # NWB requires some word


def _the_input(names: Collection[str]) -> str:
    names = [name for name in names if not is_beside(name)] or names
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
    table = Table(path.name, values, about=Heading(*split_unit(name)))
    take_labels(table, variables, neurons)
    require_one_row_a_step(table, variables, dt)
    return table


def _from_text(file: TextFile, neurons: Neurons, dt: float) -> Table:
    table = read_delimited(file, neurons, dt)
    if table.starts is None:
        require_one_row_a_step(table, settings_in(file.above), dt)
    return table


def _recorded_input(recording: Recording) -> str:
    """Where `gpulog run` recorded no I, it stored its stimulus, unless that was wide."""
    arrays = reader_of(recording).listed()
    names = [name for name, array in arrays.items() if isinstance(array.spec, TraceSpec)]
    if presented := [name for name in names if name.startswith("stimulus/presentation/")]:
        return _the_input(presented)  # as NWB calls what was played
    if exported := {own: name for name in names if (own := arrays[name].recorded_as)}:
        return exported[_the_input(exported)]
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


def _refuse_gaps(name: str, timeline: Timeline) -> None:
    for start, stop in timeline.clock.time_of(timeline.gaps[:1]):
        raise ValueError(
            f"{name} has a gap from {start:.9g} to {stop:.9g} s, in which it was not recorded, "
            "but a stimulus needs a value for every step: record it without gaps"
        )


def _onset(timeline: Timeline, is_ours: bool) -> float:
    """When the first row begins to count. Neurodriver's own files stamp it with that time."""
    clock, label = timeline.clock, timeline.time_of_row(0)
    is_export = clock.every == 1 and math.isclose(label, clock.dt)
    return clock.time_of(timeline.step_of(0) - 1) if is_ours or is_export else label


def _from_hdf5(path: Path, recording: Recording, neurons: Neurons, dt: float) -> Table:
    name = _recorded_input(recording)
    values, entry = recording[name], reader_of(recording).stored(name)
    if (electrodes_of(entry.spec) or 1) > 1:
        raise ValueError(f"the columns of {name} are electrodes, which feed no neurons")
    leaf = (entry.recorded_as or name).removesuffix("/data").rpartition("/")[2]
    units = "" if values.units.casefold() in _NO_UNITS else values.units
    about = Heading(entry.recorded_as or name, units or split_unit(leaf)[1])
    if _VOLTAGE_FILE.fullmatch(path.name) and name == "array":
        about = Heading("V", about.unit)
    table = Table(path.name, values, about=about)
    is_ours = bool(reader_of(recording).identity or entry.recorded_as)
    is_standard = reader_of(recording).snapshot.is_standard
    labels, uids = [], f"{name.removesuffix('data')}uids"
    if entry.labels and not reduction_of(entry.spec):
        labels = [str(label) for label in values.ids]
    elif name.endswith("/data") and uids in recording:
        labels = [str(label) for label in decoded(np.ravel(recording[uids][...]))]
    if labels and len(labels) != table.width:
        raise ValueError(f"it has {len(labels)} uids for {table.width} columns")
    table.labels = [neurons.heading(label) for label in labels]
    # gpulog numbers the neurons that were given no ids.
    table.has_ids = not is_ours or labels != list(map(str, range(table.width)))
    others = {} if is_ours or is_standard else read_beside(path, name)
    take_labels(table, others, neurons)
    if entry.undated:
        raise ValueError(f"{name} has no times: {entry.undated}")
    if (timeline := reader_of(recording).timeline(name)) and not timeline.clock.is_even:
        table.set_times(values.times, 1.0, dt)
    elif timeline:
        table.period = _as_typed(timeline.clock.dt) * timeline.clock.every / dt
        _refuse_gaps(name, timeline)
        require_start_at_zero(f"the first row of {name}", _onset(timeline, is_ours) / dt, dt)
    else:
        require_one_row_a_step(table, others, dt)
    return table


def _take_from_si(table: Table, wanted: str) -> None:
    """NWB asks for SI units, so a series in those is brought to the model's."""
    si_unit, size = SI_UNITS.get(wanted, (None, 1.0))
    if table.about.unit == si_unit:
        table.scale, table.about = 1 / size, Heading(table.about.name, wanted)


def _require_unit(table: Table, wanted: str) -> None:
    """Nothing is converted."""
    for heading in (table.about, *table.labels):
        if "I_drive" in heading.name and (heading.unit, wanted) == ("pA", "uA/cm2"):
            continue  # a receptor's soma takes this very number as its current
        if heading.unit and not is_same_unit(heading.unit, wanted):
            mend = 'call times "time (s)"' if heading.seconds else f"convert it to {wanted}"
            raise ValueError(
                f"{table.at_labels}{heading.name or 'a column'} is in {heading.unit}, "
                f"but the model's input is in {wanted}: {mend}"
            )
        is_voltage = heading.place is None and _VOLTAGE.fullmatch(heading.name)
        if is_voltage and not heading.unit and not wanted.endswith("V"):
            raise ValueError(
                f"{table.at_labels}it holds a voltage, but the model's input is in {wanted}: "
                "pass a stimulus, or rename this if it is one"
            )


def read_stimulus_file(path: Path, neurons: Neurons, dt: float, unit: str) -> Table:
    """`unit` is that of the model's input, or empty if any will do."""
    with path.open("rb") as file:
        start = file.read(128)
    unless_read = contextlib.ExitStack()  # HDF5 would not let a refused file be saved again
    try:
        if start.startswith(b"\x93NUMPY"):
            table = Table(path.name, np.load(path, mmap_mode="r", allow_pickle=False))
        elif start.startswith((b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0")):
            raise ValueError("it is an archive or a workbook; save it as CSV, .npy or HDF5")
        elif is_matlab(path, start):
            table = _from_matlab(path, neurons, dt)
        elif h5py.is_hdf5(path):
            table = _from_hdf5(path, unless_read.enter_context(Recording(path)), neurons, dt)
            _take_from_si(table, unit)
        else:
            table = _from_text(TextFile(path), neurons, dt)
        values = table.values
        if values.dtype.kind not in "biuf" or values.ndim not in (1, 2) or 0 in values.shape:
            raise ValueError(
                f"it must hold real numbers of shape (steps, columns), not {values.dtype} "
                f"of shape {values.shape}"
            )
        check_times(table, dt)
        if unit:
            _require_unit(table, unit)
        unless_read.pop_all()
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path.name}: {error}") from None
    finally:
        unless_read.close()
    return table
