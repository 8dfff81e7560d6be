"""Builds the CPU kernels: plain shared libraries that gpulog loads with ctypes."""

import copy
import os
import platform
from glob import glob

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

# Contraction is off so that an expression rounds the same wherever it is inlined.
FLAGS = [
    "-std=c++17",
    "-O3",
    "-g0",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-pthread",
]
VARIANTS = {"base": []}
if platform.machine() == "x86_64":
    VARIANTS["avx2"] = ["-mavx2", "-mfma"]
    VARIANTS["avx512"] = [*VARIANTS["avx2"], "-mavx512dq", "-mavx512vl"]


class BuildSideBySide(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = len(VARIANTS)

    def build_extension(self, extension: Extension) -> None:
        """The variants have the same sources, so each needs a folder for its objects."""
        own = copy.copy(self)
        own.build_temp = os.path.join(self.build_temp, extension.name)
        build_ext.build_extension(own, extension)


setup(
    cmdclass={"build_ext": BuildSideBySide},
    packages=[*find_packages(include=["gpulog*"]), "gpulog.kernels"],
    package_dir={"gpulog": "gpulog", "gpulog.kernels": "kernels"},
    package_data={"gpulog": ["py.typed"], "gpulog.kernels": ["*/*.h", "*/*.cu"]},
    ext_modules=[
        Extension(
            f"gpulog._native_{name}",
            ["kernels/host/codec.cpp", "kernels/models/neurons.cpp"],
            depends=glob("kernels/*/*.h"),
            extra_compile_args=FLAGS + flags,
            extra_link_args=["-pthread"],
        )
        for name, flags in VARIANTS.items()
    ],
)
