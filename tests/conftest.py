import functools
import os
import signal
import subprocess
import sys

import pytest
import standin
from backends import Backend, CudaBackend, primary_context
from c_calls import Calls
from faults import Faults
from hypothesis import HealthCheck, is_hypothesis_test, settings

from gpulog.logger import lifetime

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ["MPLBACKEND"] = "agg"
# Open MPI refuses root, as which containers run, and more ranks than cores.
os.environ |= {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
# Idle MPI ranks and BLAS threads would spin on the cores that the other tests need.
os.environ |= {
    "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",
    "MPIR_CVAR_POLLS_BEFORE_YIELD": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
# A background job inherits an ignored SIGINT, and would pass that on to its children.
signal.signal(signal.SIGINT, signal.default_int_handler)
collect_ignore = ["frameworks"]  # unless it is named, as `make frameworks` does
ORDERS = ("late", "others_first")
STARTS_PROCESSES = {"cli", "example", "into", "python", "refusal", "started", "subprocess", "tool"}


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail without a real GPU")
    parser.addoption("--require-cuda", action="store_true", help="let no CUDA-path test skip")
    parser.addoption("--all-faults", action="store_true", help="try every fault point")


@functools.cache
def has_real_gpu():
    if "GPULOG_STANDIN" in os.environ:
        return False
    probe = [sys.executable, "-c", "from gpulog.cuda import driver; driver.device_count()"]
    return subprocess.run(probe, capture_output=True).returncode == 0


def pytest_configure(config):
    config.no_cuda = standin.why_unavailable()
    if config.getoption("--require-gpu") and not has_real_gpu():
        raise pytest.UsageError("--require-gpu: no real GPU was found")
    if config.no_cuda and (config.getoption("--require-gpu") or config.getoption("--require-cuda")):
        raise pytest.UsageError(f"the CUDA tests are required, but {config.no_cuda}")
    config.standin = None
    if not config.no_cuda and not has_real_gpu():
        os.environ.update(standin.environment())
        config.standin = standin.Controls()


def pytest_terminal_summary(terminalreporter, config):
    if config.no_cuda:
        terminalreporter.line(f"The CUDA tests were LEFT OUT: {config.no_cuda}.", yellow=True)
    else:
        where = "the stand-in driver, not on a GPU" if config.standin else "a real GPU"
        terminalreporter.line(f"The CUDA tests ran on {where}.")


def pytest_generate_tests(metafunc):
    cuda = ["cuda"] if has_real_gpu() else [f"cuda-{order}" for order in ORDERS]
    if metafunc.definition.get_closest_marker("cuda_in_children"):
        cuda = cuda[:1]
    for name, choices in (("backend", ["cpu", *cuda]), ("cuda", cuda)):
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, choices, indirect=True)


def is_slow(item):
    """By the fixtures and the helpers that the test names."""
    return (
        "faults" in item.fixturenames
        or is_hypothesis_test(item.function)
        or STARTS_PROCESSES & set(item.function.__code__.co_names)
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        backend = item.callspec.params.get("backend", "") if hasattr(item, "callspec") else ""
        if {"cuda", "cuda_context"} & set(item.fixturenames) or backend.startswith("cuda"):
            item.add_marker("gpu")
        if is_slow(item):
            item.add_marker("slow")
    # Those with a time limit of their own go first, or one worker would end with them alone.
    items.sort(key=lambda item: not item.get_closest_marker("timeout"))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(scope="session")
def cuda_context(pytestconfig):
    if pytestconfig.no_cuda:
        pytest.skip(pytestconfig.no_cuda)
    (context := primary_context()).push()
    yield context
    context.pop()


@pytest.fixture
def backend(request):
    """Each test that takes this runs on the CPU, and on CUDA in every order that there is."""
    if request.param == "cpu":
        return Backend()
    request.getfixturevalue("cuda_context")
    if request.config.standin:
        request.config.standin.set("others_first", request.param.endswith("others_first"))
    return CudaBackend()


@pytest.fixture
def cuda(request):
    return backend.__wrapped__(request)


@pytest.fixture
def driver(pytestconfig, cuda_context):
    """The stand-in's counters and switches."""
    if not pytestconfig.standin:
        pytest.skip("this test looks inside the stand-in driver")
    return pytestconfig.standin


@pytest.fixture(autouse=True)
def no_fault_on_the_standin(pytestconfig):
    """Also one in work that the test queued and never waited for."""
    yield
    if pytestconfig.standin:
        assert pytestconfig.standin.take_fault() == 0


@pytest.fixture
def without_gpu(monkeypatch):
    """Children then simulate on the CPU, which is many times quicker than the stand-in."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.h5"


@pytest.fixture
def faults(tmp_path, monkeypatch, pytestconfig):
    lifetime.close_all()  # the next writer starts with the library preloaded
    yield Faults(tmp_path, monkeypatch, pytestconfig)
    lifetime.close_all()


@pytest.fixture(scope="session")
def c(tmp_path_factory):
    """The calls of gpulog.h."""
    return Calls(tmp_path_factory.mktemp("c"))
