"""Collects what a SONATA or an NWB file holds, and reads the pieces that both are made of."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import h5py
import numpy as np

from gpulog.format.clock import Clock
from gpulog.format.closed import HDF5_ERRORS
from gpulog.format.layout import fixed_node
from gpulog.format.sources import Cache
from gpulog.format.trials import Trial
from gpulog.format.vectors import encoded, vector_name
from gpulog.reading.datasets import obstacle, read_dataset
from gpulog.reading.standards.sources import InMemory
from gpulog.reading.stored import StoredArray, decoded

NOMINAL_DT = 1e-3  # s; the step of what has none, such as exact spikes


@dataclass
class Contents:
    cache: Cache
    given_dt: float | None
    skipped: dict[str, str]  # each with the reason
    arrays: dict[str, StoredArray] = field(default_factory=dict)
    unlisted: dict[str, StoredArray] = field(default_factory=dict)  # found only by their names
    used: set[str] = field(default_factory=set)  # the groups and datasets that went into them
    trials: list[Trial] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)
    dt: float | None = None  # of the recording that was exported

    def clock(self, dt: float, t0: float) -> Clock:
        """Its rows belong to the trials in whose times they lie, as those logged ahead do."""
        return Clock(dt, t0, stamp="start", ahead=bool(self.trials))

    @contextlib.contextmanager
    def trying(self, name: str) -> Iterator[None]:
        """What cannot be read truly stays plain datasets, and costs the rest nothing."""
        try:
            yield
        except HDF5_ERRORS as error:
            self.skipped[f"the ids and times of {name}"] = str(error)

    def add(self, array: StoredArray, is_listed: bool = True) -> None:
        (self.arrays if is_listed else self.unlisted)[array.spec.name] = array

    def labelled(
        self, array: StoredArray, ids: np.ndarray | None, coords: Mapping[str, np.ndarray]
    ) -> StoredArray:
        """Without `ids`, its columns are 0, 1, 2, ..."""
        vectors = {key: self._vector(labels) for key, labels in coords.items() if len(labels)}
        array = replace(array, spec=replace(array.spec, coords=vectors or None))
        if ids is None or not len(ids):
            return array
        return replace(array, spec=replace(array.spec, ids=self._vector(ids)), labels=ids.copy)

    def _vector(self, labels: np.ndarray) -> str:
        is_text = labels.dtype.kind == "U"
        rows = encoded(labels) if is_text else labels.astype(labels.dtype.name, copy=False)
        spec = fixed_node("", rows).spec
        spec = replace(spec, name=vector_name(rows, spec.height), text=is_text)  # type: ignore[call-arg]
        self.add(StoredArray(spec, InMemory(rows), len(rows)))
        return spec.name


def renamed_array(array: StoredArray, name: str, **changes: Any) -> StoredArray:
    return replace(array, spec=replace(array.spec, name=name, **changes))


def path_of(node: h5py.HLObject) -> str:
    return str(node.name)[1:]


def subgroups(group: Any) -> list[h5py.Group]:
    """None for what is no group. A link's target is read under its own name."""
    names = group if isinstance(group, h5py.Group) else ()
    found = (group[n] for n in names if isinstance(group.get(n, getlink=True), h5py.HardLink))
    return [member for member in found if isinstance(member, h5py.Group)]


def has(group: h5py.Group, name: str) -> bool:
    """Whether there is a link of this name, wherever it leads."""
    return group.get(name, getlink=True) is not None


def part(group: h5py.Group, *names: str) -> h5py.Dataset:
    """The dataset that has one of these names, which different programs give it."""
    name = next((name for name in names if has(group, name)), names[0])
    if isinstance(group.get(name, getlink=True), h5py.ExternalLink):
        raise ValueError(f"its {name} lies in another file")
    if not isinstance(dataset := group.get(name), h5py.Dataset):
        raise ValueError(f"it has no dataset {name}")
    if reason := obstacle(dataset):
        raise ValueError(f"its {name} has {reason}")
    return dataset


def vector_part(group: h5py.Group, *names: str) -> h5py.Dataset:
    dataset = part(group, *names)
    if dataset.ndim != 1 or (dataset.size and dataset.dtype.kind not in "iuf"):
        raise ValueError(f"{path_of(dataset)} is no vector of numbers")
    return dataset


def labels_in(dataset: h5py.Dataset) -> np.ndarray:
    """All its values, with text as text."""
    labels = decoded(np.asarray(read_dataset(dataset)))
    return labels.astype(str) if h5py.check_string_dtype(dataset.dtype) else labels


def holds_labels(dataset: h5py.Dataset) -> bool:
    return dataset.dtype.kind in "biuf" or h5py.check_string_dtype(dataset.dtype) is not None


def as_integers(dataset: h5py.Dataset, values: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        integers = values.astype(np.int64)
    if (integers != values).any():
        raise ValueError(f"{path_of(dataset)} holds a number that is no integer of 64 signed bits")
    return integers


def integers_in(group: h5py.Group, *names: str) -> np.ndarray:
    dataset = vector_part(group, *names)
    return as_integers(dataset, read_dataset(dataset))


def text_attr(node: h5py.HLObject, key: str, default: str = "") -> str:
    texts = np.ravel(node.attrs.get(key, default))
    return str(decoded(texts)[0]) if texts.size == 1 else default
