"""A batch axis on rows of the host and of a GPU, and the other dtypes and units of frameworks."""

import numpy as np
import pytest
from backends import Exported
from standin.libraries import capturing
from support import DT, copy_as_crashed, counts_of, logger, ramp, read, read_stock

import gpulog

equal = np.testing.assert_array_equal
IDS, CHOSEN, WEIGHTS = list("abcdefg"), [5, 0, 3], np.array([2.0, -1, 4])
SELECT = {"ids": IDS, "select": ["f", "a", "d"]}
# Each option, and what NumPy makes of (steps, members, columns, ...) with it.
OPTIONS = {
    "plain": ({}, lambda x: x),
    "select": (SELECT, lambda x: x[:, :, CHOSEN]),
    "mean": ({"reduce": "mean"}, lambda x: x.mean(axis=2, keepdims=True, dtype=float)),
    "weights": (
        SELECT | {"reduce": WEIGHTS, "store_as": "float32"},
        lambda x: np.einsum("tbn...,n->tb...", x[:, :, CHOSEN], WEIGHTS)[:, :, None],
    ),
    "window": ({"every": 2, "start": 2 * DT, "stop": 8 * DT}, lambda x: x[3:8:2]),
    "store_as": ({"store_as": "float16"}, lambda x: x.astype("float16")),
    "chunkshape": ({"chunkshape": (4, 2, 3)}, lambda x: x),
}


@pytest.mark.parametrize("way", ["append", "extend", "strided", "probe"])
@pytest.mark.parametrize("shape", [(3, 7), (1, 7), (2, 7, 3)], ids=str)
def test_every_option_acts_within_each_member(backend, path, way, shape):
    rows = ramp(10, *shape, dtype="float32")
    with logger(path) as log:
        for name, (options, _) in OPTIONS.items():
            if name == "chunkshape":
                options = {name: options[name] + shape[2:]}
            log.create_array(name, shape[1:], "float32", batch=shape[0], **options)
        if way == "probe":
            source = backend.array(rows[0])
            probe, given = log.probe(dict.fromkeys(OPTIONS, source)), list(map(backend.array, rows))
            for row in given:
                backend.assign(source, row)
                probe.sample()
        for name in OPTIONS if way != "probe" else ():
            if way == "extend":
                log[name].extend(backend.array(rows))
            for row in rows if way != "extend" else ():
                log[name].append(backend.strided(row) if way == "strided" else backend.array(row))
    for name, (_, expected) in OPTIONS.items():
        equal(read_stock(path, name), expected(rows), name, strict=name != "weights")
        equal(read(path, name), expected(rows), name)


def test_wide_batches_and_batches_of_scalars(backend, path):
    rows = np.random.default_rng(0).integers(0, 3, (4, 5, 3001)).astype("int16")
    with logger(path) as log:
        log.create_array("sum", 3001, "int16", batch=5, reduce="sum").extend(backend.array(rows))
        log.create_spikes("spikes", 3001, batch=5).extend(backend.array(rows))
        log.create_array("loss", (), "int16", batch=5).extend(backend.strided(rows[..., 0]))
    with gpulog.open(path) as recording:
        equal(recording["sum"], rows.sum(axis=2, keepdims=True))
        equal(counts_of(recording["spikes"]), rows)
        equal(recording["loss"].sel(batch=4), rows[:, 4, 0])
        assert len(recording["loss"].ids) == 0


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "float64"])
def test_events_are_ordered_by_time_member_and_column(backend, path, dtype):
    counts = np.random.default_rng(1).integers(0, 3, (9, 4, 7)).astype(dtype)
    with logger(path) as log:
        everyone = log.create_spikes("all", 7, batch=4)
        some = log.create_spikes("some", 7, batch=4, start=2 * DT, **SELECT)
        for row in counts:
            everyone.append(backend.strided(row))
        some.extend(backend.array(counts))
    late = counts[:, :, CHOSEN] * (np.arange(9) >= 2)[:, None, None]
    for name, kept in {"all": counts, "some": late}.items():
        steps, members, columns = np.repeat(np.nonzero(kept), kept[kept > 0].astype(int), axis=1)
        events = read_stock(path, name)
        equal([events["step"], events["member"], events["column"]], [steps + 1, members, columns])


def test_a_batch_in_a_cuda_graph(cuda, path):
    rows, stream = ramp(2, 3, 7) % 3, cuda.stream()
    given, source = list(map(cuda.array, rows)), cuda.array(rows[0])
    with logger(path) as log:
        log.create_array("mean", 7, batch=3, reduce="mean")
        log.create_spikes("spikes", 7, batch=3, **SELECT)
        probe = log.probe({"mean": source, "spikes": source})
        with capturing(stream) as graph:
            for row in given:
                cuda.assign(source, row, stream)
                probe.sample(stream)
        for number in range(3):
            with log.trial(number=number), probe.replay(stream):
                graph.launch(stream)
    with gpulog.open(path) as recording:
        equal(recording["mean"].sel(trial=2), rows.mean(axis=2, keepdims=True))
        equal(counts_of(recording["spikes"]), np.tile(rows, (3, 1, 1))[:, :, CHOSEN])


