"""NWB's series, units and trials. They are known by their parts, so extensions' types work too."""

import contextlib
import json
import math
import re
from dataclasses import replace
from datetime import datetime

import h5py
import numpy as np

from gpulog.format.clock import STAMPS
from gpulog.format.closed import HDF5_ERRORS, plain_attrs
from gpulog.format.kinds import TraceSpec
from gpulog.format.provenance import Facts, is_provenance
from gpulog.format.sources import ArraySource
from gpulog.format.timeline import Timeline
from gpulog.format.trials import Trial
from gpulog.reading.datasets import DatasetSource
from gpulog.reading.standards.contents import (
    NOMINAL_DT,
    Contents,
    has,
    integers_in,
    labels_in,
    part,
    path_of,
    renamed_array,
    subgroups,
    text_attr,
    vector_part,
)
from gpulog.reading.standards.nwb_tables import plain_columns, trials_in
from gpulog.reading.standards.nwb_units import add_units
from gpulog.reading.standards.originals import PLACES, Original, read_originals
from gpulog.reading.standards.sources import Converted, Scaled
from gpulog.reading.standards.timestamps import timeline_of
from gpulog.reading.stored import StoredArray

# Units as NWB wants them, and the size of each in those.
SI_UNITS = {
    "mV": ("volts", 1e-3),
    "V": ("volts", 1.0),
    "pA": ("amperes", 1e-12),
    "nA": ("amperes", 1e-9),
    "uA/cm2": ("amperes/meter^2", 1e-2),
    "uM": ("moles/liter", 1e-6),
}
TRIALS_TABLE = "intervals/trials"
_REGIONS = "electrodes", "rois", "source_channels"  # the rows of a table that the columns are
_BOOKKEEPING = {"namespace", "neurodata_type", "object_id"}


def is_nwb(file: h5py.File) -> bool:
    return text_attr(file, "neurodata_type") == "NWBFile"


def started(file: h5py.File) -> float | None:
    with contextlib.suppress(*HDF5_ERRORS):
        return datetime.fromisoformat(labels_in(file["session_start_time"]).item()).timestamp()
    return None


def provenance(file: h5py.File) -> Facts:
    """That of the recording, if gpulog exported it."""
    with contextlib.suppress(*HDF5_ERRORS):
        if has(file, PLACES["nwb"]):
            shown = json.loads(labels_in(part(file, "general/data_collection")).item())
            return shown if is_provenance(shown) else {}
    return {}


def _number(node: h5py.HLObject, key: str, default: float = math.nan) -> float:
    number = float(np.asarray(node.attrs.get(key, default)).item())
    if not math.isfinite(number):
        raise ValueError(f"its {key} is not finite")
    return number


def _timeline(contents: Contents, series: h5py.Group, rows: int) -> Timeline:
    if has(series, "timestamps"):
        if len(times := vector_part(series, "timestamps")) != rows:
            raise ValueError(f"it has {len(times)} timestamps for {rows} rows")
        return timeline_of(contents, path_of(series), DatasetSource(times, contents.cache))
    start = part(series, "starting_time")
    rate, t0 = _number(start, "rate"), float(labels_in(start).item())
    if rate <= 0 and rows <= 1:  # as NWB says of a single sample
        rate = 1 / NOMINAL_DT
    if rate <= 0 or not math.isfinite(t0):
        raise ValueError(f"its rate is {rate:g} and its starting_time {t0:g}")
    return Timeline(contents.clock(1 / rate, t0))


def _has_channels(series: h5py.Group, data: h5py.Dataset) -> bool:
    """Whether its second axis is theirs. That of one electrode's snippets is the time."""
    return bool(data.ndim > 1 + (text_attr(series, "neurodata_type") == "SpikeEventSeries"))


def _in_its_unit(series: h5py.Group, data: h5py.Dataset, source: ArraySource) -> ArraySource:
    factors, offset = np.array(_number(data, "conversion", 1)), _number(data, "offset", 0)
    if has(series, "channel_conversion"):
        own = labels_in(vector_part(series, "channel_conversion")).astype(np.float64)
        if len(own) != (width := data.shape[1] if _has_channels(series, data) else 1):
            raise ValueError(f"it has {len(own)} of channel_conversion for {width} channels")
        factors = np.asarray(factors * (own if width > 1 else own[0]))
    is_as_stored = source.dtype.kind not in "biuf" or ((factors == 1).all() and not offset)
    return source if is_as_stored else Scaled(source, factors, offset)


