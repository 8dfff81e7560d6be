"""The models that experiments and circuits can name."""

from typing import Any

from gpulog.errors import unknown
from gpulog.neurons.hodgkin_huxley import HodgkinHuxley
from gpulog.neurons.olfactory_receptor import OlfactoryReceptor
from gpulog.neurons.population import Population

MODELS: dict[str, type[Population]] = {
    model.__name__: model for model in (HodgkinHuxley, OlfactoryReceptor)
}


def model_named(given: Any) -> type[Population]:
    """Ignores case and separators, so Neurokernel's Olfactory_receptor is found too."""
    plain = "".join(filter(str.isalnum, str(given))).lower()
    for name, model in MODELS.items():
        if name.lower() == plain:
            return model
    raise ValueError(unknown("model", given, MODELS))
