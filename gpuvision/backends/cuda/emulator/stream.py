"""Streams that do their work as late as CUDA may, and in any order that it may.

Host code that forgets to wait, or to make one stream wait for another, therefore gets wrong answers.
"""

import graphlib
import itertools
import random
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np

from gpuvision.backends.cuda.emulator import counts, memory
from gpuvision.backends.cuda.emulator.kernel import Kernel
from gpuvision.backends.cuda.emulator.launch import Request
from gpuvision.backends.cuda.interface import Extent, Pitches, three_axes
from gpuvision.errors import KernelFault

Work = Callable[[], None]


_turns = itertools.count()


@dataclass(eq=False)
class Step:
    work: Work
    after: list["Step"]
    is_claimed: bool = False  # by a stream that will run it, or by a graph
    turn: int = -1


class EmulatedStream:
    def __init__(self, seed: int, patience_s: float) -> None:
        self._seed, self._seeds = seed, random.Random(seed)
        self._patience_s = patience_s
        self._last: list[Step] = []  # held back, with all before it, until the host asks after it
        self._is_idle = threading.Event()  # set once all that was released has run
        self._is_idle.set()
        self._cancelled = threading.Event()
        self._fault: Exception | None = None
        self._recording = False
        self._printed = ""

    def copy(self, target: int, source: int, width: int, rows: int = 1, pitches: Pitches = (0, 0)) -> None:
        self._queue(lambda: memory.copy(target, source, width, rows, pitches))

    def gather(self, address: int, frames: np.ndarray) -> None:
        self._queue(lambda: memory.write(address, frames.nbytes, np.ascontiguousarray(frames)))

    def zero(self, address: int, nbytes: int) -> None:
        self._queue(lambda: memory.write(address, nbytes))

    def launch(self, kernel: Kernel, grid: Extent, block: Extent, arguments: Sequence[np.generic]) -> None:
        blocks, threads = three_axes(grid), three_axes(block)
        kernel.check_shape(blocks, threads)
        packed = kernel.pack(arguments)

        def run() -> None:
            # Under a meter the order is always the same, since it can change how often a loop retries.
            seed = self._seed if counts.listeners else self._seeds.getrandbits(32)
            request = Request(blocks, threads, packed, seed, self._patience_s, self._cancelled)
            if kernel.program.polls_the_host:
                memory.polling[self] = []
            try:
                kernel.run(request)
            finally:
                waiting = memory.polling.pop(self, None)
                self._printed += request.printed
            if waiting:
                raise KernelFault(
                    f"{waiting[0]} would wait for {kernel.name}, which is waiting for the host."
                )

        self._queue(run)

    def signal(self, timed: bool = False) -> Step:
        return self._queue(lambda: None)

    def wait_for(self, event: Step) -> None:
        self._queue(lambda: None).after.append(event)

    def held(self) -> AbstractContextManager[None]:
        return nullcontext()  # nothing starts until the host asks after it

    def times_of(self, events: Sequence[Step]) -> list[int]:
        return [event.turn for event in events]

    def record(self, work: Work) -> list[Step]:
        earlier, self._last = self._last, []
        self._recording = True
        try:
            work()
            return _claim(self._last)
        finally:
            self._recording = False
            self._last = earlier

    def replay(self, graph: list[Step]) -> None:
        for step in self._shuffled(graph):
            self._queue(step.work)

    def done(self) -> bool:
        time.sleep(0)  # a caller that spins on this must not keep the interpreter from the worker
        self._release()
        if is_idle := self._is_idle.is_set():
            self._report()
        return is_idle

    def wait(self) -> None:
        # The work runs on another thread even here, so that Ctrl-C can stop it between two steps.
        try:
            while not self.done():
                self._is_idle.wait(timeout=0.1)  # the signal may arrive on another thread
        except KeyboardInterrupt:
            self._cancelled.set()
            self._is_idle.wait(timeout=1)
            raise

    def _queue(self, work: Work) -> Step:
        self._last = [Step(work, [step for step in self._last if not step.is_claimed])]
        return self._last[0]

    def _shuffled(self, steps: list[Step]) -> list[Step]:
        """A legal order. Each step has a random urgency, so that one stream can run far ahead of another."""
        order = graphlib.TopologicalSorter({step: step.after for step in steps})
        urgency = {step: self._seeds.random() for step in steps}
        order.prepare()
        ready: list[Step] = []
        shuffled = []
        while order.is_active():
            ready = sorted([*ready, *order.get_ready()], key=lambda step: urgency.get(step, 1))
            shuffled.append(ready.pop())
            order.done(shuffled[-1])
        return [step for step in shuffled if step in urgency]

    def _release(self) -> None:
        if self._recording:
            raise KernelFault("A stream cannot be waited for or asked about while it records a graph.")
        steps, self._last = _claim(self._last), []
        if self._is_idle.is_set():
            self._cancelled.clear()
        if steps:
            arguments = self._is_idle, self._shuffled(steps), (has_ended := threading.Event())
            threading.Thread(
                target=self._work, args=arguments, name="gpuvision-emulator", daemon=True
            ).start()
            self._is_idle = has_ended

    def _work(self, earlier: threading.Event, steps: list[Step], has_ended: threading.Event) -> None:
        earlier.wait()
        try:
            for step in itertools.takewhile(lambda _: not (self._fault or self._cancelled.is_set()), steps):
                step.turn = next(_turns)
                step.work()
        except Exception as fault:
            self._fault = fault
        has_ended.set()

    def _report(self) -> None:
        """A fault is raised once and takes the rest of the queue with it. The stream then works again."""
        if self._printed:  # here, since a notebook sends each thread's text elsewhere
            print(self._printed, end="")
        fault, self._fault, self._printed = self._fault, None, ""
        if fault:
            raise fault


def _claim(last: list[Step]) -> list[Step]:
    """These steps and all that they wait for, on any stream. Work that nothing waits for never runs."""
    claimed, waiting = [], list(last)
    while waiting:
        if not (step := waiting.pop()).is_claimed:
            step.is_claimed = True
            claimed.append(step)
            waiting += step.after
    return claimed
