"""Each kernel's registers and shared memory, as NVRTC counts them.

NVIDIA has no NVRTC for macOS. So `scripts/record_registers.py` keeps the counts of the course's kernels in a
file, which is read wherever there is no compiler.
"""

import functools
import json
import re
from typing import Any

import numpy as np

from gpuvision.backends.common import cache
from gpuvision.backends.cuda import nvrtc
from gpuvision.backends.cuda.source import whole_source
from gpuvision.errors import BackendUnavailable
from gpuvision.graph.plan import Plan
from gpuvision.lower.launches import Lowered
from gpuvision.measure.recorded import FOLDER

FILE = FOLDER.with_name("registers.json")
COMPILED, RECORDED, STALE = "compiled", "recorded", "stale"
LABELS = {
    COMPILED: "",
    RECORDED: "Register counts were recorded on another machine.",
    STALE: "Register counts are stale: they were recorded for a kernel that differs from this one.",
}


def count_registers(lowered: Lowered, architecture: int) -> tuple[dict[str, nvrtc.Resources], str]:
    """By the name of each generated launch, and where the counts are from: one of `LABELS`."""
    source, names = whole_source(lowered), [launch.name for launch in lowered.generated]
    try:
        compiled = nvrtc.compile_cubin(source, architecture).resources
        return {name: compiled[name] for name in names}, COMPILED
    except BackendUnavailable as cause:
        same_code = (entry for entry in recorded().values() if entry["code"] == code_of(source))
        entry = next(same_code, None) or recorded().get(setting_of(lowered.plan), {})
        counts = entry.get(f"sm_{architecture}", ())
        if len(counts) != len(names):
            raise BackendUnavailable(f"{cause} Counts are recorded only for the course's kernels.") from None
        origin = RECORDED if entry["code"] == code_of(source) else STALE
        return {name: nvrtc.Resources(*each) for name, each in zip(names, counts, strict=True)}, origin


@functools.cache
def recorded() -> dict[str, dict[str, Any]]:
    """For each setting, its code's hash and the counts on each architecture."""
    return json.loads(FILE.read_bytes())["settings"]


@functools.lru_cache(maxsize=1)
def code_of(source: str) -> str:
    """Comments and spacing change no count."""
    return cache.digest(*re.sub("//.*", "", source).split())


def setting_of(plan: Plan) -> str:
    """What was asked for. It stays the same when an edit to the pipeline, or to us, changes the kernels."""
    frames = [f"{frame.shape} {frame.dtype}" for frame in plan.graph.frames]
    # One plan serves every value of a parameter that is not compiled in, so those are no part of it.
    free = () if "specialize" in plan.stages else plan.graph.parameters
    numbers = [f"{name}={v!s}" for name, v in plan.parameters.items() if np.isscalar(v) and name not in free]
    return cache.digest(*plan.graph.results, *frames, *numbers, *plan.stages, str(plan.block))
