"""Checks what a camera pushes: frames, times and ids. A refusal leaves the stream running."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuvision.backends.runners import as_frames
from gpuvision.errors import refuse_masked
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.nodes import Graph

LATEST = 1024  # ids. A camera's driver has fewer buffers than this to hand over out of order


def checked_times(time_s: Any, count: int, graph: Graph) -> np.ndarray:
    times = np.array(time_s, ndmin=1)
    if times.shape != (count,) or times.dtype.kind not in "fiu":
        raise ValueError(f"time_s is a number of seconds for each of the {count} frames.")
    if "time_s" in graph.results:
        raise ValueError("The camera's time_s goes in the rows. Give the pipeline's result another name.")
    return times


def checked_chunks(given: Any, expected: Sequence[Buffer]) -> list[np.ndarray]:
    """A chunk for each of the pipeline's frames."""
    inputs = (given,) if len(expected) == 1 else given
    if not isinstance(inputs, tuple) or len(inputs) != len(expected):
        raise TypeError(f"This pipeline takes {len(expected)} frames at a time. Push them as a tuple.")
    chunks = []
    for frames, buffer in zip(inputs, expected, strict=True):
        chunk = frames if type(frames) is np.ndarray else _on_host(frames)
        if chunk.shape[-2:] != buffer.axes or chunk.ndim > 3:
            raise ValueError(f"Push a frame of shape {buffer.axes}, or a stack of them, not {chunk.shape}.")
        if chunk.dtype != buffer.dtype and chunk.dtype.newbyteorder("=") != buffer.dtype:
            raise TypeError(
                f"This stream takes {buffer.dtype} frames, not {chunk.dtype}. Compile for that type."
            )
        if chunk.dtype.kind == "b":
            chunk = chunk.view(np.uint8) != 0  # Pillow's true is the byte 255
        chunks.append(chunk[None] if chunk.ndim == 2 else chunk)
        if len(chunks[-1]) != len(chunks[0]):
            raise ValueError("Push the same number of frames for each of the pipeline's arguments.")
    return chunks


def consecutive(
    frame_id: Any, count: int, expected: int | None, period: int | None
) -> list[tuple[int, int, int]]:
    """The chunk in spans with no gap in their ids: (first, stop, first id). `expected` is the next id."""
    if count == 0:
        return []
    if isinstance(frame_id, int | np.integer):
        spans = [(0, count, int(frame_id))]
    else:
        ids = np.asarray(frame_id)
        if ids.shape != (count,) or ids.dtype.kind not in "iu":
            raise ValueError(f"frame_id is a whole number, or one for each of the {count} frames.")
        firsts = [0, *(np.flatnonzero(np.diff(ids.astype(np.int64)) != 1) + 1).tolist()]
        spans = [(a, b, int(ids[a])) for a, b in zip(firsts, [*firsts[1:], count], strict=True)]
    for place, (first, stop, first_id) in enumerate(spans):
        if period and expected is not None:
            if abs(first_id) > period or (first_id + 1 - expected) % period == 0:
                raise ValueError(
                    f"Id {first_id} repeats the last one, or is past id_period={period}. That is how "
                    "many ids the camera has, such as 2**16."
                )
            if (expected - 1 - first_id) % period <= min(LATEST, period // 4):
                raise ValueError(
                    f"Id {first_id} comes too late: the newest is {(expected - 1) % period}. Push frames in "
                    "the camera's order."
                )
            first_id = expected + (first_id - expected) % period
            spans[place] = first, stop, first_id
        if not -(2**63) <= first_id < 2**63 - count:
            raise ValueError(f"Frame ids fit in an int64, but {first_id} does not.")
        if expected is not None and first_id < expected:
            raise ValueError(
                f"Frame ids rise, but {first_id} comes after {expected - 1}. If the camera's counter "
                "wraps, say how often: program.stream(id_period=2**16)."
            )
        expected = first_id + stop - first
    return spans


def _on_host(given: Any) -> np.ndarray:
    refuse_masked(given)
    if isinstance(given, np.ndarray) or not hasattr(given, "__dlpack__"):
        return np.asarray(given)
    frames = as_frames(given if len(given.shape) == 3 else given[None])
    return frames.read(0, frames.count)
