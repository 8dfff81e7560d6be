"""Whether a recording has a writer. Its lock tells, and where that does not show, its journal."""

import contextlib
import errno
import fcntl
import time
from pathlib import Path
from typing import Any, BinaryIO

from gpulog.format.journal import first_header, journal_path, last_sign_of_life
from gpulog.format.marker import CLOSED, CLOSING, is_at, is_on_this_machine, read_marker

SILENCE = 60  # seconds after which a writer on another machine counts as dead
_PATIENCE = 0.5  # seconds for a writer to notice that its driver is gone


def _try_lock(file: BinaryIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # the file system has no locks, which each one says with another errno
    return True


def has_locks(path: Path) -> bool:
    """Whether its file system has them."""
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return True


def is_locked(path: Path) -> bool:
    with path.open("rb") as file:
        return not _try_lock(file, fcntl.LOCK_SH)


def is_from_afar(header: dict[str, Any]) -> bool:
    """Whether the journal with this first record is written on another machine."""
    return bool(header.get("driver")) and not is_on_this_machine(header["driver"])


def holds_journal(header: dict[str, Any], path: Path) -> bool:
    """Whether a writer on this machine has this very journal open, and not its original."""
    with contextlib.suppress(OSError, KeyError):
        process, descriptor = header["writer"]
        return journal_path(path).samefile(f"/proc/{process}/fd/{descriptor}")
    return False


def _unlocked_writer(file: BinaryIO, path: Path) -> str:
    """Describes the writer that the journal shows, if there is one."""
    marker = read_marker(file)
    if marker is None or marker.state == CLOSED:
        return ""
    with contextlib.suppress(OSError, ValueError):  # reading the file reports a bad journal
        header = first_header(path)
        if not is_from_afar(header):
            is_held = holds_journal(header, path)
            was_just_rewritten = first_header(path) != header
            return "another writer" if is_held or was_just_rewritten else ""
        # A copy of a journal is new as a file, but not in what it says.
        latest = min(journal_path(path).stat().st_mtime, last_sign_of_life(path))
        if (left := latest + SILENCE - time.time()) > 0:
            return f"a writer on another machine; if that has died, try again in {left + 1:.0f} s"
    return ""


def has_writer(path: Path) -> bool:
    with path.open("rb") as file:
        return not _try_lock(file, fcntl.LOCK_SH) or bool(_unlocked_writer(file, path))


def open_locked(path: Path, mode: str = "r+b") -> BinaryIO:
    """Opens a file with the lock that HDF5's own programs take, so that they honour it too."""
    kind = fcntl.LOCK_SH if mode == "rb" else fcntl.LOCK_EX  # which on NFS needs a writable file
    deadline = time.monotonic() + _PATIENCE
    while True:
        file: BinaryIO = open(path, mode, buffering=0)  # type: ignore[assignment]  # noqa: SIM115
        user = "another writer or HDF5 program"
        if _try_lock(file, kind) and is_at(file, path):
            user = _unlocked_writer(file, path)
        if not user:
            return file
        with file:
            marker = read_marker(file)
        if time.monotonic() > deadline and not (marker and marker.state == CLOSING):
            raise OSError(errno.EBUSY, f"in use by {user}", str(path))
        time.sleep(0.02)
