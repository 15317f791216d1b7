"""`program.stream()`: frames go in as the camera makes them, and rows come out in the same order."""

import math
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gpuvision.backends.common import events
from gpuvision.backends.common.results import Collector, Result
from gpuvision.backends.executable import Executable
from gpuvision.kernels.ring import (
    BACKLOG,
    FINISHED,
    IS_PLAYING,
    PARAMETER_COPIES,
    PUBLISHED,
    ROOM,
    STOP,
    TAKEN,
)
from gpuvision.run.kept import Latest, copy_kept
from gpuvision.run.launcher import PAUSE_NS
from gpuvision.run.parameters import positive, whole
from gpuvision.run.pushes import checked_chunks, checked_times, consecutive
from gpuvision.run.report import Report
from gpuvision.run.worker import Worker, slots_for

UNPOLLED_BYTES = 2**30  # of rows. With more waiting, the next push is refused
SLICE_S = 0.05  # `play` returns to Python this often, to notice Ctrl-C
LEAD_NS = 5_000_000  # it first gives the worker this long to reach its polling loop
GRACE_S = 1.0  # after an exception, frames in the ring get this long to finish
Rebind = Callable[[Mapping[str, Any], Mapping[str, Any]], Mapping[str, Any]]  # (values, changes) to values


class Stream:
    """A running program. One thread may push while another polls.

    Example:
        with program.stream() as live:
            live.push(frame)
            rows = live.poll()
    """

    def __init__(
        self,
        executable: Executable,
        first_half: Executable | None,
        parameters: Mapping[str, Any],
        rebind: Rebind,
        deadline_us: float | None,
        drop: bool,
        slots: int | None,
        idle_s: float,
        keeps_rows: bool,
        keep: int,
        id_period: int | None,
    ) -> None:
        positive("deadline_us", deadline_us)
        positive("slots", slots)
        positive("idle_s", idle_s, is_optional=False)
        self._keep = whole("keep", keep or 0, least=0)
        self._id_period = None if id_period is None else whole("id_period", id_period, least=2)
        self._has_times, self._first_whole = False, 0
        self._executable, self._rebind, self._graph = executable, rebind, executable.plan.graph
        self.plan = executable.plan
        self.parameters, self.deadline_us, self._drops_when_full = parameters, deadline_us, drop
        self.dropped, self._next_id, self._has_id = 0, 0, False
        self._changed_at = deque([0], maxlen=PARAMETER_COPIES)
        self._push_lock = threading.Lock()

        room, block = slots_for(executable.plan, slots and int(slots)), executable.parameter_block(parameters)
        try:
            self.worker = Worker(
                executable, block, room, self._keep, keeps_rows, idle_s, deadline_us, first_half
            )
        except MemoryError as error:
            raise MemoryError(f"{room + self._keep:,} frames do not fit. Lower keep= or slots=.") from error
        self._stop = weakref.finalize(self, self.worker.stop)  # a forgotten stream must not spin for ever
        self._ring, self._words = self.worker.ring, self.worker.ring.words
        self._inputs = self._graph.frames
        if self._graph.reads_frames_passed:  # the last input, which comes from the ids
            self._inputs, self.worker.passed = self._inputs[:-1], self._ring.frames[-1].reshape(-1)

    def push(self, frames: Any, frame_id: Any = None, time_s: Any = None) -> None:
        """Copy in one frame (h, w) or a chunk (n, h, w). If the ring is full, wait for room.

        `frame_id` is the camera's number for the first frame, or one for each; gaps count as dropped.
        `time_s` is the camera's clock, for each frame. A pipeline of several frames takes a tuple.
        """
        due = time.perf_counter_ns()
        chunks = checked_chunks(frames, self._inputs)
        times = None if time_s is None else checked_times(time_s, len(chunks[0]), self._graph)
        self.worker.refuse_fork()
        with self._push_lock:
            self._refuse_more()
            self._has_times |= times is not None
            if frame_id is None:
                return self._put(chunks, times, 0, len(chunks[0]), due)
            expected = self._next_id if self._has_id else None
            for first, stop, first_id in consecutive(frame_id, len(chunks[0]), expected, self._id_period):
                self.dropped += first_id - self._next_id if self._has_id else 0
                self._next_id = first_id
                self._put(chunks, times, first, stop, due)

    def _refuse_more(self) -> None:
        self.worker.raise_if_ended()
        if self.worker.rows_bytes > UNPOLLED_BYTES:
            raise RuntimeError(
                f"Over {UNPOLLED_BYTES >> 20:,} MiB of rows are waiting, so these frames were not taken. "
                "Call poll(), which gives them all. If nothing reads them, open with keeps_rows=False."
            )

    def _put(self, chunks: Sequence[np.ndarray], times: Any, first: int, stop: int, due: int) -> None:
        ring, worker = self._ring, self.worker
        while first < stop:
            self._has_id, slots = True, worker.free_slots(stop - first)
            if not (count := slots.stop - slots.start):
                if worker.make_room(0 if self._drops_when_full else None) or not self._drops_when_full:
                    continue
                self.dropped += stop - first
                self._next_id += stop - first
                return
            if self._has_times:
                ring.times[slots] = np.nan if times is None else times[first : first + count]
            for frames, chunk in zip(ring.frames, chunks, strict=False):
                frames[slots] = chunk[first : first + count]
            # In this order, Ctrl-C can leave a gap in the ids, but never the same id twice.
            first, self._next_id = first + count, self._next_id + count
            worker.publish(count, due, self._next_id - count)

    def poll(self, timeout_s: float | None = 0.0) -> Result:
        """The rows finished since the last poll, in order, with their `frame_id` and `time_s`.

        With none, it waits up to `timeout_s` (None is for ever), and then gives empty arrays.
        """
        worker, words = self.worker, self._words
        worker.wait_until(lambda: worker.rows or words[FINISHED] > words[TAKEN] or words[STOP], timeout_s)
        if (rows := worker.hand_over_rows()) is not None:
            return rows
        worker.raise_if_ended(or_closed=False)  # finished rows come first, so a worker's death loses none
        none = Collector(self._graph, 0).result(worker.backend)
        return Result({"frame_id": np.empty(0, np.int64), "time_s": np.empty(0), **none}, 0, worker.backend)

    def clip(self, first_id: float = -math.inf, stop_id: float = math.inf) -> dict[str, Any]:
        """Copy out whichever kept frames have ids in [first_id, stop_id): "frames", "frame_id" and "time_s".

        If there are none, it raises `ValueError`, so that an empty clip is never saved in an event's place.

        Example: `np.savez("event.npz", **live.clip(event - 100, event + 100))`
        """
        clip = self._copy_kept(first_id, stop_id)
        if not len(clip["frame_id"]):
            raise ValueError(
                f"No kept frame has an id in [{first_id}, {stop_id}). {self._what_is_kept()} "
                "Copy an event once it has come and before it is gone, or open with a larger keep=."
            )
        return clip

    def frames(self, first_id: int, stop_id: int) -> Any:
        """Copy out every frame with an id in [first_id, stop_id), as an array like those that `push` takes.

        Example: `live.frames(event - 100, event + 100)`
        """
        first_id = whole("first_id", first_id)
        stop_id = whole("stop_id", stop_id, least=first_id)
        clip = self._copy_kept(first_id, stop_id)
        if not (missing := stop_id - first_id - len(clip["frame_id"])):
            return clip["frames"]
        raise ValueError(
            f"{missing:,} of frames {first_id} to {stop_id - 1} are gone, or have not come. "
            f"{self._what_is_kept()} live.clip({first_id}, {stop_id}) gives any there are, with their ids."
        )

    def _copy_kept(self, first_id: float, stop_id: float) -> dict[str, Any]:
        self.worker.refuse_fork()
        if not self._keep:
            raise ValueError("This stream keeps no frames. Open it with program.stream(keep=1000).")
        return copy_kept(self._ring, len(self._inputs), self._keep, first_id, stop_id)

    def _what_is_kept(self) -> str:
        ids = copy_kept(self._ring, 0, self._keep, -math.inf, math.inf)["frame_id"]
        remain = f"Frames {ids[0]} to {ids[-1]} remain" if len(ids) else "No frames remain"
        if len(gaps := np.flatnonzero(np.diff(ids) > 1)):
            remain += f", less {ids[-1] - ids[0] + 1 - len(ids):,} dropped, from {ids[gaps[0]] + 1} on"
        return f"{remain} (keep={self._keep})."

    def latest(self, rows: int = 1) -> Latest | None:
        """The newest finished frame, its row, and the last `rows` rows; or None if there is none yet.

        It is for a display: any thread may call it, even after `close`, and `poll` still gives every row.
        Rows are remembered from the first call on.

        Example: `(frame,), row, recent = live.latest(rows=2000)`
        """
        worker, words, slots = self.worker, self._words, self._ring.slots
        worker.refuse_fork()
        with worker.rows_lock:  # while this is held, no slot is freed
            worker.recent.want(whole("rows", rows, least=1), words.item(TAKEN))
            if words[ROOM] == slots:  # from now on, spare the slot of the last frame taken
                words[ROOM] -= 1
                if self._push_lock.locked() or words[PUBLISHED] == words[TAKEN] + slots:
                    self._first_whole = words.item(TAKEN)  # too late for this one
            worker.take_rows()
            newest = words.item(TAKEN) - 1
            if newest < self._first_whole:
                return None
            frames = tuple(each[newest % slots].copy() for each in self._ring.frames[: len(self._inputs)])
            return worker.recent.latest(frames, rows)

    @property
    def is_open(self) -> bool:
        return self._stop.alive and self.worker.error is None

    def play(
        self, clips: tuple[np.ndarray, ...], fps: float, count: int, takes_rows: bool = True
    ) -> list[int]:
        """Loop frames into the ring from compiled code, as a camera that waits for nobody.

        Without `takes_rows`, no row is ever read, so the camera need not stop for that.
        Returns the least backlog in each stretch of the playing.
        """
        chunks = checked_chunks(clips if len(clips) > 1 else clips[0], self._inputs)
        positive("fps", fps, is_optional=False)
        if not len(chunks[0]):
            raise ValueError("There are no frames to play.")
        # Compiled code copies bytes, so they must lie as they will in the ring.
        chunks = [
            np.ascontiguousarray(chunk, own.dtype) for chunk, own in zip(chunks, self._inputs, strict=True)
        ]
        rows = [chunk.reshape(len(chunk), -1).view(np.uint8) for chunk in chunks]
        clip = np.hstack(rows) if len(rows) > 1 else rows[0]
        memory = self._words, self.worker.passed, self._ring.bytes, self._ring.parts[: len(rows)]
        start, step = time.perf_counter_ns() + LEAD_NS, max(round(fps * SLICE_S), 1)
        step = min(step, self._words.item(ROOM) // 2 or 1) if takes_rows else step
        self.worker.takes_rows, first_id = takes_rows, self._next_id
        self.worker.alarm.put(None)
        backlogs = []
        for first in range(0, count, step):
            if (wait_s := first / fps + (start - time.perf_counter_ns()) / 1e9) > SLICE_S:
                time.sleep(wait_s - SLICE_S)
            stop = min(first + step, count)
            with self._push_lock:
                self._words[BACKLOG], self._words[IS_PLAYING] = 2**62, 1e9 / fps < PAUSE_NS
                numbers = first, stop, start, 1e9 / fps, first_id, self.worker.version, int(not takes_rows)
                try:
                    dropped = self.worker.functions.play(*memory, len(rows), clip, *clip.shape, *numbers)
                finally:  # after Ctrl-C too, or a part of a batch would wait for ever
                    self._words[IS_PLAYING] = 0
                self.dropped += dropped
                self._has_id, self._next_id = True, first_id + stop
            backlogs.append(self._words.item(BACKLOG))
            self.worker.take_rows()
            self._refuse_more()
        return backlogs

    def set(self, /, **parameters: Any) -> int:
        """Change parameters for every frame pushed from now on. Returns the least id that one can have.

        Example: `live.set(level=90)`
        """
        self.worker.refuse_fork()
        with self._push_lock:
            values = self._rebind(self.parameters, parameters)
            block = self._executable.parameter_block(values)
            if len(self._changed_at) == PARAMETER_COPIES:  # the oldest copy is overwritten next
                self.worker.wait_until(lambda: self._words[FINISHED] >= self._changed_at[1])
            self._ring.use(self.worker.version + 1, block)
            self._changed_at.append(self._words.item(PUBLISHED))
            self.parameters, self.worker.version = values, self.worker.version + 1
            return self._next_id

    def flush(self, timeout_s: float | None = None) -> None:
        """Wait until every frame pushed so far is finished."""
        published = self._words[PUBLISHED]
        with events.during("wait", "for the stream", self._executable.has_clock):
            self.worker.wait_until(lambda: self._words[FINISHED] >= published, timeout_s)

    def report(self) -> Report:
        """Counts and latencies since the stream opened. It works after the stream is closed, too."""
        abandoned = int(self._words[PUBLISHED] - self._words[FINISHED]) if not self._stop.alive else 0
        return Report.of(self._ring, self.dropped + abandoned, self.deadline_us, self.worker.backend)

    def close(self, timeout_s: float | None = None) -> None:
        """Finish the frames in the ring and stop the worker. `poll` then gives the remaining rows."""
        try:
            if self._stop.alive:
                self.flush(timeout_s)
        finally:
            self._stop()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, kind: type | None, *_: Any) -> None:
        if kind is None:
            self.close()
        else:
            self.close(0 if self.worker.error else GRACE_S)
