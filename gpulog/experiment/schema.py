"""An experiment, from YAML, from a circuit, or from the recording of an earlier run."""

import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from gpulog.errors import positive_number, unknown, whole_number
from gpulog.experiment.inputs.values import mapping, seconds, whole
from gpulog.experiment.inputs.yaml_file import read_yaml
from gpulog.experiment.lpu import Lpu, parse_lpu
from gpulog.format.clock import FOREVER, grid_step
from gpulog.format.spec import CODECS
from gpulog.neurons.engines import check_device
from gpulog.neurons.simulation import check_dt
from gpulog.reading.recording import Recording

_KEYS = ("dt", "duration", "seed", "device", "compression", "lpus")


@dataclass
class Overrides:
    """The command line's options, which win over the file's."""

    input: Path | None = None
    dt: str | None = None
    duration: str | None = None
    seed: int | None = None
    every: int | None = None
    device: str | None = None
    lpu: str | None = None


@dataclass
class Experiment:
    dt: float
    steps: int
    seed: int
    device: str
    compression: str | None
    lpus: list[Lpu]
    inputs: list[Path]  # the files that it reads, which no output may replace

    @property
    def resolved(self) -> dict[str, Any]:
        """An experiment file's content, with nothing left to defaults or to a circuit file."""
        return {
            "dt": self.dt,
            "duration": float(f"{self.steps * self.dt:.15g}"),
            "seed": self.seed,
            "compression": self.compression,
            "lpus": {lpu.name: lpu.resolved for lpu in self.lpus},
        }


def stem_of(path: Path) -> str:
    return re.sub(r"(\.(gexf|xml|ya?ml|json|h5|hdf5))?(\.gz)?$", "", path.name, count=1, flags=re.I)


def _read(path: Path, lpu: str | None) -> Any:
    with path.open("rb") as file:
        start = file.read(256).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    if ".gexf" in path.name.lower() or start.startswith((b"\x1f\x8b", b"<?xml", b"<gexf")):
        return {"lpus": {lpu or stem_of(path): {"circuit": path.absolute()}}}
    if not h5py.is_hdf5(path):
        return read_yaml(path)
    with Recording(path) as recording:
        if "experiment" not in recording.attrs:
            raise ValueError(f"{path} holds no experiment: it was not made by gpulog run")
        return recording.attrs["experiment"]


def _lpu_settings(given: Any, chosen: str | None) -> dict[str, Any]:
    if not given or not isinstance(given, dict):
        raise ValueError("lpus must map the name of each LPU to its settings")
    if chosen is not None and chosen not in given:
        raise ValueError(unknown("LPU", chosen, given))
    return {name: settings for name, settings in given.items() if chosen in (None, name)}


def _length(duration: Any, dt: float, lpus: list[Lpu]) -> int:
    if duration is not None:
        steps = grid_step(
            "duration", positive_number("duration", seconds("duration", duration)), dt
        )
    elif ends := [lpu.stimulus.steps for lpu in lpus if lpu.stimulus.steps is not None]:
        steps = max(ends)
    else:
        raise ValueError("the run has no end: give a duration, or a stimulus file")
    if steps < 1:
        raise ValueError(f"the run is shorter than one step of {dt:g} s")
    return steps


def _warn_of_idle_times(lpu: Lpu, steps: int, dt: float) -> None:
    """Seconds that were meant as milliseconds look like this. A longer run may still use them."""
    spans = dict(lpu.stimulus.spans)
    for variable, recorded in lpu.record.items():
        if (clock := recorded.spec.clock) and clock.start:
            spans[f"the recording of {variable}"] = clock.start, FOREVER
    idle = [what for what, (first, last) in spans.items() if first >= steps or last <= 0]
    if idle:
        others = f", and so do {len(idle) - 1} more" if len(idle) > 1 else ""
        warnings.warn(
            f"LPU {lpu.name}: the run ends at {steps * dt:.9g} s, "
            f"and {idle[0]} lies outside it{others}",
            stacklevel=1,
        )


def load_experiment(path: Path, overrides: Overrides) -> Experiment:
    given = mapping(path.name, _read(path, overrides.lpu), _KEYS)
    given |= {
        k: v
        for k in ("dt", "duration", "seed", "device")
        if (v := getattr(overrides, k)) is not None
    }
    dt = check_dt(seconds("dt", given.get("dt", 1e-4)))
    seed = whole_number("seed", whole(given.get("seed", 0)), 0)
    device = check_device(given.get("device", "auto"))
    compression = given.get("compression")
    if isinstance(compression, str):
        compression = None if compression.lower() == "none" else compression.lower()
    if compression is not None and compression not in CODECS:
        raise ValueError(unknown("compression", compression, CODECS))
    every = None if overrides.every is None else whole_number("--every", overrides.every, 1)
    lpus, inputs = [], [] if h5py.is_hdf5(path) else [path]
    for name, settings in _lpu_settings(given.get("lpus"), overrides.lpu).items():
        if isinstance(settings, dict):
            if overrides.input is not None:
                settings = settings | {"stimulus": {"file": overrides.input.absolute()}}
            inputs += [path.parent / str(settings["circuit"])] if "circuit" in settings else []
        try:
            lpus.append(parse_lpu(name, settings, path.parent, dt, compression, every))
        except (TypeError, ValueError) as error:
            raise ValueError(f"LPU {name}: {error}") from None
    steps = _length(given.get("duration"), dt, lpus)
    for lpu in lpus:
        lpu.stimulus.require(steps, dt, lpu.dtype)
        _warn_of_idle_times(lpu, steps, dt)
        inputs += [Path(lpu.stimulus.resolved["file"])] if lpu.stimulus.table else []
    return Experiment(dt, steps, seed, device, compression, lpus, inputs)
