"""One name in a recording, whatever kind of file it came from."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpulog.format import findings
from gpulog.format.kinds import SpikeSpec, TraceSpec, default_ids, reduction_of
from gpulog.format.members import Members
from gpulog.format.sources import ArraySource
from gpulog.format.spec import Spec
from gpulog.format.timeline import NO_GAPS, Timeline


@dataclass
class StoredArray:
    """What a snapshot knows of one name: its spec, its counts and where its rows come from."""

    spec: Spec
    source: ArraySource
    steps: int
    attrs: dict[str, Any] = field(default_factory=dict)
    labels: Callable[[], np.ndarray] | None = None  # None: 0, 1, 2, ...
    stored_bytes: int = 0
    silent_before: bool = False  # spikes: the simulation began with their first step
    omits_silence: bool = False  # spikes: it names only those that fired, and ends at the last
    damage: str | None = None  # why none of it can be read
    read_gaps: Callable[[], np.ndarray] | None = None
    undated: str | None = None  # why no dt can give it times
    read_members: Callable[[], np.ndarray] | None = None
    recorded_as: str | None = None  # in one of gpulog's exports: its name in the recording

    @functools.cached_property
    def timeline(self) -> Timeline | None:
        """None if it has no times."""
        if self.spec.clock is None:
            return None
        gaps = self.read_gaps() if self.read_gaps else NO_GAPS
        return Timeline(self.spec.clock, gaps[gaps[:, 1] <= self.steps])

    @functools.cached_property
    def members(self) -> Members | None:
        """None if it has no batch, or every step has all of it."""
        changes = self.read_members() if self.read_members else NO_GAPS
        changes = changes[changes[:, 0] < self.steps]
        return Members(self.spec.batch, changes) if self.spec.batch and len(changes) else None

    def absent_in(self, block: np.ndarray, corner: Sequence[int]) -> np.ndarray | None:
        """A bool for each row and member of a trace's block that begins there. None for no one."""
        if not (isinstance(self.spec, TraceSpec) and self.members and self.timeline):
            return None
        row, member, *_ = *corner, 0
        rows, members = range(row, row + len(block)), range(member, member + block.shape[1])
        absent = self.members.absent(self.timeline, rows, members)
        return absent if absent.any() else None

    def present(self, block: np.ndarray, corner: Sequence[int]) -> np.ndarray:
        """The block's values without those of absent members, in any shape."""
        absent = self.absent_in(block, corner)
        return block if absent is None else block[~absent]

    def first_not_finite(self, block: np.ndarray, corner: Sequence[int]) -> findings.Finding | None:
        if (absent := self.absent_in(block, corner)) is not None:
            block = block.copy()
            block[absent] = 0
        return findings.first_not_finite(self.spec, block, corner, self.ids, self.timeline)

    @property
    def width(self) -> int:
        return self.spec.width(self.source.shape[0])

    @property
    def is_common(self) -> bool:
        """Whether it stands for all neurons: a reduction, or a single value without an id."""
        spec = self.spec
        given = (isinstance(spec, TraceSpec | SpikeSpec) and spec.given_shape) or [self.width or 1]
        return bool(reduction_of(spec)) or (given[0] == 1 and not self.labels)

    def ids(self) -> np.ndarray:
        return self.labels() if self.labels else default_ids(self.spec, self.source.shape[0])


def decoded(text: np.ndarray) -> np.ndarray:
    if text.dtype.kind == "O":
        texts = [v.decode("utf-8", "replace") if isinstance(v, bytes) else v for v in text.flat]
        return np.array(texts).reshape(text.shape)
    if text.dtype.kind != "S":
        return text
    with contextlib.suppress(UnicodeDecodeError):  # ASCII is decoded many times faster
        return text.astype(f"U{text.itemsize}")
    return np.asarray(np.char.decode(text, "utf-8", "replace"), f"U{text.itemsize}")
