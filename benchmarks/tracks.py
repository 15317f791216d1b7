"""Linking, beside SciPy and trackpy with Numba; how its time grows; and the melt pool's spatter."""

import numpy as np
import pandas as pd
import trackpy
from scipy import optimize, spatial

import gpuvision as gv
from benchmarks.harness import ONE_THREAD, compare, race, report
from gpuvision.apps import meltpool

REACH, STEP = 5, 1.0  # pixels
AREA_EACH = 512 * 512 / 600


@gv.pipeline
def linked(frame):
    """A frame is a row of x and a row of y, so that the time is all linking."""
    points = gv.select(frame[0] == frame[0])
    points = points.with_columns(x=frame[0, points.x], y=frame[1, points.x])
    return {"track": gv.link(points, REACH).track}


def diffusing(frames, count):
    """Each frame's places, in an order of its own, and which particle each one is."""
    rng = np.random.default_rng(0)
    places = rng.uniform(0, (AREA_EACH * count) ** 0.5, (2, count))
    places = places + rng.normal(0, STEP, (frames, 2, count)).cumsum(axis=0)
    particles = rng.permuted(np.tile(np.arange(count), (frames, 1)), axis=1)
    return np.take_along_axis(places, particles[:, None], 2).astype(np.float32), particles


def true_links(tracks, particles):
    by_particle = np.take_along_axis(np.reshape(tracks, particles.shape), particles.argsort(axis=1), 1)
    return 100 * np.mean(by_particle[1:] == by_particle[:-1])


def scipy_tracks(places):
    """trackpy's rule as one assignment a frame, which at this size is quicker than trackpy."""
    tracks = np.arange(places.shape[0] * places.shape[2]).reshape(len(places), -1)
    for k in range(1, len(places)):
        squares = spatial.distance.cdist(places[k].T, places[k - 1].T, "sqeuclidean")
        rows, columns = optimize.linear_sum_assignment(np.minimum(squares, REACH**2, out=squares))
        is_linked = squares[rows, columns] < REACH**2
        tracks[k, rows[is_linked]] = tracks[k - 1, columns[is_linked]]
    return tracks


def linking(frames=100):
    (few, particles), (many, _) = diffusing(frames, 600), diffusing(frames, 6000)
    table = pd.DataFrame(
        {"frame": np.arange(frames).repeat(600), "x": few[:, 0].ravel(), "y": few[:, 1].ravel()}
    )
    trackpy.quiet()
    rivals = {
        "gpuvision": lambda: linked.run(few, **ONE_THREAD)["track"].values,
        "trackpy": lambda: trackpy.link(table, REACH, link_strategy="numba").sort_index().particle,
        "SciPy": lambda: scipy_tracks(few),
        "ten times": lambda: linked.run(many, **ONE_THREAD),
    }
    assert true_links(rivals["SciPy"](), particles) == true_links(rivals["gpuvision"](), particles)
    times = race(rivals)
    for peer in ("SciPy", "trackpy"):
        compare("Linking 600 particles", times, frames, peer, 30)
    ours, theirs = (true_links(rivals[name](), particles) for name in ("gpuvision", "trackpy"))
    figures = f"{ours:.3f}% against {theirs:.3f}%"
    report("True links, fewer than trackpy's by", figures, theirs - ours, 0.1, at_most=True, unit="%")
    growth("Time to link 6,000 at the same density, over 600", times["ten times"], times["gpuvision"], frames)


def growth(work, many_s, few_s, frames):
    figures = f"{many_s / frames * 1e6:,.1f} against {few_s / frames * 1e6:,.1f} µs"
    report(work, figures, many_s / few_s, 13, at_most=True)


def sprayed(frames, count, side=1024):
    """A pool, and 2×2 particles that drift. Frames are of one size, so only the particles' number differs."""
    rng, images = np.random.default_rng(0), np.zeros((frames, side, side), np.uint8)
    places = rng.uniform(0, side, (count, 2)) + rng.normal(0, STEP, (frames, count, 2)).cumsum(axis=0)
    y, x = np.moveaxis(places.astype(int) % (side - 1), 2, 0)
    for down, across in np.ndindex(2, 2):
        images[np.arange(frames)[:, None], y + down, x + across] = 60
    images[:, 500:520, 500:520] = 200
    return images


def melt_pool(frames=50):
    few, many = sprayed(frames, 600), sprayed(frames, 6000)
    times = race(
        {
            "few": lambda: meltpool.monitor.run(few, **ONE_THREAD),
            "many": lambda: meltpool.monitor.run(many, **ONE_THREAD),
        }
    )
    growth(
        "Time of `meltpool.monitor` with 6,000 particles in 1024×1024, over 600",
        times["many"],
        times["few"],
        frames,
    )

    long = meltpool.simulate(20_000, spatter_rate=0.09).frames
    rivals = {"gpuvision": lambda: meltpool.spatter.run(long, backend="cpu", threads=2)}
    rivals["one thread"] = lambda: meltpool.spatter.run(long, **ONE_THREAD)
    compare("`meltpool.spatter` on two threads", race(rivals), len(long), "one thread")

    program = meltpool.spatter.compile((100, 100), "uint8", backend="cpu")
    found = gv.replay(program, long[:2000], fps=50_000, seconds=5)
    figures = f"of {found.frames:,}; median {found.p50_us:,.1f} µs"
    report(
        "Frames that `meltpool.spatter` drops at 50,000 fps", figures, found.dropped, 0, at_most=True, unit=""
    )


def run():
    linking()
    melt_pool()
