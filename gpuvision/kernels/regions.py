"""Connected components on one core: find the runs, then join those that touch.

    . # # . . # .      runs 0 and 1
    . . # # # # .      run 2 touches both, so all three become region 0

A run is [start, stop), where a position is y * (width + 1) + x. Every array is a bare pointer.
`runs.cuh` and `label.cuh` do the same on a GPU.
"""

from typing import Any

from numpy import uint32, uint64

from gpuvision.translator.intrinsics import Pointer, count_bits, lowest_bit, prefetch, view
from gpuvision.translator.vectors import bits_of, vector

WORD = 64  # pixels in one word of a bit mask
PAIRS = 16  # of edges, in a vector
EVEN = range(0, 2 * PAIRS, 2)
AHEAD = 8192  # pixels. Those of the next frame then come from memory while this one's runs are joined


def scan_for_runs(
    mask: Pointer, height: int, width: int, skips_empty: bool, start: Pointer, stop: Pointer
) -> int:
    """One pixel at a time. Returns the number of runs."""
    runs = 0
    for y in range(height):
        if skips_empty:
            anything = False
            for x in range(width):
                anything |= mask[y * width + x] != 0
            if not anything:
                continue
        is_in_run = False
        for x in range(width + 1):
            is_set = x < width and mask[y * width + x] != 0
            if is_set and not is_in_run:
                start[runs] = y * (width + 1) + x
            elif is_in_run and not is_set:
                stop[runs] = y * (width + 1) + x
                runs += 1
            is_in_run = is_set
    return runs


def find_changes(
    image: Pointer, level: Any, invert: bool, pixels: int, changes: Pointer, firsts: Pointer
) -> int:
    """Threshold 64 pixels at a time, and keep only the words in which the mask changes. Returns how many."""
    flip = uint64(-1 if invert else 0)
    kept, before = 0, uint64(0)
    whole = pixels - pixels % WORD
    for first in range(0, whole, WORD):
        prefetch(image, first + AHEAD, WORD)
        word = bits_of(vector(image, first, WORD) > level) ^ flip
        change = word ^ (word << 1 | before)
        before = word >> (WORD - 1)
        changes[kept], firsts[kept] = change, first
        kept += change != 0  # no branch, because where a frame is empty cannot be predicted

    word = uint64(0)  # the last word is never full, so it ends any run that is still open
    for bit in range(pixels - whole):
        word |= uint64((image[whole + bit] > level) != invert) << bit
    changes[kept], firsts[kept] = word ^ (word << 1 | before), whole
    return kept + 1


def find_changes_in_bits(bits: Pointer, height: int, width: int, changes: Pointer, firsts: Pointer) -> int:
    """The same, of a mask that is bits already. Each row starts a new word, and may end in spare bits."""
    words, across = view(bits, 0, uint64), (width + WORD - 1) // WORD
    kept, before = 0, uint64(0)
    for y in range(height):
        for k in range(across):
            word, spare = words[y * across + k], uint64(max((k + 1) * WORD - width, 0))
            change = (word ^ (word << 1 | before)) << spare >> spare
            before = word << spare >> (WORD - 1)
            changes[kept], firsts[kept] = change, y * width + k * WORD
            kept += change != 0
    changes[kept], firsts[kept] = before, height * width
    return kept + 1


def find_edges(changes: Pointer, firsts: Pointer, words: int, edges: Pointer) -> int:
    """List the pixels at which the mask changes. `edges` needs room for one more than there are."""
    count = 0
    for word in range(words):
        change, first = changes[word], firsts[word]
        end = count + count_bits(change)
        while True:  # two a step, since a word seldom holds more
            edges[count] = first + lowest_bit(change)
            change &= change - 1
            edges[count + 1] = first + lowest_bit(change)
            change &= change - 1
            count += 2
            if count >= end:
                break
        count = end
    return count


def edges_to_runs(edges: Pointer, count: int, width: int, start: Pointer, stop: Pointer) -> int:
    """Edges come in pairs. A pair that spans rows is cut at the end of each. Returns the number of runs."""
    runs, pairs = 0, count >> 1
    for group in range(0, pairs, PAIRS):
        if group + PAIRS <= pairs:  # mostly none spans, and they are done at once
            firsts, ends = uint32(vector(edges, 2 * group, EVEN)), uint32(vector(edges, 2 * group + 1, EVEN))
            ys = firsts // width
            if not bits_of(ends > (ys + 1) * width):
                start[runs], stop[runs] = firsts + ys, ends + ys
                runs += PAIRS
                continue
        for pair in range(group, min(group + PAIRS, pairs)):
            first, end = edges[2 * pair], edges[2 * pair + 1]
            y = first // width
            start[runs] = first + y
            while end > (y + 1) * width:
                stop[runs] = (y + 1) * width + y
                runs += 1
                y += 1
                start[runs] = y * (width + 1)
            stop[runs] = end + y
            runs += 1
    return runs


def find_root(parent: Pointer, run: int) -> int:
    root = parent[run]
    while parent[root] != root:
        parent[root] = parent[parent[root]]  # halve the path for the next search
        root = parent[root]
    return root


def join_runs(start: Pointer, stop: Pointer, runs: int, width: int, diagonal: int, parent: Pointer) -> None:
    """Union-find, with the earlier run as root so that regions come in raster order."""
    above = 0  # the first run that could touch this one; it only moves forward
    for run in range(runs):
        while stop[above] <= start[run] - (width + 1) - diagonal:
            above += 1
        root, end = run, stop[run] - (width + 1) + diagonal
        if start[above] < end:
            root = find_root(parent, above)
            while start[above + 1] < end:  # a run that is passed here ends too soon to touch the next
                above += 1
                if parent[above] != root:
                    theirs = find_root(parent, above)
                    parent[max(root, theirs)] = min(root, theirs)
                    root = min(root, theirs)
        parent[run] = root


def join_layers(
    start: Pointer, stop: Pointer, runs: int, distance: int, diagonal: int, parent: Pointer
) -> None:
    """Also join each run to those that it would touch if it were `distance` positions earlier."""
    above = 0
    for run in range(runs):
        while stop[above] <= start[run] - distance - diagonal:
            above += 1
        other = above
        while start[other] < stop[run] - distance + diagonal:
            ours, theirs = find_root(parent, run), find_root(parent, other)
            parent[max(ours, theirs)] = min(ours, theirs)
            other += 1


def number_regions(runs: int, region: Pointer) -> int:
    """Turn each run's parent into its region, in place. Returns the number of regions."""
    parent, count = region, 0
    for run in range(runs):  # a parent comes before its child, so it already holds its region
        is_root = parent[run] == run
        region[run] = count if is_root else region[parent[run]]
        count += is_root
    return count


def paint_labels(
    start: Pointer, stop: Pointer, runs: int, region: Pointer, height: int, width: int, labels: Pointer
) -> None:
    for pixel in range(height * width):
        labels[pixel] = -1
    for run in range(runs):
        y = start[run] // (width + 1)
        for pixel in range(start[run] - y, stop[run] - y):
            labels[pixel] = region[run]
