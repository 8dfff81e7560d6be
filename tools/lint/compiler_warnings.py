"""Compiles each file with warnings as errors, which the build itself does not, for users' sake."""

import hashlib
import os
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nanobind

FLAGS = ["-Wall", "-Wextra", "-Werror", "-fno-strict-aliasing", "-fvisibility=hidden"]
# What the build, or the host at run time, defines for a file.
DEFINITIONS = [
    "-DINSTRUCTION_SET=base",
    "-DKIND=Gather<Place<LISTED, NESTED>, Unaligned<double>, Half>",
    "-DKINDS=Sum<Bool, double, double>, Spikes<Place<SPACED, FLAT>, Bool>, AlignedBools<true>",
    "-DARRAYS=3",
]
OWN_DEFINITIONS = {
    "indices.cu": ["-DINDEX=int32_t", "-DCOUNT=Unaligned<uint64_t>"],
    "padding.cu": ["-DPADDING_WORD=uint32_t", "-DPADDING_AXES=10"],
    "windows.cu": ["-DMETHOD=Over::MAX", "-DGIVEN=Half", "-DTOTAL=double", "-DKEPT=float"],
    "vector_kernels.cpp": ["-Dalways_inline=unused"],  # which only makes it quicker
}


def _command(root: Path, file: Path) -> list[str]:
    """A header that is found through -isystem gives no warning.

    That exempts kernels/models. The headers of kernels/device are checked with its .cu files.
    """
    system = [root / "kernels", nanobind.include_dir(), sysconfig.get_path("include")]
    language = ["-xc"] if file.suffix == ".c" else ["-xc++", "-std=c++17"]
    if file.suffix == ".cu":
        system += [root / "tests/standin/include", root / "tests/standin/runtime"]
        language += ["-DCOOPERATES=1", "-Wno-unknown-pragmas", "-include", "prelude.h"]
    paths = [f"-I{root}/native", f"-I{root}/gpulog/include"]
    paths += [f"-isystem{folder}" for folder in system]
    own = OWN_DEFINITIONS.get(file.name, [])
    return ["c++", *FLAGS, *DEFINITIONS, *paths, *language, *own, str(file)]


def _warnings_of(command: list[str], passes: Path) -> str:
    """A file that has passed is compiled again only if it or one of its headers has changed."""
    source = subprocess.run([*command, "-E", "-C"], capture_output=True)
    mark = passes / hashlib.sha256(repr(command).encode() + source.stdout).hexdigest()
    if mark.exists() and not source.returncode:
        return ""
    done = subprocess.run([*command, "-S", "-o", os.devnull], capture_output=True, text=True)
    if done.returncode:
        return done.stderr or f"the compiler failed on {command[-1]}"
    mark.touch()
    return ""


def compiler_warnings(root: Path, files: list[Path], passes: Path) -> list[str]:
    passes.mkdir(parents=True, exist_ok=True)
    commands = [_command(root, file) for file in files if file.suffix in (".c", ".cpp", ".cu")]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return [said for said in pool.map(lambda own: _warnings_of(own, passes), commands) if said]
