"""`gpulog.open`, and the recording that it returns: a thin face over a FileReader."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from gpulog.errors import DamageError, import_extra, listed, positive_number, printable
from gpulog.reading.arrays import Array, Ragged, Spikes
from gpulog.reading.batches import batches
from gpulog.reading.kinds import view_of
from gpulog.reading.overview import as_html
from gpulog.reading.reader import FileReader
from gpulog.reading.spikes import SpikeView
from gpulog.reading.summary import complaints, summarise
from gpulog.reading.views import ArrayView, RaggedView, View
from gpulog.units import in_seconds


class Group(Mapping[str, Any]):
    """An LPU or a written dict. It maps the names of what lies directly in it.

    Its keys are those names without the group's own.

        V = recording["antenna"]["V"]
    """

    def __init__(self, view: View) -> None:
        self._reader, self._name = view.reader, view.name

    def __getitem__(self, key: str) -> Any:
        return _item(self._reader, self._name + "/" + key)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and f"{self._name}/{key}" in self._reader

    def __iter__(self) -> Iterator[str]:
        members = self._reader.members(self._name)
        return (name.rpartition("/")[2] for name in members)

    def __len__(self) -> int:
        return len(self._reader.members(self._name))

    def __repr__(self) -> str:
        about = "closed" if self._reader.is_closed else listed(self)
        return printable(f"<gpulog group {self._name}: {about}>")


_FACES: dict[type[View], Any] = {
    ArrayView: Array,
    RaggedView: Ragged,
    SpikeView: Spikes,
    View: Group,
}


def _item(reader: FileReader, name: str) -> Any:
    view = view_of(reader, name)
    if (stored := reader.find(view.name)) and stored.damage:
        raise DamageError(stored.damage)
    return _FACES[type(view)](view)


class Recording:
    """A file's arrays by name, as they were when it was opened or last refreshed.

    `recording["antenna/V"]` is a lazy array, and `recording["antenna"]` is a mapping of what lies
    in that group. Iteration gives the full name of every array. A recording and its arrays can be
    pickled, and the copies open the file again.

        with gpulog.open("antenna.h5") as recording:
            print(list(recording), recording["antenna/V"][-1])
    """

    def __init__(self, path: Path, dt: float | None = None) -> None:
        self._reader = FileReader(path, dt)

    @property
    def dt(self) -> float | None:
        """The step in seconds. It is None if the file stores none and `open` was given none."""
        return self._reader.snapshot.dt

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes of the whole recording."""
        return self._reader.snapshot.attrs

    @property
    def provenance(self) -> dict[str, Any]:
        """What made it: versions, the GPU, and the script with its git commit, as far as known."""
        return self._reader.snapshot.provenance

    @property
    def trials(self) -> list[dict[str, Any]]:
        """A dict for each trial, with its labels and its `start` and `stop` in seconds."""
        return self._reader.listed_trials()

    def refresh(self) -> None:
        """Catches up with a writer. Arrays that were already taken from here grow too.

        Nothing else moves a recording on, so its arrays always fit each other.

            recording.refresh()
        """
        self._reader.refresh()

    def close(self) -> None:
        """Closes the file. Its arrays cannot be read afterwards, and closing twice is safe.

        The end of a `with` block does the same.

            recording.close()
        """
        self._reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[str]:
        return iter(self._reader.names())

    def __contains__(self, name: object) -> bool:
        return name in self._reader

    def __getitem__(self, name: str) -> Any:
        return _item(self._reader, name)

    def __repr__(self) -> str:
        about = "closed" if self._reader.is_closed else listed(self) or "empty"
        if not self._reader.is_closed and (count := len(self._reader.trials())):
            about += f"; {count} trials"
        return printable(f"<gpulog recording {self._reader.path}: {about}>")

    def _repr_html_(self) -> str | None:
        return None if self._reader.is_closed else as_html(summarise(self._reader))

    def check(self) -> list[str]:
        """Reads everything, and returns what `gpulog info --check` finds, as a list of sentences.

        They name each damaged chunk, and each array's first NaN or infinity.

            assert not recording.check()
        """
        return complaints(summarise(self._reader, check=True))

    def to_neo(self, group: str | None = None) -> Any:
        """Reads the traces and spikes into a `neo.Block`, with a Segment for each trial.

        `group` names one LPU; by default all are read. Labels, ids and the members of a batch
        become annotations. A gap splits a signal or a train in two.

            trains = recording.to_neo("antenna").segments[0].spiketrains
        """
        from gpulog.reading.neo_block import to_neo

        with self._reader.held():
            return to_neo(self._reader, group)

    def to_pynapple(self, group: str | None = None) -> dict[str, Any]:
        """Reads traces as TsdFrames, spikes as TsGroups and "trials" as an IntervalSet, by name.

        `group` names one LPU. By default all are read, and those of several have their full names.

            data = recording.to_pynapple("antenna")
            counts = data["spikes"].count(ep=data["trials"])
        """
        from gpulog.reading.pynapple_objects import to_pynapple

        with self._reader.held():
            return to_pynapple(self._reader, group)

    def to_xarray(self, group: str | None = None) -> Any:
        """Returns the traces of one LPU, and its spikes as counts, in a lazy `xarray.Dataset`.

        `group` names the LPU, and may be left out if the recording has only one.

            mean = recording.to_xarray("antenna").V.mean("neuron")
        """
        xarray = import_extra("xarray", "xarray")
        from gpulog.reading.xarray_backend import GpulogBackend

        path, dt = self._reader.path, self._reader.given_dt
        return xarray.open_dataset(path, engine=GpulogBackend, group=group, dt=dt)

    def batches(
        self,
        names: Sequence[str],
        length: int,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
    ) -> Iterator[dict[str, np.ndarray]]:
        """Yields dicts that hold an array of shape (batch_size, length, *row) for each of `names`.

        The windows of `length` rows are cut from the times that all those arrays share, and spikes
        come as counts. No window crosses a gap or a trial's edge. The last batch may be smaller.
        With `shuffle`, the windows come in a random order, which `seed` fixes. `batch_size` windows
        make a batch.

            for batch in recording.batches(["antenna/I", "antenna/V"], 200, 32, shuffle=True):
                train(batch["antenna/I"], batch["antenna/V"])
        """
        return batches(self._reader, names, length, batch_size, shuffle, seed)


def reader_of(recording: Recording) -> FileReader:
    """The reader behind a recording, for gpulog's other packages."""
    return recording._reader  # noqa: SLF001


def open(path: str | os.PathLike[str], *, dt: float | None = None) -> Recording:
    """Opens a closed, live or crashed recording, or a SONATA, NWB, Neurodriver or HDF5 file.

    `path` is the file, and `dt` is the step in seconds, for a file that stores none. Use the result
    in a `with` block, or call its `close`.

        with gpulog.open("antenna.h5") as recording:
            last = recording["antenna/V"][-1]
    """
    dt = None if dt is None else positive_number("dt", in_seconds("dt", dt))
    return Recording(Path(path).resolve(), dt)
