"""A few bytes at a fixed place in the file that say who wrote it last."""

import contextlib
import errno
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

CLOSED, WRITING, CLOSING = b"closed ", b"writing", b"closing"
_PATTERN = re.compile(rb"gpulog-marker ([0-9a-f]{32}) (closed |writing|closing)")
_SEARCHED_BYTES = 16 << 10


@dataclass
class Marker:
    token: bytes  # new at every opening; a journal belongs to the file that has its token
    state: bytes
    offset: int = 0

    def __bytes__(self) -> bytes:
        return b"gpulog-marker %s %s" % (self.token, self.state)

    def write(self, file: BinaryIO, state: bytes) -> None:
        self.state = state
        os.pwrite(file.fileno(), bytes(self), self.offset)

    def is_in(self, file: BinaryIO) -> bool:
        return os.pread(file.fileno(), len(text := bytes(self)), self.offset) == text


def new_token() -> bytes:
    return os.urandom(16).hex().encode()


def read_marker(file: BinaryIO) -> Marker | None:
    found = _PATTERN.search(os.pread(file.fileno(), _SEARCHED_BYTES, 0))
    return Marker(found[1], found[2], found.start()) if found else None


def is_at(file: BinaryIO, path: Path) -> bool:
    """Whether the open file is still the one that the path names."""
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except (FileNotFoundError, NotADirectoryError):
        return False


def process_name(process: int) -> str:
    """Its id, after what tells this machine and container from others."""
    place = os.uname().nodename
    with contextlib.suppress(OSError):
        place += os.readlink("/proc/self/ns/pid")
    return f"{place} {process}"


def is_on_this_machine(name: str) -> bool:
    return name == process_name(int(name.rpartition(" ")[2]))


def has_ended(name: str) -> bool:
    """Whether the process of this name was on this machine, and is gone."""
    try:
        os.kill(int(name.rpartition(" ")[2]), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError) and is_on_this_machine(name)
    return False


def sync_folder(folder: Path) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    """With the folders above it, so that they survive a power loss."""
    missing = [place for place in (folder, *folder.parents) if not place.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for place in missing:
        sync_folder(place.parent)
