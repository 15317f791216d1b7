"""Every operation beside the best of OpenCV, SciPy and NumPy. `OPERATIONS="box .std"` runs only those.

Each side keeps all its results, in new memory, and each peer's are checked against ours.
"""

import os
import statistics
import time
from collections import defaultdict
from functools import partial

import numpy as np

import gpuvision as gv
from benchmarks.harness import ONE_THREAD, race, report
from benchmarks.operations import elements, tables, windows
from benchmarks.operations.rows import GREY, MASK, SIDES, frames_of

GROUPS = (*elements.GROUPS, *windows.GROUPS, *tables.GROUPS)
MOST_FRAMES = {100: 800, 1024: 8}
WITH_HISTORY = {100: 800, 1024: 48}  # so that setting up the first frame's history is a small part
ROUND_S = 0.01  # a slow row gets fewer frames
LEAST, MEAN = 0.8, 2


def rows_for(dtype, side):
    return [row for group in GROUPS for row in group(dtype, side) if dtype in row.types]


def frame_by_frame(peer, example):
    """As its users would: into one new array, where it can fill one."""

    def run(frames):
        is_array = isinstance(example, np.ndarray)
        outs = np.empty((len(frames), *example.shape), example.dtype) if is_array else [None] * len(frames)
        return [peer(frame, out) for frame, out in zip(frames, outs, strict=True)]

    return run


def peers_of(row, frames):
    each = {"OpenCV": row.opencv, "SciPy": row.scipy, "NumPy": row.numpy}
    peers = {name: frame_by_frame(peer, peer(frames[0], None)) for name, peer in each.items() if peer}
    return peers | ({"all frames at once": row.batched} if row.batched else {})


def as_pipeline(row):
    def results(frame):
        found = row.ours(frame)
        return {
            f"part {k}": part for k, part in enumerate(found if isinstance(found, tuple | list) else [found])
        }

    return gv.pipeline(results)


def check(row, result, theirs, frame):
    """A table's rows may come in any order."""
    is_table = any(isinstance(field, gv.Ragged) for field in result.values())

    def flat(parts):
        parts = [np.ravel(part).astype(float) for part in (parts if isinstance(parts, list) else [parts])]
        return np.concatenate([np.sort(part) for part in parts] if is_table else parts)

    ours = flat([field[frame] for field in result.values()])
    largest = np.abs(ours[np.isfinite(ours)]).max()
    np.testing.assert_allclose(ours, flat(theirs[frame]), 0, row.tolerance * largest, err_msg=row.ops)


def measure(row, dtype, side):
    """Our time for a frame, the best peer's, and its name."""
    has_history = row.batched and not (row.numpy or row.opencv)
    frames = frames_of(dtype, side, (WITH_HISTORY if has_history else MOST_FRAMES)[side])
    # Held, as a stream or a long job holds it: a row is an object, so each call would trace it again.
    program = as_pipeline(row).compile(frames.shape[1:], dtype, **ONE_THREAD).held()
    peers, few, seconds = peers_of(row, frames), frames[: max(len(frames) // 50, 2)], {}
    result = program.run(few)
    for name, peer in peers.items():
        began = time.perf_counter()
        theirs = peer(few)
        seconds[name] = (time.perf_counter() - began) / len(few)
        check(row, result, theirs, len(few) - 1)
    quickest = min(seconds.values())
    frames = frames[: max(int(ROUND_S / quickest), len(frames) // 4 if has_history else 1)]
    rivals = {name: partial(peers[name], frames) for name in peers if seconds[name] < 10 * quickest}
    rounds, repeats = (2, 4) if quickest * len(frames) < 2 * ROUND_S else (1, 2 if quickest < 0.2 else 1)
    times = race(rivals | {"ours": partial(program.run, frames)}, rounds, repeats)
    best = min(rivals, key=times.get)
    return times["ours"] / len(frames), times[best] / len(frames), best


def _times(ratio):
    return f"{ratio:.{2 if ratio < 1 else 1 if ratio < 10 else 0}f}×"


def run():
    wanted, ratios = os.environ.get("OPERATIONS", "").split(), defaultdict(dict)
    for side in SIDES:
        for dtype in GREY + MASK:
            for row in rows_for(dtype, side):
                if not wanted or row.ops.split()[0] in wanted:
                    with np.errstate(all="ignore"):
                        ours, theirs, peer = measure(row, dtype, side)
                    op, case = row.ops.split()[0], ", ".join(filter(None, [row.case, dtype, f"{side}²"]))
                    figures = f"{ours * 1e6:,.1f} against {theirs * 1e6:,.1f} µs"
                    report(f"{op}, {case}, beside {peer}", figures, theirs / ours, LEAST)
                    ratios[op][case] = theirs / ours

    print("\n| Operation | Rows | Geometric mean | Worst | Which is |\n|---|---|---|---|---|")
    for op, cases in ratios.items():
        worst, mean = min(cases, key=cases.get), statistics.geometric_mean(cases.values())
        lowest = _times(cases[worst]) if cases[worst] >= LEAST else f"**{_times(cases[worst])}**"
        print(f"| `{op.replace('|', chr(92) + '|')}` | {len(cases)} | {_times(mean)} | {lowest} | {worst} |")
    every = [ratio for cases in ratios.values() for ratio in cases.values()]
    under = f"{sum(ratio < LEAST for ratio in every)} of {len(every)} rows are under {LEAST}×"
    report("\nThe geometric mean of all rows", under, statistics.geometric_mean(every), MEAN)
