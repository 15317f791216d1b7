"""Part of a file as an array, with no copy, where that is safe, and whether it is quicker than reading.

Safe: touching a mapped page that has left its file kills the process, and a file can shrink just after it was
measured. So each window holds a lease, and Linux makes a writer wait until the window is gone.

Quicker: mapping small pages costs more than copying them. It pays only if the system caches the file in
huge pages, and then a whole one takes a single page fault.
"""

import ctypes
import mmap
import os
import signal
import sys
from functools import cache

import numpy as np

HUGE_PAGE = 2**21
MADV_POPULATE_READ = 22


def window(descriptor: int, start: int, length: int) -> tuple[np.ndarray | None, bool]:
    """These bytes or None, and whether they are in huge pages. Keep them briefly, since a writer waits."""
    if sys.platform != "linux":
        return None, False
    import fcntl
    import resource

    first, stop = start // HUGE_PAGE * HUGE_PAGE, -(-(start + length) // HUGE_PAGE) * HUGE_PAGE
    try:
        with open(f"/proc/self/fd/{descriptor}", "rb", buffering=0) as leased:  # the mapping keeps it open
            fcntl.fcntl(leased, fcntl.F_SETSIG, signal.SIGURG)  # ignored, unlike the usual notice of a writer
            fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            stop = min(stop, os.fstat(leased.fileno()).st_size)
            if stop < start + length:
                return None, False
            mapped = mmap.mmap(leased.fileno(), stop - first, access=mmap.ACCESS_READ, offset=first)
            mapped.madvise(mmap.MADV_HUGEPAGE)  # so that what is not cached yet comes in huge pages
    except OSError:  # it is being written, or is another user's, or lies on a server
        return None, False
    pages, before = np.frombuffer(mapped, np.uint8), resource.getrusage(resource.RUSAGE_THREAD)
    # Fetched now, a failing disk is an error and not a signal. Through ctypes, other threads run meanwhile.
    if _libc().madvise(ctypes.c_void_p(pages.ctypes.data), ctypes.c_size_t(len(pages)), MADV_POPULATE_READ):
        return None, False
    after = resource.getrusage(resource.RUSAGE_THREAD)
    faults = after.ru_minflt + after.ru_majflt - before.ru_minflt - before.ru_majflt
    return pages[start - first :][:length], faults <= 2 * len(pages) / HUGE_PAGE


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
