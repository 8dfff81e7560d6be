"""What the populations of one logger must not share: an LPU's name, and their noise."""

import weakref

from gpulog.logger.recorder import Recorder


class Claims:
    """An `owner` stands for a population, without keeping its memory alive."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._noises: dict[int, tuple[object, str]] = {}  # by key: the owner and its LPU

    def require_name(self, lpu: str) -> None:
        if lpu in self._names:
            raise ValueError(
                f"another population is recorded as {lpu!r} in this logger: "
                "give each a name of its own"
            )

    def take_name(self, lpu: str) -> None:
        self._names.add(lpu)

    def require_noise(self, owner: object, lpu: str, key: int) -> None:
        holder, other = self._noises.get(key, (owner, lpu))
        if holder is not owner:
            raise ValueError(
                f"{lpu!r} would get the same noise as {other!r}, because they have the same seed, "
                "which is 0 by default and comes with a noisy checkpoint: give each population "
                "its own seed, or its own logger if you want the same noise"
            )

    def take_noise(self, owner: object, lpu: str, key: int) -> None:
        self._noises.setdefault(key, (owner, lpu))


_BY_LOGGER: weakref.WeakKeyDictionary[Recorder, Claims] = weakref.WeakKeyDictionary()


def claims_in(log: Recorder) -> Claims:
    return _BY_LOGGER.setdefault(log, Claims())
