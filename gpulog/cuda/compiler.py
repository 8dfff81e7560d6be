"""Compiles kernels/ at first use, with a compiler that fits the GPU and its driver."""

import functools
from collections.abc import Iterator

from gpulog import native
from gpulog.cache import cached
from gpulog.cuda import driver, nvcc, nvrtc
from gpulog.cuda.context import Context
from gpulog.cuda.driver import CudaError, query
from gpulog.cuda.toolkit import KERNELS, OPTIONS, CompileError, Compiler, Version, dotted

THREADS = 128
_OLDEST_OF_CUDA_13 = 75


def target_for(compiler: Compiler, card: int, driver_version: Version) -> str:
    """Machine code if the compiler knows the card, and else PTX, which the driver finishes.

    A driver loads machine code from its own major version and earlier ones, but PTX only from
    compilers that are no newer than itself.
    """
    name, known = compiler.name, compiler.architectures
    if compiler.version[0] > driver_version[0]:
        raise CudaError(f"{name} needs a driver for CUDA {compiler.version[0]}")
    if card in known:
        return f"sm_{card}"
    if card < min(known):
        raise CudaError(f"{name} compiles only for sm_{min(known)} and later")
    if compiler.version > driver_version:
        raise CudaError(f"{name} does not know sm_{card}, and its PTX is too new for the driver")
    return f"compute_{max(older for older in known if older < card)}"


def _installed(reasons: list[str]) -> Iterator[Compiler]:
    # NVRTC comes first, since most users have it and no nvcc.
    yield from nvrtc.installed()
    if not any(nvrtc.installed()):
        reasons.append("NVRTC was not found")
    try:
        yield nvcc.installed()
    except (CudaError, ImportError) as error:
        reasons.append(str(error))


def _fitting(device: int, reasons: list[str]) -> Iterator[tuple[Compiler, str]]:
    """The compilers with their targets, the best first. `reasons` gets why others are left out."""
    for compiler in _installed(reasons):
        try:
            yield compiler, target_for(compiler, driver.architecture(device), driver.version())
        except CudaError as error:
            reasons.append(str(error))


def _none_fits(device: int, reasons: list[str]) -> CudaError:
    card, version = driver.architecture(device), driver.version()
    needs_12 = version[0] < 13 or card < _OLDEST_OF_CUDA_13
    package = "nvidia-cuda-nvrtc-cu12" if needs_12 else f'"nvidia-cuda-nvrtc=={version[0]}.*"'
    return CudaError(
        f"no compiler fits this GPU (sm_{card}) and its driver (CUDA {dotted(version)}): "
        f"install NVRTC, with pip install {package}. Of those that were tried: {'; '.join(reasons)}"
    )


def first_choice(device: int) -> tuple[Compiler, str]:
    reasons: list[str] = []
    if choice := next(_fitting(device, reasons), None):
        return choice
    raise _none_fits(device, reasons)


def _image(file: str, prelude: str, device: int) -> bytes:
    """A user's model may include a header that only nvcc has, so each compiler gets its turn."""
    source, folder = prelude + (KERNELS / file).read_text(), (KERNELS / file).parent
    headers = [header.read_text() for header in [*sorted(folder.glob("*.h")), nvrtc.C_LIBRARY]]
    reasons: list[str] = []
    failures = []
    for compiler, target in _fitting(device, reasons):
        inputs = source, headers, OPTIONS, target, compiler.identity
        build = functools.partial(compiler.compile, source, folder, target)
        try:
            return cached(inputs, ".cubin" if target.startswith("sm_") else ".ptx", build)
        except CompileError as error:
            failures.append(f"a kernel did not compile with {compiler.name}: {error}")
    raise CudaError("\n".join(failures + reasons)) if failures else _none_fits(device, reasons)


@functools.cache
def _module(context: int, device: int, file: str, prelude: str) -> int:
    return query("cuModuleLoadData", _image(file, prelude, device))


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
