"""What a whole job is, and what its two scripts share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.jobs.sources import Source


def same_table(ours, theirs, rtol=1e-6):
    """Row for row, in each of the peer's columns."""
    assert len(theirs) > 0
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], rtol, 1e-9, err_msg=name)


@dataclass
class Job:
    """`ours` takes a path, and `theirs` what the source's reader gives. Each returns a pandas table."""

    work: str
    source: Source
    ours: Callable
    theirs: Callable
    peer: str = "OpenCV"
    check: Callable = same_table
