"""Applications, written over the public API alone."""
