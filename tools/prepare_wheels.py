"""Fill a folder with the wheels that `make gpu-check` needs on an offline x86-64 Linux host.

Usage: python3.12 tools/prepare_wheels.py FOLDER, with the Python version that the host has.

SciPy, matplotlib and CMake would not fit, so the host must have them. Nor would SymPy, which Brian2
needs, with Jinja2 and setuptools: a host with Torch has these.
"""

import subprocess
import sys
import tomllib
from pathlib import Path

TOOLS = Path(__file__).parent
MOST_BYTES = 60_000_000


def requirements() -> list[str]:
    project = tomllib.loads((TOOLS.parent / "pyproject.toml").read_text())
    wanted = project["build-system"]["requires"] + project["project"]["dependencies"]
    wanted += (TOOLS / "gpu_check/requirements.txt").read_text().split()
    wanted.append("ninja")
    return [name for name in wanted if not name.startswith(("scipy", "matplotlib"))]


def main(folder: Path) -> None:
    for old in folder.glob("*.whl"):
        old.unlink()
    subprocess.run([sys.executable, TOOLS / "build_pycuda.py", folder], check=True)
    download = [sys.executable, "-m", "pip", "--quiet", "download", "--only-binary", ":all:"]
    subprocess.run([*download, "-d", folder, *folder.glob("*.whl"), *requirements()], check=True)
    bare = ["--no-deps", "--wheel-dir", folder, "-r", TOOLS.parent / "tests/frameworks/bare.txt"]
    subprocess.run([sys.executable, "-m", "pip", "--quiet", "wheel", *bare], check=True)
    size = sum(wheel.stat().st_size for wheel in folder.glob("*.whl"))
    print(f"{folder}: {size / 1e6:.0f} MB")
    if size > MOST_BYTES:
        sys.exit(f"that is over {MOST_BYTES / 1e6:.0f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
