"""Run a program over a long range a piece at a time, with exactly the results of running it all at once."""

import math
import time
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gpuvision.backends.common.frames import Frames
from gpuvision.backends.common.results import Ragged, Result, without_first
from gpuvision.errors import counting_frames_from
from gpuvision.io.window import Window
from gpuvision.run.engine import first_needed
from gpuvision.run.engines import open_engine
from gpuvision.run.launched import shortest_part
from gpuvision.run.program import Program

PIECE_S = 0.5  # about as much work as an interruption loses
RESULT_BYTES = 2**25  # of one piece
FIRST_PIECE = 16  # frames


def pieces(
    program: Program, recordings: Sequence[Any], frames: range, done: int
) -> Generator[Result, None, None]:
    """The results for `frames`, in order, less the first `done`. History begins at `frames.start`."""
    plan, graph, wanted = program.plan, program.plan.graph, frames.start + done
    fixed_bytes = sum(buffer.nbytes for buffer in graph.results.values() if not buffer.rows)
    most = max(RESULT_BYTES // (fixed_bytes + 16), 1)  # each row gets a number and a time too
    # A part for every thread, where a piece can be that long.
    least = shortest_part(graph) * plan.lanes if shortest_part(graph) <= most else 1
    first = start = first_needed(graph, wanted, frames.start)  # finished frames are run only for history
    length = FIRST_PIECE
    with open_engine(program) as engine, ThreadPoolExecutor(1, "gpuvision-reader") as pool:
        # Several CPU threads read beside each other's computing. Anything else needs a thread to read ahead.
        reader = None if program.backend == "cpu" and plan.lanes > 1 else pool
        while start < frames.stop:
            began, stop = time.perf_counter(), min(start + int(min(max(length, least), most)), frames.stop)
            with counting_frames_from(first):
                result = engine.feed([Frames(Window(each, start, stop, reader)) for each in recordings])
            length = _next_length(result, time.perf_counter() - began)
            if stop > wanted:
                yield without_first(result, max(wanted - start, 0))
            start = stop


def _next_length(last: Result, seconds: float) -> int:
    """Each piece is sized by the last, so that it is neither too slow nor too large."""
    table_bytes = sum(field.values.nbytes for field in last.values() if isinstance(field, Ragged))
    return math.ceil(last.frames * min(PIECE_S / max(seconds, 1e-6), RESULT_BYTES / max(table_bytes, 1), 4))
