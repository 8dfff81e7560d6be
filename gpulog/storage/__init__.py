"""The file, its journal and the writer process. Knows no CUDA and no neurons."""
