"""The CPU back end: Python generated from a plan, its compiler, and the threads that run it."""
