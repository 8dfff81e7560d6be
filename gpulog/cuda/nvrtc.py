"""NVRTC, the compiler that comes as a library with Torch, CuPy and JAX."""

import ctypes
import functools
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p

from gpulog.cuda.driver import CudaError


@functools.cache
def _library() -> ctypes.CDLL:
    from cuda import pathfinder

    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path)
    except pathfinder.DynamicLibNotFoundError:
        raise CudaError(
            "no compiler for gpulog's kernels was found: install NVRTC, with pip install "
            "nvidia-cuda-nvrtc for CUDA 13 or nvidia-cuda-nvrtc-cu12, or else PyCUDA and nvcc"
        ) from None


def describe() -> str:
    major, minor = c_int(), c_int()
    _library().nvrtcVersion(byref(major), byref(minor))
    return f"NVRTC {major.value}.{minor.value}"


def _output(program: c_void_p, what: str) -> bytes:
    size = c_size_t()
    _library()[f"nvrtcGet{what}Size"](program, byref(size))
    _library()[f"nvrtcGet{what}"](program, output := ctypes.create_string_buffer(size.value))
    return output.raw


def compile(source: str, options: list[str]) -> bytes:
    library, program = _library(), c_void_p()
    words = (c_char_p * len(options))(*(option.encode() for option in options))
    library.nvrtcCreateProgram(byref(program), source.encode(), b"gpulog.cu", 0, None, None)
    try:
        if library.nvrtcCompileProgram(program, len(options), words):
            said = _output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise CudaError(f"a kernel did not compile with {describe()}: {said}")
        return _output(program, "CUBIN")
    finally:
        library.nvrtcDestroyProgram(byref(program))
