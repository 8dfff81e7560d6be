"""The built-in models, and users' own."""

import os
from pathlib import Path

from gpulog.neurons.declarations import declared_model
from gpulog.neurons.header import Header, read_header
from gpulog.neurons.model import Model
from gpulog.neurons.population import Population
from gpulog.neurons.self_check import mistake_in

SOMA, RECEPTOR = map(declared_model, ("HodgkinHuxley", "OlfactoryReceptor"))
BUILT_IN = {model.name: model for model in (SOMA, RECEPTOR)}

_ABOUT = """{summary} The input is in {model.input.unit}.

There are `size` neurons, labelled by `ids`, and a step is `dt` seconds. `device` is "auto",
"cpu", "cuda" or "cuda:N", and `dtype` is "float64" or "float32". `seed` fixes the noise and the
random parameters. `values` are parameters and starting states, each a scalar or one for each
neuron: {names}.

    cells = {model.name}(100, 1e-4, seed=1)
    cells.run(10_000, 10.0)
    print(cells["{model.voltage}"])
"""


def _about(summary: str, model: Model) -> str:
    return _ABOUT.format(summary=summary, model=model, names=", ".join(model.settable))


class HodgkinHuxley(Population):
    __doc__ = _about("Hodgkin-Huxley somas, at rest at 0 mV, driven by a current.", SOMA)
    _model = SOMA


class OlfactoryReceptor(Population):
    __doc__ = _about("Olfactory receptor neurons, driven by an odour's concentration.", RECEPTOR)
    _model = RECEPTOR


def model_of(header: Header) -> Model:
    line, name = header.model_line()
    model = declared_model(name, header)
    if problem := mistake_in(model):
        raise header.mistake(line, problem)
    return model


def load_model(path: str | os.PathLike[str]) -> type[Population]:
    """Compiles the model in the header at `path`, and returns a class like `HodgkinHuxley`.

    A header is C++ that runs in this process, so load only those that you trust. A mistake in it
    raises a ValueError that gives its line.

        Izhikevich = gpulog.load_model("izhikevich.h")
        cells = Izhikevich(100, 1e-4, d=2.0)
    """
    model = model_of(read_header(Path(path)))
    about = _about(f"Neurons of the model in {path}.", model)
    return type(model.name, (Population,), {"_model": model, "__doc__": about})
