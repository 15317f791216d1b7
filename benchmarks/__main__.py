"""`python -m benchmarks [name ...]` runs the named benchmarks, or all of them."""

import importlib
import sys

from benchmarks.harness import NIST
from gpuvision.measure.hardware import processor

NAMES = (
    "regions",
    "shapes",
    "filters",
    "operations",
    "jobs",
    "calls",
    "scaling",
    "workflow",
    "compiling",
    "live",
    "pores",
)
NAMES += ("pyramids", "surf", "matching", "tracks", "motion")
NAMES += ("tuning", "recordings", "cluster", "widgets", "cuda")

print(f"{processor()}; {'NIST' if NIST.exists() else 'simulated'} melt-pool frames; times are for one frame")
for name in sys.argv[1:] or NAMES:
    if name not in NAMES:
        sys.exit(f"There is no benchmark {name!r}. Choose from {', '.join(NAMES)}.")
    importlib.import_module(f"benchmarks.{name}").run()
