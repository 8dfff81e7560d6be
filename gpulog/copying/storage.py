"""How a copy stores an array: its dtype, codec, tolerance and chunks."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gpulog.errors import positive_number, unknown
from gpulog.format.kinds import FixedSpec, SpikeSpec, TraceSpec
from gpulog.format.layout import fixed_node
from gpulog.format.spec import CODECS, PRIVATE, Spec, choose_chunk
from gpulog.logger.fixed import record_dtype
from gpulog.logger.names import clean_name

KEEP = "keep"
_EVENTS_IN_A_CHUNK = 1 << 16


def _tolerance_after(spec: Spec, asked: float) -> float:
    """A bound on the error of both roundings, if its values have been rounded before.

    It stays below the coarser one's quantum, so the codecs round to the same multiples as that.
    """
    earlier, later = spec.quantum_exponent, replace(spec, tolerance=asked).quantum_exponent
    if spec.tolerance is None or earlier is None or later is None:
        return asked
    if later <= earlier:  # then no value changes
        return spec.tolerance
    quantum = math.ldexp(1.0, later)
    return max(asked, min(spec.tolerance + quantum / 2, math.nextafter(quantum, 0)))


def _storable_dtype(spec: Spec) -> np.dtype:
    if isinstance(spec, SpikeSpec):
        return spec.native_dtype
    dtype = spec.dtype.newbyteorder("=")
    if dtype.names and not spec.shape:
        return record_dtype(spec.name, dtype)
    if dtype.kind not in "biufcS":
        raise TypeError(f"{spec.name}: a recording cannot hold its {dtype} values")
    return np.dtype(dtype.str)  # without h5py's notes


def adopted(spec: Spec, rows: int) -> Spec:
    """For another program's dataset. One without times, or without columns, is a fixed array."""
    try:
        if spec.clock and not spec.clock.is_even:
            raise ValueError(f"{spec.name}: a recording cannot hold its uneven timestamps")
        spec = replace(spec, name=clean_name(spec.name), dtype=_storable_dtype(spec))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{error}; leave it out of the copy with names") from None
    if spec.is_group or not spec.is_listed or (spec.clock and spec.row_bytes):
        return spec
    shape = () if isinstance(spec, FixedSpec) and spec.scalar else (rows, *spec.shape)
    fixed = fixed_node(spec.name, np.broadcast_to(np.zeros((), spec.dtype), shape))
    return replace(fixed.spec, units=spec.units)


def _chunked(spec: Spec, source: Spec, is_resumable: bool) -> Spec:
    """Chunks that the user chose stay, and so do gpulog's own if they still suit."""
    if spec.chunk and not spec.full_height:
        return replace(spec, chunk=(spec.height, *map(min, spec.chunk[1:], spec.shape)))
    is_alike = (spec.shape, spec.compression) == (source.shape, source.compression)
    if spec.chunk and spec.full_height and (is_alike or not isinstance(spec, TraceSpec)):
        return replace(spec, chunk=(spec.full_height, *spec.chunk[1:]))
    most = {} if isinstance(spec, TraceSpec) else {"most_rows": _EVENTS_IN_A_CHUNK}
    if is_resumable and source.full_height:  # all bands must still fit the same logger's buffer
        most["band_bytes"] = source.full_height * source.row_bytes
    chunk = choose_chunk(spec.shape, spec.dtype.itemsize, compression=spec.compression, **most)
    return replace(spec, chunk=chunk, full_height=chunk[0])


@dataclass(frozen=True)
class Storage:
    compression: str | None
    tolerance: float | None
    is_resumable: bool = False  # the copy keeps checkpoints

    @classmethod
    def checked(cls, compression: str | None, tolerance: float | None) -> "Storage":
        if compression not in (choices := (KEEP, None, *CODECS)):
            raise ValueError(unknown("compression", compression, choices))
        if tolerance is not None:
            tolerance = positive_number("tolerance", tolerance)
        return cls(compression, tolerance)

    def _rounded(self, spec: Spec) -> Spec:
        is_float_trace = isinstance(spec, TraceSpec) and spec.dtype.kind == "f"
        if self.tolerance is None or not is_float_trace or spec.name.startswith(f"{PRIVATE}/"):
            return spec
        if spec.compression is None:
            raise ValueError(
                f'{spec.name}: tolerance saves nothing without compression, such as "delta"'
            )
        return replace(spec, tolerance=_tolerance_after(spec, self.tolerance))

    def applied(self, spec: Spec, source: Spec) -> Spec:
        """`spec` is what has been cut of `source`."""
        if spec.is_group or not (spec.has_steps or spec.chunk):
            return spec
        if self.compression != KEEP:
            is_text = spec.dtype.kind == "S"  # only another program's trace can be
            codec = "zlib" if is_text and self.compression == "delta" else self.compression
            spec = replace(spec, compression=spec.codec_for(codec))
        return _chunked(self._rounded(spec), source, self.is_resumable) if spec.has_steps else spec
