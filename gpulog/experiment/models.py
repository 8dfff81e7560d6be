"""The models that experiments and circuits can name."""

from typing import Any

from gpulog.errors import unknown
from gpulog.neurons.hodgkin_huxley import SOMA
from gpulog.neurons.model import Model
from gpulog.neurons.olfactory_receptor import RECEPTOR

MODELS = {model.name: model for model in (SOMA, RECEPTOR)}


def model_named(given: Any) -> Model:
    """Ignores case and separators, so Neurokernel's Olfactory_receptor is found too."""
    plain = "".join(filter(str.isalnum, str(given))).lower()
    for name, model in MODELS.items():
        if name.lower() == plain:
            return model
    raise ValueError(unknown("model", given, MODELS))
