"""An LPU's pair of debug files, in Neurokernel's layout."""

from pathlib import Path

from gpulog.logger.logger import Logger


def debug_paths(folder: Path, lpu: str) -> tuple[Path, Path]:
    return folder / f"{lpu}_I.h5", folder / f"{lpu}_V.h5"


def open_debug_file(
    path: Path, size: int, dt: float, mode: str = "w", rewind: float | None = None
) -> Logger:
    """The buffer is small, because a process may have dozens of LPUs."""
    return Logger(path, dt, mode=mode, rewind=rewind, buffer_bytes=max(4 << 20, 64 * 8 * size))


def open_pair(paths: tuple[Path, Path], size: int, dt: float) -> tuple[Logger, Logger]:
    currents = open_debug_file(paths[0], size, dt)
    try:
        return currents, open_debug_file(paths[1], size, dt)
    except BaseException:
        currents.close()
        raise
