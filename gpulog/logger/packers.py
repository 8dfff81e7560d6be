"""How each kind of array is packed into a device block, by kernels/device/gather.cu."""

import errno
import math
import struct

import numpy as np

from gpulog import native
from gpulog.cuda.arrays import DeviceArray, is_aligned
from gpulog.cuda.compiler import Kernel
from gpulog.cuda.context import Memory
from gpulog.cuda.driver import call
from gpulog.errors import WriteError
from gpulog.format.spec import Spec
from gpulog.logger.device_buffer import Block, DeviceBuffer, aligned
from gpulog.logger.events import first_bad_step, plan_steps
from gpulog.logger.selection import Selection

_AXES = 8
_JOB = struct.Struct(f"<{13 + 2 * _AXES}q")
_C_TYPES = {
    "b1": "bool",
    **{f"i{size}": f"int{8 * size}_t" for size in (1, 2, 4, 8)},
    **{f"u{size}": f"uint{8 * size}_t" for size in (1, 2, 4, 8)},
    **{"f2": "__half", "f4": "float", "f8": "double"},
    **{"c8": "Complex<float>", "c16": "Complex<double>"},
}


def _inner_axes(name: str, rows: DeviceArray) -> list[tuple[int, int]]:
    """The size and stride of the axes after the columns, the last first, merged where possible."""
    axes: list[tuple[int, int]] = []
    for size, stride in zip(rows.shape[:1:-1], rows.strides[:1:-1], strict=True):
        if axes and stride == axes[-1][0] * axes[-1][1]:
            axes[-1] = (axes[-1][0] * size, axes[-1][1])
        elif size != 1:
            axes.append((size, stride))
    if len(axes) > _AXES:
        raise ValueError(f"{name}: a device row with over {_AXES + 1} strided axes must be copied")
    return axes


