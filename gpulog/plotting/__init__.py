"""Stimulus, currents, voltages, spikes and rate on one time axis."""

from gpulog.plotting.figure import draw, plot

__all__ = ["draw", "plot"]
