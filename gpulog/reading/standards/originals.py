"""What gpulog's exports say of the recording that they came from, beyond what their format holds.

It is believed only while the format's own datasets are as they were written.
"""

import json
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from gpulog.format.clock import Clock
from gpulog.format.closed import dataset_names, plain_attrs
from gpulog.format.kinds import SpikeSpec, TraceSpec, event_dtype
from gpulog.format.sources import ArraySource
from gpulog.format.timeline import Timeline
from gpulog.reading.standards.contents import Contents, has, labels_in, part, subgroups
from gpulog.reading.standards.events import RawEvents, SortedEvents
from gpulog.reading.stored import StoredArray

PLACES = {"nwb": "analysis/gpulog", "sonata": "gpulog"}
ABOUT = "about"  # a dataset of JSON, in that group and in each array's group within it
_WHOLE = 1 << 16  # the values of a vector that count towards a seal; of more, only its two ends


def seal(file: h5py.File, paths: Iterable[str]) -> int:
    """A checksum of these groups' shapes, attributes and vectors, such as their ids and times."""
    total = 0
    for group in (file[path] for path in paths):
        for name in sorted(dataset_names(group)):
            dataset = group[name]
            about = [name, dataset.shape, sorted(plain_attrs(dataset).items())]
            if dataset.ndim <= 1 and dataset.dtype.kind in "iuf" and name != "data":
                stride = dataset.size - 1 if dataset.size > _WHOLE else 1
                values = dataset[::stride] if dataset.ndim else dataset[()]
                total = zlib.crc32(np.asarray(values, "<f8").tobytes(), total)
            total = zlib.crc32(json.dumps(about).encode(), total)
    return total


@dataclass
class Original:
    """An array as it was recorded."""

    group: h5py.Group
    about: dict[str, Any]

    @property
    def paths(self) -> list[str]:
        """Of the groups that it was exported to."""
        return list(self.about["paths"])

    @property
    def fields(self) -> dict[str, np.dtype]:
        return {name: np.dtype(dtype) for name, dtype in self.about["fields"].items()}

    def vector(self, name: str) -> np.ndarray | None:
        return labels_in(part(self.group, name)) if has(self.group, name) else None

    @property
    def _clock(self) -> Clock:
        return Clock(**self.about["clock"])

    def _gaps(self) -> np.ndarray:
        return labels_in(part(self.group, "gaps"))

    def _array(self, contents: Contents, spec: Any, source: ArraySource) -> StoredArray:
        array = StoredArray(spec, source, self.about["steps"], self.about["attrs"])
        array.read_gaps, array.recorded_as = self._gaps, self.about["name"]
        names = enumerate(self.about["coords"])
        coords = {key: labels_in(part(self.group, f"coord_{number}")) for number, key in names}
        return contents.labelled(array, self.vector("ids"), coords)

    def trace(self, contents: Contents, name: str, source: ArraySource) -> StoredArray:
        clock, units, shape = self._clock, self.about["units"], source.shape[1:]
        spec = TraceSpec(name, source.dtype, shape, clock=clock, units=units, given_shape=shape)
        return self._array(contents, spec, source)

    def spikes(self, contents: Contents, name: str, raw: RawEvents) -> StoredArray:
        clock, (width,), exact = self._clock, self.about["shape"], self.about["exact"]
        timeline, dtype = (
            Timeline(clock, self._gaps()),
            event_dtype(width, None, exact, self.fields),
        )
        spec = SpikeSpec(name, dtype, clock=clock, given_shape=(width,), columns=width, exact=exact)
        stretches = timeline.stretches(clock.start, clock.clipped(self.about["steps"]))
        return self._array(contents, spec, SortedEvents(raw, spec, stretches, contents.cache))


def _about(group: h5py.Group) -> Any:
    return json.loads(part(group, ABOUT)[()])


def _is_sealed(file: h5py.File, about: Mapping[str, Any], known: dict[Any, int]) -> bool:
    if (paths := tuple(about["paths"])) not in known:
        known[paths] = seal(file, paths) if all(path in file for path in paths) else -1
    return bool(known[paths] == about["seal"])


def read_originals(
    contents: Contents, file: h5py.File, place: str
) -> tuple[list[Original], list[dict[str, Any]]]:
    """The arrays and the trials that still hold. `contents` gets the attributes and dt."""
    if not isinstance(root := file.get(place), h5py.Group) or ABOUT not in root:
        return [], []
    contents.used.add(place)
    seals: dict[Any, int] = {}
    with contents.trying("the recording that was exported"):
        about, found = _about(root), [Original(own, _about(own)) for own in subgroups(root)]
        contents.attrs, contents.dt = about["attrs"], about["dt"]
        originals = [original for original in found if _is_sealed(file, original.about, seals)]
        return originals, about["trials"] if _is_sealed(file, about, seals) else []
    return [], []
