"""Compiles kernels/ with nvcc, through PyCUDA, at first use, and launches them."""

import contextlib
import ctypes
import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from gpulog.cuda import driver
from gpulog.cuda.context import Context
from gpulog.cuda.driver import CudaError, call, query
from gpulog.errors import import_extra

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the sources inside the package, a checkout beside it.
KERNELS = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"
# Without contraction an expression rounds the same wherever it is inlined.
OPTIONS = ["-std=c++17", "--fmad=false"]
THREADS = 128
_MOST_ROWS = 65535  # the limit of a grid's second dimension


def find_nvcc() -> str:
    homes = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda")
    folders = [os.environ.get("PATH", ""), *(f"{home}/bin" for home in homes if home)]
    if found := shutil.which("nvcc", path=os.pathsep.join(folders)):
        return found
    raise CudaError("nvcc was not found: install the CUDA toolkit and put its bin folder on PATH")


@functools.cache
def nvcc_version(nvcc: str) -> str:
    return subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "gpulog"


def _cubin(file: str, definitions: dict[str, object], architecture: str) -> bytes:
    """PyCUDA's own cache is not written atomically, which ranks that start together would hit."""
    nvcc = find_nvcc()
    source = "".join(f"#define {name} {value}\n" for name, value in definitions.items())
    source += (KERNELS / file).read_text()
    headers = [header.read_text() for header in sorted(KERNELS.rglob("*.h"))]
    key = repr((source, headers, OPTIONS, architecture, nvcc_version(nvcc)))
    cached = _cache_folder() / f"{hashlib.sha256(key.encode()).hexdigest()}.cubin"
    with contextlib.suppress(OSError):
        return cached.read_bytes()
    compiler = import_extra("pycuda.compiler", "cuda")
    try:
        cubin: bytes = compiler.compile(
            source,
            nvcc=nvcc,
            options=OPTIONS,
            no_extern_c=True,
            arch=architecture,
            cache_dir=False,
            include_dirs=[str((KERNELS / file).parent)],
        )
    except import_extra("pycuda.driver", "cuda").CompileError as error:
        raise CudaError(f"{file} did not compile: {error}") from None
    with contextlib.suppress(OSError):  # a read-only home only costs time
        cached.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=cached.parent, delete=False) as draft:
            draft.write(cubin)
        os.replace(draft.name, cached)
    return cubin


@functools.cache
def _module(
    context: int, device: int, file: str, definitions: tuple[tuple[str, object], ...]
) -> int:
    return query("cuModuleLoadData", _cubin(file, dict(definitions), driver.architecture(device)))


class Kernel:
    """A kernel whose one parameter is a structure."""

    def __init__(self, context: Context, file: str, name: str, **definitions: object) -> None:
        with context:
            # A context's id, unlike its handle, is never used again for another.
            unique = driver.unique_id("cuCtxGetId", context.handle)
            module = _module(unique, context.device, file, tuple(definitions.items()))
            self._function = query("cuModuleGetFunction", module, name.encode())

    def launch(self, job: bytes, threads: int, stream: int, rows: int = 1) -> None:
        grid = (-(-threads // THREADS), min(rows, _MOST_ROWS), 1)
        parameters = (ctypes.c_char_p * 1)(job)
        call("cuLaunchKernel", self._function, *grid, THREADS, 1, 1, 0, stream, parameters, None)
