"""The hand-written kernels: CUDA in `.cuh` files, one algorithm each, with its twin for the CPU beside it."""
