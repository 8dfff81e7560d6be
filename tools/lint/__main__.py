"""Checks the C++ and CUDA of the checkout, and the stub of the native module."""

import subprocess
import sys
from pathlib import Path

from gpulog import native
from tools.lint.compiler_warnings import compiler_warnings
from tools.lint.includes import include_faults
from tools.lint.stub import stub_faults

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ["*.c", "*.cpp", "*.cu", "*.cuh", "*.h", "*.hpp"]
# The models are laid out like their equations. Add nothing: a new file is to be checked.
UNCHECKED = [
    "benchmarks/discard_writes.c",
    "benchmarks/graph_steps.cu",
    "benchmarks/neurokernel_way.cu",
    "benchmarks/time_syncs.c",
    "examples/izhikevich.h",
    "kernels/models",
    "tests/cluster.c",
    "tests/faults.c",
    "tests/standin",
]


def checked_files() -> list[Path]:
    """Also those that are not yet committed."""
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "--", *SOURCES]
    listing += [f":(exclude){path}" for path in UNCHECKED]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()
    return sorted(ROOT / name for name in names if (ROOT / name).exists())


def format_faults(files: list[Path]) -> list[str]:
    command = [Path(sys.executable).with_name("clang-format"), "--dry-run", "--Werror", *files]
    done = subprocess.run(command, capture_output=True, text=True)
    return [f"{done.stderr}mend this with clang-format -i FILE"] if done.returncode else []


def main() -> None:
    files = checked_files()
    faults = [
        *format_faults(files),
        *include_faults(ROOT),
        *stub_faults((ROOT / "gpulog/native.pyi").read_text(), native),
        *compiler_warnings(ROOT, files, ROOT / "build/lint"),
    ]
    if faults:
        sys.exit("\n".join(faults))
    print(f"{len(files)} C++ and CUDA files and the stub are in order")


main()
