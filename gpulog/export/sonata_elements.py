"""A SONATA report's columns as the elements of nodes: a cell's compartments, for one."""

import h5py
import numpy as np

from gpulog.export.job import ExportJob
from gpulog.reading.views import ArrayView


def as_integers(labels: np.ndarray) -> np.ndarray:
    """If they are whole floats, as the numbers from a table often are. Others stay as they are."""
    if labels.dtype.kind != "f":
        return labels
    with np.errstate(invalid="ignore"):
        integers = labels.astype(np.int64)
    return integers if (integers == labels).all() else labels


def numbered(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels in the order of appearance, and each label's place among those."""
    distinct, firsts, back = np.unique(labels, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return distinct[order], np.argsort(order)[back]


def _section_ids(job: ExportJob, mapping: h5py.Group, array: ArrayView) -> np.ndarray:
    sections = as_integers(job.coord(array, "section"))
    if sections.dtype.kind in "iu" and sections.min() >= 0 and int(sections.max()) < 1 << 32:
        return sections
    if sections.dtype.kind != "U":  # which could be mistaken for elements
        job.notes.append(
            f"{array.name} has sections that SONATA cannot hold, so they are numbered anew; "
            "element_names gives the section of each"
        )
    names, numbers = numbered(sections)
    mapping.create_dataset("element_names", data=list(map(str, names)), dtype=h5py.string_dtype())
    return numbers


def _positions(job: ExportJob, array: ArrayView, count: int) -> np.ndarray:
    if "position" not in (array.spec.coords or ()) or array.coord("position").dtype.kind == "U":
        return np.zeros(count, np.float32)
    positions = job.coord(array, "position")
    return job.as_matrix(f"the position of {array.name}", positions, np.dtype(np.float32))[:, 0]


def write_elements(
    job: ExportJob, mapping: h5py.Group, array: ArrayView, nodes: np.ndarray
) -> np.ndarray | None:
    """`nodes` has each column's. Returns an order of them by node, unless they have it."""
    distinct, places = numbered(nodes)
    order = np.argsort(places, kind="stable")
    if is_mixed := (np.diff(places) < 0).any():
        array = array.part(array.rows, order)
    inner = int(np.prod(array.shape[2:]))  # the values of one column
    counts = np.bincount(places) * inner
    pointers = np.r_[0, np.cumsum(counts)]
    if "section" in (array.spec.coords or ()):
        elements = np.repeat(_section_ids(job, mapping, array), inner)
    else:
        elements = np.arange(pointers[-1]) - np.repeat(pointers[:-1], counts)
    mapping["node_ids"] = distinct
    mapping["node_ids"].attrs["sorted"] = np.uint8((distinct[1:] > distinct[:-1]).all())
    mapping["index_pointers"] = pointers.astype(np.uint64)
    mapping["index_pointer"] = mapping["index_pointers"]  # as BMTK spells it
    mapping["element_ids"] = elements.astype(np.uint32)
    mapping["element_pos"] = np.repeat(_positions(job, array, len(nodes)), inner)
    return order if is_mixed else None
