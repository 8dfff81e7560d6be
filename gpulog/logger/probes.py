"""Checks, compiles and allocates all that a probe needs. See kernels/host/probe.h."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpulog import native
from gpulog.cuda.arrays import DeviceArray, address_of, stream_finder
from gpulog.cuda.compiler import Kernel
from gpulog.cuda.context import Context, Memory
from gpulog.cuda.exporters import has_lazy_signs
from gpulog.logger.appenders import Appender, checked_array
from gpulog.logger.captures import Captures
from gpulog.logger.layout import Rows

# A launch's arguments hold an address for each, in 4 kB before CUDA 12.1 and in 32 kB since.
_KERNEL_SIZES = (8, 64, 500, 4000)


def _view(appender: Appender, source: Any) -> Rows:
    """Of the source's own memory, as one step."""
    name = appender.name
    if hasattr(source, "block_until_ready"):
        raise TypeError(f"{name}: a JAX array is never updated in place, so append it instead")
    if not has_lazy_signs(source) and not hasattr(source, "mask"):
        view, again = (checked_array(name, source, None, appender.spec.units) for _ in range(2))
        row = appender.as_one_step(view if isinstance(view, DeviceArray) else np.asarray(view))
        is_live = address_of(view) == address_of(again) and not isinstance(source, np.generic)
        if is_live and (isinstance(row, DeviceArray) or appender.can_read(row)):
            return row
    raise TypeError(
        f"{name}: a probe reads its sources where they lie, and this {type(source).__name__} "
        "would have to be converted at each step; use a plain array, or append it instead"
    )


def _listed(appenders: list[Appender]) -> str:
    more = f" and {len(appenders) - 3} more" if len(appenders) > 3 else ""
    return ", ".join(appender.name for appender in appenders[:3]) + more


def make_probe(sources: Mapping[Appender, Any], captures: Captures) -> native.Probe:
    # A tensor of our own keeps the memory, even if the caller's is given other data.
    sources = {a: s.detach() if hasattr(s, "detach") else s for a, s in sources.items()}
    rows = {appender: _view(appender, source) for appender, source in sources.items()}
    on_device = {appender: row for appender, row in rows.items() if isinstance(row, DeviceArray)}
    if len(on_device) > _KERNEL_SIZES[-1]:
        raise ValueError(
            f"one probe takes {_KERNEL_SIZES[-1]} arrays on a GPU at most; make several"
        )
    kinds: dict[str, int] = {}
    inputs = []
    for appender, row in rows.items():
        if isinstance(row, DeviceArray):
            forms = appender.device_forms(row, None)
            (form, kind), context = forms.for_probe(appender, row), forms.buffer.context
            inputs.append((appender, form, row.pointer, kinds.setdefault(kind, len(kinds))))
        else:
            inputs.append((appender, appender.form_of(row), address_of(row), 0))
    probe = native.Probe(inputs, (list(sources.values()), list(rows.values())))
    if on_device:
        _use_device(probe, context, on_device, list(kinds), captures)
    return probe


def _use_device(
    probe: native.Probe,
    context: Context,
    rows: dict[Appender, DeviceArray],
    kinds: list[str],
    captures: Captures,
) -> None:
    size = next(size for size in _KERNEL_SIZES if size >= len(rows))
    sample, open_gate, close_gate = (
        Kernel(context, "device/probe.cu", name, KINDS=", ".join(kinds), MEMBERS=size).handle
        for name in ("take_sample", "open_gate", "close_gate")
    )
    tables = Memory.holding(context, np.frombuffer(probe.tables_to_upload(), np.uint8))
    note = functools.partial(captures.note, _listed(list(rows)), tables)
    kernels = sample, open_gate, close_gate
    probe.use_device(
        tables.pointer, tables, kernels, size, _stream_finder(list(rows.values())), note
    )


def _stream_finder(rows: list[DeviceArray]) -> Any:
    """Asks the first source that names a stream. None stands for the legacy stream."""
    for row in rows:
        if find := stream_finder(row.owner):
            return functools.partial(find, row.owner)
        if row.stream is not None:
            return functools.partial(_exported_stream, row.owner)
    return None


def _exported_stream(exporter: Any) -> int | None:
    return exporter.__cuda_array_interface__.get("stream")
