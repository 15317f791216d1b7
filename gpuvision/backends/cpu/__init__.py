"""The CPU back end: Numba source generated from a plan, and the threads that run it."""
