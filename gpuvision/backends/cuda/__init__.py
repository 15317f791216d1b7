"""The CUDA back end: generated kernels and the host code that feeds them."""
