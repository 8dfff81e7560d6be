"""Generates the code with which a standalone project hands over each step. See code/."""

from pathlib import Path
from typing import Any

import brian2
import jinja2
from brian2.codegen.codeobject import create_runner_codeobj
from brian2.core.variables import DynamicArrayVariable, Variables

from gpulog.brian2.track import PAIRS, Track, first_index

CODE = Path(__file__).with_name("code")
# Brian2CUDA's tables of the arrays that it will delete from the GPU once its synapses are made.
DELETIONS = ("delete_synaptic_pre", "delete_synaptic_post", "delete_synaptic_delay")


def add_templates(templater: Any) -> None:
    if not isinstance(templater.env.loader, _Templates):
        files = CODE.glob(f"*{templater.extension}.jinja")
        own = jinja2.DictLoader({f"gpulog_{file.stem}": file.read_text() for file in files})
        templater.env.loader = _Templates([templater.env.loader, own])


class _Templates(jinja2.ChoiceLoader):
    """Brian2's and ours."""


class Taps:
    """Writes the C++ for the tracks of a project, which knows each by its place in `tracks`."""

    def __init__(self, device: Any, is_cuda: bool, tracks: list[Track]) -> None:
        self._device, self._is_cuda, self._tracks = device, is_cuda, tracks

    def _name_of(self, variable: Any) -> str:
        return self._device.get_array_name(variable, access_data=False)

    def _address_of(self, variable: Any) -> str:
        name = f"brian::{'dev' * self._is_cuda}{self._name_of(variable)}"
        if not isinstance(variable, DynamicArrayVariable):
            return name
        return f"thrust::raw_pointer_cast({name}.data())" if self._is_cuda else f"{name}.data()"

    def _size_of(self, group: Any) -> str:
        if isinstance(group, brian2.Synapses):
            return f"brian::{self._name_of(group.variables[PAIRS[0]])}.size()"
        return str(len(group))

    def _keep_on_gpu(self, variables: list[Any]) -> None:
        for variable in variables if self._is_cuda else ():
            for table, name in zip(DELETIONS, (*PAIRS, "delay"), strict=True):
                if isinstance(variable, DynamicArrayVariable) and variable.name == name:
                    option = f"no_{name.removeprefix('_synaptic_')}_references"
                    if brian2.prefs.get(f"devices.cuda_standalone.{option}"):
                        raise ValueError(f"a recorded variable needs indices that {option} drops")
                    getattr(self._device, table)[self._name_of(variable)] = False

    def rows(self, tracks: list[Track], name: str, run_namespace: Any) -> Any:
        group, results = tracks[0].group, Variables(None)
        first, stored, computed = first_index(group), [], []
        for track in tracks:
            variable, number = group.variables[track.variable], self._tracks.index(track)
            if track.is_stored_densely:
                stored.append((number, f"{self._address_of(variable)} + {first}"))
            else:
                computed.append((number, track.variable, variable.dtype))
                results.add_auxiliary_variable(f"_gpulog_{number}", variable.dim, variable.dtype)
        code_object = create_runner_codeobj(
            group,
            "\n".join(f"_gpulog_{number} = {variable}" for number, variable, _ in computed),
            "gpulog_rows",
            run_namespace,
            name=f"{name}_codeobject*",
            check_units=False,
            additional_variables=results,
            template_kwds={
                "_size": self._size_of(group),
                "_stored": stored,
                "_computed": [(number, dtype) for number, _, dtype in computed],
            },
        )
        read = [group.variables[track.variable] for track in tracks]
        self._keep_on_gpu([*read, *code_object.variables.values()])
        return code_object

    def spikes(self, track: Track, name: str, run_namespace: Any) -> Any:
        group, fired = track.group, track.group.variables["_spikespace"]
        return create_runner_codeobj(
            group,
            "",
            "gpulog_spikes",
            run_namespace,
            name=f"{name}_codeobject*",
            template_kwds={
                "_track": self._tracks.index(track),
                "_list": self._name_of(fired),
                "_neurons": fired.size - 1,
                "_first": first_index(group),
                "_size": len(group),
            },
        )

    def pause(self, state: str, run: int, network: Any, tracks: list[Track]) -> None:
        """Has the project say where it stands, at this place of its `main`, and wait for Python."""
        time, lines = f"brian::{network.name}.t", []
        for track in tracks:
            # Brian2 is about to rename a clock that has the name of C's function.
            clock = "brian::" + "_" * (track.clock.name == "clock") + track.clock.name
            size = self._size_of(track.group)
            pairs = ["nullptr"] * 2
            if isinstance(track.group, brian2.Synapses):
                names = (self._name_of(track.group.variables[name]) for name in PAIRS)
                pairs = [f"gpulog_brian2::first_of(brian::{name})" for name in names]
            told = self._tracks.index(track), f"gpulog_brian2::tick_at({clock}, {time})", size
            lines.append(f"gpulog_brian2::host().tell({', '.join(map(str, [*told, *pairs]))});")
        lines.append(f"gpulog_brian2::host().pause(gpulog_brian2::{state}, {run}, {time});")
        self._device.insert_code("main", "\n".join(lines))


class Rows:
    def __init__(self, taps: Taps, tracks: list[Track]) -> None:
        self._taps, self._tracks = taps, tracks

    def prepare(self, name: str, run_namespace: Any) -> list[Any]:
        """Returns the monitor's code objects."""
        return [self._taps.rows(self._tracks, name, run_namespace)] if self._tracks else []

    def take(self) -> None:
        raise RuntimeError("a standalone monitor takes its rows only in the project's own runs")


class Spikes(brian2.BrianObject):
    def __init__(self, taps: Taps, track: Track, slot: dict[str, Any]) -> None:
        super().__init__(**slot, name="gpulog_operation*")
        self._taps, self._track = taps, track

    def before_run(self, run_namespace: Any) -> None:
        self.code_objects[:] = [self._taps.spikes(self._track, self.name, run_namespace)]
        super().before_run(run_namespace)
