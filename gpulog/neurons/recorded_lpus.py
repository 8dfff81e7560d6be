"""The LPUs as which a population is recorded, which must hear of each value that is set."""

import contextlib
from collections.abc import Iterator, Mapping

import numpy as np

from gpulog.logger.recorder import Recorder
from gpulog.neurons.changes import Changes
from gpulog.neurons.claims import claims_in
from gpulog.neurons.model import Field
from gpulog.neurons.parameters import follow_parameters, write_parameters
from gpulog.neurons.state import State


class RecordedLpus:
    """`fields` are the parameters to store."""

    def __init__(self, state: State, fields: list[Field], ids: np.ndarray | None) -> None:
        self._state, self._fields, self._ids = state, fields, ids
        self._noises = [field.name for field in state.model.parameters if field.is_noise]
        self._changes: dict[tuple[Recorder, str], Changes] = {}
        self._owner = object()  # of its claims
        self._own_lpus: set[tuple[str, str]] = set()  # by their file's identity, also closed ones
        self.is_restored = False
        self.may_have_changes = False

    def drop_closed(self) -> bool:
        """True if any LPU is left."""
        for log, lpu in list(self._changes):
            if log.connection.refusal:
                del self._changes[log, lpu]
        return bool(self._changes)

    def goes_on(self, log: Recorder, lpu: str) -> bool:
        """Whether the population may be taken for the one that wrote this LPU."""
        return self.is_restored or (log.catalog.identity, lpu) in self._own_lpus

    @contextlib.contextmanager
    def adding(self, log: Recorder, lpu: str) -> Iterator[None]:
        """Goes around the making of its arrays, so that a refusal leaves nothing behind."""
        self.drop_closed()
        if (log, lpu) in self._changes:
            yield
            return
        state, claims = self._state, claims_in(log)
        log.connection.check(lpu)
        claims.require_name(lpu)
        with state.engine.on():
            if is_noisy := any(state.read(name).any() for name in self._noises):
                claims.require_noise(self._owner, lpu, state.noise_key)
            changes = follow_parameters(log, lpu, self._fields, state, self.goes_on(log, lpu))
        yield
        with state.engine.on():
            write_parameters(log, lpu, self._fields, state, self._ids)
        log.source_checks.append(state.faults.raise_unreported)
        claims.take_name(lpu)
        if is_noisy:
            claims.take_noise(self._owner, lpu, state.noise_key)
        self._changes[log, lpu] = changes
        self._own_lpus.add((log.catalog.identity, lpu))
        self.may_have_changes = True

    @contextlib.contextmanager
    def setting(self, values: Mapping[str, np.ndarray], noise_key: int) -> Iterator[None]:
        """Goes around an assignment, which it may refuse."""
        self.drop_closed()
        becomes_noisy = any(values[name].any() for name in self._noises if name in values)
        noisy_lpus = list(self._changes) if becomes_noisy else []
        for log, lpu in noisy_lpus:
            claims_in(log).require_noise(self._owner, lpu, noise_key)
        yield
        for log, lpu in noisy_lpus:
            claims_in(log).take_noise(self._owner, lpu, noise_key)
        for changes in self._changes.values():
            changes.note(values, self._state.dtype)
        self.may_have_changes = True

    def store_changes(self) -> None:
        self.drop_closed()
        for changes in self._changes.values():
            changes.store(self._state.now)
        self.may_have_changes = False
