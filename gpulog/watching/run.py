"""A run as a whole: its one file, or those of its MPI ranks."""

import collections
import glob
import math
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path

from gpulog.experiment.sweep import parse_sweep
from gpulog.format import findings
from gpulog.format.kinds import RaggedValuesSpec, SpikeSpec
from gpulog.format.spec import PRIVATE
from gpulog.reading.lpus import is_parameter_change
from gpulog.reading.stored import StoredArray
from gpulog.watching.files import LIVE, WatchedFile
from gpulog.watching.vitals import Reading, Vitals

_BYTES_FOR_A_LOOK = 8 << 20
HISTORY = 48  # looks
_PACE_LOOKS = 10  # over which speeds are averaged


@dataclass
class WatchedArray:
    units: str
    is_spikes: bool
    history: collections.deque[Reading] = field(
        default_factory=lambda: collections.deque(maxlen=HISTORY)
    )
    vitals: dict[Path, Vitals] = field(default_factory=lambda: collections.defaultdict(Vitals))

    @property
    def not_finite(self) -> findings.Finding | None:
        found = filter(None, (vitals.not_finite for vitals in self.vitals.values()))
        return min(found, key=lambda one: (findings.time_of(one), one["row"]), default=None)


def paths_of(path: Path) -> list[Path]:
    """The file or, until `gpulog run` has joined them, its ranks' files in their order."""
    if path.exists():
        return [path]
    stem = f"{path.stem}.rank"
    found = path.parent.glob(f"{glob.escape(stem)}*{glob.escape(path.suffix)}")
    numbered = {p.name.removeprefix(stem).removesuffix(path.suffix): p for p in found}
    return [numbered[rank] for rank in sorted(filter(str.isdecimal, numbered), key=int)]


class WatchedRun:
    def __init__(self, path: Path, lpu: str | None) -> None:
        self.path, self._lpu = path, None if lpu is None else lpu.strip("/")
        self.files: dict[Path, WatchedFile] = {}
        self._start_again()

    def _start_again(self) -> None:
        self.close()
        self.files, self.arrays, self.lpus = {}, dict[str, WatchedArray](), set[str]()
        self._pace: collections.deque[tuple[float, float, int]] = collections.deque(
            maxlen=_PACE_LOOKS
        )
        self.time, self.size, self._turn = 0.0, 0, 0

    def close(self) -> None:
        for file in self.files.values():
            file.close()

    @property
    def has_ended(self) -> bool:
        return bool(self.files) and all(file.state != LIVE for file in self.files.values())

    @property
    def duration(self) -> float | None:
        """What `gpulog run` is going to simulate."""
        for file in self.files.values():
            if "ranks" in file.attrs and isinstance(plan := file.attrs.get("experiment"), dict):
                return parse_sweep(plan.get("trials")).count * plan.get("duration", 0) or None
        return None

    @property
    def speeds(self) -> tuple[float, float] | None:
        """Simulated seconds and bytes, for each second."""
        if len(self._pace) < 2:
            return None
        seconds, simulated, size = (
            b - a for a, b in zip(self._pace[0], self._pace[-1], strict=True)
        )
        return max(0, simulated / seconds), max(0, size / seconds)

    @property
    def seconds_to_full(self) -> float:
        speeds = self.speeds
        return (
            shutil.disk_usage(self.path.parent).free / speeds[1]
            if speeds and speeds[1]
            else math.inf
        )

    def refresh(self) -> None:
        if any(file.is_replaced for file in self.files.values()):
            self._start_again()
        self._refresh_files()
        ends = [end for file in self.files.values() if (end := _time_reached(file)) is not None]
        self.time, self.size = min(ends, default=0), sum(f.size for f in self.files.values())
        if ends:
            self._pace.append((time.monotonic(), self.time, self.size))
        self._read_arrays()

    def _refresh_files(self) -> None:
        has_joined = self.files and self.path not in self.files and self.path.exists()
        ranks = math.inf  # files beyond that number are an earlier run's
        for rank, path in enumerate(list(self.files) if has_joined else paths_of(self.path)):
            if rank < ranks:
                if path not in self.files:
                    self.files[path] = WatchedFile(path)
                    self._pace.clear()
                (file := self.files[path]).refresh()
                ranks = told if isinstance(told := file.attrs.get("ranks"), int) else ranks

    def _shown(self, file: WatchedFile) -> dict[str, StoredArray]:
        shown: dict[str, StoredArray] = {}
        for name, array in file.arrays.items():
            spec = array.spec
            name = name.rpartition("/")[0] if isinstance(spec, RaggedValuesSpec) else name
            has_rows = spec.is_listed or isinstance(spec, RaggedValuesSpec)
            is_hidden = spec.is_group or name.startswith(PRIVATE) or is_parameter_change(name)
            if has_rows and spec.has_steps and not is_hidden:
                self.lpus.add(lpu := name.rpartition("/")[0])
                shown |= {name: array} if self._lpu in (None, lpu) else {}
        return shown

    def _read_arrays(self) -> None:
        """Arrays that the budget does not reach come first the next time."""
        due = [(f.path, *pair) for f in self.files.values() for pair in self._shown(f).items()]
        for _, name, array in due:
            if name not in self.arrays:
                self.arrays[name] = WatchedArray(
                    array.spec.units, isinstance(array.spec, SpikeSpec)
                )
        readings, left = collections.defaultdict[str, Reading](Reading), _BYTES_FOR_A_LOOK
        for done in range(len(due)):
            path, name, array = due[self._turn % len(due)]
            reading, cost = self.arrays[name].vitals[path].read(array, left // (len(due) - done))
            readings[name] += reading
            self._turn, left = self._turn + 1, left - cost
            if left <= 0 and not self.has_ended:
                break
        for name, reading in readings.items():
            if reading.new_values or reading.neuron_seconds:
                self.arrays[name].history.append(reading)


def _time_reached(file: WatchedFile) -> float | None:
    arrays = (array for array in file.arrays.values() if array.spec.has_steps and array.steps)
    clocks = ((array.spec.clock, array.steps) for array in arrays if array.spec.clock)
    times = (own.time_of(steps) for own, steps in clocks if file.is_standard or not own.ahead)
    return max(times, default=None)
