"""NWB: a TimeSeries for each trace, one Units table for the spikes of all LPUs, and the trials."""

import itertools
import json
import math
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any

import h5py
import numpy as np

from gpulog import native
from gpulog.errors import import_extra
from gpulog.export.job import ExportJob, require_free, require_real
from gpulog.export.nwb_coords import coord_columns
from gpulog.export.nwb_events import FieldColumn, field_columns, write_by_neuron
from gpulog.export.nwb_trials import add_trials
from gpulog.export.originals import Originals, is_describable
from gpulog.export.outputs import flat_name
from gpulog.export.pieces import first_time, pieces
from gpulog.format import codecs
from gpulog.format.bands import Band
from gpulog.format.kinds import TraceSpec, electrodes_of
from gpulog.format.spec import choose_chunk
from gpulog.reading.spikes import SpikeView
from gpulog.reading.standards.nwb import SI_UNITS, TRIALS_TABLE
from gpulog.reading.standards.originals import PLACES
from gpulog.reading.views import ArrayView
from gpulog.threads import usable_cores

pynwb = import_extra("pynwb", "nwb")
common = import_extra("hdmf.common", "nwb")

_TIMES_AT_ONCE = 1 << 20


def _unwritten(shape: tuple[int, ...], dtype: Any) -> Any:
    """A dataset that pynwb only creates, to be filled block by block afterwards."""
    if not shape[0]:
        return np.empty(shape, dtype)
    chunks = choose_chunk(shape[1:], np.dtype(dtype).itemsize, most_rows=min(shape[0], 1 << 17))
    filters = {"shuffle": True, "compression": "gzip", "compression_opts": 1, "fletcher32": True}
    return pynwb.H5DataIO(shape=shape, dtype=np.dtype(dtype), chunks=chunks, **filters)


def _encoded(spec: TraceSpec, chunk: np.ndarray) -> bytes:
    packed = codecs.compress(spec, chunk)
    return packed + native.fletcher32(packed).to_bytes(codecs.CHECKSUM_BYTES, "little")


