"""The compiled side of the ring. Nothing here holds Python's lock, so Python never delays a frame.

`words` is `Ring.words`, whose layout is in `ring.py`.
"""

from numpy import uint64

from gpuvision.kernels import ring
from gpuvision.kernels.ring import FINISHED, PUBLISHED, SLOTS, STOP, TAKEN
from gpuvision.translator.intrinsics import Pointer, acquire, copy_bytes, highest_bit, now_ns, release


def slot_of(words: Pointer, frame: int) -> int:
    return frame & (words[SLOTS] - 1)


def slot_word(words: Pointer, frame: int, word: int) -> int:
    return ring.PER_SLOT + slot_of(words, frame) * ring.LINE + word


def parameter_copy_of(words: Pointer, frame: int) -> int:
    return (words[slot_word(words, frame, ring.DESCRIPTOR)] >> 1) % ring.PARAMETER_COPIES


def next_tick(words: Pointer, paused: int, last: int) -> int:
    """The time, for a loop that spins. A jump since the `last` look is added to the word `paused`."""
    now = now_ns()
    if now - last > ring.SHORTEST_PAUSE_NS:
        words[paused] += now - last
    return now


def next_frame(words: Pointer) -> int:
    """Spin until there is a frame, and return its number. -1 means stop, or that the camera is idle."""
    frame, began = words[FINISHED], now_ns()
    now = began
    while not acquire(words, STOP):
        if acquire(words, PUBLISHED) > frame:
            return frame
        now = next_tick(words, ring.WORKER_PAUSED, now)
        if now - began > words[ring.IDLE]:
            break
    return -1


def finish_frame(words: Pointer) -> None:
    frame = words[FINISHED]
    latency = max(now_ns() - words[slot_word(words, frame, ring.DUE)], 1)
    doublings = highest_bit(uint64(latency))
    words[
        ring.LATENCIES
        + (doublings - 1) * ring.BINS_A_DOUBLING
        + (latency * ring.BINS_A_DOUBLING >> doublings)
    ] += 1
    words[ring.LATE] += latency > words[ring.DEADLINE]
    words[ring.WORST] = max(words[ring.WORST], latency)
    release(words, FINISHED, frame + 1)


def publish_frame(words: Pointer, passed: Pointer, due: int, frame_id: int, version: int) -> None:
    """`passed` has each slot's `gv.frames_passed()`, the step from the last id. It is there twice, since a
    stream's saved frames are the camera's.
    """
    frame = words[PUBLISHED]
    last_id = words[slot_word(words, frame - 1, ring.FRAME_ID)] if frame else frame_id - 1
    step = min(uint64(frame_id - last_id), uint64(ring.MOST_PASSED))
    passed[2 * slot_of(words, frame)], passed[2 * slot_of(words, frame) + 1] = step, step
    line = slot_word(words, frame, 0)
    words[line + ring.DUE], words[line + ring.FRAME_ID] = due, frame_id
    release(words, line + ring.DESCRIPTOR, 2 * version + ((frame & words[SLOTS]) == 0))
    release(words, PUBLISHED, frame + 1)


def publish(words: Pointer, passed: Pointer, count: int, due: int, first_id: int, version: int) -> None:
    for frame in range(count):
        publish_frame(words, passed, due, first_id + frame, version)


def finish(words: Pointer, count: int) -> None:
    for _ in range(count):
        finish_frame(words)


def finished(words: Pointer) -> int:
    return acquire(words, FINISHED)


def wait_for_batch(words: Pointer, batch: int, pause_ns: int) -> int:
    """How many frames wait, once there is a whole batch or the camera has paused. 0 if closed or idle."""
    first = next_frame(words)
    waiting, changed = 0, now_ns()
    now = changed
    while first >= 0 and waiting < batch and now - changed < pause_ns and not acquire(words, STOP):
        now = next_tick(words, ring.WORKER_PAUSED, now)
        if acquire(words, PUBLISHED) - first > waiting or acquire(words, ring.IS_PLAYING):
            waiting, changed = acquire(words, PUBLISHED) - first, now
    return waiting


def watch_gpu(words: Pointer, stall_ns: int) -> None:
    """Pass on, in order, the frames that a resident kernel marks as done.

    It returns only when the kernel is leaving, or when a frame has waited `stall_ns` with none finished.
    """
    last_seen_well = now_ns()
    while True:
        # Read this first, so that the frames that a block finished before it left are still seen.
        is_leaving = acquire(words, ring.LEFT) | acquire(words, ring.LEAVE) | acquire(words, STOP)
        frame = words[FINISHED]
        is_waiting = frame < acquire(words, PUBLISHED)
        if is_waiting and acquire(words, slot_word(words, frame, ring.DONE)) == frame % 2**31 + 1:
            finish_frame(words)
            last_seen_well = now_ns()
        elif is_leaving or (is_waiting and now_ns() - last_seen_well > stall_ns):
            return
        elif not is_waiting:
            last_seen_well = now_ns()


def play(
    words: Pointer,
    passed: Pointer,
    slots: Pointer,
    parts: Pointer,
    part_count: int,
    clip: Pointer,
    clip_frames: int,
    frame_bytes: int,
    first: int,
    stop: int,
    start_ns: int,
    period_ns: float,
    id_offset: int,
    version: int,
    frees_slots: int,
) -> int:
    """Be a camera for frames [first, stop), looping over `clip`. Returns how many found the ring full.

    `clip` has a row of bytes for each frame; `slots` and `parts` are `Ring.bytes` and `Ring.parts`.
    With `frees_slots`, nobody reads the results, so a finished slot is free.
    """
    dropped = 0
    for frame in range(first, stop):
        due, now = start_ns + int(frame * period_ns), now_ns()
        while now < due:
            now = next_tick(words, ring.CAMERA_PAUSED, now)
        if frees_slots:
            words[TAKEN] = acquire(words, FINISHED)
        waiting = words[PUBLISHED] - acquire(words, TAKEN)
        overdue = (now - due) // (int(period_ns) + 1)  # frames that the camera has yet to copy
        words[ring.BACKLOG] = min(words[ring.BACKLOG], waiting + overdue)
        if waiting >= words[ring.ROOM]:
            dropped += 1
        else:
            source, slot = frame % clip_frames * frame_bytes, slot_of(words, words[PUBLISHED])
            for part in range(part_count):
                size = parts[2 * part + 1]
                copy_bytes(slots, parts[2 * part] + slot * size, clip, source, size)
                source += size
            publish_frame(words, passed, due, frame + id_offset, version)
    return dropped
