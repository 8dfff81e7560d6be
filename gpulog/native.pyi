"""The native module, whose sources are in native/."""

import enum
from collections.abc import Callable, Sequence
from mmap import mmap
from typing import Any

import numpy as np

_Bytes = bytes | memoryview | mmap | np.ndarray

HEADER_BYTES: int  # of the shared memory, before its slots
FAILURE_OFFSET: int  # there, of the text with which a writer says why it has failed
MOST_CHANNELS: int
LARGE_CHUNK: int  # from this size on, a chunk starts at a page
PAGE: int
DELTA_FILTER_ID: int
AXES: int  # the most that a row's columns may have, once they are merged
BOOLS_AT_ONCE: int  # that a kernel's thread takes, if they are aligned to so many bytes
SIGNAL_BYTES: int  # of a DeviceBuffer's flags
GATE_FAULTS: int  # their offset in a probe's tables
CAPTURE_ADVICE: str
WHOLE_BATCH_ADVICE: str
NO_DRIVER: int  # these two stand in for a code of the CUDA driver's
NO_SUCH_CALL: int

def instruction_sets() -> list[str]:
    """Those that this processor can run. The last is the best, and is used by default."""

def use_instruction_set(name: str, /) -> None: ...
def instruction_set() -> str: ...
def built_in_model(name: str, /) -> int:
    """The address of its CompiledModel, for the instruction set in use."""

def declarations_of(model: int, /) -> list[tuple[Any, ...]]: ...
def advance(
    model: int, is_float64: bool, job: bytes, size: int, steps: int, threads: int, /
) -> None: ...
def fletcher32(data: _Bytes, /) -> int: ...
def shuffle(source: _Bytes, target: _Bytes, itemsize: int, /) -> None: ...
def unshuffle(source: _Bytes, target: _Bytes, itemsize: int, /) -> None: ...
def address_of(data: _Bytes, /) -> int: ...

class DeltaFormat:
    """The delta codec for chunks of one shape. See native/simd/delta_codec.h."""

    def __init__(
        self,
        word_bytes: int,
        rows: int,
        columns: int,
        float_bytes: int = 0,
        quantum_exponent: int | None = None,
    ) -> None: ...
    room: int  # the bytes that `encode` needs
    def encode(self, chunk: _Bytes, target: _Bytes, /) -> int:
        """Returns the size."""

    def decode(
        self, encoded: _Bytes, target: _Bytes, start: int = 0, row_pitch: int | None = None
    ) -> None:
        """`start` and `row_pitch` place its rows in the target, in bytes. May raise ValueError."""

class BandLayout:
    def __init__(
        self, height: int, chunks: int, chunk_row_bytes: int, row_bytes: int, runs: _Bytes, /
    ) -> None: ...
    chunk_bytes: int
    chunk_pitch: int  # from the start of one chunk to the next
    nbytes: int
    def scatter(self, band: _Bytes, first_row: int, rows: _Bytes, /) -> None: ...
    def is_finite(self, band: _Bytes, first_row: int, end_row: int, float_size: int, /) -> bool: ...
    def gather(self, band: _Bytes, first_row: int, rows: _Bytes, /) -> None: ...

class SharedBuffer:
    """The driver's end."""

    def __init__(self, memory: mmap, budget: int, doorbell: int, /) -> None: ...
    def refuse(self, has_failed: bool, reason: str, /) -> None:
        """From now on no call may begin. After a failure, those that wait for room end too."""

    waited_for_writer: float
    waited_for_gpu: float
    replays: int  # that are under way
    peak_bytes: int
    def announce_news(self, alarm: str, /) -> None:
        """With an alarm, calls from C fail for that reason until the news is taken."""

    def channel_steps(self) -> bytes:
        """An int64 for each channel."""

    def take_news(self) -> bool: ...
    def open_channel(
        self, layout: BandLayout, rows: int, steps: int, kept_steps: int, /
    ) -> Channel | None:
        """None if there is no room for its slot."""

    def release(self) -> None: ...

class Channel:
    number: int

class BufferReader:
    """The writer's end. All methods take a channel's number."""

    def __init__(self, memory: mmap, /) -> None: ...
    def attach(self, number: int, layout: BandLayout, /) -> None: ...
    def detach(self, number: int, /) -> None: ...
    def counts(self, number: int, /) -> tuple[int, int, int]:
        """Its rows, steps and kept steps."""

    def take_changed(self) -> list[int]:
        """The channels whose counts have changed since the last call."""

    def with_full_bands(self) -> list[int]: ...
    def next_slot(self, number: int, /) -> int: ...
    def take_band(self, number: int, rows: int, /) -> int: ...
    def release_band(self, number: int, /) -> None: ...

