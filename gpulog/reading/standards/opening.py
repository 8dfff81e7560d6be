"""All that a SONATA or an NWB file holds: its arrays with times, and the rest as plain datasets."""

import math
from dataclasses import replace

import h5py

from gpulog.format.closed import dataset_names, path_to, plain_attrs
from gpulog.format.kinds import FixedSpec, TableSpec, TraceSpec, is_exact
from gpulog.format.sources import Cache
from gpulog.reading.datasets import dataset_arrays
from gpulog.reading.foreign import outward_links
from gpulog.reading.standards.contents import NOMINAL_DT, Contents
from gpulog.reading.standards.nwb import is_nwb, read_nwb
from gpulog.reading.standards.sonata import is_sonata, read_sonata
from gpulog.reading.stored import StoredArray


def is_standard(file: h5py.File) -> bool:
    return is_nwb(file) or is_sonata(file)


def _fixed(array: StoredArray) -> StoredArray:
    """Its rows are no steps, whatever dt the file was opened with."""
    if not isinstance(spec := array.spec, TraceSpec | TableSpec):
        return array
    return replace(array, spec=FixedSpec(spec.name, spec.dtype, spec.shape, units=spec.units))


def _add_datasets(contents: Contents, file: h5py.File) -> None:
    """Those that went into an array, or that only describe the file, are not listed."""
    timed = contents.arrays | contents.unlisted
    for name in dataset_names(file):
        if name not in timed:
            is_listed = contents.used.isdisjoint(path_to(name))
            skipped = contents.skipped if is_listed else {}
            for array in dataset_arrays(file, [name], None, contents.cache, skipped).values():
                contents.add(_fixed(array), is_listed)


def _count_steps_of_trials(contents: Contents) -> None:
    """An exported trial has them under the names that the arrays had in the recording."""
    names = {n: a.recorded_as for n, a in (contents.arrays | contents.unlisted).items()}
    names = {name: recorded for name, recorded in names.items() if recorded}
    for trial in contents.trials:
        trial.steps = {name: trial.steps[old] for name, old in names.items() if old in trial.steps}


def _file_dt(contents: Contents, filename: str) -> float:
    """The finest of its arrays' steps, unless gpulog exported it."""
    specs = [array.spec for array in contents.arrays.values()]
    steps = [s.clock.dt for s in specs if s.clock and s.clock.is_even and not is_exact(s)]
    stored, given = contents.dt or min(steps, default=None), contents.given_dt
    counts_spikes = any(is_exact(spec) for spec in specs) and not contents.dt
    fits = not given or any(math.isclose(given, step) for step in (stored or given, *steps))
    if not (fits or counts_spikes):
        raise ValueError(f"{filename} stores dt = {stored:g} s, not the {given:g} s given")
    return given or stored or NOMINAL_DT


def read_standard(file: h5py.File, dt: float | None, cache: Cache) -> Contents:
    contents = Contents(cache, dt, outward_links(file), attrs=plain_attrs(file))
    (read_nwb if is_nwb(file) else read_sonata)(contents, file)
    _count_steps_of_trials(contents)
    _add_datasets(contents, file)
    contents.dt = _file_dt(contents, file.filename)
    return contents
