"""The built-in neurons, on the CPU and on CUDA."""