class BandWrite:
    def is_done(self) -> bool: ...
    def result(self) -> bytes:
        """Waits. Returns the offset, size and checksum of each chunk, as int64."""

class DeltaBandWrite:
    def is_encoded(self) -> bool: ...
    def stored_sizes(self) -> list[int]:
        """Waits until it is encoded, and lets go of the band. The sizes include the checksums."""

    def is_surely_finite(self) -> bool: ...
    # As a BandWrite's, after `write_delta`.
    def is_done(self) -> bool: ...
    def result(self) -> bytes: ...

class ChunkWriter:
    def __init__(self, file: int, cores: int) -> None: ...
    direct_bytes: int
    cached_bytes: int
    def write(self, band: _Bytes, layout: BandLayout, offsets: Sequence[int], /) -> BandWrite: ...
    def encode_and_write(
        self, band: _Bytes, layout: BandLayout, encode: Callable[[int], tuple[bytes, int]], /
    ) -> BandWrite: ...
    def encode_delta(
        self, band: _Bytes, layout: BandLayout, format: DeltaFormat, /
    ) -> DeltaBandWrite: ...
    def write_delta(self, write: DeltaBandWrite, offsets: Sequence[int], /) -> None: ...
    def write_ends(self) -> None:
        """Completes the chunks whose writes are done."""

    def close(self) -> None: ...

def call_cuda(name: str, /, *arguments: int | bytes | bytearray | None) -> None:
    """Any call in native/gpu/cuda_driver.h. It raises unless the driver returns 0."""

def cuda_error_name(code: int, /) -> str: ...
def make_cuda_errors_with(failure: Callable[[str, int], Exception], /) -> None: ...
def ask_about_device_arrays_with(
    describe_stream: Callable[[Any, int], tuple[int, bool]],
    storage_of: Callable[[Any, int], tuple[int, int]],
    /,
) -> None: ...

class CudaContext:
    def __init__(self, handle: int, device: int, /) -> None: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *_: object) -> None: ...
    def owns(self, address: int, /) -> bool: ...

def is_capturing(stream: int, /) -> bool: ...
def launch(kernel: int, groups: int, threads: int, stream: int, job: bytes, /) -> None: ...

class Launches:
    """Keeps what launches read alive, and waits while the unfinished ones add up to over `most`."""

    def __init__(self, context: CudaContext, most: float, /) -> None: ...
    def add(self, stream: int, share: float, source: Any) -> None: ...
    def drop_finished(self) -> None: ...
    def close(self) -> None: ...

class DeviceBuffer:
    def __init__(
        self,
        host: SharedBuffer,
        context: CudaContext,
        memory: int,
        size: int,
        flags: int,
        interval: float,
        /,
    ) -> None: ...
    def ship_until_closed(self, fail: Callable[[str], None], /) -> None:
        """Only the first call does anything."""

    def drain(self) -> None: ...
    def take_report(self) -> str:
        """Why an array has ended, or nothing."""

    def begin_closing(self) -> None: ...
    def close(self) -> None: ...

class Operation(enum.Enum):
    GATHER = 0
    SUM = 1
    SPIKES = 2

class Over(enum.Enum):
    SUM = 0
    MEAN = 1
    MIN = 2
    MAX = 3

class RowForm:
    """Rows of one dtype and layout, at any address."""

