"""Every stream that an array exports is waited for, and waits in turn for the snapshot."""

import numpy as np
import pytest
from backends import Exported
from standin.libraries import capturing, gpu
from support import DT, logger, ramp, read

import gpulog

equal = np.testing.assert_array_equal
ROWS = ramp(6, 3)


class Producer:
    """Goes through ROWS in place, on a stream of its own that its array exports."""

    def __init__(self):
        self.stream, self._memory = gpu.stream(), gpu.array(np.zeros(3))
        self._rows = [gpu.array(row) for row in ROWS]
        self.array = Exported(self._memory, stream=self.stream.handle)

    def step(self, number):
        gpu.assign(self._memory, self._rows[number], self.stream)


@pytest.mark.parametrize("named", [False, True], ids=["found", "another"])
@pytest.mark.parametrize("way", ["sample", "replay"])
def test_a_probe_follows_the_stream_of_each_source(cuda, path, named, way):
    producers = {"a": Producer(), "b": Producer()}
    stream = gpu.stream() if named else None
    used = stream or producers["a"].stream
    with logger(path) as log:
        for name in producers:
            log.create_array(name, 3)
        probe = log.probe({name: producer.array for name, producer in producers.items()})
        if way == "replay":
            with capturing(used) as graph:
                probe.sample(stream)
        for number in range(len(ROWS)):
            for producer in producers.values():
                producer.step(number)
            if way == "sample":
                probe.sample(stream)
            else:
                with probe.replay(stream):
                    graph.launch(used)
    for name in producers:
        equal(read(path, name), ROWS)


def test_a_probe_follows_a_stream_that_its_source_names_only_later(cuda, path):
    producer = Producer()
    interface = producer.array.__cuda_array_interface__
    with logger(path) as log:
        log.create_array("a", 3)
        interface["stream"] = None
        probe = log.probe({"a": producer.array})
        interface["stream"] = producer.stream.handle
        for number in range(len(ROWS)):
            producer.step(number)
            probe.sample()
    equal(read(path, "a"), ROWS)


@pytest.mark.parametrize("options", [{}, {"select": [0, 1, 2]}], ids=["copy", "kernel"])
def test_append_on_another_stream_follows_the_exported_one(cuda, path, options):
    producer, stream = Producer(), gpu.stream()
    with logger(path) as log:
        array = log.create_array("a", 3, **options)
        for number in range(len(ROWS)):
            producer.step(number)
            array.append(producer.array, stream)
    equal(read(path, "a"), ROWS)


def test_a_stimulus_on_another_stream_follows_the_exported_one(cuda, path):
    producer, stream = Producer(), gpu.stream()
    cells = gpulog.HodgkinHuxley(3, DT, device="cuda")
    with logger(path) as log:
        cells.record(log, "a", ["I"])
        for number in range(len(ROWS)):
            producer.step(number)
            cells.run(1, producer.array, stream=stream)
    equal(read(path, "a/I"), ROWS)
