"""The wave model: how full a GPU is while a plan's kernels run (after doi:10.1145/3366428.3380773).

A GPU holds only so many blocks at once, so a kernel runs in waves, and its last wave is seldom full. On one
stream that room is wasted. On several, kernels that do not depend on each other fill it.

This is a model, and not a measurement. It takes every wave to last as long as every other.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from gpuvision.backends.cuda.device import open_gpu
from gpuvision.graph.buffers import round_up
from gpuvision.graph.plan import Plan
from gpuvision.lower.lowering import lower
from gpuvision.measure.registers import LABELS, count_registers

KIB = 1024
ATTRIBUTES = ("MaxThreadsPerMultiProcessor", "MaxBlocksPerMultiprocessor", "MaxSharedMemoryPerMultiprocessor")
REGISTER_POOLS, REGISTERS_A_POOL, REGISTER_UNIT = 4, 16_384, 256  # a warp's registers all come from one pool


@dataclass(frozen=True)
class GpuLimits:
    """What one multiprocessor holds."""

    name: str
    architecture: int
    multiprocessors: int
    threads: int
    blocks: int
    shared_bytes: int

    def resident_blocks(self, threads: int, registers: int, shared_bytes: int) -> int:
        """The least of four limits."""
        reserved, unit = (KIB, 128) if self.architecture >= 80 else (0, 256)
        warps_a_pool = REGISTERS_A_POOL // round_up(32 * registers, REGISTER_UNIT)
        by_registers = warps_a_pool * REGISTER_POOLS // (threads // 32)
        by_shared = self.shared_bytes // round_up(max(shared_bytes + reserved, 1), unit)
        return min(self.blocks, self.threads // threads, by_registers, by_shared)


GPUS = {
    "T4": GpuLimits("T4", 75, 40, 1024, 16, 64 * KIB),
    "Orin": GpuLimits("Orin Nano 8 GB", 87, 8, 1536, 16, 164 * KIB),
    "A100": GpuLimits("A100", 80, 108, 2048, 32, 164 * KIB),
    "H100": GpuLimits("H100 SXM", 90, 132, 2048, 32, 228 * KIB),
}


@dataclass(frozen=True)
class KernelLoad:
    name: str
    blocks: int
    resident: int  # on each multiprocessor
    registers: int
    shared_bytes: int
    stream: int


Wave = dict[int, float]  # the share of the GPU that each kernel, by its number, has in it


@dataclass(frozen=True)
class WaveModel:
    gpu: GpuLimits
    kernels: list[KernelLoad]
    one_stream: list[Wave]
    several_streams: list[Wave]
    streams: int
    origin: str  # of the registers and shared memory: "compiled" here, "recorded" or "stale"

    @property
    def gain(self) -> float:
        return len(self.one_stream) / len(self.several_streams)

    def __repr__(self) -> str:
        return (
            f"Model, not a measurement, for one frame on the {self.gpu.name}: {len(self.kernels)} kernels "
            f"take {len(self.one_stream)} waves on one stream and {len(self.several_streams)} on "
            f"{self.streams}, a gain of {self.gain:.2f}×. {LABELS[self.origin]}"
        ).strip()


def wave_model(plan: Plan, gpu: str | None = None) -> WaveModel:
    """Waves for one frame of a CUDA plan, on "T4", "Orin", "A100", "H100", or by default the GPU at hand.

    Registers and shared memory are NVRTC's counts, which need no GPU. Those of lesson 10 are also recorded.

    Example: `gv.wave_model(pyramids.denoise.plan((512, 512), "uint8", target="cuda"), "T4").gain`
    """
    if plan.target != "cuda":
        raise ValueError(
            'The wave model takes a CUDA plan. Write pipeline.plan(shape, dtype, target="cuda").'
        )
    if gpu is not None and gpu not in GPUS:
        raise ValueError(f"There is no GPU {gpu!r} in the model. Choose from {', '.join(GPUS)}.")
    limits, lowered = GPUS[gpu] if gpu else gpu_at_hand(), lower(plan)
    compiled, origin = count_registers(lowered, limits.architecture)

    kernels = []
    for launch in lowered.launches:
        registers, shared = compiled[launch.name].registers, compiled[launch.name].shared_bytes
        resident = limits.resident_blocks(plan.block, registers, shared)
        kernels.append(KernelLoad(launch.title, launch.blocks, resident, registers, shared, launch.stream))
    loads = [Fraction(kernel.blocks, kernel.resident * limits.multiprocessors) for kernel in kernels]
    needs, one_stream = [set(launch.needs) for launch in lowered.launches], [0] * len(kernels)
    streams = [kernel.stream for kernel in kernels]
    packed = pack(loads, needs, one_stream), pack(loads, needs, streams)
    return WaveModel(limits, kernels, *packed, max(streams) + 1, origin)


def pack(loads: Sequence[Fraction], needs: Sequence[set[int]], streams: Sequence[int]) -> list[Wave]:
    """Fill each wave from the kernels that are ready, smallest first. `loads` are in whole GPUs."""
    left, waves = dict(enumerate(loads)), []
    while left:
        heads = {streams[kernel]: kernel for kernel in reversed(left)}
        wave, room = {}, Fraction(1)
        for kernel in sorted((k for k in heads.values() if needs[k].isdisjoint(left)), key=left.__getitem__):
            if taken := min(left[kernel], room):
                wave[kernel], left[kernel], room = float(taken), left[kernel] - taken, room - taken
        left = {kernel: load for kernel, load in left.items() if load}
        waves.append(wave)
    return waves


def gpu_at_hand() -> GpuLimits:
    gpu = open_gpu()
    each = (gpu.attributes[name] for name in ATTRIBUTES)
    return GpuLimits(gpu.name, gpu.architecture, gpu.multiprocessors, *each)