class Appender:
    """A subclass has `check_and_append`, `refuse`, `before_steps` and `on_news`."""

    def __init__(
        self,
        channel: Channel,
        name: str,
        clock: tuple[int, ...],
        operation: Operation,
        kept: tuple[str, int],
        members: int,
        columns: int,
        selected: np.ndarray | None,
        weights: np.ndarray | None,
        divisor: float,
        overflow_mark: int,
    ) -> None: ...
    name: str
    operation: Operation
    steps: int
    held_until: int  # unless it is -1, `before_steps` is called before the next rows
    captured_samples: int
    def set_trial_members(self, count: int, /) -> None: ...
    def mark_undated(self, is_undated: bool, /) -> None: ...
    def wait_for_shipping_thread(self) -> None: ...
    def append(self, row: Any, stream: Any = None) -> None: ...
    def append_if_known(self, row: np.ndarray, /) -> bool: ...
    def describe(
        self,
        type: tuple[str, int],
        members: tuple[int, int],
        columns: tuple[int, int],
        axes: Sequence[tuple[int, int]],
        kernel: tuple[int, int] | None,
    ) -> RowForm:
        """On a GPU, `kernel` is a handle, or 0 for a copy, and the alignment that it needs."""

    def use_device(
        self, buffer: DeviceBuffer, selected: int, weights: int, finishing_kernel: int, /
    ) -> None: ...
    def use_windows(
        self,
        over: Over,
        every: int,
        values: int,
        total: tuple[str, int],
        kept: tuple[str, int],
        overflow_mark: int,
        open_totals: bytes | None,
    ) -> None: ...
    def use_window_kernel(self, kernel: int, memory: int, /) -> None: ...
    def open_window(self) -> tuple[int, bytes]:
        """Its steps, and the totals of the window in which they end, or no bytes."""

    def know_host_row(self, form: RowForm, row: np.ndarray, /) -> None: ...
    def know_device_row(
        self,
        form: RowForm,
        type: type,
        dtype: Any,
        interface: dict[str, Any],
        unwrap: Callable[[Any], Any] | None,
        find_stream: Callable[[Any], Any] | None,
    ) -> None: ...
    def take_events(
        self, positions: np.ndarray, steps: np.ndarray | None, more: int, first_step: int | None
    ) -> bool:
        """Logs `more` steps of spikes. The arrays are int64, and `steps` count from 1.

        False if they were to follow `first_step`, and another call has come first.
        """

    def take_records(self, records: np.ndarray, more: int, first_step: int, /) -> bool:
        """As `take_events`, for the kept events in order and as they will be stored."""

    def set_stamps(self, t0: float, dt: float, label_starts: bool, /) -> None:
        """From now on, spikes that come without a time end in the stamp of their step."""

    def check_rows(self, form: RowForm, first: int, count: int, stride: int, /) -> None:
        """Raises what `take` would for their values, if they are on the host."""

    def take(
        self,
        form: RowForm,
        first: int,
        count: int,
        stride: int,
        owner: Any,
        stream: Any,
        steps: int,
        first_step: int | None,
        exported: int | None = None,
    ) -> None:
        """Logs `steps` steps from `count` rows, whose owner may have `exported` a stream.

        With `first_step`, the rows are only the kept ones of the steps that follow it, and any
        that an interrupted call has logged are left out.
        """

    def take_indices(
        self,
        form: RowForm,
        first: int,
        length: int,
        count: int,
        owner: Any,
        stream: Any,
        exported: tuple[int | None, int | None],
    ) -> None:
        """Logs a step from indices on a GPU. `count` is the address of their number, or 0."""

    def skip(self, last: int, notes: int, /) -> None:
        """Makes a gap of the steps up to `last`, and notes it in the file with this descriptor."""

    def begin_steps(self, count: int, /) -> None:
        """All but `take` with a `first_step` do this by themselves."""

    def kept(self, steps: int, /) -> tuple[int, int, int]:
        """The range of the positions that are kept among the next steps."""

    logged_bytes: int
    def report_news(self) -> None: ...
    def finish_step(self) -> None: ...
    def wait_for_other_calls(self) -> None: ...
    def release(self) -> None: ...

class Replaying:
    """Its `with` goes around a launch of the graph."""

    def __enter__(self) -> None: ...
    def __exit__(self, *_: object) -> None: ...

class Probe:
    def __init__(
        self,
        inputs: Sequence[tuple[Appender, RowForm, int, int, Callable[[], int] | None]],
        sources: Any,
        /,
    ) -> None:
        """An input also has its row's address, the number of its kind, and its address finder."""

    may_be_capturing: bool
    def tables_to_upload(self) -> bytes: ...
    def use_device(
        self,
        tables: int,
        memory: Any,
        kernels: Sequence[int],
        most_arrays: int,
        stream_finders: tuple[Callable[[], Any] | None, ...],
        note_capture: Callable[[Probe, Any], None],
    ) -> None: ...
    def sample(self, stream: Any = None) -> None: ...
    def replay(self, stream: Any = None) -> Replaying: ...
    def note_capture(self) -> None: ...
    def end_replay(self) -> None:
        """If one is under way. Its steps count if the graph has been launched."""

class Handle:
    """Of gpulog.h. Its address stays safe to call for ever."""

    address: int
    def use_device(self, aligned: RowForm, unaligned: RowForm, indices: RowForm | None) -> None: ...
    def take_capture(self) -> bool:
        """Whether a CUDA graph has captured a sample from C since the last call."""

    def detach(self, reason: str, /) -> bool:
        """Later calls fail. True once no earlier one is under way."""

# The shared buffer, the descriptor of its notes, the writer's process, and the main thread.
_Logger = tuple[SharedBuffer, int, int, int]

def array_handle(
    logger: _Logger, array: Appender, form: RowForm, row_bytes: int, batch: int, kept: Any, /
) -> Handle: ...
def probe_handle(logger: _Logger, probe: Probe, kept: Any, /) -> Handle: ...

class DlpackTensor:
    """Takes over a DLPack capsule, and so keeps its memory alive."""

    def __init__(self, capsule: Any, /) -> None: ...
    def describe(self) -> tuple[int, list[int], list[int], int, int]:
        """The address, the shape, the strides in values, and DLPack's code and bits of a value."""
