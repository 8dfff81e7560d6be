"""Builds the native module, with one copy of the vector kernels for each instruction set."""

import os
import platform
from concurrent.futures import ThreadPoolExecutor
from glob import glob

import nanobind
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

# Contraction is off so that an expression rounds the same wherever it is inlined.
FLAGS = ["-std=c++17", "-g0", "-fvisibility=hidden", "-pthread", "-DNDEBUG"]
FLAGS += ["-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing"]
FLAGS += ["-Wno-uninitialized", "-Wno-maybe-uninitialized"]  # of GCC's own intrinsics
VECTOR_KERNELS = "kernels/host/vector_kernels.cpp"
INSTRUCTION_SETS = {"base": []}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma"]
    INSTRUCTION_SETS["avx512"] = [*INSTRUCTION_SETS["avx2"], "-mavx512dq", "-mavx512vl"]
NANOBIND = os.path.dirname(nanobind.include_dir())
HEADERS = [f"{NANOBIND}/include", f"{NANOBIND}/ext/robin_map/include"]


class BuildSideBySide(build_ext):
    def build_extension(self, extension: Extension) -> None:
        def compile_one(source: str, folder: str, *flags: str) -> str:
            folder = os.path.join(self.build_temp, folder)
            options = {"include_dirs": HEADERS, "extra_postargs": [*FLAGS, *flags]}
            return self.compiler.compile([source], folder, **options)[0]

        jobs = [(f"{NANOBIND}/src/nb_combined.cpp", "", "-O2", "-DNB_COMPACT_ASSERTIONS")]
        for name, flags in INSTRUCTION_SETS.items():
            jobs.append((VECTOR_KERNELS, name, "-O3", f"-DINSTRUCTION_SET={name}", *flags))
        jobs += [(source, "", "-O2") for source in extension.sources if source != VECTOR_KERNELS]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(lambda job: compile_one(*job), jobs))
        target = self.get_ext_fullpath(extension.name)
        self.compiler.link_shared_object(
            objects, target, extra_postargs=["-pthread"], target_lang="c++"
        )


setup(
    cmdclass={"build_ext": BuildSideBySide},
    packages=[*find_packages(include=["gpulog*"]), "gpulog.kernels"],
    package_dir={"gpulog": "gpulog", "gpulog.kernels": "kernels"},
    package_data={"gpulog": ["py.typed", "*.pyi"], "gpulog.kernels": ["*/*.h", "*/*.cu"]},
    ext_modules=[Extension("gpulog.native", sorted(glob("kernels/host/*.cpp")))],
)
