"""Compiles kernels/ at first use, and launches them."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from gpulog import native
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


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "gpulog"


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


def _cubin(file: str, definitions: dict[str, object], architecture: str) -> bytes:
    """PyCUDA's own cache is not written atomically, which ranks that start together would hit."""
    uses_nvcc = file not in _FREE_OF_NVCC or has_pycuda_and_nvcc()
    version = nvcc_version(find_nvcc()) if uses_nvcc else nvrtc.describe()
    source = "".join(f"#define {name} {value}\n" for name, value in definitions.items())
    source += (KERNELS / file).read_text()
    folder = (KERNELS / file).parent
    headers = [header.read_text() for header in sorted(folder.glob("*.h"))]
    key = repr((source, headers, OPTIONS, architecture, version))
    cached = _cache_folder() / f"{hashlib.sha256(key.encode()).hexdigest()}.cubin"
    with contextlib.suppress(OSError):
        return cached.read_bytes()
    if uses_nvcc:
        cubin = _with_nvcc(source, folder, architecture)
    else:
        cubin = nvrtc.compile(source, [*OPTIONS, f"-I{folder}", f"-arch={architecture}"])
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
            self.handle = query("cuModuleGetFunction", module, name.encode())

    def launch(self, job: bytes, threads: int, stream: int) -> None:
        native.launch(self.handle, -(-threads // THREADS), THREADS, stream, job)
