"""Part of a file as arrays, with no copy, where that is safe and quicker than reading.

Safe: touching a mapped page that has left its file kills the process, and a file can shrink just after it was
measured. So a window holds a lease, and Linux makes a writer wait until that is given up.

Quicker: mapping small pages costs more than copying them. It pays only if the system caches the file in
huge pages, and then a whole one takes a single page fault.
"""

import ctypes
import mmap
import os
import signal
import sys
from collections.abc import Generator
from contextlib import ExitStack, suppress
from functools import cache
from typing import IO

import numpy as np

HUGE_PAGE = 2**21
FEWEST_PAGES = 3  # mapping fewer costs more than it saves
MADV_POPULATE_READ = 22


def rows(
    descriptor: int, first: int, step: int, count: int, length: int, at_once: int
) -> Generator[np.ndarray, None, None]:
    """As `ByteFile.stretches`, but it may stop at any point, and the rest has to be read."""
    span = (count - 1) * step + length
    if sys.platform != "linux" or span < FEWEST_PAGES * HUGE_PAGE:
        return
    import fcntl

    with ExitStack() as stack:
        try:
            leased = stack.enter_context(open(f"/proc/self/fd/{descriptor}", "rb", buffering=0))
            fcntl.fcntl(leased, fcntl.F_SETSIG, signal.SIGURG)  # ignored, unlike the usual notice of a writer
            fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            stack.callback(_give_up, leased)
            window = _window(leased.fileno(), first, span)
        except OSError:  # it is being written, or is another user's, or lies on a server
            return
        if window is not None:
            every_row = np.ndarray((count, length), np.uint8, window, strides=(step, 1))
            for start in range(0, count, at_once):
                if fcntl.fcntl(leased, fcntl.F_GETLEASE) != fcntl.F_RDLCK:  # a writer is waiting
                    return
                yield every_row[start : start + at_once]


def _give_up(leased: IO[bytes]) -> None:
    """Closing is not enough, since a traceback may keep a row, and so the mapping and its lease."""
    import fcntl

    with suppress(OSError):  # Linux takes it back from a process that has stood still
        fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_UNLCK)


def _window(descriptor: int, start: int, length: int) -> np.ndarray | None:
    first, size = start // HUGE_PAGE * HUGE_PAGE, os.fstat(descriptor).st_size
    stop = min(-(-(start + length) // HUGE_PAGE) * HUGE_PAGE, size)
    if stop < start + length:
        return None
    mapped = mmap.mmap(descriptor, stop - first, access=mmap.ACCESS_READ, offset=first)
    mapped.madvise(mmap.MADV_HUGEPAGE)  # so that what is not cached yet comes in huge pages
    pages = np.frombuffer(mapped, np.uint8)
    middle = pages[len(pages) // HUGE_PAGE // 2 * HUGE_PAGE :][:HUGE_PAGE]
    # A file's header has been read, and Linux would carry on from there in small pages. So that comes last.
    is_fetched = _is_one_page(middle) and _fetch(pages[HUGE_PAGE:]) and _fetch(pages[:HUGE_PAGE])
    return pages[start - first :] if is_fetched else None


def _is_one_page(pages: np.ndarray) -> bool:
    """Whether the end comes with the start."""
    import resource

    if not _fetch(pages[:1]):
        return False
    before = resource.getrusage(resource.RUSAGE_THREAD)
    is_there = _fetch(pages[-mmap.PAGESIZE :])
    after = resource.getrusage(resource.RUSAGE_THREAD)
    return is_there and after.ru_minflt + after.ru_majflt == before.ru_minflt + before.ru_majflt


def _fetch(pages: np.ndarray) -> bool:
    """Fetched now, a failing disk is an error and not a signal. ctypes lets other threads run."""
    return not _libc().madvise(
        ctypes.c_void_p(pages.ctypes.data), ctypes.c_size_t(len(pages)), MADV_POPULATE_READ
    )


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
