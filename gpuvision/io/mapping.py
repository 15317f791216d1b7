"""Part of a file as an array, with no copy, where that is both safe and quicker than reading it.

Safe: touching a mapped page that has left its file kills the process, and a file can shrink just after it was
measured. So each window holds a lease, and Linux makes a writer wait until the window is gone.

Quicker: mapping small pages costs more than copying them. It pays only if the system caches the file in
huge pages, and then a whole one arrives with its first byte.
"""

import mmap
import os
import signal
import sys

import numpy as np

HUGE_PAGE = 2**21


def window(descriptor: int, start: int, length: int) -> np.ndarray | None:
    """These bytes, read-only, or None. Keep them briefly, since a writer would wait."""
    if sys.platform != "linux":
        return None
    import fcntl
    import resource

    first, stop = start // HUGE_PAGE * HUGE_PAGE, -(-(start + length) // HUGE_PAGE) * HUGE_PAGE
    try:
        with open(f"/proc/self/fd/{descriptor}", "rb", buffering=0) as leased:  # the mapping keeps it open
            fcntl.fcntl(leased, fcntl.F_SETSIG, signal.SIGURG)  # ignored, unlike the usual notice of a writer
            fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            stop = min(stop, os.fstat(leased.fileno()).st_size)
            if stop < max(start + length, first + HUGE_PAGE):
                return None
            mapped = mmap.mmap(leased.fileno(), stop - first, access=mmap.ACCESS_READ, offset=first)
    except OSError:  # it is being written, or is another user's, or lies on a server
        return None
    for page in range(0, len(mapped) - HUGE_PAGE + 1, HUGE_PAGE):
        _, before = mapped[page], resource.getrusage(resource.RUSAGE_THREAD)
        _, after = mapped[page + HUGE_PAGE - 1], resource.getrusage(resource.RUSAGE_THREAD)
        if after.ru_minflt + after.ru_majflt > before.ru_minflt + before.ru_majflt:
            return None
    return np.frombuffer(mapped, np.uint8, length, start - first)
