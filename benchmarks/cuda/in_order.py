"""What needs earlier frames: the live monitor's history, and linking."""

from functools import partial

import numpy as np

import gpuvision as gv
from benchmarks import model, page, tracks
from benchmarks.harness import ONE_THREAD, melt_pools, race
from gpuvision import workflow
from gpuvision.apps import meltpool
from gpuvision.backends.common.frames import Frames
from gpuvision.run.engines import open_engine
from gpuvision.run.in_order import InOrder

TARGETS_FPS = {model.AGX_ORIN: 100_000}
PARTICLES = 584


def report_live():
    frames = melt_pools(120)  # enough to fill its window
    program = meltpool.monitor.compile(frames.shape[1:], frames.dtype, backend="emulator")
    for gpu in model.MODELLED:
        latency, period = model.resident_seconds(program.variant(stages=workflow.DEFAULT_LIVE), frames, gpu)
        target = TARGETS_FPS.get(gpu, 0)
        page.row(
            ("`meltpool.monitor`, resident", "Model: latency", "Model: frames a second", "Target"),
            gpu.name,
            page.duration(latency),
            page.bold_if(page.number(round(1 / period, -3)), 1 / period < target),
            f"{target:,}" if target else "",
        )


@gv.pipeline
def linked_spots(frame):
    return {"track": gv.link(gv.regions(frame > 30), tracks.REACH).track}


def report_linking():
    """The two halves run at once, so a frame takes as long as the slower."""
    frames = tracks.sprayed(50, PARTICLES)
    program = linked_spots.compile(frames.shape[1:], frames.dtype, backend="emulator")
    first_half = partial(open_engine, program.variant(backend="cpu").first_half())
    with InOrder(first_half, program.plan.halves, {}, "cpu") as halves:
        found = halves.first.feed([Frames(frames)])
        times = race(
            {"link": lambda: halves.finish(found), "all": lambda: linked_spots.run(frames, **ONE_THREAD)}
        )
    link_s, all_s = np.divide([times["link"], times["all"]], len(frames))
    for gpu in model.MODELLED:
        find_s = model.modelled(program.first_half(), [frames], gpu).seconds
        columns = ("Model: the GPU finds them", "The CPU links, measured", "The CPU does both, measured")
        work = f"Linking {PARTICLES} particles in 1024×1024"
        page.row((work, *columns), gpu.name, *map(page.duration, (find_s, link_s, all_s)))
