"""Build a PyCUDA wheel on a machine that has the CUDA headers but perhaps no driver.

Usage: python tools/build_pycuda.py FOLDER

The wheel links against an empty libcuda.so.1, so at run time it takes whichever
driver the loader finds: NVIDIA's, or the tests' stand-in.
"""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

REQUIREMENT = "pycuda==2026.1"


def cuda_root() -> Path:
    """Ask nvcc itself, because the one on PATH may be a wrapper script."""
    steps = subprocess.run(
        ["nvcc", "--dryrun", "-E", "-x", "cu", os.devnull], capture_output=True, text=True
    ).stderr
    here = re.search(r"_HERE_=(.*)", steps)
    for root in ([Path(here[1]).parent] if here else []) + [Path("/usr")]:
        if (root / "include" / "cuda.h").exists():
            return root
    sys.exit("cuda.h was not found beside nvcc: install the CUDA toolkit's headers")


def join_sources(folder: Path) -> None:
    """Each file parses the same headers for seconds, which one file does once."""
    files = sorted(folder.rglob("*.cpp"))
    lines = [f'#include "{file.rename(file.with_suffix(".part"))}"\n' for file in files]
    (folder / "joined.cpp").write_text("".join(lines))


def build(folder: Path, work: Path) -> None:
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run(
        [*pip, "download", "--no-deps", "--no-binary", "pycuda", "-d", work, REQUIREMENT],
        check=True,
    )
    with tarfile.open(next(work.glob("pycuda-*.tar.gz"))) as archive:
        archive.extractall(work / "source", filter="data")
    source = next((work / "source").iterdir())
    join_sources(source / "bpl-subset/bpl_subset/libs/python/src")
    subprocess.run(
        ["c++", "-shared", "-Wl,-soname,libcuda.so.1", "-o", work / "libcuda.so", "-xc", "-"],
        input=b"",
        check=True,
    )
    settings = {
        "CUDA_ROOT": str(cuda_root()),
        "CUDA_ENABLE_CURAND": False,
        "CUDADRV_LIB_DIR": [str(work)],
        "CXXFLAGS": ["-O1", "-g0", "-w"],
        "LDFLAGS": ["-s"],
    }
    (source / "siteconf.py").write_text("".join(f"{k} = {v!r}\n" for k, v in settings.items()))
    # The empty library supplies no symbol, so the linker must be told to keep it.
    environment = {**os.environ, "LDFLAGS": "-Wl,--no-as-needed"}
    subprocess.run([*pip, "wheel", "--no-deps", "-w", folder, source], check=True, env=environment)


if __name__ == "__main__":
    if not shutil.which("nvcc"):
        sys.exit("nvcc is not on PATH: PyCUDA needs the CUDA toolkit")
    with tempfile.TemporaryDirectory() as scratch:
        build(Path(sys.argv[1]).resolve(), Path(scratch))
