"""Chooses the kernel that reads an array's rows on a GPU. See kernels/device/kinds.h."""

import numpy as np

from gpulog import native
from gpulog.cuda.arrays import DeviceArray, is_aligned
from gpulog.cuda.compiler import Kernel
from gpulog.cuda.context import Memory
from gpulog.logger.device_buffer import DeviceBuffer
from gpulog.logger.layout import Layout
from gpulog.logger.selection import Selection

_C_TYPES = {
    "b1": "Bool",
    **{f"i{size}": f"int{8 * size}_t" for size in (1, 2, 4, 8)},
    **{f"u{size}": f"uint{8 * size}_t" for size in (1, 2, 4, 8)},
    **{"V2": "BFloat16", "f2": "Half", "f4": "float", "f8": "double"},
    **{"c8": "Complex<float>", "c16": "Complex<double>"},
}


class DeviceForms:
    """It holds the array's selection and weights on the GPU, so it must outlive the buffer."""

    def __init__(self, appender: native.Appender, chosen: Selection, buffer: DeviceBuffer) -> None:
        self.buffer, self._chosen = buffer, chosen
        self._name, self._operation = appender.name, appender.operation
        self._is_copied = self._operation == native.Operation.GATHER and chosen.keeps_all
        self._forms: dict[tuple[Layout, int, bool], native.RowForm] = {}
        self._tables = [
            None if values is None else Memory.holding(buffer.context, values)
            for values in (chosen.columns, chosen.weights)
        ]
        self._finishing_kernel = 0
        if chosen.reduce:
            total, kept = self._c_type(chosen.sum_dtype), self._c_type(chosen.kept_dtype)
            self._finishing_kernel = self._compile(f"Sum<{total}, {total}, {kept}>")

    def attach(self, appender: native.Appender) -> None:
        selected, weights = (memory.pointer if memory else 0 for memory in self._tables)
        appender.use_device(self.buffer, selected, weights, self._finishing_kernel)

    def for_rows(
        self, appender: native.Appender, rows: DeviceArray, has_gaps: bool
    ) -> native.RowForm:
        """Rows that lie as they are stored take a copy, and so need no compiler."""
        layout = self._layout(rows)
        is_copy = self._is_copied and rows.is_contiguous() and not has_gaps
        alignment = 1 if is_copy else _alignment(rows, layout)
        if (key := (layout, alignment, is_copy)) not in self._forms:
            kernel = 0 if is_copy else self._compile(self._kind(layout, alignment))
            self._forms[key] = appender.describe(*layout.described, (kernel, alignment))
        return self._forms[key]

    def for_probe(self, appender: native.Appender, row: DeviceArray) -> tuple[native.RowForm, str]:
        """The text is the kind that the probe's own kernel needs for this row."""
        layout = self._layout(row)
        if self._is_copied and layout.is_dense:
            layout = layout.in_wide_units(row.pointer)
            alignment = layout.dtype.itemsize
        else:
            alignment = _alignment(row, layout)
        return appender.describe(*layout.described, (0, alignment)), self._kind(layout, alignment)

    def _layout(self, rows: DeviceArray) -> Layout:
        layout = Layout.of(rows, self._chosen)
        if len(layout.axes) + (layout.members[0] > 1) > native.AXES:
            raise ValueError(
                f"{self._name}: a GPU row with over {native.AXES + 1} strided axes must be copied"
            )
        return layout

    def _kind(self, layout: Layout, alignment: int) -> str:
        chosen, given = self._chosen, layout.dtype
        if self._operation == native.Operation.GATHER and chosen.kept_dtype == chosen.dtype:
            raw = f"Bytes<{given.itemsize}, {alignment}>"
            return f"Gather<{raw}, {raw}>"
        value = self._c_type(given)
        value = value if alignment == layout.alignment else f"Unaligned<{value}>"
        if self._operation == native.Operation.SPIKES:
            return f"Spikes<{value}>"
        if self._operation == native.Operation.GATHER:
            return f"Gather<{value}, {self._c_type(chosen.kept_dtype)}>"
        total = self._c_type(chosen.sum_dtype)
        return f"Sum<{value}, {total}, {total}>"

    def _c_type(self, dtype: np.dtype) -> str:
        if dtype.str[1:] not in _C_TYPES or not dtype.isnative:
            raise TypeError(f"{self._name}: a GPU cannot compute with {dtype}")
        return _C_TYPES[dtype.str[1:]]

    def _compile(self, kind: str) -> int:
        return Kernel(self.buffer.context, "device/rows.cu", "take_rows", KIND=kind).handle


def _alignment(rows: DeviceArray, layout: Layout) -> int:
    """1 if the values are not aligned, as those of a field of packed records need not be."""
    unit = layout.alignment
    return unit if is_aligned(rows.pointer, rows.shape, rows.strides, unit) else 1
