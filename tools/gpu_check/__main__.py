"""All that needs a real GPU, run from an installed wheel. See docs/gpu-check.md."""

import argparse
import os
import re
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tools.gpu_check.install import PYTHON, ROOT
from tools.gpu_check.steps import FIGURES, IS_REHEARSAL, JUNIT, Check, Step

SECTIONS = {
    "1": ["main_job", "libraries", "assumptions", "benchmarks"],
    "2": ["examples", "tests", "frameworks", "profile", "sanitizer"],
    "3": ["brian2cuda"],
}
SECTION_SECONDS = 525  # which leaves time to clean up within 9 minutes
# Not the package itself, so that only the installed one can be imported.
COPIED = ["benchmarks", "docs", "examples", "kernels", "tests", "tools"]
ENVIRONMENT = {
    "PYTHONUNBUFFERED": "1",
    "PYTHONFAULTHANDLER": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # or JAX takes three quarters of the card
}


def tool(name: str, *arguments: object) -> list[object]:
    return [PYTHON, "-m", f"tools.gpu_check.{name}", *arguments]


def pytest(*arguments: object) -> list[object]:
    required = "--require-cuda" if IS_REHEARSAL else "--require-gpu"
    options = [required, JUNIT, "--tb=short", "-v", "--timeout=180"]  # a hang must not end the step
    return [PYTHON, "-m", "pytest", *options, *arguments]


def framework_tests(name: str, *options: object) -> list[object]:
    return tool("framework", name, *pytest(*options, f"tests/frameworks/test_{name}.py"))


def cuda_test_files() -> list[str]:
    """The others import readers of formats that the host need not have."""
    uses_cuda = re.compile(r"def test_\w+\([^)]*\b(backend|cuda|cuda_context)\b")
    files = sorted(f for f in ROOT.glob("tests/**/test_*.py") if f.parent.name != "frameworks")
    return [str(file.relative_to(ROOT)) for file in files if uses_cuda.search(file.read_text())]


def plan(results: Path) -> dict[str, list[Step]]:
    workers = ["-m", "gpu", "-n", min(8, os.cpu_count() or 1), "--dist", "worksteal"]
    side_by_side = workers[2:]
    manual = "tests/test_manual.py"
    tests = [file for file in cuda_test_files() if file != manual]
    bench = [PYTHON, "-m", "benchmarks", "--rounds", 3, "--json", FIGURES]
    bench += ["--small"] if IS_REHEARSAL else []
    judged = [*bench, "--require-targets"]
    benchmarks = {"graph.steps": 75, "gpu_steps.calls": 75, "gpu.slow_step": 90}
    benchmarks |= {"gpu.own_kernel": 75, "gpu.transfer": 30, "gpu.million": 100}
    benchmarks |= {"gpu_codec.delta": 60, "gpu_windows.means": 45}
    brian2cuda = [*judged, "brian2_projects.cuda"]
    if IS_REHEARSAL:
        brian2cuda = [PYTHON, "-m", "standin.toolkit", *brian2cuda]
    # That one is for a host without a GPU, and needs cuRAND's wheel.
    brian2cuda_tests = framework_tests("brian2cuda", *side_by_side, "-k", "not real_nvcc")
    main_job = tool("main_job", FIGURES, "--seconds", 1 if IS_REHEARSAL else 25)
    return {
        "main_job": [Step("main_job", 150, main_job)],
        "libraries": [
            Step(f"libraries:{name}", 60, pytest("tests/other_libraries.py", "-k", f"test_{name}"))
            for name in ("cupy", "torch", "jax", "numba")
        ],
        "assumptions": [Step("assumptions", 75, tool("assumptions", FIGURES), is_shown=True)],
        "benchmarks": [
            Step(f"benchmarks:{name}", seconds, [*judged, name], is_shown=True)
            for name, seconds in benchmarks.items()
        ],
        "examples": [Step("examples", 90, pytest(manual, *workers))],
        "tests": [Step("tests", 300, pytest(*tests, *workers))],
        "frameworks": [
            Step(f"frameworks:{name}", 150, framework_tests(name, *side_by_side))
            for name in ("torch", "training", "jax", "neurodriver")
        ],
        "profile": [
            Step("profile:shares", 60, [*bench, "shares.step"], is_shown=True),
            Step("profile:ncu", 60, tool("ncu", FIGURES, results / "kernels"), is_shown=True),
        ],
        "brian2cuda": [
            Step("brian2cuda:tests", 240, brian2cuda_tests),
            Step("brian2cuda:benchmark", 360, tool("framework", "brian2cuda", *brian2cuda), True),
        ],
        "sanitizer": [Step("sanitizer", 300, tool("sanitizer", FIGURES))],
    }


def main() -> None:
    known = ", ".join(part for section in SECTIONS.values() for part in section)
    parser = argparse.ArgumentParser(prog="make gpu-check", description=__doc__)
    parser.add_argument("results", type=Path, help="the folder for the logs and the figures")
    parser.add_argument("parts", nargs="*", help=f"1, 2, 3, or some of {known}")
    parser.add_argument(
        "--allow-missed-targets", action="store_true", help="report them, but do not fail"
    )
    options = parser.parse_args()
    steps = plan(options.results.resolve())
    parts = [part for name in options.parts or SECTIONS for part in SECTIONS.get(name, [name])]
    if unknown := set(parts) - set(steps):
        parser.error(f"there is no part {unknown.pop()}; choose from 1, 2, 3, {known}")
    sections = [name for name, own in SECTIONS.items() if set(own) & set(parts)]
    deadline = time.monotonic() + SECTION_SECONDS * len(sections)
    if IS_REHEARSAL:
        print("A rehearsal on the stand-in driver: it shows nothing about a GPU.")
    options.results.mkdir(parents=True, exist_ok=True)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a step that hangs is aborted
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as folder:
        for name in COPIED:
            shutil.copytree(ROOT / name, Path(folder, name))
        for name in ("README.md", "pyproject.toml"):
            shutil.copy(ROOT / name, folder)
        environment = os.environ | ENVIRONMENT | {"PYTHONPATH": f"{folder}/tests"}
        check = Check(options.results.resolve(), Path(folder), environment)
        command = [sys.executable, ROOT / "tools/gpu_check/install.py"]
        install = Step(f"install-{''.join(sections)}", 420, command, is_shown=True)
        check.run([install, *(step for part in parts for step in steps[part])], deadline)
    sys.exit(not check.conclude(options.allow_missed_targets))


main()
