"""Builds the native module, with one copy of the vector kernels for each instruction set."""

import os
import platform
import tomllib
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from pathlib import Path

import nanobind
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

SETTINGS = tomllib.loads(Path("kernels/models/flags.toml").read_text())
FLAGS = [*SETTINGS["common"], "-pthread"]
VECTOR_KERNELS = "kernels/host/vector_kernels.cpp"
INSTRUCTION_SETS = SETTINGS["instruction_sets"]
if platform.machine() != "x86_64":
    INSTRUCTION_SETS = {"base": INSTRUCTION_SETS["base"]}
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
            jobs.append((VECTOR_KERNELS, name, f"-DINSTRUCTION_SET={name}", *flags))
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
    package_data={
        "gpulog": ["py.typed", "*.pyi"],
        "gpulog.kernels": ["*/*.h", "*/*.cu", "*/*.toml"],
    },
    ext_modules=[Extension("gpulog.native", sorted(glob("kernels/host/*.cpp")))],
)