class Packer:
    """Rows as they are stored, by a copy where that will do and else by one gather."""

    def __init__(
        self, buffer: DeviceBuffer, spec: Spec, channel: native.Channel, chosen: Selection
    ) -> None:
        self.buffer, self.name = buffer, spec.name
        self.block: Block | None = None
        self._spec, self._channel, self._chosen = spec, channel, chosen
        self._failure: WriteError | None = None
        self._inner = math.prod(chosen.shape[1:])
        self._row_bytes = math.prod(chosen.kept_shape) * chosen.kept_dtype.itemsize
        self._keeps_all = chosen.keeps_all
        self._kernels: dict[tuple[str, np.dtype, bool], Kernel] = {}
        if self.block_bytes(1) > aligned(buffer.budget):
            raise ValueError(
                f"{self.name}: one row needs buffer_bytes={self.block_bytes(1)} or more "
                f"on the device, not {buffer.budget}"
            )
        self._columns, self._weights = (
            None if values is None else Memory.holding(buffer.context, values)
            for values in (chosen.columns, chosen.weights)
        )

    @property
    def kept(self) -> int:
        """The rows of its array, up to the last that it has taken."""
        return self.block.first_row + self.block.rows if self.block else 0

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def block_bytes(self, rows: int) -> int:
        return rows * self._row_bytes

    def capacity_from(self, first_row: int) -> int:
        """Up to the end of the band, so that a block takes one transfer for each chunk."""
        height = self._spec.height
        return min(height - first_row % height, max(1, self.buffer.budget // self._row_bytes))

    def pack(self, rows: DeviceArray, block: Block, stream: int) -> None:
        target = block.pointer + block.rows * self._row_bytes
        if self._keeps_all and rows.is_contiguous():
            call("cuMemcpyDtoDAsync_v2", target, rows.pointer, len(rows) * self._row_bytes, stream)
        else:
            self._launch("gather", rows, self._chosen.width * self._inner, stream, target)

    def ship(self, block: Block) -> None:
        spec, downloader, dtype = self._spec, self.buffer.downloader, self._chosen.kept_dtype
        slot, row, _ = self._channel.room()
        # Records with gaps between their fields are not yet as they are stored.
        if dtype == spec.dtype and downloader.to_band(block.pointer, block.rows, spec, slot, row):
            return self._channel.publish(block.rows)
        downloader.to_host(block.pointer, rows := np.empty((block.rows, *spec.shape), dtype))
        self._channel.put(rows.astype(spec.dtype, copy=False))

    def release(self) -> None:
        if self.buffer.is_freed:  # or else the append that a signal handler cut into needs them
            self._columns = self._weights = None

    def _types(self, given: np.dtype) -> dict[str, str]:
        kept = self._chosen.kept_dtype
        if kept == given and not self._chosen.reduce:
            raw = f"Bytes<{given.itemsize}, {given.alignment}>"
            return {"GIVEN": raw, "KEPT": raw}
        return {"GIVEN": self._c_type(given), "KEPT": self._c_type(kept)}

    def _c_type(self, dtype: np.dtype) -> str:
        if dtype.str[1:] not in _C_TYPES or not dtype.isnative:
            raise TypeError(f"{self.name}: a GPU cannot compute with {dtype}")
        return _C_TYPES[dtype.str[1:]]

    def _kernel(self, name: str, given: np.dtype, is_packed: bool = False) -> Kernel:
        key = name, given, is_packed
        if key not in self._kernels:
            family = {"gather": "GATHER", "pack_spikes": "SPIKES"}.get(name, "REDUCE")
            definitions = {family: 1, **self._types(given), **({"PACKED": 1} if is_packed else {})}
            self._kernels[key] = Kernel(
                self.buffer.context, "device/gather.cu", name, **definitions
            )
        return self._kernels[key]

    def _launch(
        self, kernel: str, rows: DeviceArray, threads: int, stream: int, *targets: int
    ) -> None:
        """`targets` are the last fields of the kernels' Job, from `target` on."""
        axes = _inner_axes(self.name, rows)
        sizes, strides = zip(*axes, *[(1, 0)] * (_AXES - len(axes)), strict=True)
        job = _JOB.pack(
            rows.pointer,
            len(rows),
            rows.strides[0],
            self._columns.pointer if self._columns else 0,
            self._chosen.width,
            rows.strides[1] if rows.ndim > 1 else 0,
            self._inner,
            *sizes,
            *strides,
            self._weights.pointer if self._weights else 0,
            threads,
            *(*targets, 0, 0, 0)[:4],
        )
        is_packed = not is_aligned(rows.pointer, rows.shape, rows.strides, rows.dtype.alignment)
        self._kernel(kernel, rows.dtype, is_packed).launch(job, threads, stream, len(rows))


class ReducingPacker(Packer):
    """Each row leaves partial sums, and one launch for the block adds them in a fixed order."""

    def __init__(
        self, buffer: DeviceBuffer, spec: Spec, channel: native.Channel, chosen: Selection
    ) -> None:
        self._parts = min(4096, -(-chosen.width // 16))
        self._partial_bytes = self._parts * math.prod(chosen.shape[1:]) * chosen.sum_dtype.itemsize
        super().__init__(buffer, spec, channel, chosen)
        self._kernel("sum_finish", chosen.dtype)

    def block_bytes(self, rows: int) -> int:
        return aligned(rows * self._row_bytes) + rows * self._partial_bytes

    def capacity_from(self, first_row: int) -> int:
        return min(
            super().capacity_from(first_row),
            max(1, self.buffer.budget // 16 // self.block_bytes(1)),
        )

    def _partials(self, block: Block) -> int:
        return block.pointer + aligned(block.capacity * self._row_bytes)

    def pack(self, rows: DeviceArray, block: Block, stream: int) -> None:
        target = self._partials(block) + block.rows * self._partial_bytes
        self._launch("sum_parts", rows, self._parts * self._inner, stream, target)

    def ship(self, block: Block) -> None:
        chosen, stream = self._chosen, self.buffer.downloader.stream
        partials = DeviceArray(self._partials(block), (block.rows,), (0,), chosen.dtype)
        divisor = chosen.width if chosen.reduce == "mean" else 1
        self._launch(
            "sum_finish", partials, self._inner, stream, block.pointer, self._parts, divisor
        )
        super().ship(block)


class SpikePacker(Packer):
    """A block is a flag, a bit for each neuron and step, and the counts behind the set bits.

    The counts cross the bus only if the flag holds the block's serial number, which says that
    one of them is not 1. So nothing has to be zeroed: a stale flag costs a needless copy at worst.
    """

    _FLAG_BYTES = 16

    def __init__(
        self, buffer: DeviceBuffer, spec: Spec, channel: native.Channel, chosen: Selection
    ) -> None:
        self._words = -(-chosen.width // 32)
        super().__init__(buffer, spec, channel, chosen)

    def block_bytes(self, rows: int) -> int:
        return self._FLAG_BYTES + 4 * rows * (self._words + self._chosen.width)

    def capacity_from(self, first_row: int) -> int:
        return max(1, min(4096, self.buffer.budget // 8 // self.block_bytes(1)))

    def _types(self, given: np.dtype) -> dict[str, str]:
        return {"GIVEN": self._c_type(given), "KEPT": "int32_t"}

    def _counts(self, block: Block) -> int:
        return block.pointer + self._FLAG_BYTES + 4 * block.capacity * self._words

    def pack(self, rows: DeviceArray, block: Block, stream: int) -> None:
        bits = block.pointer + self._FLAG_BYTES + 4 * block.rows * self._words
        counts = self._counts(block) + 4 * block.rows * self._chosen.width
        self._launch(
            "pack_spikes", rows, self._words, stream, bits, counts, block.pointer, block.serial
        )

    def ship(self, block: Block) -> None:
        """A bad count ends this array before its step, and no other."""
        downloader, width = self.buffer.downloader, self._chosen.width
        packed = np.empty(self._FLAG_BYTES // 4 + block.rows * self._words, np.uint32)
        downloader.to_host(block.pointer, packed)
        has_counts = packed[:2].view(np.int64)[0] == block.serial
        words = packed[self._FLAG_BYTES // 4 :].reshape(block.rows, self._words)
        height = max(1, (1 << 20) // width)
        for first in range(0, block.rows, height):
            if self._failure:
                return
            part = words[first : first + height]
            steps, places, counts = len(part), self._places(part), None
            if has_counts:
                dense = np.empty(steps * width, np.int32)
                downloader.to_host(self._counts(block) + 4 * first * width, dense)
                if fault := first_bad_step(self._spec, places, dense[places]):
                    steps, places = fault[0], places[places < fault[0] * width]
                    self._fail(f"{self.name}: {fault[1]}, so the array ends before that step")
                counts = dense[places]
            plan_steps(self._channel, self._spec, steps, places, counts)()

    def _fail(self, reason: str) -> None:
        self._failure = WriteError(errno.EINVAL, reason, str(self.buffer.connection.path))
        self.buffer.unreported.append(self._failure)

    def _places(self, words: np.ndarray) -> np.ndarray:
        """Bit k of word w stands for column k * words + w, so that the kernel's reads coalesce."""
        flat = words.reshape(-1)
        busy = np.flatnonzero(flat != 0)
        bits = np.flatnonzero(
            np.unpackbits(flat[busy].view(np.uint8), bitorder="little").view(bool)
        )
        row, word = np.divmod(busy, self._words)
        return np.sort((row * self._chosen.width + word)[bits >> 5] + (bits & 31) * self._words)
