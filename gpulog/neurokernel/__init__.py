"""Replacements for Neurokernel's olfactory receptor and Neurodriver's output processor."""

from gpulog.neurokernel.output_processor import OutputProcessor
from gpulog.neurokernel.receptor import Olfactory_receptor

__all__ = ["Olfactory_receptor", "OutputProcessor"]
