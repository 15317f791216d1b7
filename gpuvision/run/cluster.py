"""Many machines, through Dask: workers run parts of the recording, and their rows are joined in order."""

import math
import pickle
import threading
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from gpuvision.backends import runners
from gpuvision.backends.common.frames import Frames
from gpuvision.backends.common.results import Result, concatenate, without_first
from gpuvision.backends.runners import as_frames
from gpuvision.errors import counting_frames_from
from gpuvision.graph.nodes import Graph
from gpuvision.io.extras import require
from gpuvision.io.recording import Recording
from gpuvision.io.window import Window
from gpuvision.run.engine import Engine, Opener, feed_once
from gpuvision.run.engines import on_best_backend, opener_for
from gpuvision.run.executables import Executables
from gpuvision.run.gpus import claim_gpu
from gpuvision.run.launched import shortest_part
from gpuvision.run.parameters import Definition
from gpuvision.run.planned import Planned
from gpuvision.run.saved_plans import PlanSpec

PARTS_A_THREAD = 8  # so that a slow worker, or a lost one, holds up little
LARGEST_PART = 2**32  # bytes of frames that a worker reads for itself
LARGEST_SENT_PART = 2**26
RUNS_KEPT = 4  # by each worker

_preparing = threading.Lock()  # a worker's threads wait while one of them compiles


class Part(NamedTuple):
    first: int  # the first frame that is run, for the history of the others
    start: int  # the first whose row is kept
    stop: int


def run_split(
    pipeline: Definition,
    frames: Sequence[Frames],
    client: Any,
    backend: str,
    threads: int | None,
    parameters: Mapping[str, Any],
) -> Result:
    """What `pipeline.run` does with a Dask array or a client."""
    require("dask", "Splitting a run", extra="dask")
    if client is not None and not hasattr(client, "nthreads"):
        raise TypeError(f"client is a distributed.Client, not {client!r:.60}. Write client=Client(address).")
    if any(math.isnan(given.count + sum(given.shape)) for given in frames):
        raise ValueError("The Dask array's shape is not known. Call its compute_chunk_sizes() first.")
    if backend not in ("auto", "cuda"):  # only the workers need a GPU
        runners.resolve(backend)
    # Dask runs a part on each of a worker's threads, so by default a part takes only that one.
    spec = PlanSpec.default(
        frames, "reference" if backend == "reference" else "cpu", 1 if threads is None else threads
    )
    program = Planned(pipeline, spec, parameters)  # traced here, so that a mistake shows at once

    def on_workers(half: Planned) -> Opener:
        if calls := half.plan.graph.in_order_calls:
            raise ValueError(
                f"{pipeline.name} cannot be split: {calls[0].function.name} may keep state, so it gets the "
                "frames in order. If it keeps none, give gv.call pure=True. Or run it on one machine."
            )
        if half.plan.graph.lookback == math.inf:
            raise ValueError(
                f"{pipeline.name} cannot be split: what it does with an image depends on every earlier "
                "frame. Use gv.rolling_mean for gv.running_mean, and read images before gv.link. Or run it "
                "on one machine, with no client and no Dask array."
            )
        return partial(OnWorkers, half, program.trace.hash, client, backend)

    return feed_once(opener_for(program, on_workers=on_workers), frames)


@dataclass
class OnWorkers(Engine):
    """Workers keep no history between parts, so this engine is fed only once."""

    program: Planned
    whole_hash: str
    client: Any
    backend: str

    def feed(self, frames: Sequence[Frames]) -> Result:
        import cloudpickle
        import dask

        program, graph = self.program, self.program.plan.graph
        files = [given.data if isinstance(given.data, Recording) else None for given in frames]
        # What the parts share travels pickled, so that a worker can tell that it has met it.
        arguments = uuid.uuid4().hex, self.whole_hash, files, program.spec, self.backend, program.parameters
        run = dask.delayed(
            (cloudpickle.dumps(program.pipeline), cloudpickle.dumps(arguments)), traverse=False
        )

        overlap, bounds = int(graph.lookback), _bounds(frames[: len(program.spec.frames)], graph, self.client)
        parts = [Part(max(start - overlap, 0), start, stop) for start, stop in pairwise(bounds)]
        inputs = [_frames_of(given, parts, overlap) for given in frames]
        tasks = [dask.delayed(_run_part)(run, *own) for own in zip(parts, *inputs, strict=True)]
        return concatenate(dask.compute(*tasks, scheduler=self.client))


