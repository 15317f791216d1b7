"""A rough model of a kernel's time on a GPU, from the counts of NVRTC's code in the emulator.

A kernel takes 2 µs to launch, and then as long as the greatest of four limits:

    path      its longest chain of instructions that wait for each other, or all blocks' chains shared among
              as many blocks as the GPU holds at once
    issue     its warps' instructions, at two a clock on each multiprocessor that has a block
    memory    its passes through the first-level cache and shared memory, which each move 128 bytes
    float64   its float64 results, at the GPU's rate for them

Scheduling is ideal and DRAM is left out, so a real GPU may well take twice as long. docs/performance.md has
the rest. This file needs only what `make gpu` does, which reports the model's error.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpuvision.backends.common import cache
from gpuvision.backends.common.frames import Frames
from gpuvision.backends.cuda import emulator
from gpuvision.backends.cuda.emulator.counts import Latencies
from gpuvision.backends.cuda.server import CudaServer
from gpuvision.backends.cuda.source import whole_source
from gpuvision.kernels.ring import FINISHED, IDLE
from gpuvision.lower.lowering import lower
from gpuvision.lower.turns import MOST_BLOCKS
from gpuvision.measure.meter import Meter
from gpuvision.measure.registers import count_registers
from gpuvision.measure.waves import GPUS, KIB, GpuLimits
from gpuvision.run.engines import open_engine

LAUNCH_S = 2e-6
HOST_TRIPS, HOST_TRIP_S = (
    3,
    1e-6,
)  # a resident block reads a flag and a frame, and writes results, in host memory
TRIPS_A_TURN = 4  # to the second-level cache: a read, a write and two fences
ISSUED = 2  # warp instructions a clock. Most of ours are on integers, for which a multiprocessor has 64 lanes
COUNTED_FRAMES, COUNTED_PIXELS = 4, 2**18  # the most to emulate. A batch's other frames are taken to be alike
COUNTS = ("blocks", "threads", "instructions", "float64_instructions", "longest_path", "summed_paths")
COUNTS += ("requests", "sectors", "shared_requests", "bank_conflicts", "atomics")


@dataclass(frozen=True)
class Gpu:
    name: str
    limits: GpuLimits
    hertz: float  # boosted
    float64_results: int  # a clock, on one multiprocessor
    pass_cycles: int
    second_level_cycles: int
    dram_bytes_s: float
    upload_bytes_s: float | None  # None where it shares the host's memory

    @property
    def latencies(self):
        return Latencies(4, shared_memory=24, global_memory=self.second_level_cycles, cached_memory=32)


T4 = Gpu("T4", GPUS["T4"], 1.59e9, 2, 2, 200, 320e9, 12e9)
RTX_4060 = Gpu("RTX 4060", GpuLimits("RTX 4060", 89, 24, 1536, 24, 100 * KIB), 2.46e9, 2, 1, 260, 272e9, 12e9)
AGX_ORIN = Gpu("AGX Orin", GpuLimits("AGX Orin", 87, 16, 1536, 16, 164 * KIB), 1.3e9, 2, 1, 200, 205e9, None)
H100 = Gpu("H100", GPUS["H100"], 1.98e9, 64, 1, 260, 3350e9, 50e9)
MODELLED = (T4, RTX_4060, AGX_ORIN, H100)


@dataclass(frozen=True)
class KernelTime:
    """For one batch."""

    name: str
    blocks: int
    registers: int
    resident: int  # blocks on each multiprocessor
    limits: dict[str, float]  # seconds

    @property
    def seconds(self):
        return LAUNCH_S + max(self.limits.values())


@dataclass(frozen=True)
class ModelledTime:
    gpu: Gpu
    batch: int
    kernels: list[KernelTime]
    bytes_in: int  # a frame's
    bytes_out: int  # without tables

    @property
    def seconds(self):
        """For a frame, with the kernels one after another."""
        return sum(kernel.seconds for kernel in self.kernels) / self.batch

    @property
    def seconds_with_dram(self):
        """No less than it takes to read a frame once, and write its results."""
        return max(self.seconds, (self.bytes_in + self.bytes_out) / self.gpu.dram_bytes_s)

    @property
    def upload_seconds(self):
        return self.bytes_in / self.gpu.upload_bytes_s if self.gpu.upload_bytes_s else 0.0

    def __str__(self):
        lines = [
            f"Model of a {self.gpu.name}: {self.seconds * 1e6:,.2f} µs a frame, in batches of {self.batch}"
        ]
        for k in self.kernels:
            limits = ", ".join(f"{name} {s / self.batch * 1e6:,.2f}" for name, s in k.limits.items())
            launch = f"{k.blocks:,} blocks, {k.registers} registers, {k.resident} resident"
            lines.append(f"{k.seconds / self.batch * 1e6:10,.2f}  {k.name}: {limits}; {launch}")
        return "\n".join(lines)


def modelled(program, recordings, gpu=T4):
    """The time of a program for the emulator, on the last few frames of one array for each of its inputs."""
    plan = program.plan
    lowered, pixels = lower(plan), recordings[0][0].size
    count = max(min(plan.batch, COUNTED_FRAMES, COUNTED_PIXELS // pixels, len(recordings[0]) - 1), 1)
    recordings = [np.ascontiguousarray(each[-count - bool(plan.graph.lookback) :]) for each in recordings]
    counts = _remembered_counts(program, lowered, recordings, count, gpu)
    kernels = [
        kernel_time(launch, counts[launch.name], plan.batch / count, gpu) for launch in lowered.generated
    ]
    results = (buffer for buffer in set(plan.graph.results.values()) if not buffer.rows)
    moved = sum(frame.nbytes for frame in plan.graph.frames), sum(buffer.nbytes for buffer in results)
    return ModelledTime(gpu, plan.batch, kernels, *moved)


def resident_seconds(program, frames, gpu):
    """A persistent plan's latency, and the time between its frames when all its blocks are busy.

    One block is counted. Each has a multiprocessor to itself, and they overlap everywhere but in a turn.
    """
    with emulator.optimised(gpu.limits.architecture), Meter(gpu.latencies) as meter:
        server = CudaServer(program.executable.runner, 2 ** len(frames).bit_length())
        ring, passed = server.ring, np.ones(2 * server.ring.slots, np.int32)
        ring.use(0, program.executable.parameter_block(program.parameters))
        ring.frames[0][: len(frames)] = frames
        for counts in ring.frames[1:]:  # of `gv.frames_passed()`
            counts[:] = 1
        ring.words[IDLE] = 1  # so that hardly any waiting is counted
        server.functions.publish(ring.words, passed, len(frames), 0, 0, 0)
        while ring.words[FINISHED] < len(frames):
            server.serve()
    lowered = server.runner.lowered
    (launch,), (counts,) = lowered.launches, _by_name(meter.combined(), lowered, gpu).values()
    if any(node.is_feedback for node in lowered.plan.graph.nodes):
        raise ValueError("The model does not know how long a step takes inside a turn.")
    limits = kernel_time(replace(launch, is_in_order=True), counts, 1 / len(frames), gpu).limits
    latency = max(limits.values()) + HOST_TRIPS * HOST_TRIP_S
    turn = TRIPS_A_TURN * gpu.second_level_cycles / gpu.hertz
    return latency, max(latency / min(MOST_BLOCKS, gpu.limits.multiprocessors), turn)


def kernel_time(launch, counts, scale, gpu):
    """`scale` is a batch's frames over those that were counted."""
    blocks = counts["blocks"] if launch.is_in_order else round(counts["blocks"] * scale)
    resident = gpu.limits.resident_blocks(counts["threads"], counts["registers"], counts["shared_bytes"])
    busy = min(blocks, gpu.limits.multiprocessors)
    longest = counts["longest_path"] * (scale if launch.is_in_order else 1)
    passes = max(counts["requests"], counts["sectors"] / 4) + counts["atomics"] / 4
    passes += counts["shared_requests"] + counts["bank_conflicts"]
    cycles = {
        "path": max(longest, scale * counts["summed_paths"] / (resident * gpu.limits.multiprocessors)),
        "issue": scale * counts["instructions"] / ISSUED / busy,
        "memory": scale * passes * gpu.pass_cycles / busy,
        "float64": scale * 32 * counts["float64_instructions"] / gpu.float64_results / busy,
    }
    seconds = {name: each / gpu.hertz for name, each in cycles.items()}
    return KernelTime(launch.name, blocks, counts["registers"], resident, seconds)


