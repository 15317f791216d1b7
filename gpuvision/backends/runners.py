"""Choosing a back end, and what each must provide."""

import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any, Protocol

import numpy as np

from gpuvision.backends.common.frames import Frames
from gpuvision.backends.common.results import Collector, Past, Result
from gpuvision.backends.cpu.source import python_source
from gpuvision.backends.cuda.device import has_driver, open_gpu
from gpuvision.backends.cuda.emulator import open_emulator
from gpuvision.backends.cuda.runner import CudaRunner
from gpuvision.backends.cuda.source import cuda_source
from gpuvision.errors import BackendUnavailable, counting_frames_from
from gpuvision.graph import evaluation
from gpuvision.graph.parameter_block import ParameterBlock
from gpuvision.graph.plan import Plan, Target
from gpuvision.kernels.ring import Ring
from gpuvision.lower.lowering import lower

BACKENDS = ("auto", "cuda", "cpu", "emulator", "reference")
ON_GPU = (2, 13)  # DLPack's numbers for CUDA device memory and managed memory


class Runner(Protocol):
    def run(
        self, recordings: Sequence[Frames], parameters: ParameterBlock, results: Collector, past: Past
    ) -> None:
        """Frames follow on from `past`, which is brought up to date."""


class Server(Protocol):
    ring: Ring

    def serve(self) -> bool:
        """Work until stopped or idle. False means that a frame's tables need `make_room` first."""

    def make_room(self) -> None: ...

    def collect(self, first: int, stop: int) -> Result:
        """The results of finished frames from `first` on: at least one, and none from `stop` on."""


class ReferenceRunner:
    def __init__(self, plan: Plan) -> None:
        self.graph = plan.graph

    def run(
        self, recordings: Sequence[Frames], parameters: ParameterBlock, results: Collector, past: Past
    ) -> None:
        past.memory = contents = (past.memory or {}) | parameters.contents
        for frame in range(results.frames):
            for buffer, recording in zip(self.graph.frames, recordings, strict=True):
                contents[buffer] = recording.read(frame, frame + 1)[0]
            with counting_frames_from(frame):
                for node in self.graph.frame_nodes:
                    evaluation.run_node(node, contents)
            for buffer, array in results.arrays.items():
                array[frame] = contents[buffer]
            for buffer, pieces in results.pieces.items():
                pieces[frame] = contents[buffer]


@cache
def has_gpu() -> bool:
    try:
        open_gpu()
    except BackendUnavailable as cause:
        if has_driver():
            warnings.warn(f"The GPU is not used. {cause}", RuntimeWarning, stacklevel=2)
        return False
    return True


def as_frames(given: Any, is_checked: bool = False) -> Frames:
    """Whatever a user passed as frames. An array on a GPU stays there."""
    if type(given) is np.ndarray:  # the usual case, and this runs on every call
        return Frames(given, False, is_checked)
    if hasattr(given, "__dlpack_device__") and given.__dlpack_device__()[0] in ON_GPU:
        return Frames(open_gpu().adopt(given), is_on_gpu=True)
    return given if isinstance(given, Frames) else Frames(getattr(given, "for_pipelines", given))


def resolve(backend: str) -> str:
    """The back end that a user's choice stands for, where one has to be chosen now.

    One that cannot work here raises BackendUnavailable.
    """
    if backend not in BACKENDS:
        raise ValueError(f"There is no back end {backend!r}. Choose from {', '.join(map(repr, BACKENDS))}.")
    if backend == "auto":
        return "cuda" if has_gpu() else "cpu"
    if backend == "cuda":
        open_gpu()
    return backend


def narrowed(backend: str) -> str:
    """As `resolve`, but where there may be a GPU, "auto" stays, for `run/auto.py` to decide call by call."""
    if backend == "auto":
        return "auto" if has_driver() else "cpu"
    return resolve(backend)


def target_of(backend: str) -> Target:
    return "cuda" if backend in ("cuda", "emulator") else "cpu"


def source_of(plan: Plan) -> str:
    return (cuda_source if plan.target == "cuda" else python_source)(lower(plan))


def build(plan: Plan, backend: str) -> Runner:
    if backend == "reference":
        return ReferenceRunner(plan)
    if backend == "cpu":
        from gpuvision.backends.cpu.runner import CpuRunner  # LLVM is slow to import

        return CpuRunner(plan)
    return CudaRunner(plan, open_gpu() if backend == "cuda" else open_emulator())


def resident_server(runner: Any, backend: str, slots: int) -> Server:
    """For a persistent plan, whose kernel takes frames from the ring by itself."""
    from gpuvision.backends.cpu.server import CpuServer  # both need LLVM
    from gpuvision.backends.cuda.server import CudaServer

    return (CpuServer if backend == "cpu" else CudaServer)(runner, slots)
