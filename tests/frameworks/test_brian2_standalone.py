"""Brian2's cpp_standalone. A project takes long to compile, so each serves many checks."""

import ctypes
import os
import signal
import subprocess
import sys
import threading

import brian2
import numpy as np
import pytest
from brian2 import ms
from standalone import (
    check_trials,
    close,
    equal,
    plan_everything,
    quick_builds,
    run_trials,
    standalone,
    write_preferences,
)
from support import ROOT, example, kill_writer, logger, read, started, wait_until

import gpulog
from gpulog.brian2 import Monitor

pytestmark = pytest.mark.timeout(900)
# Counts its steps, and at the 50th does what `trouble` says.
TROUBLE = """
double make_trouble(double trouble, double step) {
    if (step != 50) return 1;
    if (trouble == 1) exit(3);
    if (trouble == 2) throw std::runtime_error("a tantrum");
    if (trouble == 3) return *(volatile double*)8;
    if (trouble == 4) kill(getpid(), SIGINT);
    return trouble == 5 ? NAN : 1;
}
"""


@brian2.implementation("cpp", TROUBLE, headers=["<csignal>", "<unistd.h>"])
@brian2.check_units(trouble=1, step=1, result=1)
def make_trouble(trouble, step):
    raise NotImplementedError


class MallocFigures(ctypes.Structure):
    _fields_ = (("figures", ctypes.c_size_t * 10),)


def allocated_bytes():
    """Unlike the resident size, this leaves out what malloc keeps for later."""
    (ask := ctypes.CDLL(None).mallinfo2).restype = MallocFigures
    figures = ask().figures
    return figures[4] + figures[7]  # mapped, and in use on the heaps


def test_it_equals_brians_monitors_with_openmp(path):
    folder = path.with_name("project")
    with standalone("cpp_standalone", quick_builds(threads=2), build_on_run=False) as device:
        with logger(path) as log:
            planned = plan_everything(log)
            device.build(str(folder), run=False)
            records = run_trials(device, log, planned)
        check_trials(path, planned, records)
        with pytest.raises(ValueError, match="is closed"):
            device.run()
        alone = subprocess.run(["./main"], cwd=folder, capture_output=True, text=True)
        assert alone.returncode == 1 and "only device.run() can start it" in alone.stderr
        device.delete()
        assert not list(folder.glob("gpulog*"))


def test_trouble_becomes_an_exception_and_the_next_trial_works(path, capfd, monkeypatch):
    with standalone("cpp_standalone", quick_builds(), build_on_run=False) as device:
        cells = brian2.NeuronGroup(1, "n : 1\ntrouble : 1", name="cells")
        cells.run_regularly("n += make_trouble(trouble, n)")
        first, second = logger(path, on_nonfinite="raise"), logger(path.with_name("b.h5"))
        monitors = [Monitor(cells, log, "a", "n", "before_start") for log in (first, second)]
        brian2.Network(cells, monitors).run(1000 * brian2.second)
        device.insert_code("after_start", 'std::cout << "I have started" << std::endl;')
        device.build(str(path.with_name("project")), run=False)

        def run(error, cause, arguments):
            before = first["a/n"].steps if first.time else 0
            with pytest.raises(error, match=cause), first.trial(), second.trial():
                device.run(run_args=arguments, with_output=False)
            assert not brian2.Network._globally_running
            return first["a/n"].steps - before

        for trouble, cause in enumerate(["status 3", "threw a tantrum", "Segmentation fault"], 1):
            assert run(RuntimeError, cause, {cells.trouble: trouble}) == 51
        assert run(RuntimeError, "status 1.*\nI have started", ["cells.unknown=1"]) == 0
        signal.signal(signal.SIGINT, brian2._int_handler)  # whatever earlier tests have done
        with monkeypatch.context() as patches:
            patches.setitem(brian2.prefs, "core.stop_on_keyboard_interrupt", False)
            steps = run(KeyboardInterrupt, None, {cells.trouble: 4})
        assert 50 < steps < 1e7 and cells.n[0] == steps == second["a/n"].steps - 153
        with first.trial(), second.trial():
            device.run(run_args={cells.trouble: 4}, with_output=False)
        more = int(cells.n[0])
        assert 50 < more < 1e7
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        first.flush()
        equal(read(path, "a/n")[:, 0], [*range(51)] * 3 + [*range(steps), *range(more)])
        run(FloatingPointError, "a/n", {cells.trouble: 5})
        assert "I have started" not in capfd.readouterr().out
        with pytest.raises(gpulog.WriteError), second.trial(), first.trial():
            threading.Timer(0.2, kill_writer).start()
            device.run()
        for log in (first, second):
            with pytest.raises(gpulog.WriteError):
                log.close()