def _labels(series: h5py.Group, width: int) -> tuple[np.ndarray | None, dict[str, np.ndarray]]:
    """The ids and coords of its columns."""
    if name := next((name for name in _REGIONS if has(series, name)), None):
        rows, table = integers_in(series, name), series.file[series[name].attrs["table"]]
        ids = integers_in(table, "id")
        if len(rows) != width or ((rows < 0) | (rows >= len(ids))).any():
            raise ValueError(
                f"its {len(rows)} {name} do not fit its {width} columns, or their table"
            )
        return ids[rows], {key: own[rows] for key, own in plain_columns(table).items()}
    # gpulog's exports have a table for each series.
    path = re.search(r"ids are in (processing/ids/.*)\.$", text_attr(series, "description"))
    if path and path[1] in series.file:
        coords = plain_columns(series.file[path[1]])
        ids = coords.pop("neuron" if "neuron" in coords else "electrode")
        if len(ids) != width:
            raise ValueError(f"{path[1]} has {len(ids)} ids for its {width} columns")
        return ids, coords
    return None, {}


def _series(contents: Contents, series: h5py.Group, data: h5py.Dataset) -> StoredArray:
    source = _in_its_unit(series, data, DatasetSource(data, contents.cache))
    (rows, *shape), units = source.shape, text_attr(data, "unit")
    timeline = _timeline(contents, series, rows)
    spec = TraceSpec(path_of(series), source.dtype, tuple(shape), clock=timeline.clock, units=units)
    spec = replace(spec, given_shape=spec.shape)
    attrs = plain_attrs(series, sorted(set(series.attrs) - _BOOKKEEPING))
    steps = rows + int(np.diff(timeline.gaps).sum())
    array = StoredArray(spec, source, steps, attrs, read_gaps=timeline.gaps.copy)
    if not _has_channels(series, data):
        return array
    return contents.labelled(array, *_labels(series, shape[0]))


def _add_series(contents: Contents, series: h5py.Group, originals: list[Original]) -> None:
    path, data = path_of(series), part(series, "data")
    if not data.ndim:
        raise ValueError("its data has no rows")
    stored = DatasetSource(data, contents.cache)
    if originals:
        source = Converted(stored, np.dtype(originals[0].about["dtype"]))
        array = originals[0].trace(contents, path, source)
    else:
        array = _series(contents, series, data)
    array.stored_bytes = data.id.get_storage_size()
    contents.add(array)
    units = "" if isinstance(array.source, Scaled) else array.spec.units
    as_stored = renamed_array(array, f"{path}/data", dtype=stored.dtype, units=units)
    contents.add(replace(as_stored, source=stored), is_listed=False)
    contents.used.add(path)


def _groups(file: h5py.File) -> list[h5py.Group]:
    """Stimuli come last, so that the first LPU is what was recorded."""
    tops = [top for top in subgroups(file) if top.name not in ("/general", "/specifications")]
    found, waiting = {}, sorted(tops, key=lambda top: top.name == "/stimulus")[::-1]
    while waiting:
        if (group := waiting.pop()).id not in found:  # hard links may form a circle
            found[group.id] = group
            waiting += subgroups(group)[::-1]
    return list(found.values())


def read_nwb(contents: Contents, file: h5py.File) -> None:
    contents.attrs = plain_attrs(file, sorted(set(file.attrs) - _BOOKKEEPING))
    originals, trials = read_originals(contents, file, PLACES["nwb"])
    contents.used |= {"general", "specifications"}
    contents.used |= {name for name in file if isinstance(file.get(name), h5py.Dataset)}
    if contents.dt:  # it is gpulog's export, whose arrays and trials say all that these do
        contents.used |= {"processing/ids", *(f"{TRIALS_TABLE}_stamp_{end}" for end in STAMPS)}
    if TRIALS_TABLE in file:
        with contents.trying(TRIALS_TABLE):
            contents.trials = [Trial(**own) for own in trials] or trials_in(file[TRIALS_TABLE])
            contents.used.add(TRIALS_TABLE)
    for original in () if trials or not contents.trials else originals:
        original.about["clock"]["ahead"] = True  # these trials know no steps, only times
    for group in _groups(file):
        own = [original for original in originals if original.paths == [path_of(group)]]
        with contents.trying(path_of(group)):
            if has(group, "data") and (has(group, "timestamps") or has(group, "starting_time")):
                _add_series(contents, group, own)
            elif has(group, "spike_times") and has(group, "id"):
                add_units(contents, group, own)