def _is_dask(source: Any) -> bool:
    return hasattr(source, "__dask_graph__")


def _bounds(frames: Sequence[Frames], graph: Graph, client: Any) -> list[int]:
    """Where each part starts, and the last one stops. No cut leaves a part shorter than its overlap."""
    count = frames[0].count
    arrays = [given.data for given in frames if _is_dask(given.data)]
    if arrays:
        cuts: Sequence[int] = list(accumulate(arrays[0].chunks[0]))
    else:
        workers = max(sum(client.nthreads().values()), 1)
        is_read_there = all(isinstance(given.data, Recording) for given in frames)
        frame_bytes = sum(buffer.nbytes for buffer in graph.frames)
        longest = (LARGEST_PART if is_read_there else LARGEST_SENT_PART) // frame_bytes
        wanted = max(math.ceil(count / (PARTS_A_THREAD * workers)), int(shortest_part(graph)))
        length = max(min(wanted, math.ceil(count / workers), longest), 1)
        cuts = range(length, count, length)
    bounds = [0]
    for cut in cuts:
        if min(cut - bounds[-1], count - cut) >= max(graph.lookback, 1):
            bounds.append(cut)
    return [*bounds, count]


def _frames_of(frames: Frames, parts: Sequence[Part], depth: int) -> list[Any]:
    """Each part's frames, or None for a file, which the worker reads for itself."""
    import dask

    if isinstance(frames.data, Recording):
        return [None] * len(parts)
    if not _is_dask(frames.data):
        return [dask.delayed(frames.read(part.first, part.stop)) for part in parts]
    from dask.array.overlap import overlap

    blocks = frames.data.rechunk((tuple(part.stop - part.start for part in parts), -1, -1))
    if depth and len(parts) > 1:
        blocks = overlap(blocks, depth={0: (depth, 0)}, boundary="none", allow_rechunk=False)
    return list(blocks.to_delayed().ravel())


def _run_part(run: tuple[bytes, bytes], part: Part, *arrays: Any) -> Result:
    """On a worker, as is everything below."""
    with _preparing:
        opener, files = _prepared(*run)
    windows = [None if file is None else Window(file, part.first, part.stop) for file in files]
    sources = [array if window is None else window for array, window in zip(arrays, windows, strict=True)]
    with counting_frames_from(part.first):
        rows = feed_once(opener, [as_frames(source, is_checked=True) for source in sources])
    return without_first(rows, part.start - part.first)


@lru_cache(RUNS_KEPT)
def _prepared(pipeline: bytes, arguments: bytes) -> tuple[Opener, list[Recording | None]]:
    """Files are opened afresh for each run, since one may have been replaced."""
    try:
        _, graph_hash, files, spec, backend, parameters = pickle.loads(arguments)
    except FileNotFoundError as error:
        raise FileNotFoundError(
            f"Each worker must see the recording at the same path. On one, {error}"
        ) from None
    if backend in ("auto", "cuda"):
        claim_gpu()
    spec = PlanSpec.default(spec.frames, runners.narrowed(backend), spec.knobs.threads)
    definition, executables = _unpickled(pipeline)
    program = Planned(definition, spec, parameters, executables)
    if program.trace.hash != graph_hash:
        raise ValueError(
            f"{definition.name} computes something else on a worker: a module, file or random number that it "
            "reads differs there. Pass that value as a parameter, and give every worker the same code."
        )
    opener = on_best_backend(program.first_half())
    opener().close()  # this compiles
    return opener, files


@lru_cache(RUNS_KEPT)
def _unpickled(pipeline: bytes) -> tuple[Definition, Executables]:
    """These also serve a later run with other parameters."""
    definition = pickle.loads(pipeline)
    return definition, Executables(definition)
