"""Logs each step of a GeNN model."""

import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpulog.cuda.arrays import DeviceArray, address_of
from gpulog.errors import listed, printable, unknown
from gpulog.genn.sources import Source, find_sources, loaded_runtime_of, runtime_of, slot_finder
from gpulog.genn.timeline import Timeline, Track, seconds_per_step
from gpulog.logger.layout import Rows
from gpulog.logger.logger import Logger, recorder_of
from gpulog.logger.settings import plan_array, plan_spikes
from gpulog.logger.spikes import SpikeAppender
from gpulog.logger.variables import check_options, check_variables, extend_together, spike_options

_ABOUT_COLUMNS = ("ids", "coords", "select", "reduce", "chunkshape")
_BY_VARIABLE = ("units", "tolerance")
# Ctrl-C and the alarm of `on_nonfinite` may come between two arrays, and must tear no step.
_INTERRUPTIONS = (KeyboardInterrupt, FloatingPointError, RuntimeWarning)

Taker = Callable[[Any, int], None]  # logs the last step, given the runtime and its `timestep`


def _names_by_group(variables: Any) -> dict[Any, list[str]]:
    if not isinstance(variables, Mapping):
        raise TypeError(
            'variables must be a dict of groups and names, such as {neurons: ["V", "spikes"]}, '
            f"not a {type(variables).__name__}"
        )
    if not variables:
        raise ValueError("variables names nothing to record")
    found = {}
    for group, names in variables.items():
        is_one = isinstance(names, str) or not isinstance(names, Iterable)
        found[group] = [names] if is_one else list(names)
        check_variables(f"the list for {getattr(group, 'name', group)}", found[group])
    return found


def _refuse_same_paths(sources: list[Source]) -> None:
    (path, count), *_ = Counter(source.path for source in sources).most_common(1)
    if count > 1:
        raise ValueError(f"{path} would hold two variables, whose groups have the same name")


def _variable_of(source: Source) -> str:
    return source.path.rpartition("/")[2]


def _check_by_variable(options: dict[str, Any], sources: list[Source]) -> None:
    traces = dict.fromkeys(_variable_of(source) for source in sources if not source.is_spikes)
    for option in _BY_VARIABLE:
        for name in given if isinstance(given := options.get(option), Mapping) else ():
            if name not in traces:
                raise ValueError(f"{option}: {unknown('recorded variable', name, traces)}")


def _options_for(source: Source, given: dict[str, Any]) -> dict[str, Any]:
    options = given | {"stamp": "start", "batch": source.batch}
    if source.is_spikes:
        return spike_options(options)
    for option in _BY_VARIABLE:
        if isinstance(by_name := options.get(option), Mapping):
            options[option] = by_name.get(_variable_of(source), "" if option == "units" else None)
    if source.is_shared:
        return {key: value for key, value in options.items() if key not in _ABOUT_COLUMNS}
    coords = options.get("coords") or {}
    if source.coords and options.get("reduce") is None and isinstance(coords, Mapping):
        options["coords"] = {**source.coords, **coords}
    if source.places is not None:
        options["padded"] = source.slots.shape[-1], source.places
    return options


def _last_step(track: Track, runtime: Any) -> Rows:
    """As rows of one step. A trial may have labels for only the first members of a batch."""
    slot, members = slot_finder(track.source)(runtime, runtime.timestep), track.array.members
    rows = track.source.slots[slot : slot + 1]
    if not members:
        return rows
    if isinstance(rows, DeviceArray):
        return replace(rows, shape=(1, min(members, rows.shape[1]), rows.shape[2]))
    return rows[:, :members]


def _slot_taker(track: Track) -> Taker:
    """For a source whose address changes from step to step, which a probe cannot follow."""
    array, slots, find_slot = track.array, track.source.slots, slot_finder(track.source)
    form = array.form_of_bits(slots) if isinstance(array, SpikeAppender) else array.form_of(slots)
    take, first, stride = array.take, address_of(slots), slots.strides[0]
    owner = slots.owner if isinstance(slots, DeviceArray) else None

    def take_slot(runtime: Any, timestep: int) -> None:
        take(form, first + stride * find_slot(runtime, timestep), 1, stride, owner, None, 1, None)

    return take_slot


