"""Builds gpulog's wheel, installs it in .venv-gpu, and fails unless it can use a GPU there.

With a folder wheels/ it installs from there, and needs no network.
"""

import shutil
import site
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
VENV = ROOT / ".venv-gpu"
PYTHON = VENV / "bin/python"
WHEELS = ROOT / "wheels"


def python(*arguments: object) -> None:
    if subprocess.run([PYTHON, *map(str, arguments)]).returncode:
        sys.exit(f"this failed: python {' '.join(map(str, arguments))}")


def make_environment() -> None:
    """The host's packages stay visible, for CuPy and the others, also if they are in a venv."""
    is_of_another_python = PYTHON.resolve() != Path(sys.executable).resolve()
    venv.create(VENV, clear=is_of_another_python, symlinks=True)
    own = next(VENV.glob(f"lib/python3.{sys.version_info.minor}/site-packages"))
    lines = (f"import site; site.addsitedir({folder!r})\n" for folder in site.getsitepackages())
    (own / "host.pth").write_text("".join(lines))


def package_sources() -> list[object]:
    if WHEELS.is_dir():
        return ["--no-index", "--find-links", WHEELS]
    if subprocess.run([PYTHON, "-m", "pip", "show", "--quiet", "pycuda"]).returncode:
        python(ROOT / "tools/build_pycuda.py", VENV / "built")
    return ["--find-links", VENV / "built", "--prefer-binary"]


def install(folder: Path) -> None:
    """From a copy of the sources, so that nothing of an earlier build gets into the wheel."""
    for name in ("gpulog", "kernels", "native"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("*.so"))
    for name in ("CMakeLists.txt", "README.md", "pyproject.toml"):
        shutil.copy(ROOT / name, folder)
    options = ["--quiet", "--disable-pip-version-check", *package_sources()]
    # An isolated build could not use the host's CMake, and wheels/ has no room for one.
    tools = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    tools += ["ninja"] if WHEELS.is_dir() else ["ninja", "cmake"]
    python("-m", "pip", "install", *options, *tools)
    python(
        "-m", "pip", "wheel", *options, "--no-build-isolation", "--no-deps", "-w", folder, folder
    )
    (wheel,) = folder.glob("gpulog-*.whl")
    python("-m", "pip", "install", *options, "--no-deps", "--force-reinstall", wheel)
    requirements = Path(__file__).with_name("requirements.txt")
    python("-m", "pip", "install", *options, wheel, "pycuda", "-r", requirements)
    python("-m", "pip", "install", *options, "--no-deps", "-r", ROOT / "tests/frameworks/bare.txt")
    if not WHEELS.is_dir():  # Brian2 needs these, which a host with Torch has
        python("-m", "pip", "install", *options, "jinja2", "setuptools", "sympy")


def require_gpu() -> None:
    python("-m", "gpulog", "doctor")  # which is content with the CPU
    trial = "import gpulog; print(gpulog.HodgkinHuxley(1, 1e-4, device='cuda').device, 'is ready')"
    if subprocess.run([PYTHON, "-c", trial]).returncode:
        sys.exit("no GPU can be used")


if __name__ == "__main__":
    make_environment()
    with tempfile.TemporaryDirectory() as scratch:
        install(Path(scratch))
    require_gpu()
