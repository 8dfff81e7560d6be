"""Which of its many values a cell of a trace's heat map shows."""

import numpy as np

from gpulog.reading.thinning import finite_means


def _median(values: np.ndarray, axis: int | None = None) -> np.ndarray:
    return np.ma.filled(np.ma.median(np.ma.masked_invalid(values), axis, keepdims=True), 0)


def usual_values(sample: np.ndarray, neurons: np.ndarray) -> np.ndarray:
    """For each run of the sample's rows that begins at one of `neurons`."""
    own = _median(finite_means(sample.T, neurons).T, axis=1)
    return 0.9 * own + 0.1 * _median(own)  # of two steady neurons, the odd one out lies farther


def points_down(low: np.ndarray, high: np.ndarray, sample: np.ndarray) -> bool:
    """Whether a trace strays farther below its usual values than above them."""
    usual = usual_values(sample, np.arange(len(sample)))
    return bool(np.fmax.reduce(usual - low, None) > np.fmax.reduce(high - usual, None))


def peaks(low: np.ndarray, high: np.ndarray, usual: np.ndarray, is_down: bool) -> np.ndarray:
    """The maxima, but for dips that stand out; the reverse for a trace that points down.

    To take whichever lies farther from the usual would draw false edges through smooth traces.
    """
    if is_down:
        return -peaks(-high, -low, -usual, False)
    floor = np.maximum(_median(low, axis=1), _median(low)) - 2 * _median(high - low)
    return np.where((low < floor) & (usual - low > high - usual), low, high)
