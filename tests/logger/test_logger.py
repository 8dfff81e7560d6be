"""The eight contracts, on every back end."""

import os
import threading

import h5py
import numpy as np
import pytest
import tables
from support import (
    DT,
    counts_of,
    journal_of,
    logger,
    python,
    ramp,
    read,
    read_stock,
    stalled_writer,
    wait_until,
)

import gpulog

equal = np.testing.assert_array_equal


def test_append_snapshots_in_stream_order(backend, path):
    rows, stream = ramp(300, 50), backend.stream()
    source, live = backend.array(rows), backend.array(np.zeros(50))
    with logger(path) as log:
        v = log.create_array("lpu/V", 50, chunkshape=(32, 50))
        for step in range(300):
            backend.assign(live, source[step], stream)
            v.append(live, stream)
        assert v.steps == 300 and log["lpu/V"] is v
    equal(read_stock(path, "lpu/V"), rows)
    assert os.listdir(path.parent) == [path.name]


def test_successive_appends_may_use_different_streams(backend, path):
    rows, streams = ramp(90, 7), [backend.stream() for _ in range(3)]
    source, live = backend.array(rows), [backend.array(np.zeros(7)) for _ in streams]
    with logger(path) as log:
        v = log.create_array("V", 7, chunkshape=(16, 7))
        for step in range(90):
            backend.assign(live[step % 3], source[step], streams[step % 3])
            v.append(live[step % 3], streams[step % 3])
    equal(read(path, "V"), rows)


def test_a_row_may_be_freed_at_once_and_come_from_either_side(backend, path):
    rows = ramp(40, 5)
    with logger(path) as log:
        v = log.create_array("V", 5, chunkshape=(8, 5))
        for step, row in enumerate(rows):
            v.append(backend.array(row) if step % 5 > 1 else row)
    equal(read(path, "V"), rows)


@pytest.mark.parametrize("size", [1, 1023, 1024, 1025, 100_003])
def test_every_column_is_exact_at_any_width(backend, path, size):
    row = np.arange(size, dtype=float)
    with logger(path, buffer_bytes=16 << 20) as log:
        plain, gathered = log.create_array("V", size), log.create_array("W", size)
        for step in range(3):
            plain.append(backend.array(row + step))
            gathered.append(backend.strided(row + step))
    for name in "VW":
        equal(read_stock(path, name), row + np.arange(3)[:, None])


@pytest.mark.parametrize("count", [0, 1, 7, 8, 9, 20])
def test_exactly_the_rows_given_around_a_block_boundary(backend, path, count):
    rows = ramp(count, 3)
    with logger(path) as log:
        v = log.create_array("V", 3, chunkshape=(8, 2))
        for step, row in enumerate(rows):
            v.append(backend.array(row))
            if step == 4:
                log.flush()
                equal(read(path, "V"), rows[:5])
    equal(read_stock(path, "V"), rows)


@pytest.mark.parametrize("budget", [2 * 808, 3 * 808, 20_000])
def test_extend_takes_any_length_through_any_buffer(backend, path, budget):
    rows = ramp(700, 101)
    with logger(path, buffer_bytes=budget) as log:
        v = log.create_array("V", 101)
        v.extend(backend.array(rows[:650]))
        v.extend([])
        v.extend(list(rows[650:]))
    equal(read_stock(path, "V"), rows)


def test_creation_says_what_budget_two_rows_need(path):
    with logger(path, buffer_bytes=15_999) as log:
        with pytest.raises(ValueError, match=r"wide.*buffer_bytes=16000"):
            log.create_array("wide", 1000)
        log.create_array("wide", 10).append(np.ones(10))


def test_append_waits_for_the_disk_only_when_the_buffer_is_full(backend, path):
    rows = ramp(3000, 128)  # 3 buffers: more than the ring and the device hold together
    source = backend.array(rows)
    with logger(path, buffer_bytes=1 << 20) as log:
        v = log.create_array("V", 128)
        with stalled_writer():
            for step in range(850):
                v.append(source[step])
            rest = threading.Thread(target=v.extend, args=(source[850:],))
            rest.start()
            rest.join(0.3)
            assert rest.is_alive()
        rest.join()
    equal(read(path, "V"), rows)


def test_a_million_steps_behind_a_slow_writer_take_flat_memory(backend, path):
    done = python(
        """
        import os, signal, sys, threading, time, numpy as np, gpulog
        from gpulog.logger.lifetime import shared_writer
        def stutter(pid):
            while running:
                os.kill(pid, signal.SIGSTOP); time.sleep(0.03)
                os.kill(pid, signal.SIGCONT); time.sleep(0.03)
        def feed(steps):
            for _ in range(steps // 1000):
                v.extend(rows[:-10])
                for row in last: v.append(row)
            # getrusage would give pytest's own peak, which a child inherits.
            return open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
        rows = np.arange(1000.0)[:, None] * np.ones(16)
        if sys.argv[2] == "cuda":
            import pycuda.autoinit, pycuda.gpuarray
            rows = pycuda.gpuarray.to_gpu(rows)
        last, running = [rows[i] for i in range(990, 1000)], True
        with gpulog.Logger(sys.argv[1], 1e-4, buffer_bytes=4 << 20) as log:
            v = log.create_array("V", 16)
            (slow := threading.Thread(target=stutter, args=[shared_writer().process.pid])).start()
            print(feed(200_000), feed(800_000))
            running = False
            slow.join()
        """,
        path,
        backend.device,
    )
    early, late = map(int, done.stdout.split() or pytest.fail(done.stderr))
    assert late < 1.1 * early  # keeping the later rows would take 100 MB
    with gpulog.open(path) as recording:
        equal(recording["V"][:, 15], np.arange(1_000_000) % 1000)


