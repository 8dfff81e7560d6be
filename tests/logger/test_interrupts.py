"""Ctrl-C at any moment leaves no lock held and no step torn, and the logger goes on."""

import contextlib
import gc
import itertools
import signal
import sys
import threading

import numpy as np
import pytest
from probing import EVERY_OPTION, Simulator, check
from standin.libraries import gpu
from support import (
    counts_of,
    journal_of,
    logger,
    ramp,
    read,
    read_stock,
    stalled_writer,
    wait_until,
)

import gpulog
from gpulog.logger.device_buffer import DeviceBuffer
from gpulog.logger.registry import Registry

equal = np.testing.assert_array_equal
pytestmark = pytest.mark.timeout(method="thread")  # the alarm signal is taken


@pytest.fixture
def interrupted():
    """Calls a function, with a KeyboardInterrupt due after a while. True if that came."""
    is_armed = [False]

    def interrupt(*_):
        if is_armed[0]:
            is_armed[0] = False  # the last attempt's alarm may come just before this one's
            raise KeyboardInterrupt

    def attempt(seconds, function, *arguments):
        try:
            is_armed[0] = True
            signal.setitimer(signal.ITIMER_REAL, seconds)
            function(*arguments)
            is_armed[0] = False
        except KeyboardInterrupt:
            return True
        finally:
            is_armed[0] = False
        return False

    before = signal.signal(signal.SIGALRM, interrupt)
    yield attempt
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


def delays(seed):
    """From 2 us to 1 ms, so that every part of a call is hit on any machine."""
    random = np.random.default_rng(seed)
    while True:
        yield 10 ** random.uniform(-5.7, -3)


def close_in_another_thread(log):
    """Which a lock that the main thread still holds would stop."""
    (closing := threading.Thread(target=log.close, daemon=True)).start()
    closing.join(60)
    assert not closing.is_alive()


ROWS, COUNTS = ramp(97, 6), np.random.default_rng(0).poisson(3, (97, 6))
VECTORS = [np.arange(step % 9 * 20) + step for step in range(97)]
KINDS = {
    "array": (lambda log: log.create_array("x", 6, chunkshape=(3, 4)), ROWS),
    "every": (lambda log: log.create_array("x", 6, every=3, select=[4, 1]), ROWS),
    "spikes": (lambda log: log.create_spikes("x", 6), COUNTS),
    "ragged": (lambda log: log.create_ragged("x", int), VECTORS),
}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # in a finalizer
@pytest.mark.parametrize("kind", KINDS)
def test_a_thousand_interrupts_in_append(backend, path, interrupted, kind):
    create, rows = KINDS[kind]
    sources, hits, delay = [backend.array(row) for row in rows], 0, delays(1)
    array = create(log := logger(path, buffer_bytes=1 << 15))
    array.append(sources[0])
    while hits < 1000:
        before = array.steps
        hit = interrupted(next(delay), array.append, sources[before % 97])
        assert array.steps - before in ((0, 1) if hit else (1,))
        hits += hit
    steps = array.steps
    close_in_another_thread(log)
    with gpulog.open(path) as recording:
        stored, expected = recording["x"], [rows[step % 97] for step in range(steps)]
        assert stored.steps == steps
        if kind == "ragged":
            assert [x.tolist() for x in stored] == [x.tolist() for x in expected]
        else:
            expected = np.array(expected)[2::3, [4, 1]] if kind == "every" else expected
            equal(counts_of(stored) if kind == "spikes" else stored[:], expected)


def test_a_thousand_interrupts_in_flush_and_in_attributes(backend, path, interrupted):
    sources, hits, delay = [backend.array(row) for row in ROWS], 0, delays(2)
    v = (log := logger(path)).create_array("V", 6)
    while hits < 1000:
        v.append(sources[v.steps % 97])
        hits += interrupted(next(delay), log.flush)
        hits += interrupted(next(delay), log.attrs.__setitem__, "steps", v.steps)
    log.flush()
    equal(read(path, "V"), ROWS[np.arange(v.steps) % 97])
    close_in_another_thread(log)


def test_interrupts_in_creating_and_writing_leave_the_file_whole(path, interrupted):
    delay, made = delays(3), []
    with logger(path) as log:
        for number in range(200):
            name, values = f"w{number}", {"a": ROWS, "b": number}
            made += [] if interrupted(next(delay), log.write, name, values) else [name]
            interrupted(next(delay), lambda name: log.create_array(name, 2, ids=[5, 7]), f"a{name}")
        log.create_array("last", 2, ids=[5, 7]).append([1.0, 2.0])
    with gpulog.open(path) as recording:
        stored = {name.split("/")[0] for name in recording if name[0] == "w"}
        assert set(made) <= stored and recording["last"].ids.tolist() == [5, 7]
        for name in stored:
            equal(recording[name]["a"], ROWS)
            assert recording[name]["b"][...] == int(name[1:])


