"""Builds the CPU kernels: plain shared libraries that gpulog loads with ctypes."""

import platform
from glob import glob

from setuptools import Extension, find_packages, setup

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

setup(
    packages=[*find_packages(include=["gpulog*"]), "gpulog.kernels"],
    package_dir={"gpulog": "gpulog", "gpulog.kernels": "kernels"},
    package_data={"gpulog": ["py.typed"], "gpulog.kernels": ["*.h", "*.cu"]},
    ext_modules=[
        Extension(
            f"gpulog._native_{name}",
            ["kernels/codec.cpp", "kernels/neurons.cpp"],
            depends=glob("kernels/*.h"),
            extra_compile_args=FLAGS + flags,
            extra_link_args=["-pthread"],
        )
        for name, flags in VARIANTS.items()
    ],
)
