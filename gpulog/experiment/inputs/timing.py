"""Refuses a stimulus file whose times the run's steps cannot follow."""

import numpy as np

from gpulog.experiment.inputs.table import SLACK, Table


def require_start_at_zero(where: str, start: float, dt: float) -> None:
    """`start` is in steps."""
    if abs(start) > SLACK:
        mend = "add a row for 0 s" if start > 0 else "remove the earlier rows"
        raise ValueError(
            f"{where} is at {start * dt:.9g} s, but a stimulus starts at 0 s: "
            f"{mend}, or shift the times"
        )


def _require_order(table: Table, starts: np.ndarray) -> None:
    """A time may be given twice at a step's corner, with the old value and then the new one."""
    for row in np.flatnonzero(starts[1:] <= starts[:-1]):
        before, own, after = table.rows([max(0, row - 1), row, row + 1])
        is_corner = starts[row] == starts[row + 1] and ((own == before) | (own == after)).all()
        if not is_corner:
            raise ValueError(
                f"{table.where(row + 1)}: the times must increase; one may be given twice only "
                "at a step's corner, with the old value and then the new one"
            )
    if starts[0] == starts[-1]:
        raise ValueError(f"{table.where(0)}: the times must increase, so add a later row")


def _least_pulse(table: Table) -> np.ndarray:
    """In a sampled signal, a smaller one may be a flicker of its last digit."""
    blocks = map(table.rows, table.blocks(len(table.values)))
    return np.ptp([end for rows in blocks for end in (rows.min(0), rows.max(0))], axis=0) / 20


def _unrest(table: Table, steps: np.ndarray) -> np.ndarray:
    """The second largest change between the steps around each, since one may be a new level."""
    around = [table.rows(table.rows_at(steps + k)) for k in range(-8, 8)]
    return np.sort(abs(np.diff(around, axis=0)), axis=0)[-2]


def _refuse_lost_pulses(table: Table, starts: np.ndarray, dt: float) -> None:
    """A row that no step takes must lie between the values that the steps around it take.

    The noise and the peaks of a finely sampled signal do not, so there a pulse is only what
    stands out far more than they do.
    """
    next_steps, lengths = np.ceil(starts - SLACK), np.diff(starts)
    skipped = np.flatnonzero((next_steps[1:] == next_steps[:-1]) & (lengths > 0))
    is_sampled = lengths.max() < 1 - SLACK
    least = _least_pulse(table) if is_sampled else 0
    for block in table.blocks(len(skipped), copies=16):
        rows = skipped[block]
        own = table.rows(rows)
        before, after = (table.rows(table.rows_at(next_steps[rows] + k)) for k in (-1, 0))
        height = np.maximum(np.minimum(before, after) - own, own - np.maximum(before, after))
        is_lost = height > least
        if is_sampled and is_lost.any():
            is_lost &= height > 20 * _unrest(table, next_steps[rows])
        for row in rows[is_lost.any(axis=1)][:1]:
            raise ValueError(
                f"{table.where(row)}: the pulse at {starts[row] * dt:.9g} s lies between two "
                f"steps of dt = {dt:g} s, and would be lost: use a smaller dt, or lengthen it"
            )


def check_times(table: Table, dt: float) -> None:
    if table.starts is not None:
        _require_order(table, table.starts)
        require_start_at_zero(table.where(0), table.starts[0], dt)
        _refuse_lost_pulses(table, table.starts, dt)
    elif table.period < 1 - SLACK and len(table.values) > 1:
        _refuse_lost_pulses(table, np.arange(len(table.values)) * table.period, dt)
