"""Every operation beside the best of OpenCV, SciPy and NumPy, at each width of vector that the processor has.

Each side keeps all its results, in new memory, and each peer's are checked against ours.
"""

import statistics
import sys
from functools import partial

import numpy as np

import gpuvision as gv
from benchmarks import page, widths
from benchmarks.harness import ONE_THREAD, best_times, clock_for
from benchmarks.operations import earlier, elements, tables, windows
from benchmarks.operations.rows import GREY, MASK, SIDES, frames_of

GROUPS = (*elements.GROUPS, *windows.GROUPS, *tables.GROUPS, *earlier.GROUPS)
MOST_FRAMES = {100: 800, 1024: 8}
ROUND_S = 0.005  # a slow row gets fewer frames
HOPELESS = 3  # a peer that first takes this many times as long as another is not timed again
LEAST, MEAN = 0.7, 2


def frame_by_frame(peer, example):
    """As its users would: into one new array, where it can fill one."""

    def run(frames):
        is_array = isinstance(example, np.ndarray)
        outs = np.empty((len(frames), *example.shape), example.dtype) if is_array else [None] * len(frames)
        return [peer(frame, out) for frame, out in zip(frames, outs, strict=True)]

    return run


def peers_of(row, frames):
    peers = {}
    for name, ways in {"OpenCV": row.opencv, "NumPy": row.numpy, "all frames at once": row.batched}.items():
        for k, way in enumerate(ways if isinstance(ways, tuple) else [ways] if ways else []):
            peer = way if ways is row.batched else frame_by_frame(way, way(frames[0], None))
            peers[f"{name}, way {k + 1}" if k else name] = peer
    return peers


def as_pipeline(row):
    def results(frame):
        found = row.ours(frame)
        return {
            f"part {k}": part for k, part in enumerate(found if isinstance(found, tuple | list) else [found])
        }

    return gv.pipeline(results)


def check(row, result, theirs, frames):
    """The last frame's answers agree. A table's rows may come in any order."""
    ours, theirs = [field[len(frames) - 1] for field in result.values()], theirs[-1]
    if row.check:
        return row.check(ours, theirs, frames[-1])
    is_table = any(isinstance(field, gv.Ragged) for field in result.values())

    def flat(parts):
        parts = [np.ravel(part) for part in (parts if isinstance(parts, list) else [parts])]
        order = np.lexsort(np.float32(parts)) if is_table else slice(None)
        return np.concatenate([part[order] for part in parts])

    ours, theirs = flat(ours), flat(theirs)
    if not np.array_equal(ours, theirs):
        levels = row.levels if ours.dtype.kind != "f" else 0
        ours, theirs = ours.astype(float), theirs.astype(float)
        allowed = max(row.tolerance * np.abs(ours[np.isfinite(ours)]).max(), levels)
        if not np.abs(ours - theirs).max() <= allowed:  # NumPy's own test is slower, but allows for infinity
            np.testing.assert_allclose(ours, theirs, 0, allowed, err_msg=f"{row.ops}, {row.case}")


def checked_rivals(row, dtype, side, clock):
    """Our run and each peer's that has a chance; how many frames they take; and about how long."""
    fewest = 12 if 0 < row.history < 12 else 2 * row.history  # so that filling the history is a small part
    frames = frames_of(dtype, side, max(MOST_FRAMES[side], fewest))
    frames = row.prepare(frames) if row.prepare else frames
    # Held, as a stream or a long job holds it: a row is an object, so each call would trace it again.
    program = as_pipeline(row).compile(frames.shape[1:], frames.dtype, **ONE_THREAD).held()
    peers, few = peers_of(row, frames), frames[: max(len(frames) // 50, 2 if row.history else 1)]
    seconds = best_times({name: partial(peer, few) for name, peer in peers.items()}, 1, 1, clock)
    if len(peers) > 1 and min(seconds.values()) < ROUND_S:  # a first run is too cold to choose by
        seconds = best_times({name: partial(peer, few) for name, peer in peers.items()}, 1, 2, clock)
    quickest = min(seconds.values())
    frames = frames[: max(int(ROUND_S / quickest * len(few)), fewest, 1)]
    rivals = {name: partial(peers[name], frames) for name in peers if seconds[name] < HOPELESS * quickest}
    result = program.run(frames)
    for rival in rivals.values():
        check(row, result, rival(), frames)
    return rivals | {"ours": partial(program.run, frames)}, len(frames), quickest / len(few) * len(frames)


def chosen_rows(only):
    """`median,3,uint16` chooses the rows of `median` that have the other two among their words."""
    wanted = [each.split(",") for each in only]
    for side in SIDES:
        for dtype in GREY + MASK:
            for row in (row for group in GROUPS for row in group(dtype, side) if dtype in row.types):
                op, words = row.ops.split()[0], {*row.case.replace(",", "").split(), dtype, str(side)}
                if not wanted or any(first == op and words >= set(rest) for first, *rest in wanted):
                    yield op, row, dtype, side


def ratios_here(width, options):
    """The best peer's time over ours, by operation and case. Each row is printed as it comes."""
    ratios, clock = {}, clock_for(options)
    np.seterr(all="ignore")
    for op, row, dtype, side in chosen_rows(options.only):
        rivals, frames, round_s = checked_rivals(row, dtype, side, clock)
        if options.check:
            continue
        times = best_times(rivals, 5, 2 if round_s < ROUND_S / 2 else 1, clock)
        ours, peer = times.pop("ours"), min(times, key=times.get)
        case = ", ".join(filter(None, [row.case, dtype, f"{side}²"]))
        ratio = ratios.setdefault(op, {})[case] = times[peer] / ours
        figures = f"{page.duration(ours / frames)} against {page.duration(times[peer] / frames)}"
        line = f"{width:<8}{f'{op}, {case}':<56}{figures:<28}{ratio:7.2f}×  {peer}"
        print(line + "  MISSED" * (ratio < LEAST), flush=True)
    return ratios


def print_tables(by_width):
    for width, ratios in by_width.items():
        every = [ratio for cases in ratios.values() for ratio in cases.values()]
        under = sum(ratio < LEAST for ratio in every)
        columns = ("Vectors", "Rows", f"Geometric mean (target {MEAN}×)", f"Rows under {LEAST}× (target 0)")
        mean = page.ratio(statistics.geometric_mean(every), MEAN)
        page.row(columns, width, len(every), mean, page.bold_if(under, under))
    columns = ("Operation", "Rows", *(f"{width}: {what}" for width in by_width for what in ("mean", "worst")))
    for op, cases in next(iter(by_width.values())).items():
        cells = []
        for ratios in by_width.values():
            worst, mean = min(cases, key=ratios[op].get), statistics.geometric_mean(ratios[op].values())
            cells += [page.ratio(mean), f"{page.ratio(ratios[op][worst], LEAST)} ({worst})"]
        page.row(columns, f"`{op}`", len(cases), *cells)


def run(options):
    if unknown := [each for each in options.only if not any(chosen_rows([each]))]:
        sys.exit(f"No row is called {unknown[0]!r}. Give an operation, then words of its rows: box,3,uint8")
    chosen = [options.width] if options.width else widths.available()
    by_width = {width: widths.call(width, ratios_here, width, options) for width in chosen}
    if not options.check:
        print_tables(by_width)
