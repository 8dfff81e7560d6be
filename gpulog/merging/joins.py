"""Decides how the nodes of one name in several files fit together, and yields the joined rows."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpulog.format.clock import FOREVER, Clock, grid_step
from gpulog.format.kinds import FixedSpec, SpikeSpec, TableSpec, TraceSpec, reduction_of
from gpulog.format.spec import Spec, choose_chunk
from gpulog.ids import locate
from gpulog.logger.events import event_dtype
from gpulog.reading.joined import JoinedSource
from gpulog.reading.reader import FileReader
from gpulog.reading.spikes import SpikeView
from gpulog.reading.views import ArrayView, View


@dataclass
class Hint:
    """What one process would have stored, where ranks cannot each know it."""

    ids: np.ndarray | None = None  # in their order
    dtype: np.dtype | None = None  # of a reduction
    tolerance: float | None = None


@dataclass
class JoinedArray:
    spec: Spec
    rows: int
    steps: int
    ids: np.ndarray | None
    blocks: Callable[[], Iterator[np.ndarray]]
    files: list[FileReader]
    in_time: bool = False
    # For a trace that need not be copied: the axis, and each piece's file, start and length.
    axis: int = 0
    pieces: list[tuple[int, int, int]] = field(default_factory=list)
    weights: np.ndarray | None = None  # of a weighted sum, one for each of `ids`


def misfit(name: str, files: list[FileReader], reason: str) -> ValueError:
    shown = " and ".join(file.path.name for file in files[:2])
    return ValueError(f"{name} in {shown} cannot be joined: {reason}")


def _require_alike(name: str, files: list[FileReader]) -> None:
    def traits(spec: Spec) -> dict[str, Any]:
        return {
            "kind": spec.kind,
            "dtype": None if isinstance(spec, SpikeSpec) else spec.dtype,
            "units": spec.units,
            "shape": spec.shape[1:] if spec.shape else "scalar",
            "dt": spec.clock and float(f"{spec.clock.dt:.12g}"),
            "every": spec.clock and spec.clock.every,
            "tolerance": spec.tolerance,
            "reduce": (reduction := reduction_of(spec)) and reduction.method,
        }

    first = traits(files[0].stored(name).spec)
    for other in files[1:]:
        for trait, value in traits(other.stored(name).spec).items():
            if value != first[trait]:
                raise misfit(name, [files[0], other], f"{trait} is {first[trait]} and {value}")


def _ids(file: FileReader, name: str) -> np.ndarray:
    """Of the neurons that went into the node, also if they were reduced."""
    stored = file.stored(name)
    if not (reduction := reduction_of(stored.spec)):
        return stored.ids()
    return ArrayView(file, reduction.ids)[:] if reduction.ids else np.arange(reduction.count)


def _weights_name(spec: Spec) -> str | None:
    reduction = reduction_of(spec)
    return reduction.weights if reduction else None


def _weights(file: FileReader, name: str) -> np.ndarray | None:
    stored = _weights_name(file.stored(name).spec)
    return ArrayView(file, stored)[:] if stored else None


def _clock(file: FileReader, name: str) -> Clock:
    return View(file, name).clock


def _traces(spec: Spec, files: list[FileReader], rows: int, axis: int, pieces: list[Any]) -> Any:
    parts = [(files[file], first, length) for file, first, length in pieces]
    source = JoinedSource(spec.name, (rows, *spec.shape), axis, parts)
    source.chunk = choose_chunk(spec.shape, spec.dtype.itemsize)
    return source.bands


def _events(
    blocks: Any, dtype: np.dtype, shift: int = 0, columns: Any = None
) -> Iterator[np.ndarray]:
    for block in blocks:
        events = np.empty(len(block), dtype)
        events["step"] = block["step"] + shift
        events["column"] = block["column"] if columns is None else columns[block["column"]]
        yield events


def in_time(name: str, files: list[FileReader]) -> JoinedArray:
    """Each file must take up the sampling where the one before leaves it."""
    is_spikes = isinstance(files[0].stored(name).spec, SpikeSpec)
    files = sorted(files, key=lambda f: (c := _clock(f, name)).time_of(c.start))
    spec, clock = files[0].stored(name).spec, _clock(files[0], name)
    shifts: list[int] = []
    kept = 0
    for before, file in zip([files[0], *files], files, strict=False):
        own = _clock(file, name)
        if _weights_name(file.stored(name).spec) != _weights_name(spec):
            raise misfit(name, [before, file], "the weights of their reductions differ")
        try:
            shift = grid_step("t0", own.t0, clock.dt, clock.t0)
        except ValueError as error:
            raise misfit(name, [before, file], str(error)) from None
        if shift + own.step_of(0) != clock.step_of(kept):
            due, found = clock.time_of(clock.step_of(kept)), own.time_of(own.step_of(0))
            reason = f"they have the same ids, and the second starts at {found:.9g} s, not at"
            raise misfit(name, [before, file], f"{reason} {due:.9g} s where the first leaves off")
        shifts.append(shift)
        kept += own.rows_after(file.stored(name).steps)
    steps = shifts[-1] + files[-1].stored(name).steps
    spec = replace(spec, clock=replace(clock, stop=None if own.stop is None else own.stop + shift))
    ids = _ids(files[0], name)
    if is_spikes:
        spec = replace(spec, dtype=event_dtype(len(ids)))
        parts = (
            _events(SpikeView(f, name).blocks(), spec.dtype, s)
            for f, s in zip(files, shifts, strict=True)
        )
        count = sum(len(SpikeView(file, name)) for file in files)
        return JoinedArray(
            spec, count, steps, ids, lambda: itertools.chain(*parts), files, len(files) > 1
        )
    pieces = [(number, 0, len(ArrayView(file, name))) for number, file in enumerate(files)]
    blocks = _traces(spec, files, kept, 0, pieces)
    weights = _weights(files[0], name)
    return JoinedArray(spec, kept, steps, ids, blocks, files, len(files) > 1, 0, pieces, weights)


def _spikes_side_by_side(name: str, files: list[FileReader], places: list[np.ndarray]) -> Any:
    width, steps = sum(map(len, places)), files[0].stored(name).steps
    dtype, count = event_dtype(width), sum(len(SpikeView(file, name)) for file in files)
    stride = max(1, (1 << 19) * steps // max(1, count))
    for first in range(0, steps, stride):
        found = [np.empty(0, dtype)]
        for file, columns in zip(files, places, strict=True):
            found += _events(
                SpikeView(file, name).between(first, first + stride, None).blocks(),
                dtype,
                0,
                columns,
            )
        events = np.concatenate(found)
        yield events[np.argsort((events["step"] - first) * width + events["column"], kind="stable")]


def _reduction(spec: Spec, files: list[FileReader], rows: int) -> Iterator[np.ndarray]:
    parts = [own for file in files if (own := reduction_of(file.stored(spec.name).spec))]
    counts, is_mean = [part.count for part in parts], parts[0].method == "mean"
    weights = np.divide(counts, sum(counts)) if is_mean else np.ones(len(files))
    height = max(1, (1 << 20) // math.prod(spec.shape))
    for first in range(0, rows, height):
        terms = (ArrayView(file, spec.name)[first : first + height] for file in files)
        yield np.asarray(sum(map(np.multiply, terms, weights)), spec.dtype)


def _pieces(places: list[np.ndarray]) -> list[tuple[int, int, int]]:
    """The runs of neighbouring columns that make up the joined order."""
    order = np.argsort(np.concatenate(places))
    file = np.repeat(np.arange(len(places)), list(map(len, places)))[order]
    column = np.concatenate([np.arange(len(own)) for own in places])[order]
    breaks = np.flatnonzero((np.diff(file) != 0) | (np.diff(column) != 1)) + 1
    bounds = itertools.pairwise([0, *breaks.tolist(), len(order)])
    return [(int(file[first]), int(column[first]), end - first) for first, end in bounds]


def _all_ids(name: str, files: list[FileReader], own: list[np.ndarray]) -> np.ndarray:
    ids = np.concatenate(own)
    if len({labels.dtype.kind for labels in own}) > 1 or len(np.unique(ids)) < len(ids):
        raise misfit(name, files, "their ids are neither the same nor all different")
    return ids


def side_by_side(name: str, files: list[FileReader], hint: Hint) -> JoinedArray:
    stored, own = files[0].stored(name), [_ids(file, name) for file in files]
    spec, rows = stored.spec, stored.source.shape[0]
    ids = _all_ids(name, files, own)
    for other in files[1:]:
        if (_clock(other, name), other.stored(name).steps) != (spec.clock, stored.steps):
            steps = f"{stored.steps} and {other.stored(name).steps} steps"
            raise misfit(name, [files[0], other], f"other ids at other times ({steps})")
    ids = ids if hint.ids is None else hint.ids
    assert isinstance(spec, TraceSpec | SpikeSpec)
    spec = replace(spec, given_shape=(len(ids), *spec.shape[1:]))
    places = [locate(name, ids, labels) for labels in own]
    if isinstance(spec, TraceSpec) and spec.reduction:
        reduction = replace(spec.reduction, count=len(ids))
        dtype = spec.dtype if hint.dtype is None else hint.dtype
        tolerance = hint.tolerance or spec.tolerance
        spec = replace(spec, reduction=reduction, dtype=dtype, tolerance=tolerance)
        total = JoinedArray(
            spec, rows, stored.steps, ids, lambda: _reduction(spec, files, rows), files
        )
        weights = [part for file in files if (part := _weights(file, name)) is not None]
        if len(weights) == len(files):
            total.weights = np.concatenate(weights)[np.argsort(np.concatenate(places))]
        return total
    if isinstance(spec, SpikeSpec):
        spec = replace(spec, dtype=event_dtype(len(ids)), columns=len(ids))
        count = sum(len(SpikeView(file, name)) for file in files)
        return JoinedArray(
            spec, count, stored.steps, ids, lambda: _spikes_side_by_side(name, files, places), files
        )
    spec, pieces = (
        replace(spec, shape=(len(ids), *spec.shape[1:])),
        _pieces(places),
    )
    blocks = _traces(spec, files, rows, 1, pieces)
    return JoinedArray(spec, rows, stored.steps, ids, blocks, files, False, 1, pieces)


def end_to_end(name: str, files: list[FileReader], ids: np.ndarray | None = None) -> JoinedArray:
    arrays = [file.stored(name) for file in files]
    rows, steps = sum(e.source.shape[0] for e in arrays), sum(e.steps for e in arrays)
    blocks = itertools.chain(*(stored.source.bands() for stored in arrays))
    return JoinedArray(arrays[0].spec, rows, steps, ids, lambda: blocks, files)


def _fixed(name: str, files: list[FileReader], same_ids: bool) -> JoinedArray:
    arrays = [file.stored(name) for file in files]
    per_neuron = all(
        isinstance(stored.spec, FixedSpec) and stored.spec.per_neuron for stored in arrays
    )
    if per_neuron and not same_ids:
        return end_to_end(name, files, _all_ids(name, files, [stored.ids() for stored in arrays]))
    first = arrays[0].source
    for file, stored in zip(files[1:], arrays[1:], strict=True):
        height, other = first.chunk[0], stored.source
        if other.shape != first.shape or any(
            first.rows(row, row + height).tobytes() != other.rows(row, row + height).tobytes()
            for row in range(0, first.shape[0], height)
        ):
            raise misfit(name, [files[0], file], "the fixed values differ")
    return end_to_end(name, files[:1], arrays[0].ids() if per_neuron else None)


def join(name: str, files: list[FileReader], hint: Hint) -> JoinedArray:
    """For traces, spikes and fixed arrays."""
    _require_alike(name, files)
    own = [_ids(file, name) for file in files]
    same_ids = all(np.array_equal(own[0], other) for other in own[1:])
    if isinstance(files[0].stored(name).spec, FixedSpec):
        return _fixed(name, files, same_ids)
    if same_ids and hint.dtype is None:
        return in_time(name, files)
    return side_by_side(name, files, hint)


def records(name: str, files: list[FileReader], runs: list[FileReader]) -> list[JoinedArray]:
    """Tables and ragged arrays have no t0, so they follow `runs`, the order of the traces."""
    _require_alike(name, files)
    if len(files) > 1:
        if not all(file in runs for file in files):
            raise misfit(name, files, "both have it, and no trace shows them to be consecutive")
        files = sorted(files, key=runs.index)
    if isinstance(files[0].stored(name).spec, TableSpec):
        return [end_to_end(name, files)]

    def offsets() -> Iterator[np.ndarray]:
        yield np.zeros(1, np.int64)
        before = 0
        for file in files:
            own = ArrayView(file, f"{name}/offsets", slice(1, FOREVER))
            yield from (block + before for block in own.blocks())
            before += len(ArrayView(file, f"{name}/values"))

    group, ends = end_to_end(name, files), end_to_end(f"{name}/offsets", files)
    ends.rows = ends.steps = group.steps + 1
    return [group, end_to_end(f"{name}/values", files), replace(ends, blocks=offsets)]
