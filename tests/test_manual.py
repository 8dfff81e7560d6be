"""The examples and benchmarks, the manual's snippets, and an installed wheel."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from matplotlib import image
from support import ROOT, cli, counts_of, example, needs_mpi, python, ranks, read, read_stock

import gpulog
from gpulog.models import BUILT_IN

EXAMPLES = ROOT / "examples"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.cuda_in_children
def test_the_demo(backend):
    cli("run", EXAMPLES / "odour_pulses.yaml", "--device", backend.device, "-o", "demo.h5")
    peaks = read("demo.h5", "receptors/I_drive").max(axis=0)
    np.testing.assert_allclose(peaks, [20.45, 37.62, 51.65, 66.60, 75.49, 84.46], rtol=1e-3)
    cli("plot", "demo.h5")
    assert image.imread("demo.png").std() > 0.1


@pytest.mark.parametrize("name", ["own_kernel.py", "cuda_graph.py", "own_block.py"])
def test_the_drivers_with_their_own_kernel(cuda_context, name):
    example(name)
    drive, v, expected, fired = np.linspace(10, 40, 1000), np.zeros(1000), [], []
    for _ in range(2000):
        v = v + 1e-4 / 0.02 * (drive - v)
        fired.append(v > 15)
        expected.append(v := np.where(fired[-1], 0, v))
    np.testing.assert_allclose(read_stock("lamina.h5", "lamina/V"), expected, rtol=1e-12)
    means = np.mean(expected, axis=1, keepdims=True)[9::10]
    np.testing.assert_allclose(read("lamina.h5", "lamina/mean_V"), means, rtol=1e-12)
    with gpulog.open("lamina.h5") as recording:
        np.testing.assert_array_equal(counts_of(recording["lamina/spikes"]), fired)


@pytest.mark.cuda_in_children
def test_the_ported_neurokernel_driver(backend):
    example("neurokernel_driver.py", *["--cuda"] * (backend.device == "cuda"))
    for lpu, size in {"antenna": 50, "palp": 10}.items():
        assert (read_stock(f"{lpu}_I.h5", "array")[499:501] == [[0] * size, [100] * size]).all()
        assert (read_stock(f"{lpu}_V.h5", "array").max(axis=0) > 90).all()


@needs_mpi
def test_the_mpi_driver():
    example("mpi_driver.py", launcher=ranks(3))
    expected = np.sin(0.05 * np.arange(1, 501)[:, None] + np.arange(1000))
    np.testing.assert_allclose(read_stock("joined.h5", "cortex/V"), expected, atol=1e-12)
    with gpulog.open("joined.h5") as recording:
        np.testing.assert_array_equal(counts_of(recording["cortex/spikes"]), expected > 0.9995)


@pytest.mark.parametrize(
    ("part", "verdicts"),
    [
        ("host.chunks", 3),
        pytest.param(
            "writer", 13, marks=pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
        ),
        ("step.host_rows", 6),
        ("step.neurons", 3),
        ("c_calls", 2),
        ("windows", 2),
        ("main_job", 2),
        ("somas.peers", 2),
        ("adapters.trials", 2),
        ("analysis", 3),
        ("answers", 3),
        ("coords", 3),
        ("health", 3),
        ("sweeps", 5),
        ("provenance", 2),
        ("events", 1),
        ("commits", 8),
        ("sonata", 4),
        ("delta", 14),
        ("time_axis", 7),
        ("electrodes", 3),
        # Each module has a process of its own, as in the GPU's check.
        pytest.param("gpu.", 4, marks=pytest.mark.gpu),
        pytest.param("gpu_steps", 10, marks=pytest.mark.gpu),
        pytest.param("gpu_codec", 2, marks=pytest.mark.gpu),
        pytest.param("gpu_windows", 1, marks=pytest.mark.gpu),
        pytest.param("graph", 3, marks=pytest.mark.gpu),
        pytest.param("shares", 6, marks=pytest.mark.gpu),
    ],
)
def test_the_benchmarks_work_at_a_small_size(request, tmp_path, part, verdicts):
    if request.node.get_closest_marker("gpu"):
        request.getfixturevalue("cuda_context")
    command = [sys.executable, "-m", "benchmarks", part, "--small", "--folder", tmp_path]
    said = subprocess.check_output(command, cwd=ROOT, text=True)
    assert said.count("=>") == verdicts


def snippets(page):
    """Those marked python or sh run, and yaml and cpp are saved.

    Fragments are marked py, text or console.
    """
    return re.findall(r"^```(python|yaml|cpp|sh)\n(.*?)^```", page.read_text(), re.M | re.S)


def with_its_mark(page):
    uses_gpu = any("pycuda" in text for _, text in snippets(page))
    return pytest.param(page, id=page.name, marks=[pytest.mark.gpu] * uses_gpu)


@pytest.mark.parametrize("page", [with_its_mark(page) for page in PAGES if snippets(page)])
def test_a_pages_snippets_run_in_order(request, page):
    program = ["import pathlib, subprocess, sys"]
    for language, text in snippets(page):
        if language == "python":
            program.append(text)
        elif language in ("yaml", "cpp"):
            program.append(f"pathlib.Path({text.split()[1]!r}).write_text({text!r})")
        else:
            for words in map(shlex.split, text.splitlines()):
                program.append(f"subprocess.run([sys.executable, '-m', *{words}], check=True)")
    if request.node.get_closest_marker("gpu"):
        request.getfixturevalue("cuda_context")
    else:
        request.getfixturevalue("without_gpu")
    done = python("\n".join(program))
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]


def test_the_manual_has_every_parameters_default():
    text = (ROOT / "docs/models.md").read_text()
    for model in BUILT_IN.values():
        for field in model.parameters:
            listed = f"| `{field.name}` | {field.default:g} {field.unit}" in text
            assert listed or field.name in ("bias", "binding_rate"), field.name


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is no git checkout")
@pytest.mark.timeout(900)
def test_a_wheel_from_the_git_url_runs_outside_the_checkout(pytestconfig, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    # This is about what the wheel holds. Every other test runs the optimised module.
    (compiler := tmp_path / "unoptimised").write_text('#!/bin/sh\nexec c++ "$@" -O0\n')
    compiler.chmod(0o755)
    build = [*pip, "wheel", "--no-deps", "--config-settings=wheel.py-api=cp312"]  # as `make dist`
    build += [f"git+{ROOT.as_uri()}"]
    subprocess.run(build, env=os.environ | {"CXX": str(compiler)}, check=True)
    wheels = list(tmp_path.glob("gpulog-*.whl"))
    subprocess.run([*pip, "install", "--no-deps", "--target", "site", *wheels], check=True)
    installed = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    found = python(
        "from gpulog.cuda.compiler import *; import gpulog.native as n; print(KERNELS, n)",
        env=installed,
    )
    assert found.stdout.count(str(tmp_path / "site")) == 2
    example("c_driver.py", EXAMPLES / "c_simulator.c", env=installed)
    with gpulog.Logger("delta.h5", 1e-4, compression="delta") as log:
        log.create_array("V", 1).extend([[3.0], [4.0]])
    reading = "import gpulog.hdf5plugin as p, h5py; print(p.FOLDER, *h5py.File('delta.h5')['V'])"
    folder = tmp_path / "site/gpulog/hdf5plugin"
    assert python(reading, env=installed).stdout == f"{folder} [3.] [4.]\n"
    shutil.copy(EXAMPLES / "odour_pulses.yaml", tmp_path)
    for device in ["cpu"] if pytestconfig.no_cuda else ["cpu", "cuda"]:
        options = ["--device", device, "--duration", 0.1, "--debug", "--overwrite"]
        cli("run", "odour_pulses.yaml", *options, env=installed)
        assert read_stock("receptors_V.h5", "array").max() > 90
    loading = "import gpulog, sys; gpulog.load_model(sys.argv[1])(1, 1e-4, device='cpu').run(1, 0)"
    assert python(loading, EXAMPLES / "izhikevich.h", env=installed).stderr == ""
