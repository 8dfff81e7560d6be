"""NWB: a TimeSeries for each trace, one Units table for the spikes of all LPUs, and the trials."""

import json
import re
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any

import h5py
import numpy as np

from gpulog import native
from gpulog.errors import import_extra
from gpulog.export.job import ExportJob, require_free, require_real
from gpulog.export.outputs import flat_name
from gpulog.format import codecs
from gpulog.format.bands import Band
from gpulog.format.kinds import TraceSpec
from gpulog.format.spec import choose_chunk
from gpulog.reading.plain_values import plain_column
from gpulog.reading.spikes import SpikeView
from gpulog.reading.views import ArrayView
from gpulog.threads import usable_cores

pynwb = import_extra("pynwb", "nwb")
common = import_extra("hdmf.common", "nwb")

_SI = {
    "mV": ("volts", 1e-3),
    "V": ("volts", 1.0),
    "pA": ("amperes", 1e-12),
    "nA": ("amperes", 1e-9),
    "uA/cm2": ("amperes/meter^2", 1e-2),
    "uM": ("moles/liter", 1e-6),
}
_RESERVED_COLUMNS = {"", ".", "tags", "tags_index", "timeseries", "timeseries_index"}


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


def _series(name: str, array: ArrayView) -> Any:
    require_real(array, "NWB")
    if array.ndim > 4:
        raise ValueError(f"{array.name} has more than the 4 axes of an NWB TimeSeries")
    clock = array.clock
    unit, conversion = _SI.get(array.units, (array.units or "n.a.", 1.0))
    return pynwb.TimeSeries(
        name=name,
        description=f"{array.name}, simulated. Its columns' ids are in processing/ids/{name}.",
        data=_unwritten(array.shape, np.uint8 if array.dtype == bool else array.dtype),
        unit=unit,
        conversion=conversion,
        starting_time=float(clock.time_of(clock.step_of(0))),
        rate=1 / (clock.dt * clock.every),
    )


def _id_column(ids: np.ndarray) -> Any:
    data = ids.tolist() if ids.dtype.kind == "U" else ids
    return common.VectorData(name="neuron", description="The id in the simulation.", data=data)


def _spike_counts(spikes: SpikeView) -> np.ndarray:
    counts = np.zeros(spikes.width, np.int64)
    for events in spikes.blocks():
        counts += np.bincount(events["column"], minlength=len(counts))
    return counts


def _units(trains: list[tuple[str, SpikeView]], counts: list[np.ndarray]) -> Any:
    ends = np.cumsum(np.concatenate(counts))
    times = common.VectorData(
        name="spike_times", description="In seconds.", data=_unwritten((int(ends[-1]),), np.float64)
    )
    labels = [spikes.ids for _, spikes in trains]
    is_text = any(ids.dtype.kind == "U" for ids in labels)
    ids = np.concatenate([own.astype(str) if is_text else own for own in labels])
    lpus = [lpu for lpu, spikes in trains for _ in range(spikes.width)]
    are_keys = not is_text and len(np.unique(ids)) == len(ids)
    return pynwb.misc.Units(
        name="units",
        description="Simulated neurons.",
        id=ids if are_keys else np.arange(len(ids)),
        resolution=min(spikes.clock.dt for _, spikes in trains),
        columns=[
            times,
            common.VectorIndex(name="spike_times_index", target=times, data=ends.astype(np.uint64)),
            _id_column(ids),
            common.VectorData(name="lpu", description="The neuron's LPU.", data=lpus),
        ],
    )


def _write_trains(
    job: ExportJob, target: h5py.Dataset, at: int, spikes: SpikeView, counts: np.ndarray
) -> None:
    """NWB wants the spikes grouped by neuron. A counting sort on disk does that at any size."""
    places = np.cumsum(counts) - counts
    # Not mapped into memory, where a full disk would be a SIGBUS.
    with tempfile.TemporaryFile(dir=job.outputs.path.parent) as spill:
        for events in job.blocks(spikes):
            events = events[np.argsort(events["column"], kind="stable")]
            columns, firsts = np.unique(events["column"], return_index=True)
            trains = np.split(spikes.times_of(events), firsts[1:])
            for column, times in zip(columns, trains, strict=True):
                spill.seek(8 * places[column])
                spill.write(times.tobytes())
                places[column] += len(times)
        spill.seek(0)
        while len(part := np.frombuffer(spill.read(16 << 20), np.float64)):
            target[at : at + len(part)] = part
            at += len(part)
            job.advance(0)


def _trials(job: ExportJob) -> Any:
    trials = job.reader.trials()
    times = {"start_time": [t.start for t in trials], "stop_time": [t.stop for t in trials]}
    columns = {k: common.VectorData(name=k, description="In s.", data=v) for k, v in times.items()}
    for label, values in job.trial_columns().items():
        name = re.sub(r"[:/\\]", "_", label)
        while (
            name in columns or name in _RESERVED_COLUMNS or hasattr(pynwb.epoch.TimeIntervals, name)
        ):
            name += "_"
        about = {"name": name, "description": f"The label {label}."}
        columns[name] = common.VectorData(**about, data=plain_column(values))
    return pynwb.epoch.TimeIntervals(
        name="trials",
        description="The trials of the simulation.",
        id=np.arange(len(trials)),
        columns=list(columns.values()),
    )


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
    return pynwb.NWBFile(
        session_description=f"A simulation, exported from {path.name}.",
        identifier=str(uuid.uuid4()),
        session_start_time=datetime.fromtimestamp(started).astimezone(),
        subject=subject,
        notes=json.dumps(attrs) if attrs else None,
    )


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
            columns = [_id_column(array.ids)]
            module.add(common.DynamicTable(**about, id=np.arange(array.shape[1]), columns=columns))
    trains = [
        (lpu.name if len(lpu.spikes) == 1 else spikes.name, spikes)
        for lpu in job.lpus
        for spikes in lpu.spikes.values()
    ]
    counts = [_spike_counts(spikes) for _, spikes in trains]
    if trains:
        nwb.units = _units(trains, counts)
    if job.reader.trials():
        nwb.trials = _trials(job)
    with job.outputs.hdf5(job.outputs.path) as file, pynwb.NWBHDF5IO(file=file, mode="w") as io:
        io.write(nwb)
        for name, array in traces.items():
            _write_trace(job, file[f"acquisition/{name}/data"], array)
        at = 0
        for (_, spikes), own in zip(trains, counts, strict=True):
            _write_trains(job, file["units/spike_times"], at, spikes, own)
            at += int(own.sum())
