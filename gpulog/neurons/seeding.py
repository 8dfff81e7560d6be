"""What is random depends on the seed, the LPU's name and a neuron's index, and on nothing else."""

from dataclasses import dataclass

import numpy as np

from gpulog.neurons.model import Model

_NOISE, _FIELD = 256, 257  # no byte of a name has these values


@dataclass(frozen=True)
class Seeding:
    seed: int = 0
    lpu: str = ""
    first_neuron: int = 0  # of a rank's share

    def _sequence(self, *purpose: int) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.seed, spawn_key=(*self.lpu.encode(), *purpose))

    def noise_key(self) -> int:
        return int(self._sequence(_NOISE).generate_state(1, np.uint64)[0])

    def random_values(self, model: Model, size: int) -> dict[str, np.ndarray]:
        """For each field whose default is `uniform`."""
        values: dict[str, np.ndarray] = {}
        for field in (field for field in model.settable.values() if field.spread):
            purpose = (_FIELD, *field.name.encode()) if values else ()
            generator = np.random.PCG64(self._sequence(*purpose))
            generator.advance(self.first_neuron)
            # NumPy keeps the raw stream the same in every release, which random() may not be.
            uniform = (generator.random_raw(size) >> np.uint64(11)) * 2.0**-53
            values[field.name] = field.default + field.spread * uniform
        return values