def _remembered_counts(program, lowered, recordings, count, gpu):
    """Emulating is slow and its counts repeat, so they are cached under all that they depend on."""

    def build(folder):
        (folder / "counts.json").write_text(json.dumps(_counts(program, lowered, recordings, count, gpu)))

    values = program.executable.parameter_block(program.parameters).packed
    contents = [each.tobytes().decode("latin-1") for each in (values, *recordings)]
    counter = [path.read_text("utf-8") for path in sorted(Path(emulator.__file__).parent.glob("*.py"))]
    setting = [launch.blocks for launch in lowered.launches], count, gpu.limits.architecture, gpu.latencies
    key = cache.digest(whole_source(lowered), *contents, *counter, str(setting))
    kind = f"model-{recordings[0].dtype}"  # one folder would be too full, and so be trimmed
    return json.loads((cache.entry(kind, key, build) / "counts.json").read_text())


def _counts(program, lowered, recordings, count, gpu):
    """Any frame before the last `count` only gives them a past."""
    with emulator.optimised(gpu.limits.architecture), open_engine(program) as engine:
        engine.feed([Frames(each[:-count]) for each in recordings])
        with Meter(gpu.latencies) as meter:
            engine.feed([Frames(each[-count:]) for each in recordings])
    return _by_name(meter.kernels, lowered, gpu)


def _by_name(kernels, lowered, gpu):
    """With its registers. A kernel that was launched again, once a table had grown, counts as it ran last."""
    resources, _ = count_registers(lowered, gpu.limits.architecture)
    return {k.name: {name: getattr(k, name) for name in COUNTS} | vars(resources[k.name]) for k in kernels}
