"""`pipeline.images`: one of a pipeline's image results as a recording, which is computed as it is read."""

import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpuvision.backends.common.frames import FRAME_TYPES, Frames
from gpuvision.errors import counting_frames_from
from gpuvision.graph.arithmetic import EXACT_IN_FLOAT32
from gpuvision.io.recording import PIECE_BYTES, Recording
from gpuvision.io.window import Window
from gpuvision.run.engine import Engine, first_needed
from gpuvision.run.engines import opener_for
from gpuvision.run.planned import Planned


def only(function: Callable[..., Any], name: str, /, *frames: Any, **parameters: Any) -> dict[str, Any]:
    """The function with one result, so that what the others need is pruned."""
    results = function(*frames, **parameters)
    if not isinstance(results, Mapping):
        raise TypeError('images takes a pipeline that returns a dict, such as {"mask": mask}.')
    if name not in results:
        raise ValueError(f"No result {name!r}. The pipeline returns {', '.join(map(repr, results))}.")
    return {name: results[name]}


def sliceable(frames: Frames) -> Any:
    """What a `Window` can take: not a list of images, nor an array on a GPU."""
    is_sliceable = hasattr(frames.data, "shape") and not frames.is_on_gpu
    return frames.data if is_sliceable else frames.read(0, frames.count)


class Computing:
    """Gives any range of the images. Going straight on is cheapest, since history then carries on."""

    def __init__(self, program: Planned, inputs: Sequence[Any]) -> None:
        self.program, self.inputs = program.with_copies(), inputs
        self.graph = self.program.plan.graph
        ((self.name, self.result),) = self.graph.results.items()
        if self.result.rows or len(self.result.shape) != 2:
            raise ValueError(f"{self.name!r} is not an image. For numbers and tables, use pipeline.run.")
        self._opener, self._lock = opener_for(self.program), threading.Lock()
        self._engine: Engine | None = None
        self._first = self._next = 0  # the frames that the engine has had
        self._last = np.empty(0)  # the newest images, which a batch whose table overflows asks for again

    def __reduce__(self) -> tuple[Any, ...]:
        own = self.program
        return _traced_again, (own.pipeline, own.spec, own.parameters, own.trace.hash, self.inputs)

    def images(self, start: int, stop: int) -> np.ndarray:
        if not self.graph.lookback:
            first = first_needed(self.graph, start)
            return self._feed(self._opener(), first, first, stop)[start - first :]
        with self._lock:
            back = self._next - start
            known = self._last[-back:][: stop - start] if 0 < back <= len(self._last) else self._last[:0]
            if len(known) == stop - start:
                return known
            new = self._carry_on(start + len(known), stop)
            self._last = np.concatenate([known, new]) if len(known) else new
            return self._last

    def _carry_on(self, start: int, stop: int) -> np.ndarray:
        engine = self._engine
        if engine is None or not first_needed(self.graph, start) <= self._next <= start:
            if self._next and not self.graph.can_run_again:
                name = self.graph.in_order_calls[0].function.name
                raise ValueError(
                    f"These images can be read only once, in order, since {name} may keep state. If it keeps "
                    "none, give gv.call pure=True. Or make them again, and keep them in memory with [:]."
                )
            engine = self._opener()
            self._first = self._next = first_needed(self.graph, start)
        self._engine, self._last = None, self._last[:0]  # one that fails cannot carry on
        skipped, self._next = range(self._next, start), stop
        length = max(PIECE_BYTES // self.result.nbytes, 1)
        for first in skipped[::length]:
            self._feed(engine, self._first, first, min(first + length, start))
        images = self._feed(engine, self._first, start, stop)
        self._engine = engine
        return images

    def _feed(self, engine: Engine, first: int, start: int, stop: int) -> np.ndarray:
        with counting_frames_from(first):
            return engine.feed([Frames(Window(each, start, stop)) for each in self.inputs])[self.name]


def _traced_again(pipeline: Any, spec: Any, parameters: Mapping, trace_hash: str, inputs: Any) -> Computing:
    program = Planned(pipeline, spec, parameters)
    if program.trace.hash != trace_hash:
        raise ValueError(
            f"{pipeline.name} computes something else than when its images were made: a value that it reads "
            "has changed. Make the images again, or pass that value as a parameter."
        )
    return Computing(program, inputs)


class Images(Recording):
    """It has its first input's clock."""

    def __init__(self, computing: Computing, dtype: DTypeLike | None = None) -> None:
        self.computing, first = computing, computing.inputs[0]
        path, (height, width) = getattr(first, "path", "frames"), computing.result.shape
        dtype = computing.result.dtype if dtype is None else dtype
        super().__init__(Path(f"{path} ({computing.name})"), (len(first), height, width), dtype)
        self.clock = Window(first, 0, len(first))
        self.start = self.clock.start
        inputs = [Window(each, 0, 0) for each in computing.inputs]
        self.is_read_in_order = computing.graph.lookback > 0 or any(each.is_read_in_order for each in inputs)
        self.is_read_once = not computing.graph.can_run_again or any(each.is_read_once for each in inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Images, (self.computing, self.dtype)

    def astype(self, dtype: DTypeLike) -> "Images":
        """The same images in another type, as lazily."""
        return Images(self.computing, dtype)

    @property
    def for_pipelines(self) -> "Images":
        """Frames have few types. Other whole numbers, such as a difference's, lose nothing as float32."""
        result = self.computing.result
        is_exact = self.dtype.kind in "iu" and max(-result.low, result.high) <= EXACT_IN_FLOAT32
        return self.astype(np.float32) if is_exact and self.dtype not in FRAME_TYPES else self

    def sources(self) -> list[Path]:
        return [file for each in self.computing.inputs for file in Window(each, 0, 0).sources()]

    def _read_into(self, out: np.ndarray, numbers: np.ndarray) -> None:
        if (np.diff(numbers) == 1).all():
            out[...] = self.computing.images(int(numbers[0]), int(numbers[-1]) + 1)
            return
        order = np.argsort(numbers, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(numbers[order]) > 1) + 1):
            start, stop = int(numbers[places[0]]), int(numbers[places[-1]]) + 1
            out[places] = self.computing.images(start, stop)[numbers[places] - start]
