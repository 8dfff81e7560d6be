"""The models that experiments and circuits can name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpulog.errors import unknown
from gpulog.experiment.inputs.values import find_file, mapping
from gpulog.models import BUILT_IN, model_of
from gpulog.neurons.header import read_header
from gpulog.neurons.model import Model

_HEADERS = (".h", ".hh", ".hpp", ".cuh")


def _plain(name: Any) -> str:
    return "".join(filter(str.isalnum, str(name))).lower()


def model_named(given: Any, models: Mapping[str, Model] = BUILT_IN) -> Model:
    """Ignores case and separators, so Neurokernel's Olfactory_receptor is found too."""
    for name, model in models.items():
        if _plain(name) == _plain(given):
            return model
    raise ValueError(f"{unknown('model', given, models)} (a header's name ends in .h)")


def parse_model(given: Any, folder: Path, is_recorded: bool) -> Model:
    """A recording can only point to a header, which must be the very one that it was made with."""
    if not isinstance(given, dict):
        if not str(given).lower().endswith(_HEADERS):
            return model_named(given)
        given = {"header": given}
    given = mapping("model", given, ("header", "sha256"))
    path = find_file(folder, given.get("header", ""))
    if path.suffix.lower() not in _HEADERS:
        raise ValueError("model: header must be the path of a file whose name ends in .h")
    if is_recorded and "sha256" not in given:
        raise ValueError(f"the recording names the header {path}, but not its hash")
    if not path.is_file():
        record = (
            "; the source in a recording is only a record, and is never compiled, "
            "so put the header back there, or name its new place in the experiment file"
        )
        raise ValueError(f"the header {path} does not exist{record * is_recorded}")
    header = read_header(path)
    if given.get("sha256", header.sha256) != header.sha256:
        raise ValueError(f"the header {path} has changed since this experiment was stored")
    return model_of(header)


def resolved_model(model: Model) -> Any:
    if model.header is None:
        return model.name
    return {"header": str(model.header.path.resolve()), "sha256": model.header.sha256}
