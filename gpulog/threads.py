"""How many threads are worth starting."""

import os


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def kernel_threads() -> int:
    """The CPU kernels' threads: GPULOG_THREADS, or one for each core that we may run on."""
    chosen = os.environ.get("GPULOG_THREADS", "").strip()
    if not chosen:
        return usable_cores()
    if not chosen.isdecimal() or int(chosen) < 1:
        raise ValueError(f"GPULOG_THREADS must be a whole number of 1 or more, not {chosen!r}")
    return int(chosen)