def test_new_projects_go_on_as_trials_and_leave_no_memory_behind(path):
    options = {"directory": str(path.with_name("project"))}

    def simulate(log, seed, **array_options):
        device.reinit()
        device.activate(**options)
        assert {"run", "compile_source", "reinit"}.isdisjoint(vars(device))
        brian2.seed(seed)
        clock = brian2.Clock(0.1 * ms, name="clock")  # which Brian2 renames
        cells = brian2.NeuronGroup(200_000, "v : 1", name="cells", clock=clock)
        links = brian2.Synapses(cells[:9], cells[:9], "w : 1\nstart : 1", name="links", clock=clock)
        links.connect(p=0.5)
        links.w = "i + j / 10"
        monitor = Monitor(links, log, "links", "w", **array_options)
        with log.trial():
            brian2.run(0.2 * ms, namespace={})
        assert monitor.active
        return links.i[:], links.j[:]

    with standalone("cpp_standalone", quick_builds(), **options) as device, logger(path) as log:
        pre, post = simulate(log, 1)
        before = allocated_bytes()
        for _ in range(10):
            with log.trial():
                device.run()
        assert allocated_bytes() - before < 2e6  # each has 2.4 MB
        simulate(log, 1)
        with pytest.raises(ValueError, match="other values for every"):
            simulate(log, 1, every=2)
        with pytest.raises(ValueError, match="other neurons or synapses"):
            simulate(log, 2)
    with gpulog.open(path) as recording:
        weights = recording["links/w"]
        close(weights[:], [pre + post / 10] * 24)
        close(weights.times, np.arange(24) * 1e-4)
        equal([weights.coords["pre"], weights.coords["post"]], [pre, post])


def test_what_cannot_work_is_refused_before_compiling(path, monkeypatch):
    def refused(cause):
        with pytest.raises(brian2.BrianObjectException) as caught:
            network.run(ms)
        assert cause in str(caught.value.__cause__)

    with standalone("cpp_standalone", {}, build_on_run=False) as device, logger(path) as log:
        cells = brian2.NeuronGroup(3, "v : 1", dt=0.1 * ms)
        links = brian2.Synapses(cells, cells, "w : 1")
        links.connect()
        monitors = Monitor(cells, log, "a", "v"), Monitor(links, log, "b", "w")
        with monkeypatch.context() as patches:
            patches.delattr(device, "dynamic_arrays_2d")
            with pytest.raises(
                RuntimeError, match=r"lacks device.dynamic_arrays_2d; it was tested"
            ):
                Monitor(cells, log, "c", "v")
        network = brian2.Network(cells, links, monitors)
        with log.trial():
            network.run(ms)
            cells.clock.dt = 0.2 * ms
            refused("a/v has dt = 0.0001 s")
            cells.clock.dt = 0.1 * ms
            links.connect(i=0, j=0)
            refused("b/w cannot take synapses that are made after its first run")
        refused("a trial around it would be empty")
        with pytest.raises(ValueError, match=r"around device.build\(\) or device.run\(\)"):
            device.build(str(path.with_name("project")))
        assert log.time == 0


def test_the_example_and_its_rows_after_a_kill(tmp_path):
    write_preferences(tmp_path, quick_builds())
    example("brian2_standalone.py", cwd=tmp_path)
    rise = 1 - np.exp(-np.arange(1000) * 1e-4 / 0.02)
    with gpulog.open(tmp_path / "cortex.h5") as recording:
        for number, trial in enumerate(recording.trials):
            v = recording["cortex/v"].sel(trial=number)
            close(v[:90, 0], trial["drive_mV"] * 1e-3 * rise[:90])
        counts = [len(recording["cortex/spikes"].sel([0], trial=k)) for k in range(3)]
    assert counts == [0, 3, 10]

    endless = (ROOT / "examples/brian2_standalone.py").read_text().replace("100 * ms", "1e9 * ms")
    endless = endless.replace("cortex.h5", "killed.h5").replace(
        '"spikes"])', '"spikes"], every=100)'
    )

    def committed_rows():
        assert process.poll() is None
        try:
            return len(read(tmp_path / "killed.h5", "cortex/v"))
        except (OSError, KeyError, ValueError):
            return 0

    with started([sys.executable, "-c", endless], cwd=tmp_path) as process:
        rows = wait_until(lambda: (found := committed_rows()) >= 10 and found, seconds=500)
        process.kill()
    kept = read(tmp_path / "killed.h5", "cortex/v")
    assert len(kept) >= rows
    close(kept[:10, 0], 0.010 * rise[::100])


def test_the_benchmark_works_at_a_small_size(tmp_path):
    write_preferences(tmp_path, quick_builds())
    command = [sys.executable, "-m", "benchmarks", "brian2_projects.standalone", "--small"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command += ["--frameworks", sys.executable]
    said = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert said.count("=>") == 2
