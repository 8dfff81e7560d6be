"""What a driver asks of the writer process, and the answers. Rows go through shared memory."""

import pickle
import struct
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpulog.format.catalog import Catalog, Node
from gpulog.format.provenance import Facts
from gpulog.format.windows import OpenWindows

# Before each message: the number of the request, or 0 for news or a failure, and of the logger.
ADDRESS = struct.Struct("<qq")


@dataclass
class Open:
    """Is followed by the descriptors of the shared memory and of both ends of the doorbell."""

    path: Path
    dt: float
    mode: str
    rewind: float | None
    flush_interval: float
    sync: bool
    checks_values: bool = False  # for NaN and infinities
    facts: Facts = field(default_factory=dict)  # of its provenance


@dataclass
class Stage:
    """Begins to add nodes, and discards any that were staged but never published."""

    number: int  # which the requests that belong to it repeat
    nodes: list[Node]


@dataclass
class StageRows:
    """The next band of a staged node."""

    number: int
    name: str
    rows: np.ndarray


@dataclass
class Publish:
    """Commits the staged nodes, and connects growing ones to their channels.

    It is refused with InterruptedError if another `Stage` has come in between.
    """

    number: int
    channels: dict[str, int]
    syncs: bool  # or else they reach the disk with the next commit


@dataclass
class SetAttribute:
    name: str
    key: str
    value: Any


@dataclass
class RemoveAttribute:
    name: str
    key: str


@dataclass
class AddFacts:
    """To this logger's provenance. They reach the disk with the next commit."""

    facts: Facts


@dataclass
class ReadRows:
    """Of a fixed array."""

    name: str
    first: int
    end: int


@dataclass
class Checkpoint:
    """Commits every row and then the state, as one unit."""

    time: float
    state: tuple[int, int]  # where it begins and ends among the bytes of all states
    steps: dict[str, int]  # of each array
    trial: dict[str, Any] | None  # the one that is open
    windows: tuple[int, int] = (0, 0)  # as `state`, for the open ones


@dataclass
class Commit:
    pass


@dataclass
class Close:
    is_orphaned: bool = False  # the driver is gone
    is_finished: bool = False  # the driver has met no exception
    windows: OpenWindows = field(default_factory=dict)


Request = (
    Open
    | Stage
    | StageRows
    | Publish
    | SetAttribute
    | RemoveAttribute
    | AddFacts
    | ReadRows
    | Checkpoint
    | Commit
    | Close
)


@dataclass
class Done:
    catalog: Catalog | None = None  # after `Open`, without the chunks and rows
    warnings: list[str] = field(default_factory=list)
    state: bytes | None = None  # of the checkpoint from which it resumes
    trial: dict[str, Any] | None = None  # that was open then
    windows: OpenWindows = field(default_factory=dict)  # with which arrays go on
    rows: np.ndarray | None = None  # after `ReadRows`


@dataclass
class Refused:
    """The call raises, and nothing else has changed."""

    error: Exception


@dataclass
class Failed:
    """The disk has let this file down. Its committed rows are safe."""

    error: OSError


@dataclass
class News:
    """Comes unasked after a commit, and before the answer to any request that made that."""

    written_bytes: int
    not_finite: str = ""  # where the first such value is. It is said once


Answer = Done | Refused | Failed | News


def plain(value: Any) -> Any:
    """The value of a subclass of text or number, such as an enum's member."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, float):
        return float.__float__(value)
    return int.__int__(value) if isinstance(value, int) and type(value) is not bool else value


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """The writer could not import the driver's own classes."""
        if isinstance(value, str | int | float):
            return type(plain(value)), (plain(value),)
        return NotImplemented


def encode(message: Request | Answer) -> bytearray:
    """With room at the start for its address."""
    # Not BytesIO.getbuffer: Python 3.13 fails to collect such a view from a reference cycle.
    encoded = bytearray(ADDRESS.size)
    _PlainPickler(SimpleNamespace(write=encoded.extend), pickle.HIGHEST_PROTOCOL).dump(message)
    return encoded


def decode(encoded: bytes) -> Any:
    return pickle.loads(memoryview(encoded)[ADDRESS.size :])
