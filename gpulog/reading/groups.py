"""Finds the LPUs of a recording, and the traces and spikes in each."""

from dataclasses import dataclass, field

from gpulog.errors import unknown
from gpulog.format.kinds import SpikeSpec, TraceSpec
from gpulog.format.spec import STIMULI
from gpulog.reading.arrays import Array
from gpulog.reading.recording import Recording
from gpulog.reading.spikes import Spikes


@dataclass
class Lpu:
    name: str  # "" for the root
    traces: dict[str, Array] = field(default_factory=dict)
    spikes: dict[str, Spikes] = field(default_factory=dict)
    stimulus: Array | None = None


def find_lpus(recording: Recording) -> dict[str, Lpu]:
    lpus: dict[str, Lpu] = {}
    for name in recording:
        group, _, leaf = name.rpartition("/")
        spec = recording._entry(name).spec
        if isinstance(spec, SpikeSpec) and spec.columns:
            lpus.setdefault(group, Lpu(group)).spikes[leaf] = recording[name]
        elif isinstance(spec, TraceSpec) and spec.dtype.kind in "biufc" and spec.row_bytes:
            lpus.setdefault(group, Lpu(group)).traces[leaf] = recording[name]
    for group, lpu in lpus.items():
        stored = f"{STIMULI}/{group}"
        lpu.stimulus = lpu.traces.get("I", lpu.traces.get("stimulus"))
        if lpu.stimulus is None and stored in recording._contents.entries:
            lpu.stimulus = recording[stored]
    if not lpus:
        raise ValueError(f"{recording._path} holds no traces and no spikes")
    return lpus


def choose_lpu(recording: Recording, name: str | None) -> Lpu:
    """Without a name, the only one."""
    lpus = find_lpus(recording)
    if name is None:
        if len(lpus) > 1:
            listed = ", ".join(repr(lpu or "/") for lpu in lpus)
            raise ValueError(f"{recording._path.name} holds several LPUs; choose one of {listed}")
        return next(iter(lpus.values()))
    if name.strip("/") not in lpus:
        raise ValueError(unknown("LPU", name, [lpu or "/" for lpu in lpus]))
    return lpus[name.strip("/")]