class Monitor:
    """Records `variables` of a loaded GeNN `model` to `log`, on the CPU or on CUDA.

    `variables` maps neuron populations, synapse populations and current sources to the names of
    their variables, of which "spikes" is one. Each is stored at group.name/variable, from the
    model's present time on. `array_options` are those of `Logger.create_array`, and `units` and
    `tolerance` may be dicts by variable.

        monitor = gpulog.genn.Monitor(model, log, {neurons: ["V", "spikes"], synapses: ["g"]})
    """

    def __init__(
        self,
        model: Any,
        log: Logger,
        variables: Mapping[Any, str | Sequence[str]],
        **array_options: Any,
    ) -> None:
        self._model, self._log, self._recorder = model, log, recorder_of(log)
        runtime, self._names = loaded_runtime_of(model), _names_by_group(variables)
        check_options("Monitor", array_options, own=["dt", "t0", "stamp", "ahead", "batch"])
        sources = self._find_sources()
        _refuse_same_paths(sources)
        _check_by_variable(array_options, sources)
        self._recorder.connection.check(sources[0].path)
        array_options["dt"] = seconds_per_step(model)
        options = {source: _options_for(source, array_options) for source in sources}
        for source in sources:
            self._check(source, options[source])
        self._timeline = Timeline.of(self._recorder, model, [source.path for source in sources])
        self._tracks = [self._create(source, options[source]) for source in sources]
        self._timeline.tracks.update(self._tracks)
        self._is_narrowed = array_options.get("store_as") is not None
        self._stretch = -1  # that of the timeline in which a sample needs no care
        self._bind(runtime)

    def __repr__(self) -> str:
        names = listed(track.array.name for track in self._tracks)
        return printable(f"<gpulog monitor of {self._model.name}: {names}>")

    def _find_sources(self) -> list[Source]:
        found = (find_sources(self._model, group, names) for group, names in self._names.items())
        return [source for sources in found for source in sources]

    def _check(self, source: Source, options: dict[str, Any]) -> None:
        """So that a mistake in one array leaves none made."""
        recorder, path = self._recorder, source.path
        if not (stored := recorder.registry.resumable(path)):
            recorder.registry.require_free(path)
        if source.is_spikes:
            plan_spikes(path, source.size, **options)
        else:
            compression = recorder.compression or (stored.spec.compression if stored else None)
            plan_array(path, source.size, source.slots.dtype, compression, **options)

    def _create(self, source: Source, options: dict[str, Any]) -> Track:
        recorder, path, timeline = self._recorder, source.path, self._timeline
        is_stored = bool(recorder.registry.resumable(path))
        options = options | {"t0": None if is_stored else timeline.position * timeline.dt}
        if source.is_spikes:
            array: Any = recorder.create_spikes(path, source.size, **options)
        else:
            array = recorder.create_array(path, source.size, source.slots.dtype, **options)
        if not is_stored:
            recorder.timekeeper.set_origin(array, timeline.origin(array.clock.t0))
        return Track(array, source)

    def _bind(self, runtime: Any) -> None:
        """Compiles and allocates all that a sample needs."""
        fixed, takers = {}, []
        for track in self._tracks:
            slots = track.source.slots
            if track.source.is_spikes or len(slots) > 1 or track.array.members:
                takers.append(_slot_taker(track))
            else:
                fixed[track.array.name] = slots.reshape(slots.shape[1:])
        self._sample_fixed = self._recorder.probe(fixed).sample if fixed else None
        # Only a probe looks at all its rows before it logs one, and `store_as` may refuse a row.
        traces = sum(not track.source.is_spikes for track in self._tracks)
        self._may_refuse = self._is_narrowed and len(fixed) < traces
        self._takers, self._runtime = takers, weakref.ref(runtime)

    def _is_bound_to(self, runtime: Any) -> bool:
        return runtime is not None and runtime is self._runtime()

    def _bind_again(self, runtime: Any) -> None:
        """After `unload` and `load`, which give the model other memory."""
        sources = self._find_sources()
        for track, source in zip(self._tracks, sources, strict=True):
            if not source.has_columns_of(track.source):
                raise ValueError(
                    f"{source.path} has other synapses since the model was loaded again; set "
                    "model.seed, or record to another file"
                )
        for track, source in zip(self._tracks, sources, strict=True):
            track.source = source
        self._bind(runtime)

    def sample(self) -> None:
        """Logs the model's last step. It waits for neither the GPU nor the disk.

        Steps without a sample are a gap, and a second sample of one step is refused.

            model.step_time()
            monitor.sample()
        """
        runtime, timeline = runtime_of(self._model), self._timeline
        if not self._is_bound_to(runtime) or self._stretch != timeline.stretch:
            return self._sample_with_care()
        timestep = runtime.timestep
        if timestep < timeline.timestep:
            return self._sample_with_care()
        before = timeline.offset + timestep - 1
        for track in self._tracks:
            if track.first + track.array.steps != before:
                return self._sample_with_care()
        timeline.timestep = timestep
        self._log_step(runtime, timestep, before)

    def _log_step(self, runtime: Any, timestep: int, before: int, is_plain: bool = True) -> None:
        try:
            if not is_plain:
                return self._log_one_by_one(self._lacking(before), runtime)
            if self._sample_fixed:
                self._sample_fixed()
            for take in self._takers:
                take(runtime, timestep)
        except _INTERRUPTIONS:
            if len(lacking := self._lacking(before)) < len(self._tracks):
                self._log_one_by_one(lacking, runtime)
            raise
        self._tracks[0].array.report_news()

    def _lacking(self, before: int) -> list[Track]:
        """Those without the step that begins at this position."""
        return [track for track in self._tracks if track.position <= before]

    def _log_one_by_one(self, tracks: list[Track], runtime: Any) -> None:
        steps = {track.array: _last_step(track, runtime) for track in tracks}
        spikes = [array for array in steps if isinstance(array, SpikeAppender)]
        extend_together({array: rows for array, rows in steps.items() if array not in spikes})
        for array in spikes:
            array.extend_bits(steps[array], None)

    def _sample_with_care(self) -> None:
        """The first sample, and each one after a gap, a reset, a trial's edge or an error."""
        runtime, timeline = loaded_runtime_of(self._model), self._timeline
        self._recorder.connection.check(self._tracks[0].array.name)
        if not self._is_bound_to(runtime):
            self._bind_again(runtime)
        self._require_a_step(runtime)
        timeline.follow(runtime)
        if not (lacking := self._lacking(before := timeline.position - 1)):
            raise self._no_new_step()
        for track in lacking:
            timeline.skip(track, before)
        has_members = any(track.array.members for track in self._tracks)
        is_plain = not (has_members or self._may_refuse) and lacking == self._tracks
        self._stretch = timeline.stretch if is_plain else -1
        self._log_step(runtime, runtime.timestep, before, is_plain)

    def _require_a_step(self, runtime: Any) -> None:
        timeline = self._timeline
        if not runtime.timestep:
            raise self._no_new_step()
        if timeline.is_turned_back(runtime) and not self._recorder.trials.is_open:
            raise ValueError(
                f"{self._tracks[0].array.name} goes on after timestep {timeline.timestep}, but the "
                f"model has gone back to {timeline.least_timestep(runtime)}; after a reset, put "
                "the steps in `with log.trial():`, across which time runs on, and to continue a "
                f"file, set model.timestep = {timeline.timestep} first"
            )

    def _no_new_step(self) -> RuntimeError:
        return RuntimeError(
            f"{self._tracks[0].array.name}: there is no new step to sample at timestep "
            f"{self._model.timestep}; call sample() once after each step_time()"
        )
