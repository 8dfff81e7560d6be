"""Records a model of GeNN from where its arrays lie."""

from gpulog.genn.monitor import Monitor

__all__ = ["Monitor"]
