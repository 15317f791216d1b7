"""Rewrites of a graph that suit it to a processor, mostly the CPU. `vectorize` and `fuse` apply them."""
