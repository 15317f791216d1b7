"""`pipeline.images`: one of a pipeline's image results as a recording, which is computed as it is read."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpuvision.backends.common.frames import FRAME_TYPES, Frames
from gpuvision.errors import counting_frames_from
from gpuvision.io.recording import Recording
from gpuvision.io.window import Window
from gpuvision.run.engine import Engine, first_needed
from gpuvision.run.engines import opener_for
from gpuvision.run.program import Program

EXACT_IN_FLOAT32 = 2**24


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
    return (
        frames.data
        if hasattr(frames.data, "shape") and not frames.is_on_gpu
        else frames.read(0, frames.count)
    )


class Images(Recording):
    """It has its source's clock. Reading straight on is cheapest, since history then carries on."""

    def __init__(self, program: Program, sources: Sequence[Any], dtype: DTypeLike | None = None) -> None:
        self._program, self._sources = program.held(), sources
        self._graph = graph = self._program.plan.graph
        ((self._name, self._result),) = graph.results.items()
        if self._result.rows or len(self._result.shape) != 2:
            raise ValueError(f"{self._name!r} is not an image. For numbers and tables, use pipeline.run.")
        path = Path(f"{getattr(sources[0], 'path', 'frames')} ({self._name})")
        height, width = self._result.shape
        super().__init__(
            path, (len(sources[0]), height, width), self._result.dtype if dtype is None else dtype
        )
        self.clock = Window(sources[0], 0, len(self))
        self.reopen = partial(Images, program, sources, dtype)
        self._opener = opener_for(self._program)
        self.is_read_in_order = graph.lookback > 0
        self._lock = threading.Lock()
        self._engine: Engine | None = None
        self._first = self._next = 0  # the frames that the engine has had

    def astype(self, dtype: DTypeLike) -> "Images":
        """The same images in another type, as lazily."""
        return Images(self._program, self._sources, dtype)

    @property
    def for_pipelines(self) -> "Images":
        """Frames have few types. Other whole numbers, such as a difference's, lose nothing as float32."""
        is_exact = self.dtype.kind in "iu" and max(-self._result.low, self._result.high) <= EXACT_IN_FLOAT32
        return self.astype(np.float32) if is_exact and self.dtype not in FRAME_TYPES else self

    def sources(self) -> list[Path]:
        return [
            file for source in self._sources if isinstance(source, Recording) for file in source.sources()
        ]

    def _read_into(self, out: np.ndarray, numbers: np.ndarray) -> None:
        order = np.argsort(numbers, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(numbers[order]) > 1) + 1):
            start, stop = int(numbers[places[0]]), int(numbers[places[-1]]) + 1
            if self.is_read_in_order:
                with self._lock:
                    images = self._carry_on(start, stop)
            else:
                first = first_needed(self._graph, start)
                images = self._feed(self._opener(), first, first, stop)[start - first :]
            is_whole = len(images) == len(out) and (np.diff(numbers) == 1).all()  # it spares a copy
            out[... if is_whole else places] = images if is_whole else images[numbers[places] - start]

    def _carry_on(self, start: int, stop: int) -> np.ndarray:
        engine, self._engine = self._engine, None  # one that fails cannot carry on
        if engine is None or not first_needed(self._graph, start) <= self._next <= start:
            if self._next and not self._graph.can_run_again:
                name = self._graph.in_order_calls[0].function.name
                raise ValueError(
                    f"These images can be read only once, in order, since {name} may keep state. If it keeps "
                    "none, give gv.call pure=True. Or keep them in memory, with images[:]."
                )
            engine = self._opener()
            self._first = self._next = first_needed(self._graph, start)
        skipped, self._next = range(self._next, start), stop
        for piece in self._pieces(len(skipped)):
            self._feed(engine, self._first, skipped[piece].start, skipped[piece].stop)
        images = self._feed(engine, self._first, start, stop)
        self._engine = engine
        return images

    def _feed(self, engine: Engine, first: int, start: int, stop: int) -> np.ndarray:
        with counting_frames_from(first):
            return engine.feed([Frames(Window(source, start, stop)) for source in self._sources])[self._name]
