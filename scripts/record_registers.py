"""Record the register counts of the course's kernels, for machines that have no NVRTC.

    python scripts/record_registers.py

Run it when tests/test_recorded_registers.py fails. It compiles only the kernels that have changed. All of
them take about three minutes on two cores.
"""

import json
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple
from itertools import product

import gpuvision as gv
from gpuvision import workflow
from gpuvision.apps import meltpool, particles, pyramids
from gpuvision.backends.cuda import nvrtc
from gpuvision.backends.cuda.source import whole_source
from gpuvision.graph.plan import Plan
from gpuvision.lab.occupancy import LEVELS, SIZES
from gpuvision.lower.lowering import lower
from gpuvision.measure import registers
from gpuvision.measure.costs import USUAL_ARCHITECTURE
from gpuvision.measure.waves import GPUS

SMALL_FRAME = (100, 100), "uint8"


@gv.pipeline
def find_pool(frame, level=80):
    """As lessons 0 to 7 write it."""
    smooth = gv.gaussian(frame, 3)
    blobs = gv.regions(smooth > level)
    pool = blobs.largest()
    return {"area": pool.area, "x": pool.x, "y": pool.y, "count": blobs.count()}


def ladders() -> Iterator[Plan]:
    """The demo's, and those of lessons 0 to 7."""
    for pipeline, stage in product([meltpool.features, find_pool], workflow.up_to("persist")):
        yield pipeline.plan(*SMALL_FRAME, target="cuda", stage=stage)


def surveys() -> Iterator[Plan]:
    """Lesson 12: its two kernels, and every setting of its widget."""
    ours = {"smoothing": particles.GAUSSIAN, "measure_shape": True, "dark": 4, "flat": 0.9}
    for stage in (None, "batch"):
        yield particles.survey.plan(*SMALL_FRAME, target="cuda", stage=stage, **ours)
    boxes = [name for name, value in particles.survey.arguments.defaults.items() if isinstance(value, bool)]
    filters = particles.NO_FILTER, particles.GAUSSIAN, particles.BOX, particles.OWN_KERNEL
    for smoothing, *ticks in product(filters, *[(False, True)] * len(boxes)):
        values = ours | dict(zip(boxes, ticks, strict=True), smoothing=smoothing)
        yield particles.survey.plan(*SMALL_FRAME, target="cuda", stage="batch", **values)


def denoisers() -> Iterator[Plan]:
    """Lesson 10: every setting of its widget."""
    for side, levels in product(SIZES, LEVELS):
        yield pyramids.denoise.plan((side, side), "uint8", target="cuda", levels=levels, sigma_color=20.0)


def wanted() -> Iterator[tuple[Plan, list[int]]]:
    """Each plan, and the architectures that it is counted for."""
    yield from ((plan, [USUAL_ARCHITECTURE]) for plan in (*ladders(), *surveys()))
    yield from ((plan, [gpu.architecture for gpu in GPUS.values()]) for plan in denoisers())


def count(source: str, names: list[str], architectures: list[int]) -> dict[str, object]:
    entry = {"code": registers.code_of(source), "nvrtc": nvrtc.version()}
    for architecture in architectures:
        resources = nvrtc.compile_cubin(source, architecture).resources
        entry[f"sm_{architecture}"] = [astuple(resources[name]) for name in names]
    return entry


def record() -> None:
    nvrtc.require()
    earlier = {entry["code"]: entry for entry in registers.recorded().values()}
    codes, compiling = {}, {}
    with ProcessPoolExecutor() as processes:
        for plan, architectures in wanted():
            source = whole_source(lowered := lower(plan))
            codes[registers.setting_of(plan)] = code = registers.code_of(source)
            is_known = all(f"sm_{each}" in earlier.get(code, ()) for each in architectures)
            if not is_known and code not in compiling:
                names = [launch.name for launch in lowered.generated]
                compiling[code] = processes.submit(count, source, names, architectures)
        print(f"Compiling {len(compiling)} of {len(codes)} settings.", flush=True)
        entries = earlier | {code: compiled.result() for code, compiled in compiling.items()}
    lines = [f'"{name}":{json.dumps(entries[code], separators=(",", ":"))}' for name, code in codes.items()]
    registers.FILE.write_text('{"settings": {\n' + ",\n".join(lines) + "\n}}\n", encoding="utf-8")


if __name__ == "__main__":
    record()
