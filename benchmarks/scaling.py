"""How time grows with the work and falls with threads, and what one call costs."""

import numpy as np

from benchmarks.harness import ONE_THREAD, melt_pools, race, report
from benchmarks.regions import largest
from gpuvision.apps import meltpool

CALLS = 2000


def tenfold(what, few, many):
    times = race(
        {"few": lambda: largest.run(few, **ONE_THREAD), "many": lambda: largest.run(many, **ONE_THREAD)}, 10
    )
    report(f"Time for ten times the {what}", "", times["many"] / times["few"], 12, at_most=True)


def dots(count):
    frame = np.zeros((200, 200), np.uint8)
    frame[::2, ::2].flat[np.random.default_rng(0).choice(100 * 100, count, replace=False)] = 255
    return np.stack([frame] * 2000)


def run():
    frames = melt_pools(100_000)
    tenfold("frames", frames[:10_000], frames)
    tenfold("pixels", frames[:10_000], frames.reshape(10_000, 1000, 100))
    tenfold("regions", dots(500), dots(5000))

    times = race({n: lambda n=n: meltpool.features.run(frames, backend="cpu", threads=n) for n in (1, 2)}, 10)
    report("`meltpool.features`, two threads over one", "", times[1] / times[2], 1.7)

    one = frames[:1]
    rivals = {"each": lambda: [meltpool.features.run(one, **ONE_THREAD) for _ in range(CALLS)]}
    times = race(rivals | {"all": lambda: meltpool.features.run(frames[:CALLS], **ONE_THREAD)}, 20)
    figures = f"{times['each'] / CALLS * 1e6:.1f} µs in all"
    report(
        "Overhead of a warm call on one frame",
        figures,
        (times["each"] - times["all"]) / CALLS * 1e6,
        15,
        at_most=True,
        unit=" µs",
    )
