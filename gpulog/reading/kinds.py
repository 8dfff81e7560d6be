"""Which view reads each kind of array."""

from gpulog.format.kinds import GroupSpec, RaggedSpec, SpikeSpec
from gpulog.format.spec import Spec
from gpulog.reading.reader import FileReader
from gpulog.reading.spikes import SpikeView
from gpulog.reading.views import ArrayView, RaggedView, View

_VIEWS: dict[type[Spec], type[View]] = {
    GroupSpec: View,
    RaggedSpec: RaggedView,
    SpikeSpec: SpikeView,
}


def view_of(reader: FileReader, name: str) -> View:
    """A view of the whole array. A group gets a bare `View`, and an unknown name a KeyError."""
    stored = reader.find(name := reader.require(name))
    return _VIEWS.get(type(stored.spec) if stored else GroupSpec, ArrayView)(reader, name)
