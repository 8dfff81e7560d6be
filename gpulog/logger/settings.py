"""Checks the options of `create_*`, and compares them with a stored array's."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gpulog.cuda.arrays import BFLOAT16
from gpulog.errors import finite_number, positive_number, whole_number
from gpulog.format.clock import OVER, STAMPS, Clock, grid_step
from gpulog.format.kinds import SpikeSpec, TraceSpec, event_dtype
from gpulog.format.spec import Spec
from gpulog.logger.coords import kept_coords
from gpulog.logger.events import field_types
from gpulog.logger.selection import Selection, choose, numeric_dtype
from gpulog.units import in_seconds


def _row_shape(name: str, given: Any) -> tuple[int, ...]:
    sizes = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    shape = tuple(whole_number(f"{name}: each size in shape", size, 1) for size in sizes)
    if len(shape) > 30:
        raise ValueError(f"{name}: HDF5 cannot hold rows of {len(shape)} axes")
    return shape


def make_clock(name: str, options: Mapping[str, Any]) -> Clock:
    """Only `dt` is required."""
    get = {"every": 1, "stamp": "end", "ahead": False, **options}.get
    if not isinstance(stamp := get("stamp"), str) or stamp not in STAMPS:
        raise ValueError(f'{name}: stamp must be "end" or "start", not {stamp!r}')
    if not isinstance(ahead := get("ahead"), bool | np.bool_):
        raise ValueError(f"{name}: ahead must be True or False, not {ahead!r}")
    times = {key: get(key) for key in ("dt", "t0", "start", "stop")}
    dt, t0, start, stop = (in_seconds(f"{name}: {key}", time) for key, time in times.items())
    dt, t0 = (
        positive_number(f"{name}: dt", dt),
        0.0 if t0 is None else finite_number(f"{name}: t0", t0),
    )
    first = 0 if start is None else grid_step(f"{name}: start", start, dt, t0)
    last = None if stop is None else grid_step(f"{name}: stop", stop, dt, t0)
    if start is not None and last is not None and last <= first:
        raise ValueError(f"{name}: stop = {stop} s must lie after start = {start} s")
    every = whole_number(f"{name}: every", get("every"), 1)
    limits = max(0, first), None if last is None else max(0, last)
    over = _over(name, get("over"), every)
    return Clock(dt, t0, every, *limits, str.__str__(stamp), bool(ahead), over=over)


def _over(name: str, given: Any, every: int) -> str | None:
    if given is None:
        return None
    if not isinstance(given, str) or given not in OVER:
        raise ValueError(f'{name}: over must be "mean", "sum", "min" or "max", not {given!r}')
    if every == 1:
        raise ValueError(
            f"{name}: over needs every, which is the number of steps that make one row; "
            "give every=2 or more"
        )
    return str.__str__(given)


def _tolerance(name: str, given: Any, chosen: Selection, compression: str | None) -> float:
    tolerance = positive_number(f"{name}: tolerance", given)
    if chosen.store_as is not None:
        raise ValueError(f"{name}: tolerance and store_as exclude each other")
    if chosen.kept_dtype.kind != "f":
        raise ValueError(f"{name}: tolerance needs a real float dtype, not {chosen.kept_dtype}")
    if compression is None:
        raise ValueError(f'{name}: tolerance saves nothing without compression, such as "delta"')
    return tolerance


def _chunkshape(name: str, given: Any, chosen: Selection) -> tuple[int, ...]:
    shape = chosen.kept_shape
    if not isinstance(given, tuple | list) or len(given) != 1 + len(shape):
        raise ValueError(
            f"{name}: chunkshape must have {1 + len(shape)} sizes, the rows first, not {given!r}"
        )
    height, *sizes = (whole_number(f"{name}: each size in chunkshape", size, 1) for size in given)
    chunk = (height, *map(min, sizes, shape))
    if math.prod(chunk) * chosen.kept_dtype.itemsize > 1 << 30:
        raise ValueError(f"{name}: chunkshape {chunk} makes chunks of more than 1 GiB")
    if math.prod(-(-size // step) for size, step in zip(shape, chunk[1:], strict=True)) > 1 << 20:
        raise ValueError(f"{name}: chunkshape {chunk} cuts a row into over 1,048,576 chunks")
    return chunk


def plan_array(
    name: str, shape: Any, dtype: Any, compression: str | None, **options: Any
) -> tuple[TraceSpec, Selection]:
    """Checks `create_array`'s arguments, of which only `dt` is required, and touches no file."""
    shape, dtype = _row_shape(name, shape), numeric_dtype(f"{name}: dtype", dtype)
    get = ({"units": ""} | options).get
    if not isinstance(units := get("units"), str):
        raise TypeError(f"{name}: units must be text, not {units!r}")
    clock = make_clock(name, options)
    ids, select, reduce, store_as, batch = map(
        get, ("ids", "select", "reduce", "store_as", "batch")
    )
    chosen = choose(name, shape, dtype, ids, select, reduce, store_as, batch, clock.over)
    chosen.coords = kept_coords(name, get("coords"), chosen)
    tolerance, chunk = get("tolerance"), get("chunkshape")
    spec = TraceSpec(
        name,
        chosen.kept_dtype,
        chosen.kept_shape,
        chunk=() if chunk is None else _chunkshape(name, chunk, chosen),
        tolerance=None if tolerance is None else _tolerance(name, tolerance, chosen, compression),
        clock=clock,
        units=str.__str__(units),
        given_shape=shape,
        given_dtype="bfloat16" if dtype == BFLOAT16 else dtype.name,
        batch=chosen.batch,
    )
    if padded := options.get("padded"):  # a given row's length, and the columns' places in it
        length, places = padded
        chosen.shape = (length,)
        chosen.columns = places if chosen.columns is None else places[chosen.columns]
    return spec, chosen


def plan_spikes(name: str, size: Any, **options: Any) -> tuple[SpikeSpec, Selection]:
    """As `plan_array`, for `create_spikes`."""
    get, size = options.get, whole_number(f"{name}: size", size, 1)
    chosen = choose(name, (size,), np.dtype(bool), get("ids"), get("select"), batch=get("batch"))
    chosen.coords = kept_coords(name, get("coords"), chosen)
    if not isinstance(exact := get("exact", False), bool | np.bool_):
        raise ValueError(f"{name}: exact must be True or False, not {exact!r}")
    spec = SpikeSpec(
        name,
        event_dtype(chosen.width, chosen.batch, bool(exact), field_types(name, get("fields"))),
        exact=bool(exact),
        clock=make_clock(name, options),
        batch=chosen.batch,
        given_shape=(size,),
        columns=chosen.width,
    )
    return spec, chosen


def require_same(stored: Spec, asked: Spec) -> None:
    had = stored.settings()
    if stored.clock and stored.clock.origin is None:  # formats 1 and 2 could not say it
        had["ahead"] = asked.settings()["ahead"]
    for option, value in asked.settings().items():
        old = had[option]
        if isinstance(value, float) and isinstance(old, float):
            same = math.isclose(value, old, rel_tol=1e-12)
        else:
            same = value == old
        if not same:
            opaque = option.startswith(("reduce", "ids", "select", "coords"))
            change = f"other values for {option}" if opaque else f"{option} {old!r}, not {value!r}"
            raise ValueError(f"{stored.name} cannot be continued: it was stored with {change}")
