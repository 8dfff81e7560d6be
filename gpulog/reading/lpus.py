"""Finds the LPUs of a recording, and the traces and spikes in each."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gpulog.errors import unknown
from gpulog.format.kinds import SpikeSpec, TraceSpec
from gpulog.format.spec import PRIVATE, STIMULI
from gpulog.reading.reader import FileReader
from gpulog.reading.spikes import SpikeView
from gpulog.reading.views import ArrayView, View


@dataclass
class Lpu:
    """A local processing unit: a group of traces and spikes that belong to one population."""

    name: str  # "" for the root
    traces: dict[str, ArrayView] = field(default_factory=dict)
    spikes: dict[str, SpikeView] = field(default_factory=dict)
    stimulus: ArrayView | None = None

    @property
    def batched(self) -> list[ArrayView | SpikeView]:
        items: list[ArrayView | SpikeView] = [*self.traces.values(), *self.spikes.values()]
        return [item for item in items if item.batch]

    def of_member(self, member: int) -> "Lpu":
        """With this member of each batch. An array without one holds for all members."""
        traces = {k: v.as_recorded(member) if v.batch else v for k, v in self.traces.items()}
        spikes = {k: v.as_recorded(member) if v.batch else v for k, v in self.spikes.items()}
        own = (traces[leaf] for leaf, array in self.traces.items() if array is self.stimulus)
        return Lpu(self.name, traces, spikes, next(own, self.stimulus))


def is_parameter_change(name: str) -> bool:
    """Such an array belongs to a population's parameters, and its group is no LPU."""
    return name.split("/")[-2:-1] == ["parameter_changes"]


def _lpu_of(reader: FileReader, group: str, names: Iterable[str], with_silent: bool) -> Lpu | None:
    lpu = Lpu(group)
    for name in names:
        spec, leaf = reader.stored(name).spec, name.rpartition("/")[2]
        if isinstance(spec, SpikeSpec) and (spec.columns or with_silent):
            lpu.spikes[leaf] = SpikeView(reader, name)
        elif isinstance(spec, TraceSpec) and spec.dtype.kind in "biufc" and spec.row_bytes:
            lpu.traces[leaf] = ArrayView(reader, name)
    lpu.stimulus = lpu.traces.get("I", lpu.traces.get("stimulus"))
    if lpu.stimulus is None and reader.find(stored := f"{STIMULI}/{group}"):
        lpu.stimulus = ArrayView(reader, stored)
    return lpu if lpu.traces or lpu.spikes else None


def find_lpus(reader: FileReader, with_silent: bool = False) -> dict[str, Lpu]:
    """The groups that hold traces or spikes, by name. `with_silent` counts spikes of no neuron."""
    groups: dict[str, list[str]] = {}
    for name, stored in reader.listed().items():
        if isinstance(stored.spec, TraceSpec | SpikeSpec):
            groups.setdefault(name.rpartition("/")[0], []).append(name)
    found = (_lpu_of(reader, group, names, with_silent) for group, names in groups.items())
    lpus = {lpu.name: lpu for lpu in found if lpu}
    if not lpus:
        raise ValueError(f"{reader.path} holds no traces and no spikes")
    return lpus


def choose_lpu(reader: FileReader, name: str | None, with_silent: bool = False) -> Lpu:
    """The LPU of this name or, without a name, the only one."""
    if name is None:
        lpus = find_lpus(reader, with_silent)
        if len(lpus) > 1:
            listed = ", ".join(repr(lpu or "/") for lpu in lpus)
            raise ValueError(f"{reader.path.name} holds several LPUs; choose one of {listed}")
        return next(iter(lpus.values()))
    group = name.strip("/")
    members = [] if group.split("/")[0] == PRIVATE else reader.members(group)
    if lpu := _lpu_of(reader, group, filter(reader.find, members), with_silent):
        return lpu
    raise ValueError(unknown("LPU", name, [lpu or "/" for lpu in find_lpus(reader)]))


def named_series(
    reader: FileReader, name: str | None
) -> tuple[dict[str, ArrayView], dict[str, SpikeView]]:
    """The traces and spikes of this LPU, or of all. Those of several have their full names."""
    lpus = [*find_lpus(reader).values()] if name is None else [choose_lpu(reader, name)]

    def name_of(item: View) -> str:
        return item.name if len(lpus) > 1 else item.leaf

    traces = {name_of(array): array for lpu in lpus for array in lpu.traces.values()}
    return traces, {name_of(spikes): spikes for lpu in lpus for spikes in lpu.spikes.values()}
