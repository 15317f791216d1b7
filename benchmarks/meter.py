"""What a GPU would do with our own pipelines, by the meter. All but the last rows are counts, not times."""

import functools
import weakref
from unittest import mock

import numpy as np

import gpuvision as gv
from benchmarks.harness import race, report
from gpuvision.apps import meltpool
from gpuvision.backends.cuda.emulator import Emulator

SERIAL_SHARE_TARGETS = {100: None, 1024: 4, 2048: 1}  # in percent, by the frame's side


@gv.pipeline
def sparks(frame, level=60):
    blobs = gv.regions(frame > level, intensity=frame)
    pool = blobs.largest()
    return {"count": blobs.count(), "area": pool.area, "x": pool.x, "each_area": blobs.area}


@gv.pipeline
def regions_with_intensity(frame, level=60):
    blobs = gv.regions(frame > level, intensity=frame)
    return {"area": blobs.area, "x": blobs.x, "y": blobs.y, "brightness": blobs.intensity_mean}


@gv.pipeline
def select(frame, level=200):
    hot = gv.select(frame > level)
    return {"x": hot.x, "y": hot.y}


@gv.pipeline
def reductions(frame):
    return {"max": frame.max(), "mean": frame.mean(), "float_sum": gv.float32(frame).sum()}


@gv.pipeline
def histogram(frame):
    return {"histogram": gv.histogram(frame)}


@gv.pipeline
def matching(frame):
    template = np.arange(25, dtype=np.uint8).reshape(5, 5) * 10
    return {"best": gv.match_template(frame, template, "sqdiff").min()}


@gv.pipeline
def smooth_regions(frame, level=60):
    return {"count": gv.regions(gv.gaussian(frame, 5) > level).count()}


PIPELINES = {
    "regions with intensity": regions_with_intensity,
    "select": select,
    "reductions": reductions,
    "histogram": histogram,
    "matching": matching,
}


@functools.cache
def one_frame(side):
    """A mosaic of simulated melt pools. They are seeded, so the counts are the same on every machine."""
    simulation, across = meltpool.simulate(240), -(-side // 100)
    tiles = np.resize(simulation.frames[simulation.truth["laser_on"]], (across, across, 100, 100))
    return np.ascontiguousarray(tiles.swapaxes(1, 2).reshape(1, 100 * across, -1)[:, :side, :side])


@functools.cache
def metered(pipeline, side):
    while True:
        with gv.meter() as meter:
            pipeline.run(one_frame(side), backend="emulator")
        if len(meter.combined()) == len(meter.kernels):  # otherwise a table grew, and the frame ran twice
            return meter


def image_kernels(pipeline, side):
    """The launches that read or write at least a frame's bytes."""
    return [kernel for kernel in metered(pipeline, side).kernels if 32 * kernel.ideal_sectors >= side * side]


def sectors_over_ideal(pipeline, side):
    return max(kernel.sectors / kernel.ideal_sectors for kernel in image_kernels(pipeline, side))


def conflicts_a_request(pipeline, side):
    return max(k.bank_conflicts / max(k.shared_requests, 1) for k in image_kernels(pipeline, side))


def blur_traffic(side):
    """The whole-image launches' sectors over the frame, in bytes. Any labelling that they do counts too."""
    return sum(32 * kernel.sectors for kernel in image_kernels(smooth_regions, side)) / side**2


def device_bytes(pipeline, side):
    """The most that is allocated on the device at once, with enough frames to have several in flight."""
    allocate, held, most = Emulator.allocate, {}, 0

    def counted(device, nbytes):
        nonlocal most
        memory = allocate(device, nbytes)
        held[memory.address] = nbytes
        weakref.finalize(memory, held.pop, memory.address)
        most = max(most, sum(held.values()))
        return memory

    with mock.patch.object(Emulator, "allocate", counted):
        pipeline.run(one_frame(side).repeat(8, axis=0), backend="emulator")
    return most


def print_counts(name, pipeline, side):
    meter = metered(pipeline, side)
    counts = ("accesses", "requests", "sectors", "ideal_sectors", "bank_conflicts", "atomics", "barriers")
    totals = (f"{sum(getattr(k, count) for k in meter.kernels):,} {count}" for count in counts)
    print(f"{name}, {side}×{side}: {len(meter.kernels)} launches, {', '.join(totals)}".replace("_", " "))


def report_metering(name, pipeline, side):
    def plain():
        pipeline.run(one_frame(side), backend="emulator")

    def with_meter():
        with gv.meter():
            plain()

    times = race({"metered": with_meter, "plain": plain})
    figures = f"{times['metered']:.2f} against {times['plain']:.2f} s"
    ratio = times["metered"] / times["plain"]
    report(f"Emulator's time with a meter, {name}, {side}×{side}", figures, ratio, 2, at_most=True)


def run():
    print("Counts of the source's accesses in the emulator, for one simulated frame. They are not times.")
    everything = PIPELINES | {"Gaussian and regions": smooth_regions}
    print_counts("melt-pool features", meltpool.features, 100)
    for side in SERIAL_SHARE_TARGETS:
        for name, pipeline in everything.items():
            print_counts(name, pipeline, side)

    for side, target in SERIAL_SHARE_TARGETS.items():
        for name, pipeline in PIPELINES.items():
            share = 100 * metered(pipeline, side).serial_share
            report(f"Serial share, {name}, {side}×{side}", "", share, target, at_most=True, unit="%")
    for name, pipeline in everything.items():
        worst = "the worst whole-image kernel"
        report(
            f"Sectors over ideal, {name}, 2048×2048",
            worst,
            sectors_over_ideal(pipeline, 2048),
            1.25,
            at_most=True,
        )
        conflicts = conflicts_a_request(pipeline, 2048)
        report(f"Conflicts a request, {name}, 2048×2048", worst, conflicts, 0.1, at_most=True, unit="")
    traffic = blur_traffic(2048)
    report(
        "Gaussian, threshold and packing, 2048×2048",
        "sectors' bytes over the frame's",
        traffic,
        1.6,
        at_most=True,
    )
    held = device_bytes(sparks, 4096)
    report(
        "Device memory over the frame, sparks, 4096×4096",
        f"{held / 1e6:,.0f} MB",
        held / 4096**2,
        10,
        at_most=True,
    )

    report_metering("regions", regions_with_intensity, 1024)
    report_metering("Gaussian", smooth_regions, 1024)