def test_ctrl_c_in_the_first_checkpoint_does_not_stop_the_next(path, monkeypatch):
    def create_and_press(*arguments, create=Registry.create):
        channels = create(*arguments)
        signal.raise_signal(signal.SIGINT)
        return channels

    with logger(path, mode="resume") as log:
        monkeypatch.setattr(Registry, "create", create_and_press)
        with pytest.raises(KeyboardInterrupt):
            log.checkpoint({"step": 1})
        monkeypatch.undo()
        log.checkpoint({"step": 2})
    with logger(path, mode="resume") as log:
        assert log.restored == {"step": 2}


def test_ctrl_c_in_the_first_device_row_leaves_nothing_pinned(cuda, driver, path, monkeypatch):
    def make_and_press(*arguments, make=DeviceBuffer.__init__):
        make(*arguments)
        raise KeyboardInterrupt

    row, pinned = cuda.array(ROWS[0]), driver.count("pinned_bytes")
    with logger(path) as log:
        V = log.create_array("V", 6)
        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            patch.setattr(DeviceBuffer, "__init__", make_and_press)
            V.append(row)
        V.append(row)
    assert driver.count("pinned_bytes") <= pinned
    equal(read(path, "V"), ROWS[:1])


def test_a_close_that_is_interrupted_is_finished_by_the_next(backend, path, interrupted):
    rows, delay = backend.array(ROWS), delays(4)
    for _ in range(25):
        (log := logger(path, mode="w")).create_array("V", 6).extend(rows)
        while interrupted(next(delay) * 30, log.close):
            pass
        assert not journal_of(path).exists()
        equal(read_stock(path, "V"), ROWS)


@pytest.mark.parametrize("kind", ["spikes", "ragged"])
def test_a_step_that_waits_for_room_is_interrupted_and_then_logged_whole(path, interrupted, kind):
    row = np.full(6, 20_000) if kind == "spikes" else np.arange(100_000)
    given = row.copy()
    with logger(path, buffer_bytes=1 << 16) as log:
        array = KINDS[kind][0](log)
        with stalled_writer():
            assert interrupted(0.2, array.append, given)
        given[:] = 0
        assert array.steps == 1
        array.append(row)
    with gpulog.open(path) as recording:
        stored = recording["x"]
        equal(counts_of(stored) if kind == "spikes" else list(stored), [row, row])


def test_ctrl_c_is_heard_in_a_wait_for_another_threads_append(path, interrupted):
    with logger(path, buffer_bytes=1 << 14) as log:
        v, rows = log.create_array("V", 6), ramp(3000, 6)
        with stalled_writer():
            (first := threading.Thread(target=v.extend, args=[rows[:-1]])).start()
            wait_until(lambda: v.steps)
            assert interrupted(0.1, v.append, -rows[0])
        v.append(rows[-1])
        first.join()
    equal(read(path, "V"), rows)


@pytest.mark.parametrize("call", ["append", "sample", "replay"])
def test_ctrl_c_is_heard_in_a_wait_for_room_and_that_call_logs_nothing(
    backend, path, interrupted, call
):
    if (call, backend.device) == ("replay", "cpu"):
        pytest.skip("a graph needs CUDA")
    with logger(path, buffer_bytes=1 << 14) as log:
        simulator = Simulator(backend, log, {"V": {}} | ({} if call == "append" else {"V_2": {}}))
        simulator.step(), simulator.append()
        graph = simulator.capture(4) if call == "replay" else None
        finish = {
            "append": simulator.append,
            "sample": lambda: simulator.probe.sample(simulator.stream),
            "replay": lambda: simulator.replay(graph),
        }[call]
        with stalled_writer():
            for _ in range(1000):
                graph or simulator.step()
                steps = log["V"].steps
                if is_heard := interrupted(0.5, finish):
                    break
        assert is_heard and log["V"].steps == steps
        finish()
        steps = log["V"].steps
    simulator.check(path, steps)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # in a finalizer
@pytest.mark.parametrize("length", [0, 3], ids=["samples", "replays"])
def test_many_interrupts_tear_no_step_of_a_probe(cuda, path, interrupted, length):
    arrays, hits, delay = (
        {name: EVERY_OPTION[name] for name in ("V", "V_every", "spikes")},
        0,
        delays(7),
    )
    simulator = Simulator(cuda, log := logger(path, buffer_bytes=1 << 14), arrays)
    graph = simulator.capture(length) if length else None
    while hits < 300:
        before = log["V"].steps
        if graph:
            hits += interrupted(next(delay), simulator.replay, graph)
        else:
            simulator.step()
        while not graph and log["V"].steps == before:
            hits += interrupted(next(delay), simulator.probe.sample, simulator.stream)
        assert {log[name].steps - before for name in arrays} in ({0}, {length or 1})
    steps = log["V"].steps
    close_in_another_thread(log)
    check(path, arrays, range(1, steps + 1))


