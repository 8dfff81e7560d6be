"""A stand-in CUDA toolkit, with which a whole Brian2CUDA project runs on the stand-in driver.

The real CUDA runtime refuses that driver. This nvcc has the host compiler build the project against
a small runtime and Thrust of its own. Kernels run one thread after another and have no barriers, so
a pathway can have only one delay.
"""

import fcntl
import hashlib
import os
import subprocess
import sys
from pathlib import Path

from standin import cuda_headers

HERE = Path(__file__).parent
FLAGS = ["-w", "-std=c++17", "-O0", "-fPIC"]
EMPTY_HEADERS = ["cuda", "cuda_profiler_api", "cuda_runtime_api", "curand", "curand_kernel"]
EMPTY_HEADERS += [f"thrust/{name}" for name in ("copy", "count", "reduce", "sort", "unique")]
EMPTY_HEADERS += [f"thrust/{name}" for name in ("device_vector", "host_vector")]
EMPTY_HEADERS += [f"thrust/{name}" for name in ("execution_policy", "system_error")]
BACKEND = "devices.cuda_standalone.cuda_backend"
WITHOUT_A_GPU = {
    f"{BACKEND}.detect_gpus": False,
    f"{BACKEND}.gpu_id": 0,
    f"{BACKEND}.compute_capability": 7.5,
    "devices.cpp_standalone.extra_make_args_unix": ["-j2"],
}
BEFORE_IMPORT = HERE.parents[1] / "frameworks/before_import"


def _build(folder):
    for name in EMPTY_HEADERS:
        (header := folder / f"include/{name}.h").parent.mkdir(parents=True, exist_ok=True)
        header.touch()
    (everything := folder / "everything.h").write_text(f'#include "{HERE / "thrust.h"}"\n')
    subprocess.run(["c++", *FLAGS, "-xc++-header", everything], check=True)  # compiles it once
    runtime = [f"-I{cuda_headers()}", "-c", HERE / "runtime.cpp", "-o", folder / "runtime.o"]
    subprocess.run(["c++", *FLAGS, *runtime], check=True)
    (nvcc := folder / "bin/nvcc").parent.mkdir()
    command = f'"{sys.executable}" -SI "{HERE / "nvcc.py"}" "{folder}" "{" ".join(FLAGS)}"'
    nvcc.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    nvcc.chmod(0o755)


def folder():
    """Lies beside the stand-in driver, and is built if need be."""
    sources = b"".join(file.read_bytes() for file in sorted(HERE.glob("*.*")))
    name = f"toolkit-{hashlib.sha256(sources).hexdigest()[:12]}"
    (own := Path(os.environ["GPULOG_STANDIN"]).with_name(name)).mkdir(exist_ok=True)
    with (own / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (own / "bin/nvcc").exists():
            _build(own)
    return own


def preferences():
    return WITHOUT_A_GPU | {f"{BACKEND}.cuda_path": str(folder())}