def _write_trace(job: ExportJob, data: h5py.Dataset, array: ArrayView) -> None:
    """With gpulog's own encoder of those filters, which is many times faster than HDF5's."""
    job.used.add(array.name)
    if not len(array):
        return
    spec = TraceSpec(array.name, data.dtype, data.shape[1:], data.chunks, "zlib")
    # Several bands at a time, so that the threads have work also where a band is one chunk.
    height = spec.height * max(1, 2 * usable_cores() // len(spec.tiles))
    with ThreadPoolExecutor(usable_cores()) as pool:
        for first in range(0, len(array), height):
            rows, encoding = array[first : first + height], {}
            for row in range(0, len(rows), spec.height):
                (band := Band.holding(spec, rows[row : row + spec.height])).clear_padding()
                for number, corner in enumerate(spec.corners):
                    place = (first + row, *corner)
                    encoding[place] = pool.submit(_encoded, spec, band.chunk(number))
            for place, chunk in encoding.items():
                data.id.write_direct_chunk(place, chunk.result())
            job.advance(rows.nbytes)


def _write_timestamps(job: ExportJob, target: h5py.Dataset, array: ArrayView) -> None:
    for first in range(0, len(array), _TIMES_AT_ONCE):
        rows = slice(first, first + _TIMES_AT_ONCE)
        target[rows] = array.timeline.times(array.rows[rows])
        job.advance(0)


def _sampling(array: ArrayView) -> dict[str, Any]:
    if len(pieces(array)) > 1 or not array.clock.is_even:
        return {"timestamps": _unwritten((len(array),), np.float64)}
    return {"starting_time": first_time(array), "rate": 1 / (array.clock.dt * array.clock.every)}


def _series(name: str, array: ArrayView) -> Any:
    require_real(array, "NWB")
    if array.ndim > 4:
        raise ValueError(f"{array.name} has more than the 4 axes of an NWB TimeSeries")
    unit, conversion = SI_UNITS.get(array.units, (array.units or "n.a.", 1.0))
    what = "simulated"
    if over := array.clock.over:
        what += f", as the {over} of every {array.clock.every} steps"
    return pynwb.TimeSeries(
        name=name,
        description=f"{array.name}, {what}. Its columns' ids are in processing/ids/{name}.",
        data=_unwritten(array.shape, np.uint8 if array.dtype == bool else array.dtype),
        unit=unit,
        conversion=conversion,
        **_sampling(array),
    )


def _id_column(ids: np.ndarray, are_electrodes: bool = False) -> Any:
    data = ids.tolist() if ids.dtype.kind == "U" else ids
    if are_electrodes:
        return common.VectorData(name="electrode", description="The row of the weights.", data=data)
    return common.VectorData(name="neuron", description="The id in the simulation.", data=data)


def _spike_counts(spikes: SpikeView) -> np.ndarray:
    counts = np.zeros(spikes.width, np.int64)
    for events in spikes.blocks():
        counts += np.bincount(events["column"], minlength=len(counts))
    return counts


def _observed(spikes: SpikeView) -> np.ndarray:
    """The start and the stop of each stretch of time in which spikes were looked for."""
    times = spikes.clock.time_of(spikes.stretches).astype(np.float64)
    # In a foreign file, a spike's own time may lie a little after the step that it is nearest to.
    for events in spikes.between(spikes.span[1] - 1, spikes.span[1]).blocks():
        times[-1, 1] = max(times[-1, 1], spikes.times_of(events).max())
    return times


def _ragged(
    name: str, description: str, lengths: np.ndarray, *shape: int, dtype: Any = np.float64
) -> list[Any]:
    """A column of unwritten values, and its index."""
    ends = np.cumsum(lengths)
    data = _unwritten((int(ends[-1]), *shape), dtype)
    column = common.VectorData(name=name, description=description, data=data)
    index = common.VectorIndex(name=f"{name}_index", target=column, data=ends.astype(np.uint64))
    return [column, index]


def _resolution(spikes: SpikeView) -> float:
    clock = spikes.clock
    latest = max(abs(clock.t0), abs(clock.time_of(spikes.steps)), clock.dt)
    return math.ulp(latest) if spikes.spec.exact else clock.dt


def _field_column(column: FieldColumn, counts: list[np.ndarray]) -> list[Any]:
    lengths = [own * has_field for own, has_field in zip(counts, column.holders, strict=True)]
    about = f"The field {column.field} of each spike, in the order of spike_times."
    return _ragged(column.name, about, np.concatenate(lengths), dtype=column.dtype)


def _units(
    job: ExportJob,
    trains: list[tuple[str, SpikeView]],
    counts: list[np.ndarray],
    fields: list[FieldColumn],
) -> Any:
    stretches = np.concatenate([np.full(s.width, len(s.stretches)) for _, s in trains])
    labels = [spikes.ids for _, spikes in trains]
    is_text = any(ids.dtype.kind == "U" for ids in labels)
    ids = np.concatenate([own.astype(str) if is_text else own for own in labels])
    lpus = [lpu for lpu, spikes in trains for _ in range(spikes.width)]
    are_keys = not is_text and len(np.unique(ids)) == len(ids)
    return pynwb.misc.Units(
        name="units",
        description="Simulated neurons.",
        id=ids if are_keys else np.arange(len(ids)),
        resolution=min(_resolution(spikes) for _, spikes in trains),
        columns=[
            *_ragged("spike_times", "In seconds.", np.concatenate(counts)),
            *_ragged("obs_intervals", "When its spikes were recorded.", stretches, 2),
            *(part for column in fields for part in _field_column(column, counts)),
            _id_column(ids),
            common.VectorData(name="lpu", description="The neuron's LPU.", data=lpus),
            *coord_columns(job, [spikes for _, spikes in trains], [own.name for own in fields]),
        ],
    )


def _write_observed(job: ExportJob, target: h5py.Dataset, trains: list[SpikeView]) -> None:
    """NWB wants them once for each neuron."""
    at = 0
    for spikes in trains:
        times = _observed(spikes)
        neurons = max(1, _TIMES_AT_ONCE // max(1, times.size))
        for first in range(0, spikes.width if len(times) else 0, neurons):
            block = np.tile(times, (min(neurons, spikes.width - first), 1))
            target[at : at + len(block)] = block
            at += len(block)
            job.advance(0)


def _subject(given: Any) -> Any:
    fields = {
        "subject_id": "simulation",
        "description": "Model neurons.",
        "sex": "U",
        "age": "P0D/",
    }
    try:
        return pynwb.file.Subject(**(fields | (given if isinstance(given, dict) else {})))
    except TypeError as error:
        raise ValueError(f"the attribute subject does not fit NWB: {error}") from None


def _new_file(job: ExportJob) -> Any:
    path, attrs = job.reader.path, job.reader.snapshot.attrs
    subject, started = _subject(attrs.get("subject")), job.reader.snapshot.started
    if not subject.species:
        job.notes.append(
            "DANDI needs a species: give the recording an attribute subject, such as "
            '{"species": "Drosophila melanogaster"}'
        )
    if started is None:
        started = path.stat().st_mtime
        job.notes.append(f"{path.name} has no start time, so NWB's is that of its last change")
    provenance = job.reader.snapshot.provenance
    return pynwb.NWBFile(
        session_description=f"A simulation, exported from {path.name}.",
        identifier=str(uuid.uuid4()),
        session_start_time=datetime.fromtimestamp(started).astimezone(),
        subject=subject,
        notes=json.dumps(attrs) if attrs else None,
        data_collection=json.dumps(provenance) if provenance else None,
    )


def _add_originals(
    job: ExportJob,
    file: h5py.File,
    traces: dict[str, ArrayView],
    trains: list[tuple[str, SpikeView]],
    fields: list[FieldColumn],
) -> None:
    originals, first = Originals(job, file, PLACES["nwb"]), 0
    for name, array in traces.items():
        if is_describable(array):
            originals.add(array, [f"acquisition/{name}"])
    names = [flat_name(lpu) or spikes.leaf for lpu, spikes in trains]
    if len(set(names)) == len(names) and all(is_describable(spikes) for _, spikes in trains):
        for number, (_, spikes) in enumerate(trains):
            columns = {own.field: own.name for own in fields if own.holders[number]}
            place = {"name_in_table": names[number], "first_unit": first, "field_columns": columns}
            originals.add(spikes, ["units"], **place)
            first += spikes.width
    originals.finish(TRIALS_TABLE)


def write(job: ExportJob) -> None:
    nwb = _new_file(job)
    traces: dict[str, ArrayView] = {}
    for lpu in job.lpus:
        for leaf, array in lpu.traces.items():
            name = re.sub(r"[:\\]", "_", flat_name(lpu.name, leaf))  # NWB forbids these
            require_free(traces, name, array)
            nwb.add_acquisition(_series(name, array))
            traces[name] = array
    if labelled := {name: array for name, array in traces.items() if array.ndim > 1}:
        module = nwb.create_processing_module("ids", "The neurons behind each TimeSeries.")
        for name, array in labelled.items():
            about = {"name": name, "description": "A row for each column of the TimeSeries."}
            columns = [_id_column(array.ids, bool(electrodes_of(array.spec)))]
            columns += coord_columns(job, [array])
            module.add(common.DynamicTable(**about, id=np.arange(array.shape[1]), columns=columns))
    trains = [
        (lpu.name if len(lpu.spikes) == 1 else spikes.name, spikes)
        for lpu in job.lpus
        for spikes in lpu.spikes.values()
    ]
    counts = [_spike_counts(spikes) for _, spikes in trains]
    fields = field_columns([spikes for _, spikes in trains])
    if trains:
        nwb.units = _units(job, trains, counts, fields)
    if job.reader.trials():
        add_trials(job, nwb, [*(spikes for _, spikes in trains), *traces.values()])
    with job.outputs.hdf5(job.outputs.path) as file, pynwb.NWBHDF5IO(file=file, mode="w") as io:
        io.write(nwb)
        for name, array in traces.items():
            series = file[f"acquisition/{name}"]
            _write_trace(job, series["data"], array)
            if "timestamps" in series:
                _write_timestamps(job, series["timestamps"], array)
        if trains:
            _write_observed(job, file["units/obs_intervals"], [spikes for _, spikes in trains])
        arrays = [(spikes, own) for (_, spikes), own in zip(trains, counts, strict=True)]
        if arrays:
            write_by_neuron(job, file["units/spike_times"], arrays)
        for column in fields:
            holders = list(itertools.compress(arrays, column.holders))
            write_by_neuron(job, file[f"units/{column.name}"], holders, column.field)
        _add_originals(job, file, traces, trains, fields)
