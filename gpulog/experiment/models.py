"""The models that experiments and circuits can name."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gpulog.errors import unknown
from gpulog.experiment.inputs.values import find_file, mapping
from gpulog.models import BUILT_IN, model_of
from gpulog.neurons.header import Header, read_header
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


def parse_model(given: Any, folder: Path, trusted: Sequence[Header] | None) -> Model:
    """A header is code, so a recording's must be among those `trusted`, which the user named.

    For an experiment file, that is None.
    """
    if not isinstance(given, dict):
        if not str(given).lower().endswith(_HEADERS):
            return model_named(given)
        given = {"header": given}
    given = mapping("model", given, ("header", "sha256"))
    path = find_file(folder, given.get("header", ""))
    if trusted is not None:
        return model_of(_named_by_user(path, given.get("sha256"), trusted))
    if path.suffix.lower() not in _HEADERS:
        raise ValueError("model: header must be the path of a file whose name ends in .h")
    if not path.is_file():
        raise ValueError(f"the header {path} does not exist")
    header = read_header(path)
    if given.get("sha256", header.sha256) != header.sha256:
        raise ValueError(f"the header {path} has changed since this experiment was stored")
    return model_of(header)


def _named_by_user(path: Path, sha256: str | None, trusted: Sequence[Header]) -> Header:
    """The very one that the recording was made with, wherever it is now."""
    if sha256 is None:
        raise ValueError(f"the recording names the header {path}, but not its hash")
    for header in trusted:
        if header.sha256 == sha256:
            return header
    if any(header.path.name == path.name for header in trusted):
        raise ValueError(
            f"the header {path.name} has changed since this experiment was stored: "
            "give --model the one that it was run with"
        )
    raise ValueError(
        f"it was run with the header {path}, and a header is code: "
        "if you trust it, name it, unchanged, with --model"
    )


def resolved_model(model: Model) -> Any:
    if model.header is None:
        return model.name
    return {"header": str(model.header.path.resolve()), "sha256": model.header.sha256}
