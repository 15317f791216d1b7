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
from typing import IO, Any

import numpy as np

from gpuvision.graph.buffers import HUGE_PAGE, round_up

FEWEST_PAGES = 3  # mapping fewer costs more than it saves
MADV_POPULATE_READ = 22


def rows(
    descriptor: int, first: int, step: int, count: int, length: int, at_once: int
) -> Generator[np.ndarray, None, None]:
    """As `ByteFile.stretches`, but it may stop at any point, and the rest has to be read."""
    before, span = first % HUGE_PAGE, (count - 1) * step + length
    if sys.platform != "linux" or span < FEWEST_PAGES * HUGE_PAGE:
        return
    import fcntl

    with ExitStack() as stack:
        try:
            leased = stack.enter_context(open(f"/proc/self/fd/{descriptor}", "rb", buffering=0))
            fcntl.fcntl(leased, fcntl.F_SETSIG, signal.SIGURG)  # ignored, unlike the usual notice of a writer
            fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            stack.callback(_give_up, leased)
            pages = _window(leased.fileno(), first - before, before + span)
        except OSError:  # it is being written, or is another user's, or lies on a server
            return
        if pages is None:
            return
        every_row = np.ndarray((count, length), np.uint8, pages, before, (step, 1))
        address = every_row.ctypes.data
        for start in range(0, count, at_once):  # what is not cached yet is read ahead meanwhile
            some = every_row[start : start + at_once]
            if fcntl.fcntl(leased, fcntl.F_GETLEASE) != fcntl.F_RDLCK:  # a writer is waiting
                return
            if not _fetch(address + start * step, (len(some) - 1) * step + length):
                return
            yield some


def _give_up(leased: IO[bytes]) -> None:
    """Closing is not enough, since a traceback may keep a row, and so the mapping and its lease."""
    import fcntl

    with suppress(OSError):  # Linux takes it back from a process that has stood still
        fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_UNLCK)


def _window(descriptor: int, start: int, length: int) -> np.ndarray | None:
    whole = min(round_up(length, HUGE_PAGE), os.fstat(descriptor).st_size - start)
    if whole < length:
        return None
    mapped = mmap.mmap(descriptor, whole, access=mmap.ACCESS_READ, offset=start)
    mapped.madvise(mmap.MADV_HUGEPAGE)  # so that what is not cached yet comes in huge pages
    pages = np.frombuffer(mapped, np.uint8)
    second, middle = (pages.ctypes.data + page * HUGE_PAGE for page in (1, whole // HUGE_PAGE // 2))
    # Linux would carry on from a file's header in small pages, unless the second page is there first.
    return pages if _is_one_page(middle) and _fetch(second, 1) else None


def _is_one_page(address: int) -> bool:
    """Whether the end comes with the start."""
    import resource

    is_there = _fetch(address, 1)
    before = resource.getrusage(resource.RUSAGE_THREAD)
    is_there &= _fetch(address + HUGE_PAGE - 1, 1)
    after = resource.getrusage(resource.RUSAGE_THREAD)
    return is_there and after.ru_minflt + after.ru_majflt == before.ru_minflt + before.ru_majflt


def _fetch(address: int, length: int) -> bool:
    """Fetched now, a failing disk is an error and not a signal. ctypes lets other threads run."""
    spare = address % mmap.PAGESIZE
    return not _madvise()(address - spare, spare + length, MADV_POPULATE_READ)


@cache
def _madvise() -> Any:
    kind = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    return kind(("madvise", ctypes.CDLL(None)))
