"""Stimulus, currents, voltages, spikes and rate on one time axis."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpulog.progress import Progress
from gpulog.reading.arrays import Array
from gpulog.reading.groups import Lpu, choose_lpu
from gpulog.reading.recording import Recording
from gpulog.reading.spikes import Spikes
from gpulog.reading.thinning import extremes, spike_histogram

_TIME_BINS, _NEURON_BINS, _RATE_BINS = 1500, 400, 200
_MOST_LINES, _MOST_TICKS = 10, 30_000


def _literal(text: object) -> str:
    return str(text).replace("$", r"\$")  # matplotlib would take $...$ for mathematics


def _label_neurons(axes: Any, ids: np.ndarray) -> None:
    places = np.unique(np.linspace(0, len(ids) - 1, 6).round().astype(int))
    axes.set_yticks(places, [_literal(label) for label in ids[places]])
    axes.set(ylim=(-0.5, len(ids) - 0.5), ylabel="neuron")


def _heat_map(
    axes: Any, values: np.ndarray, span: Any, ids: np.ndarray, label: str, **style: Any
) -> None:
    extent = (*span, -0.5, len(ids) - 0.5)
    # Averaging pixels, and not skipping them, leaves a trace of every spike at any figure size.
    image = axes.imshow(values.T, extent=extent, origin="lower", aspect="auto", **style)
    axes.figure.colorbar(image, cax=axes.inset_axes([1.01, 0, 0.015, 1]), label=label)
    _label_neurons(axes, ids)


def _draw_trace(axes: Any, name: str, array: Array, progress: Progress) -> None:
    if "reduce" in array._entry.spec.details and array.ids[0] not in name:
        name = f"{array.ids[0]} of {name}"
    label = _literal(name + (f" ({array.units})" if array.units else ""))
    axes.set_ylabel(label)
    if not len(array):
        return
    width = math.prod(array.shape[1:])
    low, high, first, last = extremes(array, _TIME_BINS, _NEURON_BINS, progress)
    if width > _MOST_LINES:
        middle = np.median(finite) if (finite := low[np.isfinite(low)]).size else 0
        farthest = np.where(high - middle >= middle - low, high, low)
        label = label if low.shape == array.shape else f"peak {label}"
        period = array._clock.dt * array._clock.every
        _heat_map(axes, farthest, (first[0] - period, last[-1]), array.ids, label, cmap="magma")
        return
    if len(low) == len(array):
        lines = axes.plot(first, low, linewidth=0.9)
    else:
        times = np.stack([first, last], axis=1).reshape(-1)
        lines = axes.plot(times, np.stack([low, high], axis=1).reshape(-1, width), linewidth=0.7)
    if width > 1 and array.ndim == 2:
        names = [_literal(label) for label in array.ids]
        axes.legend(
            lines,
            names,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            fontsize="x-small",
            frameon=False,
            ncols=1 + (width > 6),
        )


def _draw_spikes(raster: Any, rate: Any, spikes: Spikes, progress: Progress) -> None:
    rate.set_ylabel("mean rate (Hz)")
    first, last = spikes._span
    if last > first and spikes._width:
        counts, edges, sizes = spike_histogram(spikes, _RATE_BINS * 3, _NEURON_BINS, progress)
        if counts.sum() <= _MOST_TICKS:
            columns = spikes.columns
            thickness = 0.6 if spikes._width < 100 else 1
            raster.vlines(spikes.times, columns - 0.4, columns + 0.4, "black", linewidth=thickness)
        else:
            hertz = counts / np.diff(edges)[:, None] / sizes
            _heat_map(
                raster, hertz, edges[[0, -1]], spikes.ids, "spikes (Hz)", cmap="Greys", vmin=0
            )
        # Wider bins where spikes are few, so that the rate is more than noise.
        bins = int(np.clip(counts.sum() // 40, 10, _RATE_BINS))
        starts = np.arange(0, len(counts), -(-len(counts) // bins))
        edges = edges[[*starts, -1]]
        totals = np.add.reduceat(counts.sum(axis=1), starts)
        rate.stairs(totals / np.diff(edges) / spikes._width, edges, baseline=None, color="black")
        rate.set_ylim(0, rate.get_ylim()[1] * 1.05)
    _label_neurons(raster, spikes.ids)


def _is_common(item: Array | Spikes) -> bool:
    """Whether it stands for all neurons: a reduction, or a single value without an id."""
    spec = item._entry.spec
    is_single = math.prod(spec.details.get("given_shape", spec.shape)[:1]) == 1
    return "reduce" in spec.details or (is_single and not item._entry.labels)


def _panels(lpu: Lpu, ids: Any, start: float | None, stop: float | None) -> dict[str, Any]:
    """In the order drawn. An array that has only other neurons than `ids` is left out."""
    traces = {name: array for name, array in lpu.traces.items() if array is not lpu.stimulus}
    items: dict[str, Any] = {} if lpu.stimulus is None else {"stimulus": lpu.stimulus}
    order = sorted(traces, key=lambda name: (not name.startswith("I"), name.startswith("V")))
    items |= {name: traces[name] for name in order} | lpu.spikes
    given = [] if ids is None else [ids] if isinstance(ids, str | int) else ids
    wanted = [str(label) for label in given]
    if not wanted:
        return {name: item.sel(start=start, stop=stop) for name, item in items.items()}
    panels, unseen = {}, set(wanted)
    for name, item in items.items():
        labels = item.ids
        known = {str(label): label for label in labels[np.isin(labels.astype(str), wanted)]}
        unseen -= known.keys()
        if known or _is_common(item):
            own = [known[label] for label in wanted if label in known]
            panels[name] = item.sel(ids=own or None, start=start, stop=stop)
    if unseen:
        raise ValueError(f"{lpu.name or 'the recording'} has no id {min(unseen)}")
    return panels


def draw(lpu: Lpu, ids: Any, start: Any, stop: Any, axes: Any, show: bool = False) -> Any:
    if start is not None and stop is not None and stop <= start:
        raise ValueError(f"stop = {stop} s must lie after start = {start} s")
    panels = _panels(lpu, ids, start, stop)
    count = len(panels) + sum(isinstance(item, Spikes) for item in panels.values())
    if axes is None:
        from matplotlib import pyplot

        size = (10, 0.6 + 1.7 * count)
        _, axes = pyplot.subplots(count, sharex=True, figsize=size, layout="constrained")
    axes = list(np.ravel(axes))
    if len(axes) < count:
        raise ValueError(f"this plot has {count} panels, so it needs as many axes, not {len(axes)}")
    free = iter(axes)
    with Progress("Plotting", len(panels), show) as progress:
        for name, item in panels.items():
            if isinstance(item, Spikes):
                _draw_spikes(next(free), next(free), item, progress)
            else:
                _draw_trace(next(free), name, item, progress)
    spans = [_time_span(item) for item in panels.values()]
    low, high = min(span[0] for span in spans), max(span[1] for span in spans)
    for panel in axes[:count] if high > low else ():
        panel.set_xlim(low, high)
    axes[0].set_title(_literal(lpu.name))
    axes[count - 1].set_xlabel("time (s)")
    return axes[0].figure


def _time_span(item: Array | Spikes) -> tuple[float, float]:
    clock = item._clock
    if isinstance(item, Spikes):
        first, last = item._span
    else:
        first, last = clock.step_of(item._rows.start - 1), clock.step_of(item._rows.stop - 1)
    return (clock.time_of(first), clock.time_of(last)) if last > first else (math.inf, -math.inf)


def plot(
    recording: Recording,
    group: str | None = None,
    *,
    ids: Sequence[int] | Sequence[str] | None = None,
    start: float | None = None,
    stop: float | None = None,
    axes: Any = None,
) -> Any:
    """Draws one LPU, and returns the matplotlib figure.

    `axes` needs one for the stimulus if there is one, one for each trace, and two for spikes.
    """
    if not isinstance(recording, Recording):
        raise TypeError(f"plot takes what gpulog.open returns, not {type(recording).__name__}")
    return draw(choose_lpu(recording, group), ids, start, stop, axes)
