"""An LPU's pair of debug files, in Neurokernel's layout."""

from pathlib import Path

from gpulog.logger.logger import Logger


def debug_paths(folder: Path, lpu: str) -> tuple[Path, Path]:
    return folder / f"{lpu}_I.h5", folder / f"{lpu}_V.h5"


def open_pair(
    paths: tuple[Path, Path], size: int, dt: float, mode: str = "w", rewind: float | None = None
) -> tuple[Logger, Logger]:
    """The buffers are small, because a process may have dozens of LPUs."""
    budget = max(4 << 20, 64 * 8 * size)
    currents = Logger(paths[0], dt, mode=mode, rewind=rewind, buffer_bytes=budget)
    try:
        return currents, Logger(paths[1], dt, mode=mode, rewind=rewind, buffer_bytes=budget)
    except BaseException:
        currents.close()
        raise
