"""The stimulus that `gpulog run` did not store, rebuilt from the experiment, which it did."""

import functools
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpulog.errors import describe
from gpulog.format.clock import Clock
from gpulog.format.timeline import Timeline
from gpulog.plotting.series import Trace
from gpulog.reading.lpus import Lpu
from gpulog.reading.reader import FileReader

_VALUES_AT_ONCE = 1 << 20


def _experiments(reader: FileReader, lpu: str) -> list[dict[str, Any]]:
    """Those that ran this LPU. A merge keeps differing ones by file name."""
    stored = reader.snapshot.attrs.get("experiment")
    if "ranks" not in reader.snapshot.attrs or not isinstance(stored, dict):
        return []
    found = [stored] if "lpus" in stored else stored.values()
    return [one for one in found if isinstance(one, dict) and lpu in one.get("lpus", ())]


def _rebuild(experiment: dict[str, Any], name: str, steps: int) -> Trace:
    """Leaves the model alone, since a plot must never compile anything."""
    # Only a wide stimulus needs these, which are slow to import.
    from gpulog.experiment.inputs.values import without_nulls
    from gpulog.experiment.lpu import parse_neurons
    from gpulog.experiment.stimuli import SweptStimulus, parse_stimulus
    from gpulog.experiment.sweep import parse_sweep
    from gpulog.models import BUILT_IN

    settings, dt = without_nulls(experiment["lpus"][name]), experiment["dt"]
    given, sweep = settings["stimulus"], parse_sweep(experiment.get("trials"))
    if isinstance(given, dict) and (file := given.get("file")) and not Path(file).is_file():
        raise ValueError(f"its file {file} is gone")
    (ids, extern), trial_steps = parse_neurons(settings), round(experiment["duration"] / dt)
    parse = functools.partial(parse_stimulus, folder=Path(), dt=dt, ids=ids, extern=extern, unit="")
    signal = SweptStimulus(given, sweep, parse).of_run(trial_steps)
    ids = ids[:1] if signal.column_of is None else ids

    def read(rows: range, columns: np.ndarray | None) -> Iterator[np.ndarray]:
        chosen, neurons = signal, range(len(ids if columns is None else columns))
        if columns is not None and signal.column_of is not None:
            chosen = replace(signal, column_of=signal.column_of[columns])
        height = max(1, _VALUES_AT_ONCE // len(neurons))
        for first in rows[::height]:
            yield chosen.rows(first, min(first + height, rows.stop), neurons)

    span = 0, min(steps, trial_steps * sweep.count)
    model = BUILT_IN.get(str(settings["model"]))
    units, is_common = model.input.unit if model else "", signal.column_of is None
    return Trace("stimulus", units, ids, ids.shape, Timeline(Clock(dt)), span, read, is_common)


def rebuilt_stimulus(reader: FileReader, lpu: Lpu) -> Trace | None:
    """What each neuron got. A stimulus file must still have the fingerprint that the run saw."""
    if not (experiments := _experiments(reader, lpu.name)):
        return None
    steps = max(item.steps for item in (*lpu.traces.values(), *lpu.spikes.values()))
    try:
        if len(experiments) > 1:
            raise ValueError("its neurons come from several runs")
        return _rebuild(experiments[0], lpu.name, steps)
    except (OSError, ValueError) as error:
        warnings.warn(f"the plot leaves out the stimulus: {describe(error)}", stacklevel=1)
        return None
