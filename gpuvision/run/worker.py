"""A ring, and the thread that keeps a server on it. Frames are put in, and finished rows taken off."""

import math
import os
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from gpuvision.backends import runners
from gpuvision.backends.common import events
from gpuvision.backends.common.results import Ragged, Result, concatenate
from gpuvision.backends.executable import Executable
from gpuvision.errors import CallError
from gpuvision.graph.parameter_block import ParameterBlock
from gpuvision.graph.plan import Plan
from gpuvision.kernels.ring import DEADLINE, FINISHED, FRAME_ID, IDLE, PUBLISHED, ROOM, STOP, TAKEN
from gpuvision.run.kept import RecentRows
from gpuvision.run.launcher import Launcher

RING_BYTES = 2**26
MOST_SLOTS = 4096  # 80 ms at 50,000 frames a second, which outlasts an operating system's usual pauses
NAP_S = 20e-6
ARRAY_BYTES = 200  # what Python needs for an array, beside its elements

_process = object()  # stands for this process, since `os.getpid` would cost each push a system call


def _after_fork() -> None:
    global _process
    _process = object()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def slots_for(plan: Plan, wanted: int | None) -> int:
    """A power of two, with room for one batch to fill while others are worked on."""
    graph = plan.graph
    slot_bytes = sum(buffer.nbytes for buffer in (*graph.frames, *graph.results.values()) if not buffer.rows)
    fitting = 2 ** (min(max(RING_BYTES // slot_bytes, 4), MOST_SLOTS).bit_length() - 1)
    return 2 ** (max(wanted or fitting, plan.batch * (plan.lanes + 1)) - 1).bit_length()


def _bytes_of(rows: Result) -> int:
    return sum(ARRAY_BYTES + (f.values if isinstance(f, Ragged) else f).nbytes for f in rows.values())


class Worker:
    """It starts at once. The ring has `room` slots for frames that wait, and `keep` for finished ones."""

    def __init__(
        self,
        executable: Executable,
        parameters: ParameterBlock,
        room: int,
        keep: int = 0,
        keeps_rows: bool = True,
        idle_s: float = 1.0,
        deadline_us: float | None = None,
        first_half: Executable | None = None,
    ) -> None:
        from gpuvision.backends.cpu.compiler import ring_functions  # LLVM is slow to import

        self.functions, self.backend, self.keeps_rows = ring_functions(), executable.backend, keeps_rows
        slots = 2 ** (room + keep - 1).bit_length()
        self.is_resident = executable.plan.launch == "persistent" and self.backend != "reference"
        if self.is_resident:
            self.server = runners.resident_server(executable.runner, self.backend, slots)
        else:
            self.server = Launcher(executable, first_half, parameters, slots, self.functions)
        self.ring, self.process = self.server.ring, _process
        self.ring.use(0, parameters)
        self.ring.words[ROOM], self.ring.words[IDLE] = room, min(idle_s * 1e9, 2**61)
        self.ring.words[DEADLINE] = min(deadline_us * 1e3, 2**62) if deadline_us else 2**62
        self.version = 0  # of the parameters that the next frame gets
        # Publishing a frame works out `gv.frames_passed()` from its id, and puts it here.
        self.passed = np.ones(2 * slots, np.int32)
        self.takes_rows, self.recent = True, RecentRows()
        self.rows: dict[int, Result] = {}  # by their first frame, so that rows taken twice are kept once
        self.rows_bytes = 0
        self.rows_lock = threading.RLock()
        self.error: BaseException | None = None
        self.is_asleep = False
        self.alarm: queue.SimpleQueue[None] = queue.SimpleQueue()  # Ctrl-C could leave an Event locked
        self.thread = threading.Thread(target=self._supervise, name="gpuvision-stream", daemon=True)
        self.thread.start()

    def _supervise(self) -> None:
        words = self.ring.words
        try:
            while not words[STOP]:
                began, fitted = time.perf_counter_ns(), self.server.serve()
                if self.is_resident:
                    events.note("kernel", events.RESIDENT, began, self.backend != "emulator")
                if not fitted:
                    with self.rows_lock:  # finished rows move out before their memory is replaced
                        self.take_rows()
                        self.server.make_room()
                self.is_asleep = True
                while words[PUBLISHED] == words[FINISHED] and not words[STOP]:
                    with suppress(queue.Empty):
                        self.alarm.get(timeout=0.1)
                self.is_asleep = False
        except BaseException as error:
            if isinstance(error, CallError):  # it counts from the first frame that is not finished
                error.frame = int(
                    self.ring.per_slot[(words[FINISHED] + error.frame) % self.ring.slots, FRAME_ID]
                )
            self.error = error

    def free_slots(self, wanted: int) -> slice:
        """Where the next frames go: as many as there is room for before the ring wraps."""
        words = self.ring.words
        published, limit = words.item(PUBLISHED), words.item(TAKEN) + words.item(ROOM)
        return self.ring.unbroken(published, max(min(published + wanted, limit), published))

    def publish(self, count: int, due: int, first_id: int) -> None:
        """Tell the server of frames that have been copied to their slots."""
        self.functions.publish(self.ring.words, self.passed, count, due, first_id, self.version)
        if self.is_asleep:
            self.alarm.put(None)

    def make_room(self, timeout_s: float | None = None) -> bool:
        words = self.ring.words
        self.wait_until(lambda: words[PUBLISHED] - words[FINISHED] < words[ROOM], timeout_s)
        self.take_rows()
        return bool(words[PUBLISHED] - words[TAKEN] < words[ROOM])

    def take_rows(self) -> None:
        """Move finished rows out of the ring, which frees their slots."""
        if not self.takes_rows:
            return
        words = self.ring.words
        with self.rows_lock:
            first, stop = int(words[TAKEN]), self.functions.finished(words)
            while first < stop:
                found = self.server.collect(first, stop)
                slots = self.ring.unbroken(first, first + found.frames)
                ids, times = np.array(self.ring.per_slot[slots, FRAME_ID]), self.ring.times[slots].copy()
                rows = Result({"frame_id": ids, "time_s": times, **found}, found.frames, self.backend)
                if self.keeps_rows:
                    self.rows[first] = rows
                    self.rows_bytes += _bytes_of(rows)
                self.recent.add(first + found.frames, rows)
                words[TAKEN] = first = first + found.frames

    def hand_over_rows(self) -> Result | None:
        """All the rows that have finished since the last time, if there are any."""
        rows, nbytes = dict[int, Result](), 0
        try:
            with self.rows_lock:
                self.take_rows()
                rows, nbytes, self.rows, self.rows_bytes = self.rows, self.rows_bytes, {}, 0
            return concatenate(list(rows.values())) if rows else None
        except BaseException:  # after Ctrl-C, the next call gives these rows
            with self.rows_lock:
                self.rows, self.rows_bytes = rows | self.rows, nbytes + self.rows_bytes
            raise

    def refuse_fork(self) -> None:
        """A fork copies no thread, and may copy a lock that is held."""
        if self.process is not _process:
            raise RuntimeError("A stream works only in the process that opened it. Open one after the fork.")

    def raise_if_ended(self, or_closed: bool = True) -> None:
        if self.error is not None:
            if isinstance(self.error, CallError):
                raise self.error
            raise RuntimeError(
                f"The stream's worker died ({self.error!r}). Open a new stream."
            ) from self.error
        if or_closed and self.ring.words.item(STOP):
            raise ValueError("The stream is closed. Open another with program.stream().")

    def wait_until(self, condition: Callable[[], object], timeout_s: float | None = None) -> None:
        self.refuse_fork()
        give_up = math.inf if timeout_s is None else time.perf_counter() + timeout_s
        while not condition() and time.perf_counter() < give_up:
            self.raise_if_ended()
            time.sleep(NAP_S)

    def stop(self) -> None:
        self.ring.words[STOP] = 1
        self.alarm.put(None)
        if self.thread is not threading.current_thread():
            self.thread.join()
