"""Groups the trials of a raster by the value of a label."""

import json
import math
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D

from gpulog.plotting.frame import literal, with_margin
from gpulog.plotting.series import Groups, TrialRaster
from gpulog.reading.reader import FileReader
from gpulog.reading.trial_places import require_label

_MOST_GROUPS = 40
_LONGEST_NAME = 30
_NUMBER, _TEXT, _OTHER, _MISSING = range(4)  # in the order of their rows


def _key(value: Any) -> tuple[int, Any]:
    if value is None:
        return _MISSING, "(none)"
    if isinstance(value, str):
        return _TEXT, value
    is_number = type(value) is int or (type(value) is float and not math.isnan(value))
    return (_NUMBER, value) if is_number else (_OTHER, json.dumps(value, sort_keys=True))


def _names(keys: list[tuple[int, Any]]) -> list[str]:
    """Short, unless that would make two the same."""
    whole = [str(value) for _, value in keys]
    short = [f"{value:.6g}" if type(value) is float else str(value) for _, value in keys]
    short = [name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}..." for name in short]
    return list(map(literal, short if len(set(short)) == len(short) else whole))


def _colours(kinds: np.ndarray) -> np.ndarray:
    """Those of numbers run from dark to light."""
    count = int((kinds != _MISSING).sum())
    if (kinds[:count] == _NUMBER).all():
        colours = colormaps["viridis"](np.linspace(0, 0.85, count))
    elif count <= 10:
        colours = colormaps["tab10"](np.arange(count))
    else:
        colours = colormaps["turbo"](np.linspace(0, 1, count)) * [0.8, 0.8, 0.8, 1]  # none is pale
    return np.vstack([colours, to_rgba("grey")])[: len(kinds)]


def _groups_of(reader: FileReader, raster: TrialRaster, label: str, member: int) -> Groups:
    """A trial in which the raster's member is absent has no row."""
    stored, places = reader.trials(), dict[tuple[int, Any], list[int]]()
    for place, trial in enumerate(stored[number] for number in raster.numbers):
        if raster.spikes.member is None or member < (trial.members or math.inf):
            places.setdefault(_key(trial.labels_of(member).get(label)), []).append(place)
    if not places:
        raise ValueError(f"member {member} of {raster.name} is absent from every trial shown")
    if len(keys := sorted(places)) > _MOST_GROUPS:
        raise ValueError(
            f"the label {label!r} has {len(keys)} values, and a plot shows {_MOST_GROUPS} at most: "
            "show fewer trials with start and stop, or group them yourself with per_trial"
        )
    edges = np.cumsum([0, *(len(places[key]) for key in keys)])
    order = np.concatenate([places[key] for key in keys])
    return Groups(label, _names(keys), _colours(np.array([key[0] for key in keys])), edges, order)


def grouped(
    reader: FileReader, owner: str, rasters: list[TrialRaster], label: str, member: int
) -> list[TrialRaster]:
    require_label(reader, label)
    if not rasters:
        raise ValueError(
            f"{owner} has nothing to group by {label!r}: that takes spikes in two whole trials"
        )
    return [replace(one, groups=_groups_of(reader, one, label, member)) for one in rasters]


def label_groups(axes: Any, groups: Groups) -> None:
    edges = groups.edges - 0.5
    axes.set_ylabel(f"trials by {literal(groups.label)}")
    middles, named = (edges[:-1] + edges[1:]) / 2, [0]
    room = groups.edges[-1] / np.clip(2 * len(middles), 10, 20)  # that a name takes
    for group, middle in enumerate(middles):
        if middle - middles[named[-1]] >= room:
            named.append(group)
    axes.set_yticks(middles[named], [groups.names[group] for group in named])
    axes.set_ylim(with_margin(axes, edges[0], edges[-1], axes.bbox.height))
    for edge in edges[1:-1]:
        axes.axhline(edge, color="grey", linewidth=0.6, zorder=0.5)


def add_group_legend(axes: Any, groups: Groups, shown: list[int]) -> None:
    """From the top down, as the raster has them."""
    axes.legend(
        [Line2D([], [], color=groups.colours[group]) for group in reversed(shown)],
        [groups.names[group] for group in reversed(shown)],
        title=literal(groups.label),
        ncols=1 + (len(shown) > 20),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        fontsize="x-small",
        title_fontsize="small",
        frameon=False,
    )
