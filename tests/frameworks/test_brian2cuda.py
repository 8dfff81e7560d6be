"""Brian2CUDA on a GPU, or else on the stand-in driver with the stand-in toolkit."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import standin
from brian2 import ms
from standalone import TRIAL_MS, check_trials, plan_everything, run_trials, standalone
from standin import toolkit
from standin.toolkit import BACKEND, BEFORE_IMPORT, WITHOUT_A_GPU
from support import ROOT, example, logger, python

import gpulog

COUNT_WAITS = """{
    extern long long count_on_standin(const char*) asm("standin_count");
    std::ofstream("waits", std::ios::app) << count_on_standin("own_waits") << std::endl;
}"""


@pytest.fixture(autouse=True)
def brian2cuda(monkeypatch):
    monkeypatch.syspath_prepend(BEFORE_IMPORT)
    monkeypatch.setenv("PYTHONPATH", f"{BEFORE_IMPORT}:{ROOT}")
    importlib.import_module("brian2cuda")


@pytest.fixture
def preferences(pytestconfig, cuda_context):
    if pytestconfig.standin:
        return toolkit.preferences()
    return {f"{BACKEND}.extra_compile_args_nvcc": ["-w", "-std=c++17"]}


@pytest.mark.timeout(900)
def test_it_equals_brian2cudas_monitors_and_never_waits(path, preferences, pytestconfig):
    driver, folder = pytestconfig.standin, path.with_name("project")
    with standalone("cuda_standalone", preferences, build_on_run=False) as device:
        with logger(path, buffer_bytes=64 << 20) as log:
            planned = plan_everything(log)
            # A third run, without that of Brian2CUDA's which waits at each step.
            planned.synapses.active = False
            for ours, *theirs in planned.pairs.values():
                ours.active = True
                for monitor in theirs:
                    monitor.active = False
            for slot in ("before_network_run", "after_network_run") if driver else ():
                device.insert_code(slot, COUNT_WAITS)
            planned.network.run(3 * ms)
            device.build(str(folder), run=False)
            held = driver and driver.count("device_bytes")
            records = run_trials(device, log, planned)
        check_trials(path, planned, records, TRIAL_MS + 3)
    if driver:
        before, after = np.loadtxt(folder / "waits").reshape(2, 2).T
        assert before.all() and (before == after).all()
        assert driver.count("device_bytes") - held < 1000  # a project has some 5,000


@pytest.mark.timeout(900)
def test_the_example(tmp_path, monkeypatch, preferences):
    monkeypatch.setenv("BRIAN2CUDA_PREFERENCES", json.dumps(preferences))
    example("brian2_cuda.py", cwd=tmp_path)
    drive = np.linspace(0.010, 0.040, 1000)
    with gpulog.open(tmp_path / "cortex.h5") as recording:
        expected = np.outer(1 - np.exp(-np.arange(90) * 1e-4 / 0.02), drive[::20])
        np.testing.assert_allclose(recording["cortex/v"][:90], expected, atol=1e-12)
        counts = np.bincount(recording["cortex/spikes"].columns, minlength=1000)
    steps_to_fire = np.ceil(-200 * np.log(1 - 0.015 / drive[200:]))
    np.testing.assert_array_equal(counts[200:], 1000 // steps_to_fire)


@pytest.mark.timeout(900)
def test_the_real_nvcc_builds_a_whole_project(tmp_path, monkeypatch, driver):
    """Its runtime refuses the stand-in, which is an error of CUDA's like any other."""
    curand = Path(importlib.util.find_spec("nvidia.cu13").submodule_search_locations[0])
    (tmp_path / "libcurand.so").symlink_to(next(curand.glob("lib/libcurand.so.*")))
    headers, libraries = standin.cuda_headers(), [tmp_path, curand / "lib"]
    libraries.append(headers.parent / "lib")  # where NVIDIA's wheels have them
    # Each file takes ten seconds for Thrust's headers, so those that can are compiled as one.
    parts = ("objects", "main", "network", "rand", "run", "synapses_classes")
    (tmp_path / "most.cu").write_text("".join(f'#include "{part}.cu"\n' for part in parts))
    sources = "'SRCS=../most.cu $(wildcard code_objects/*.cu)'"
    preferences = WITHOUT_A_GPU | {
        "devices.cpp_standalone.extra_make_args_unix": ["-j2", sources],
        f"{BACKEND}.cuda_path": str(headers.parent),
        f"{BACKEND}.extra_compile_args_nvcc": ["-w", "-std=c++17", "-Xptxas=-O0"],
        "codegen.cpp.extra_compile_args_gcc": ["-w", "-O0", f"-I{curand}/include"],
        "codegen.cpp.extra_link_args": [f"-L{folder}" for folder in libraries],
        "codegen.cpp.runtime_library_dirs": [str(curand / "lib")],
    }
    monkeypatch.setenv("BRIAN2CUDA_PREFERENCES", json.dumps(preferences))
    program = """
        import brian2, brian2cuda, gpulog
        brian2.set_device("cuda_standalone")
        cells = brian2.NeuronGroup(9, "v : 1\\nw = 2 * v : 1", threshold="v > 1")
        with gpulog.Logger("run.h5", 1e-4) as log:
            monitor = gpulog.brian2.Monitor(part := cells[3:], log, "a", ["v", "w", "spikes"])
            try:
                brian2.run(brian2.ms)
            except RuntimeError as error:
                print(error)
    """
    done = python(program, cwd=tmp_path)
    assert "it exited with status -1" in done.stdout, done.stderr
    assert "cudaSetDevice(0) failed" in done.stderr and done.returncode == 0


@pytest.mark.timeout(900)
def test_the_benchmark_works_at_a_small_size(tmp_path, monkeypatch, preferences, driver):
    monkeypatch.setenv("BRIAN2CUDA_PREFERENCES", json.dumps(preferences))
    command = [sys.executable, "-m", "benchmarks", "brian2_projects.cuda", "--small"]
    said = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert said.count("=>") == 3