def test_nothing_is_cast_and_a_refused_row_logs_nothing(backend, path):
    with logger(path) as log:
        v = log.create_array("lpu/V", 4, every=2)
        for wrong in (np.zeros(4, "f4"), np.zeros(4, int)):
            with pytest.raises(TypeError, match=f"lpu/V.*float64.*{wrong.dtype}"):
                v.append(backend.array(wrong))
        for shape in (5, (2, 2), (2, 4), ()):
            with pytest.raises(ValueError, match=r"lpu/V.*shape"):
                v.append(backend.array(np.zeros(shape)))
        with pytest.raises(ValueError, match="lpu/V"):
            v.extend(backend.array(np.zeros(4)))
        assert v.steps == 0
        for row, shape in zip(ramp(4, 4), [(4, 1), (4, 1), (1, 4), (1, 4)], strict=True):
            v.append(backend.array(row.reshape(shape)))
    equal(read(path, "lpu/V"), ramp(4, 4)[1::2])


def test_a_row_that_resembles_the_one_before_is_checked_all_the_same(backend, path):
    with logger(path) as log:
        v, row = log.create_array("V", 4), backend.array(np.arange(4.0))
        for wrong in (row.view("i8"), row[:2], row.reshape(2, 2), np.ma.masked_less(np.ones(4), 2)):
            v.append(row)
            with pytest.raises((TypeError, ValueError), match=r"V.*(dtype|shape|masked)"):
                v.append(wrong)
        v.append(row[::-1])
        v.append(row=row, stream=None)
    equal(read(path, "V"), [[0, 1, 2, 3]] * 4 + [[3, 2, 1, 0], [0, 1, 2, 3]])


def test_rows_are_committed_without_a_flush(backend, path):
    with logger(path, flush_interval=0.05) as log, gpulog.open(path) as recording:
        log.create_array("V", 3).extend(backend.array(ramp(5, 3)))
        wait_until(lambda: recording.refresh() or len(recording["V"]) == 5)
        equal(recording["V"][:], ramp(5, 3))


def test_a_spike_on_the_last_step_is_at_steps_times_dt(backend, path):
    counts = np.zeros((50, 3), np.int32)
    counts[-1, 2] = 1
    with logger(path) as log:
        log.create_spikes("spikes", 3).extend(backend.array(counts))
    with gpulog.open(path) as recording:
        assert recording["spikes"].times.tolist() == [50 * DT]
        equal(counts_of(recording["spikes"]), counts)
    assert read_stock(path, "spikes").tolist() == [(50, 2)]


def test_the_file_alone_gives_times_units_ids_and_version(path):
    with logger(path) as log:
        v = log.create_array("lpu/V", 2, units="mV", ids=[71, 9], every=2, t0=1.0)
        v.extend(ramp(6, 2))
    with h5py.File(path) as file:
        about = file["lpu/V"].attrs
        times = about["t0"] + (about["first_step"] + about["every"] * np.arange(3)) * about["dt"]
        assert (about["units"], about["steps"], file.attrs["gpulog_format"]) == (b"mV", 6, 3)
        assert file[about["ids"]][:].tolist() == [71, 9]
    np.testing.assert_allclose(times, [1.0002, 1.0004, 1.0006], rtol=1e-14)
    with tables.open_file(path) as file:
        assert type(file.root.lpu.V) is tables.EArray
    with gpulog.open(path) as recording:
        v = recording["lpu/V"]
        assert (v.units, v.ids.tolist(), v.steps, recording.dt) == ("mV", [71, 9], 6, DT)
        equal(v.times, times)


def test_an_existing_file_is_refused_unless_it_is_to_be_replaced(tmp_path):
    path = tmp_path / "new" / "folders" / "run.h5"
    with logger(path) as log:
        log.write("first", [1])
    with pytest.raises(FileExistsError, match=r"run\.h5"):
        logger(path)
    with gpulog.open(path) as before:
        logger(path, mode="w").close()
        assert before["first"][0] == 1
    with gpulog.open(path) as after:
        assert list(after) == []


@pytest.mark.parametrize("mode", "xwa")
def test_a_second_writer_is_refused_and_the_first_is_whole(path, mode):
    with logger(path) as log:
        v = log.create_array("V", 3, chunkshape=(2, 3))
        v.extend(ramp(5, 3))
        log.flush()
        with pytest.raises(OSError, match=r"run\.h5"):
            logger(path, mode=mode)
        other = python(
            "import gpulog, sys; gpulog.Logger(sys.argv[1], 1e-4, mode=sys.argv[2])", path, mode
        )
        assert "run.h5" in other.stderr.splitlines()[-1]
        v.extend(ramp(5, 3, first=5))
    equal(read_stock(path, "V"), ramp(10, 3))


