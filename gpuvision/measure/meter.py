"""`gv.meter()`: what a GPU would do with each load and store, counted in the emulator."""

import textwrap
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from gpuvision.backends.cuda.emulator import counts
from gpuvision.backends.cuda.emulator.counts import Counts, KernelCounts, Latencies, LineCounts

LABEL = "Counts of the source's accesses in the emulator, not times."
NOTHING_COUNTED = (
    'No kernel ran in the emulator inside the meter. It needs backend="emulator", '
    'as in pipeline.run(frames[:1], backend="emulator"), or a lab.run_cuda.'
)
COLUMNS = {
    "accesses": "accesses",
    "requests": "requests",
    "sectors": "sectors",
    "ideal_sectors": "ideal",
    "bank_conflicts": "conflicts",
    "active_lanes": "lanes",
    "atomics": "atomics",
    "barriers": "barriers",
}
WORK = {"instructions": "instructions", "float64_instructions": "float64", "longest_path": "longest path"}
SUMMED = ("busiest_block", "summed_paths", *WORK)
WORK_LABEL = (
    "Warps' instructions. Those on the longest path each wait for the last, so more threads are no help."
)
NAME_COLUMNS, TEXT_COLUMNS = 28, 105


def meter() -> "Meter":
    """Count every launch in the emulator: its sectors, bank conflicts, instructions and longest path.

    Example: `with gv.meter() as meter: sparks.run(frames[:1], backend="emulator")`, then `print(meter)`
    """
    return Meter()


class Meter:
    """Made by `gv.meter()`. `kernels` has the counts of each launch, in the order that they ran."""

    def __init__(self, latencies: Latencies | None = None) -> None:
        self.kernels: list[KernelCounts] = []
        self._latencies = latencies or Latencies()

    def __enter__(self) -> "Meter":
        counts.listeners[self._add] = self._latencies
        return self

    def __exit__(self, *_: Any) -> None:
        del counts.listeners[self._add]

    def _add(self, kernel: KernelCounts) -> None:
        self.kernels.append(kernel)

    @property
    def serial_share(self) -> float:
        """The part of the accesses left on the longest path, were there a multiprocessor for every block."""
        kernels = self.combined()
        return sum(k.busiest_block for k in kernels) / max(sum(k.accesses for k in kernels), 1)

    def combined(self) -> list[KernelCounts]:
        """One entry for each kernel, summed over its launches. `blocks` and `threads` are the first's."""
        if not self.kernels:
            raise ValueError(NOTHING_COUNTED)
        launches: dict[tuple[str, str], list[KernelCounts]] = {}
        for kernel in self.kernels:
            launches.setdefault((kernel.name, kernel.source), []).append(kernel)
        return [_summed(same) for same in launches.values()]

    def worst(self) -> tuple[KernelCounts, LineCounts] | None:
        """The line with the most surplus sectors and bank conflicts, if any has some."""
        wasteful = [(k, line) for k in self.combined() if k.waste for line in k.lines.values()]
        return max(wasteful, key=lambda found: found[1].waste, default=None)

    def __repr__(self) -> str:
        if not self.kernels:
            return NOTHING_COUNTED
        launches = Counter((kernel.name, kernel.source) for kernel in self.kernels)
        memory, work = (
            [["kernel", "launches", "blocks", "threads", *COLUMNS.values()]],
            [["kernel", *WORK.values()]],
        )
        for kernel in self.combined():
            name = kernel.name if len(kernel.name) <= NAME_COLUMNS else kernel.name[: NAME_COLUMNS - 1] + "…"
            launch = launches[kernel.name, kernel.source], kernel.blocks, kernel.threads
            memory.append([name, *(f"{number:,}" for number in launch), *cells(kernel)])
            work.append([name, *(f"{getattr(kernel, count):,}" for count in WORK)])
        share = (
            f"Serial share: {self.serial_share:.1%} of the accesses are made by each launch's busiest block."
        )
        return "\n".join([LABEL, *_table(memory), share, *self._verdict(), "", WORK_LABEL, *_table(work)])

    def _verdict(self) -> list[str]:
        if not (found := self.worst()):
            return ["No line wastes a sector or has a bank conflict."]
        kernel, line = found
        heading = f"Worst line: {line.number}, in {kernel.name}"
        return [heading, f"    {line.text}", *textwrap.wrap(advice(line), TEXT_COLUMNS)]


def _table(rows: list[list[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows]


def _summed(launches: list[KernelCounts]) -> KernelCounts:
    totals = counts.totals(np.concatenate([launch.sites for launch in launches]))
    totals |= {name: sum(getattr(launch, name) for launch in launches) for name in SUMMED}
    return replace(launches[0], **totals)


def cells(counted: Counts) -> list[str]:
    """The text of each of `COLUMNS`."""
    return [format(getattr(counted, name), ".1f" if name == "active_lanes" else ",") for name in COLUMNS]


def advice(line: Counts) -> str:
    """What a line wastes, and what to try."""
    sentences = []
    if (request := line.worst_request(shared=False)) and request.waste:
        sentences.append(f"Sectors: {line.sectors:,}, where {line.ideal_sectors:,} could hold the bytes.")
        if max(np.diff(sorted(request.offsets.values()))) <= request.size:
            sentences.append("The elements straddle a sector: try to start them on a multiple of 32 bytes.")
        else:
            sentences.append("Try neighbouring threads on neighbouring elements, or a tile in shared memory.")
    if line.bank_conflicts:
        sentences.append(
            f"Bank conflicts: {line.bank_conflicts:,}, in {line.shared_requests:,} shared requests. "
            "Try neighbouring threads on neighbouring words, "
            "or a layout that puts their words in different banks."
        )
    return " ".join(sentences) or "Nothing is wasted here."
