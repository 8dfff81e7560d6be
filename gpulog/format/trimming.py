"""Cuts a catalog back: to a time, or to the last step that all parts of a node have."""

import contextlib
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from gpulog.errors import DamageError
from gpulog.format.catalog import Catalog, Node
from gpulog.format.sources import NodeSource
from gpulog.format.trials import TRIALS, whole_trials


def settle(catalog: Catalog, file: BinaryIO) -> None:
    """Drops the events and ragged values of a step whose `append` had not finished."""
    for node in catalog.nodes.values():
        with contextlib.suppress(DamageError):  # reading that node reports it
            node.spec.settle(catalog, file)


def rewind(catalog: Catalog, file: BinaryIO, time: float) -> list[str]:
    """Drops all that lies after `time`. Returns the checkpoints that went with it."""
    timed = [(node, node.spec.clock) for node in catalog.nodes.values() if node.spec.clock]
    for node, clock in timed:
        if (steps := clock.steps_until(time)) < node.steps:
            node.spec.rewind(catalog, steps)
    settle(catalog, file)
    return [node.spec.name for node, _ in timed if node.spec.name not in catalog.nodes]


def cut_trials(catalog: Catalog, file: BinaryIO, time: float | None) -> None:
    """Drops the trials that have lost steps, which later ones must not make up for."""
    if not (node := catalog.nodes.get(TRIALS)):
        return
    text = NodeSource(file, node).rows(0, node.rows)
    trials = whole_trials(text, {name: n.steps for name, n in catalog.nodes.items()}.get)
    while time is not None and trials and not trials[-1].steps and trials[-1].stop > time:
        trials.pop()
    node.rows = node.steps = int(np.r_[0, np.flatnonzero(text == ord("\n")) + 1][len(trials)])


def unpack_last_band(node: Node, file: BinaryIO) -> None:
    """Leaves only whole bands in chunks, with the remaining rows in the tail."""
    spec = node.spec
    height = spec.height
    if spec.full_height and node.rows < spec.full_height:  # its chunks were fitted to its rows
        height = spec.full_height
    bands = node.rows // height
    tail: np.ndarray = NodeSource(file, node).rows(bands * height, node.rows)
    del node.chunks[3 * bands * len(spec.tiles) :]
    node.spec, node.tail = replace(spec, chunk=(height, *spec.chunk[1:])), tail