def test_closing_twice_is_safe_and_nothing_follows_it(backend, path):
    log = logger(path)
    v, ragged = log.create_array("V", 2), log.create_ragged("r", int)
    v.append(backend.array(np.ones(2)))
    log.close()
    log.close()
    for late in (
        lambda: v.append(backend.array(np.ones(2))),
        lambda: ragged.append([1]),
        lambda: log.create_array("W", 2),
        lambda: log.write("x", 1),
        lambda: log.attrs.update(x=1),
        log.flush,
    ):
        with pytest.raises(ValueError, match="is closed"):
            late()
    assert v.steps == 1


@pytest.mark.parametrize("context", ["autoinit", "autoprimaryctx"])
def test_an_unclosed_logger_is_closed_at_exit_before_the_context_goes(cuda, path, context):
    code = f"""
        import sys, numpy as np, gpulog
        v = gpulog.Logger(sys.argv[1], 1e-4, buffer_bytes=1 << 20).create_array("V", 3)
        import pycuda.{context}, pycuda.gpuarray
        v.extend(pycuda.gpuarray.to_gpu(np.ones((5, 3))))
    """
    done = python(code, path)
    assert (done.returncode, done.stderr) == (0, "")
    equal(read_stock(path, "V"), np.ones((5, 3)))
    assert not journal_of(path).exists()


def test_logging_loads_no_gpu_driver_no_hdf5_and_no_neurons(path):
    code = """
        import sys, gpulog
        with gpulog.Logger(sys.argv[1], 1e-4) as log:
            log.create_array("V", ()).append(1.0)
        print([m for m in ("pycuda", "tables", "h5py", "gpulog.neurons") if m in sys.modules])
        print(open("/proc/self/maps").read().count("libcuda"))
    """
    assert python(code, path).stdout.split() == ["[]", "0"]


def test_threads_share_a_logger_and_no_row_is_torn(backend, path):
    sources = [backend.array(1000 * n + np.arange(400.0)[:, None] * np.ones(300)) for n in range(4)]
    rows = [[source[step] for step in range(400)] for source in sources]
    with logger(path, buffer_bytes=1 << 20) as log:
        common = log.create_array("common", 300)

        def work(number):
            own = log.create_array(f"own{number}", 300, t0=0)
            for step, row in enumerate(rows[number]):
                own.append(row)
                common.append(row)
                if step % 150 == 0:
                    log.flush()

        threads = [threading.Thread(target=work, args=[number]) for number in range(4)]
        for action in ("start", "join"):
            for thread in threads:
                getattr(thread, action)()
    mixed = read(path, "common")
    assert (mixed == mixed[:, :1]).all()
    for number in range(4):
        expected = 1000 * number + np.arange(400)
        equal(mixed[mixed[:, 0] // 1000 == number, 0], expected)
        equal(read(path, f"own{number}")[:, -1], expected)


def test_a_thousand_arrays_fit_the_default_buffer(path):
    with gpulog.Logger(path, DT) as log:
        arrays = [log.create_array(f"lpu{n // 10}/v{n}", 100) for n in range(1000)]
        for number, array in enumerate(arrays):
            array.extend(ramp(30, 100, first=number))
    with gpulog.open(path) as recording:
        for number in range(1000):
            equal(recording[f"lpu{number // 10}/v{number}"][:], ramp(30, 100, first=number))


def test_ten_million_neurons_fit_the_default_buffer(backend, path):
    row = np.arange(10_000_000, dtype=float)  # 80 MB
    with gpulog.Logger(path, DT) as log:
        v, spikes = log.create_array("V", row.size), log.create_spikes("spikes", row.size)
        voltages, fired = backend.array(row), backend.array(row % 1_000_003 == 1)
        for _ in range(3):
            v.append(voltages)
            spikes.append(fired)
    with gpulog.open(path) as recording:
        equal(recording["V"][2], row)
        equal(recording["spikes"].columns, np.tile(1 + 1_000_003 * np.arange(10), 3))
    path.unlink()


def test_masked_values_are_refused(path):
    with logger(path) as log, pytest.raises(TypeError, match="V: masked values"):
        log.create_array("V", 2).append(np.ma.masked_less([1.0, 2.0], 2))


def test_deleting_the_file_during_the_run_is_an_error(path):
    with pytest.raises(gpulog.WriteError, match="deleted during the run"), logger(path):
        path.unlink()


def test_escape_codes_stay_text_in_a_repr(tmp_path):
    with logger(tmp_path / "\x1b[2J.h5") as log:
        V = log.create_array("\x1b[2J", 1, units="\x1b[1m")
        V.attrs["\x1b"] = "\x1b"
        for item in (log, V, V.attrs, log.probe({"\x1b[2J": np.ones(1)})):
            assert repr(item).isprintable() and r"\x1b" in repr(item)
