"""A stream that does its work as late as CUDA may, so that host code which forgets to wait goes wrong."""

import ctypes
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from gpuvision.backends.cuda.emulator import build, memory
from gpuvision.backends.cuda.emulator.kernel import Kernel
from gpuvision.backends.cuda.interface import HostMemory
from gpuvision.errors import KernelFault

Work = Callable[[], None]


class EmulatedStream:
    def __init__(self, seed: int, patience_s: float) -> None:
        self._seeds = random.Random(seed)
        self._patience_s = patience_s
        self._queued: list[Work] = []  # held back until the host asks after it
        self._released: deque[Work] = deque()  # the worker's to run; it exists while this is not empty
        self._changed = threading.Condition()
        self._cancelled = ctypes.c_bool(False)
        self._fault: Exception | None = None
        self._recording = False

    def upload(self, address: int, host: HostMemory, nbytes: int) -> None:
        self._queue(lambda: memory.upload(address, host.array, nbytes))

    def download(self, host: HostMemory, address: int, nbytes: int) -> None:
        self._queue(lambda: memory.download(host.array, address, nbytes))

    def gather(self, address: int, frames: np.ndarray) -> None:
        self._queue(lambda: memory.upload(address, np.ascontiguousarray(frames), frames.nbytes))

    def zero(self, address: int, nbytes: int) -> None:
        self._queue(lambda: memory.zero(address, nbytes))

    def launch(
        self, kernel: Kernel, grid: tuple[int, int], block: int, arguments: Sequence[np.generic]
    ) -> None:
        kernel.check_shape(grid, block)
        packed = kernel.pack(arguments)
        grid_x, grid_y = grid

        def run() -> None:
            request = build.Request(grid_x=grid_x, grid_y=grid_y, block_size=block)
            request.seed = self._seeds.getrandbits(32)
            request.patience_s = self._patience_s
            request.cancelled = ctypes.addressof(self._cancelled)
            kernel.run(request, packed)

        self._queue(run)

    def record(self, work: Work) -> tuple[Work, ...]:
        earlier, self._queued = self._queued, []
        self._recording = True
        try:
            work()
            return tuple(self._queued)
        finally:
            self._recording = False
            self._queued = earlier

    def replay(self, graph: tuple[Work, ...]) -> None:
        self._queue(*graph)

    def done(self) -> bool:
        time.sleep(0)  # a caller that spins on this must not keep the interpreter from the worker
        with self._changed:
            self._release()
            self._raise_fault()
            return not self._released

    def wait(self) -> None:
        # The work runs on another thread even here, because Python sees Ctrl-C only outside C code.
        with self._changed:
            try:
                self._release()
                while self._released:
                    self._changed.wait(timeout=0.1)  # the signal may arrive on another thread
            except KeyboardInterrupt:
                self._cancelled.value = True
                self._changed.wait_for(lambda: not self._released, timeout=1)
                raise
            self._raise_fault()

    def _queue(self, *work: Work) -> None:
        with self._changed:
            self._queued.extend(work)

    def _release(self) -> None:
        if self._recording:
            raise KernelFault("A stream cannot be waited for or asked about while it records a graph.")
        idle = not self._released
        if not self._fault:
            self._released.extend(self._queued)
        self._queued.clear()
        if idle and self._released:
            self._cancelled.value = False
            threading.Thread(target=self._work, name="gpuvision-emulator", daemon=True).start()

    def _work(self) -> None:
        while True:
            try:
                self._released[0]()
            except Exception as fault:
                self._fault = fault
            with self._changed:
                self._released.popleft()
                if self._fault or self._cancelled:
                    self._released.clear()
                if not self._released:
                    self._changed.notify_all()
                    return

    def _raise_fault(self) -> None:
        """A fault is raised once and takes the rest of the queue with it. The stream then works again."""
        if self._fault and not self._released:
            fault, self._fault = self._fault, None
            raise fault
