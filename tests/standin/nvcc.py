"""Stands in for nvcc: has the host compiler build kernels that the stand-in driver can load."""

import os
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

INCLUDE = Path(__file__).parent / "include"
RUNTIME = Path(__file__).parent / "runtime"


def main(arguments):
    if "--version" in arguments:
        print("stand-in, release 13.0")
        return
    if "--dryrun" in arguments:  # which asks where the real toolkit is
        folders = [folder for folder in os.get_exec_path() if "/build/standin/" not in folder]
        os.execvpe("nvcc", ["nvcc", *arguments], os.environ | {"PATH": os.pathsep.join(folders)})
    if "--list-gpu-code" in arguments:
        print(*(f"sm_{known}" for known in (75, 80, 86, 89, 90, 100, 120)), sep="\n")
        return
    source = Path(next(argument for argument in arguments if argument.endswith(".cu")))
    options = [argument for argument in arguments if argument.startswith(("-I", "-D"))]
    compiler = ["c++", "-std=c++17", "-w", f"-I{INCLUDE}", *options, "-xc++"]
    if "-shared" in arguments:  # a program for CUDA's runtime, with its host code
        flags = [f"-I{RUNTIME}", "-DCOOPERATES=0", "-O1", "-ffp-contract=off", "-shared", "-fPIC"]
        output = ["-o", arguments[arguments.index("-o") + 1]]
        driver = ["-xnone", os.environ["GPULOG_STANDIN"]]
        subprocess.run([*compiler, *flags, source, *driver, *output], check=True)
        return
    expanded = subprocess.check_output([*compiler, "-E", "-P", "-D__CUDACC__", source], text=True)
    if "--preprocess" in arguments:
        print(expanded)
        return
    pattern = r"__global__\s+void\s+(?:__launch_bounds__\([^)]*\)\s*)?(\w+)\s*\("
    options = [f"-DCOOPERATES={int('__syncthreads' in expanded or '__ballot_sync' in expanded)}"]
    text = f'#include "prelude.h"\n{source.read_text()}\n' + "".join(
        f'extern "C" const Launcher standin_{name} = StandinLaunch<{name}>::layout();\n'
        for name in re.findall(pattern, expanded)
    )
    flags = ["-O2", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-gnu-unique", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        # Linked apart, without the flag, so that UBSan's library is not needed.
        command = [
            *compiler,
            *options,
            *flags,
            "-fsanitize=alignment",
            "-c",
            "-",
            "-o",
            f"{folder}/k.o",
        ]
        subprocess.run(command, input=text, text=True, check=True)
        subprocess.run(["c++", "-shared", "-Wl,-Bsymbolic", "k.o"], cwd=folder, check=True)
        built = Path(folder, "a.out").read_bytes()
    words = " ".join(arguments)
    kind, architecture = re.search(r"-arch[ =](sm|compute)_(\d+)", words).groups()
    version = re.search(r"--as-version=(\d+)", words)  # from nvrtc.cpp
    about = kind == "compute", int(architecture), int(version[1]) if version else 13000, len(built)
    image = struct.pack("<8s4i", b"stand-in", *about) + built  # see Image in driver.cpp
    source.with_suffix(".ptx" if kind == "compute" else ".cubin").write_bytes(image)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
