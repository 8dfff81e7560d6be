"""Runs the C++ tests, and those of the module in the driver and the writer, under GCC's sanitizers.

Usage: python tools/sanitize.py address,undefined|thread [PYTEST OPTIONS]
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TESTS = [
    "logger",
    "c",
    "cuda",
    "neurokernel",
    "format",
    "writer/test_chunks.py",
    "writer/test_continuing.py",
    "writer/test_delta_recordings.py",
]
# These measure memory or make a process crash, which a sanitizer changes, or only run compilers.
LEFT_OUT = "flat_memory or poisons or test_compiling or real_nvcc or nvidias_compiler"
# A sanitizer adds to what the plug-in links, and makes Debian's HDF5 tools hang as they exit.
LEFT_OUT += " or only_the_c_library or test_h5dump or test_h5repack"
NO_TESTS = 5  # pytest's exit status


def library(name: str) -> str:
    return subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()


def build(kinds: str, folder: Path) -> None:
    """Installs gpulog in `folder`/site. CMake's folder stays, so a rerun compiles little."""
    shutil.rmtree(folder / "site", ignore_errors=True)
    settings = [
        f"build-dir={folder}/cmake",
        f"cmake.define.SANITIZE={kinds}",
        "install.strip=false",
    ]
    settings += [f"build.targets={name}" for name in ("native", "gpulog_delta", "native_tests")]
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
    install += ["--no-build-isolation", *(f"--config-settings={each}" for each in settings)]
    subprocess.run([*install, "--target", folder / "site", ROOT], check=True)


def main(kinds: str, *options: str) -> None:
    folder = ROOT / "build" / f"sanitize-{kinds.partition(',')[0]}"
    for old in folder.glob("report.*"):
        old.unlink()
    build(kinds, folder)
    strict = os.environ | {"UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1"}
    subprocess.run(folder / "cmake/native/tests/native_tests", env=strict, check=True)
    # glibc frees an ended thread's variables under a lock that ThreadSanitizer cannot see.
    (folder / "suppressions").write_text("race:_dl_deallocate_tls\n")
    # With today's glibc, a sanitizer now and then misreads the size of such a block, and dies.
    common = f"log_path={folder}/report:exitcode=0:intercept_tls_get_addr=0"
    runtime = library("libtsan.so" if kinds == "thread" else "libasan.so")
    environment = os.environ | {
        "LD_PRELOAD": f"{runtime} {library('libstdc++.so')}",  # the second for C++ exceptions
        "PYTHONPATH": str(folder / "site"),
        "PYTHONMALLOC": "malloc",
        "UCX_MEM_EVENTS": "no",  # MPI's memory hooks crash a threaded process under ThreadSanitizer
        "ASAN_OPTIONS": f"{common}:detect_leaks=0",  # Python frees little at exit
        "UBSAN_OPTIONS": f"{common}:print_stacktrace=1",
        "TSAN_OPTIONS": f"{common}:die_after_fork=0:suppressions={folder}/suppressions",
    }
    pytest = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-o",
        f"pythonpath={ROOT}/tests",
        "--timeout=900",
    ]
    pytest += ["-n", "2", "-k", f"not ({LEFT_OUT})", *options]
    # ThreadSanitizer keeps gigabytes of shadow memory, so each folder or file has new workers.
    statuses = {
        subprocess.run([*pytest, ROOT / "tests" / name], cwd=folder, env=environment).returncode
        for name in TESTS
    }
    status = max(statuses - {NO_TESTS}, key=abs, default=NO_TESTS)
    found = sorted(folder.glob("report.*"))
    for report in found:
        print(report.read_text())
    sys.exit(f"{len(found)} processes left a report in {folder}" if found else status)


if __name__ == "__main__":
    main(*sys.argv[1:])