@pytest.mark.parametrize("shape", [(2, 7), (7,), (21,), (7, 3), (3,), (1, 3, 7)], ids=str)
def test_a_wrong_batch_is_refused(backend, path, shape):
    with logger(path) as log:
        for array in (log.create_array("V", 7, batch=3), log.create_spikes("s", 7, batch=3)):
            with pytest.raises(ValueError, match=r"\(3, 7\), for a batch of 3, not"):
                array.append(backend.array(np.ones(shape)))
            assert array.steps == 0


@pytest.mark.parametrize("batch", [0, -1, 2.0, True, "2"])
def test_a_batch_is_a_whole_number(path, batch):
    with logger(path) as log:
        for create in (log.create_array, log.create_spikes):
            with pytest.raises(ValueError, match="batch must be a whole number"):
                create("x", 3, batch=batch)


@pytest.mark.parametrize("select", [None, [0]])
@pytest.mark.parametrize(
    ("count", "cause"),
    [(0.5, "not a whole"), (1.5, "not a whole"), (np.nan, "not a whole"), (-1.0, "negative")],
)
def test_a_spike_count_must_be_whole(path, count, cause, select):
    bad = np.array([[1, 0], [-0.0, count]])
    with logger(path) as log:
        spikes = log.create_spikes("s", 2, batch=2, select=select)
        for take, rows in ((spikes.append, bad), (spikes.extend, np.stack([np.eye(2), bad]))):
            with pytest.raises(ValueError, match=f"s: a spike count is {cause}"):
                take(rows)
        spikes.append(np.array([[2, -0.0], [0, 0]]))
    equal(read_stock(path, "s").tolist(), [(1, 0, 0)] * 2)


def test_half_a_spike_on_a_gpu_ends_the_array_before_its_step(cuda, path):
    with logger(path) as log:
        log.create_spikes("s", 2).extend(cuda.array([[1.0, 2], [1, 0.5], [1, 1]]))
        with pytest.raises(gpulog.WriteError, match="s: a spike count is not a whole number"):
            log.flush()
    with gpulog.open(path) as recording:
        equal(counts_of(recording["s"]), [[1, 2]])


def test_bfloat16_is_stored_as_float32(backend, path):
    bits = np.arange(1 << 16, dtype="uint16").reshape(2, -1)
    exact = (bits.astype("uint32") << 16).view("float32")

    def as_torch_exports(values):
        if backend.device == "cpu":
            return values.view("V2")
        return Exported(backend.array(values), typestr="<V2")

    whole = np.array([[0, 1, 2, 256]], "float32")
    small = as_torch_exports((whole.view("uint32") >> 16).astype("uint16"))
    with logger(path) as log:
        log.create_array("x", 1 << 15, "bfloat16").extend(as_torch_exports(bits))
        log.create_array("sum", 4, "bfloat16", reduce="sum", t0=0).extend(small)
        log.create_spikes("s", 4, t0=0).extend(small)
        log.create_ragged("r", "bfloat16", t0=0).append(small)
        log.write("w", small)
        with pytest.raises(TypeError, match="takes dtype bfloat16, not float32"):
            log["sum"].extend(whole)
        with pytest.raises(ValueError, match="store_as cannot be bfloat16"):
            log.create_array("y", 1, store_as="bfloat16")
    with gpulog.open(path) as recording:
        equal(recording["x"][:], exact, strict=True)
        equal(recording["w"][:], whole, strict=True)
        equal(recording["r"][0], whole[0], strict=True)
        equal(recording["sum"], [[259]])
        equal(counts_of(recording["s"]), whole)


class OnlyDlpack:
    """NumPy makes the capsule. For a GPU, its array stands at the device's address."""

    def __init__(self, backend, values):
        self.streams, self._device = [], 2 if backend.device == "cuda" else 1
        self._owner = self._array = backend.array(values)
        if self._device == 2:
            at = {"shape": values.shape, "typestr": values.dtype.str, "version": 3}
            self.__array_interface__ = at | {"data": (self._owner.ptr, False)}
            self._array = np.asarray(self)
            del self.__array_interface__

    def __dlpack_device__(self):
        return self._device, 0

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        return self._array.T.__dlpack__()


def test_an_array_with_only_dlpack(backend, path):
    rows, stream = ramp(3, 4, 2, dtype="int32"), backend.stream()
    given = [OnlyDlpack(backend, row) for row in rows]
    with logger(path) as log:
        array = log.create_array("x", 4, "int32", batch=2)
        for row in given:
            array.append(row, stream)
        log.probe({"x": given[0]}).sample(stream)
        log.write("fixed", given[1])
    equal(read(path, "x"), rows.transpose(0, 2, 1)[[0, 1, 2, 0]])
    equal(read(path, "fixed"), rows[1].T)
    assert given[2].streams == [stream and stream.handle]


def test_a_batch_survives_a_crash_and_goes_on(backend, path, tmp_path):
    rows = ramp(30, 2, 3)

    def create(log, batch=2):
        return log.create_array("V", 3, batch=batch), log.create_spikes("s", 3, batch=batch)

    with logger(path) as log:
        for array in create(log):
            array.extend(backend.array(rows[:20] % 4))
        log.flush()
        crashed = copy_as_crashed(path, tmp_path / "crashed.h5")
    with logger(crashed, mode="a", rewind=10 * DT) as log:
        with pytest.raises(ValueError, match="stored with batch 2, not 3"):
            create(log, 3)
        for array in create(log):
            array.extend(backend.array(rows[10:] % 4))
    with gpulog.open(crashed) as recording:
        equal(recording["V"], rows % 4)
        equal(counts_of(recording["s"]), rows % 4)
