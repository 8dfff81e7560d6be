"""Compiles kernels/ at first use, and launches them."""

import contextlib
import functools
import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

from gpulog import native
from gpulog.cache import cached
from gpulog.cuda import driver, nvrtc
from gpulog.cuda.context import Context
from gpulog.cuda.driver import CudaError, query
from gpulog.errors import import_extra

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the sources inside the package, a checkout beside it.
KERNELS = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"
# Without contraction an expression rounds the same wherever it is inlined.
OPTIONS = ["-std=c++17", "--fmad=false"]
THREADS = 128
_FREE_OF_NVCC = ("device/rows.cu", "device/probe.cu")  # they include no system header


def find_nvcc() -> str:
    homes = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda")
    folders = [os.environ.get("PATH", ""), *(f"{home}/bin" for home in homes if home)]
    if found := shutil.which("nvcc", path=os.pathsep.join(folders)):
        return found
    raise CudaError("nvcc was not found: install the CUDA toolkit and put its bin folder on PATH")


@functools.cache
def nvcc_version(nvcc: str) -> str:
    return subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout


def has_pycuda_and_nvcc() -> bool:
    with contextlib.suppress(CudaError):
        return bool(importlib.util.find_spec("pycuda") and find_nvcc())
    return False


def _with_nvcc(source: str, folder: Path, architecture: str) -> bytes:
    compiler = import_extra("pycuda.compiler", "cuda")
    try:
        return compiler.compile(
            source,
            nvcc=find_nvcc(),
            options=OPTIONS,
            no_extern_c=True,
            arch=architecture,
            cache_dir=False,
            include_dirs=[str(folder)],
        )
    except import_extra("pycuda.driver", "cuda").CompileError as error:
        raise CudaError(f"a kernel did not compile: {error}") from None


def _cubin(file: str, prelude: str, architecture: str) -> bytes:
    """PyCUDA's own cache is not written atomically, which ranks that start together would hit."""
    uses_nvcc = file not in _FREE_OF_NVCC or has_pycuda_and_nvcc()
    version = nvcc_version(find_nvcc()) if uses_nvcc else nvrtc.describe()
    source, folder = prelude + (KERNELS / file).read_text(), (KERNELS / file).parent
    headers = [header.read_text() for header in sorted(folder.glob("*.h"))]

    def build() -> bytes:
        if uses_nvcc:
            return _with_nvcc(source, folder, architecture)
        return nvrtc.compile(source, [*OPTIONS, f"-I{folder}", f"-arch={architecture}"])

    return cached((source, headers, OPTIONS, architecture, version), ".cubin", build)


@functools.cache
def _module(context: int, device: int, file: str, prelude: str) -> int:
    return query("cuModuleLoadData", _cubin(file, prelude, driver.architecture(device)))


class Kernel:
    """A kernel whose one parameter is a structure. `header` is source that goes before `file`."""

    def __init__(
        self, context: Context, file: str, name: str, header: str = "", **definitions: object
    ) -> None:
        prelude = "".join(f"#define {key} {value}\n" for key, value in definitions.items()) + header
        with context:
            # A context's id, unlike its handle, is never used again for another.
            unique = driver.unique_id("cuCtxGetId", context.handle)
            module = _module(unique, context.device, file, prelude)
            self.handle = query("cuModuleGetFunction", module, name.encode())

    def launch(self, job: bytes, threads: int, stream: int) -> None:
        native.launch(self.handle, -(-threads // THREADS), THREADS, stream, job)