@contextlib.contextmanager
def handling(work, times, seed):
    """Has a signal handler do the work at random times. The list fills as it does."""
    done, delay = [], delays(seed)

    def handle(*_):
        done.append(work(len(done)))
        if len(done) < times:
            signal.setitimer(signal.ITIMER_REAL, next(delay))

    before = signal.signal(signal.SIGALRM, handle)
    try:
        signal.setitimer(signal.ITIMER_REAL, next(delay))
        yield done
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize("kind", ["array", "spikes", "ragged"])
def test_a_signal_handler_may_flush(backend, path, kind):
    create, rows = KINDS[kind]
    sources, steps = [backend.array(row) for row in rows], 1
    with logger(path) as log:
        (array := create(log)).append(sources[0])
        with handling(lambda _: log.flush(), 150, seed=5) as flushes:
            while len(flushes) < 150:
                array.append(sources[steps % 97])
                steps += 1
    with gpulog.open(path) as recording:
        stored = counts_of(recording["x"]) if kind == "spikes" else recording["x"]
        assert [row.tolist() for row in stored] == [rows[n % 97].tolist() for n in range(steps)]


def test_a_signal_handler_may_close(backend, path):
    sources = [backend.array(row) for row in ROWS]
    for seed in range(20):
        log, steps = logger(path, mode="w"), 1
        (v := log.create_array("V", 6)).append(sources[0])
        with (
            pytest.raises(ValueError, match="is closed"),
            handling(lambda _, log=log: log.close(), 1, seed),
        ):
            while True:
                v.append(sources[steps % 97])
                steps += 1
        stored = read_stock(path, "V")
        assert len(stored) in (steps, steps + 1)
        equal(stored, ROWS[np.arange(len(stored)) % 97])


@contextlib.contextmanager
def before_call(number, work):
    """Does the work where a signal handler could. The list fills with gpulog's calls."""
    made = []

    def watch(frame, event, _):
        if event == "call" and frame.f_globals["__name__"].startswith("gpulog."):
            made.append(frame.f_code.co_name)
            if len(made) == number:
                work()

    sys.setprofile(watch)
    try:
        yield made
    finally:
        sys.setprofile(None)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # in a finalizer
@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize("closes", [False, True])
def test_no_call_that_is_cut_short_leaves_work_on_freed_memory(
    cuda_context, driver, path, closes, is_first
):
    def interrupt():
        raise KeyboardInterrupt

    sources, streams = [gpu.array(row) for row in ROWS[:2]], [gpu.stream(), gpu.stream()]
    for number in itertools.count(1):
        log, steps = logger(path, mode="w", buffer_bytes=1 << 15), 0
        v = log.create_array("V", 6, select=[4, 1])
        if not is_first:
            v.append(sources[0], streams[0])
            steps = 1
        with (
            contextlib.suppress(ValueError if closes else KeyboardInterrupt),
            before_call(number, log.close if closes else interrupt) as made,
        ):
            v.append(sources[steps], streams[steps])
        steps = v.steps
        log.close()
        del log, v
        assert driver.take_fault() == 0, made
        equal(read_stock(path, "V"), ROWS[:steps, [4, 1]])
        if len(made) < number:
            break
    gc.collect()  # here, since PyCUDA frees no stream in another thread
    assert steps == 2 - is_first and "storage_of" in made


def test_a_signal_handler_may_write_in_the_middle_of_a_write(path):
    names = []
    with logger(path) as log, handling(lambda n: log.write(f"inner{n}", ROWS), 60, 6) as done:
        while len(done) < 60:
            log.write(f"outer{len(names)}", {"rows": ROWS})
            log.create_array(name := f"array{len(names)}", 6).extend(ROWS)
            names += [f"outer{len(names)}/rows", name]
    for name in [*names, *(f"inner{n}" for n in range(60))]:
        equal(read(path, name), ROWS)


def test_an_error_while_a_logger_opens_harms_no_other(path, tmp_path):
    class OutOfTimeError(Exception):
        pass

    def time_out(_):
        raise OutOfTimeError

    with logger(path) as log:
        for seed in range(30):
            with contextlib.suppress(OutOfTimeError), handling(time_out, 1, seed):
                logger(tmp_path / f"{seed}.h5").close()
            log.attrs["seed"] = seed
    with gpulog.open(path) as recording:
        assert recording.attrs == {"seed": 29}
