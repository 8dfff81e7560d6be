"""Writes what NWB and SONATA cannot say of a recording, so that gpulog reads it back as it was."""

import json
from typing import Any

import h5py
import numpy as np

from gpulog.export.job import ExportJob
from gpulog.format.kinds import reduction_of
from gpulog.format.vectors import encoded
from gpulog.reading.spikes import SpikeView
from gpulog.reading.standards.originals import ABOUT, seal
from gpulog.reading.views import ArrayView


def is_describable(item: ArrayView | SpikeView) -> bool:
    """Not so if its times are neither on its steps nor exact, as in some other programs' files."""
    if isinstance(item, SpikeView):
        return item.spec.exact or "time" not in (item.spec.dtype.names or ())
    return item.clock.is_even


class Originals:
    def __init__(self, job: ExportJob, file: h5py.File, place: str) -> None:
        self._job, self._file = job, file
        self._root = file.create_group(place, track_order=True)
        self._seals: dict[tuple[str, ...], int] = {}

    def _write(self, group: h5py.Group, paths: list[str], about: dict[str, Any]) -> None:
        self._job.advance(0)  # a write that has failed must not show as a bad read
        if (key := tuple(paths)) not in self._seals:
            self._seals[key] = seal(self._file, paths)
        group[ABOUT] = json.dumps(about | {"paths": paths, "seal": self._seals[key]})

    def add(self, item: ArrayView | SpikeView, paths: list[str], **further: Any) -> h5py.Group:
        """Call it once the groups at `paths` are complete. Returns the array's own group."""
        group, coords = self._root.create_group(str(len(self._root))), item.coords
        group["gaps"] = item.timeline.gaps_within(0, item.steps)
        vectors = {f"coord_{number}": labels for number, labels in enumerate(coords.values())}
        if item.stored.labels or reduction_of(item.spec):
            vectors["ids"] = item.ids
        for name, labels in vectors.items():
            group[name] = encoded(labels) if labels.dtype.kind == "U" else labels
        about = {"name": item.name, "clock": vars(item.clock), "steps": int(item.steps)}
        about |= {"attrs": item.attrs, "coords": list(coords)}
        if isinstance(item, SpikeView):
            fields = {name: dtype.name for name, dtype in item.spec.field_types.items()}
            about |= {"shape": [item.width], "exact": item.spec.exact, "fields": fields}
        else:
            about |= {"shape": item.shape[1:], "dtype": item.dtype.name, "units": item.units}
        self._write(group, paths, about | further)
        return group

    def finish(self, trials_table: str | None = None) -> None:
        reader, member = self._job.reader, self._job.member
        trials = [
            {"start": t.start, "stop": t.stop, "labels": t.labels_of(member), "steps": t.steps}
            for t in (reader.trials() if trials_table else ())
        ]
        about = {"dt": reader.snapshot.dt, "attrs": reader.snapshot.attrs, "trials": trials}
        self._write(self._root, [trials_table] if trials_table and trials else [], about)


def write_events(job: ExportJob, group: h5py.Group, spikes: SpikeView, nodes: np.ndarray) -> None:
    """What SONATA's events lose: a time's last bits in ms, and which of a node's columns fired."""
    keys = {"times": "time"} if spikes.spec.exact else {}
    if len(np.unique(nodes)) == len(nodes):
        group["nodes"] = nodes
    else:
        keys["columns"] = "column"
    for name, key in keys.items():
        dataset, at = group.create_dataset(name, len(spikes), spikes.spec.dtype[key]), 0
        for events in spikes.blocks():
            dataset[at : (at := at + len(events))] = events[key]
            job.advance(0)
