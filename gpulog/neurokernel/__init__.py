"""A replacement for Neurokernel's olfactory receptor, with debug files for each LPU."""

from gpulog.neurokernel.receptor import Olfactory_receptor

__all__ = ["Olfactory_receptor"]
