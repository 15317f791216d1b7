"""The counts of one launch, as a whole and by line of source, for whichever meters are open."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

TALLIES = (
    *("accesses", "requests", "sectors", "ideal_sectors", "shared_requests", "bank_conflicts"),
    *("lanes", "atomics", "barriers"),
)
CACHED_SECTORS = 1024  # 32 KiB, which is a T4's first-level cache
WORST = ("rank", "waste", "is_shared", "size", "block", "warp", "mask")  # of a site's requests
# The counts of one instruction, which tallies.py fills in.
SITE = np.dtype(
    [*((name, "i8") for name in ("line", "instructions", *TALLIES, *WORST)), ("addresses", "i8", 32)]
)


class Latencies(NamedTuple):
    """What an instruction adds to a path, by the memory that it reads. With ones, a path is a count."""

    arithmetic: int = 1
    shared_memory: int = 1
    global_memory: int = 1
    cached_memory: int = 1  # a plain load of global sectors that the same block has lately used


listeners: dict[Callable[["KernelCounts"], None], Latencies] = {}  # the last one's latencies are used


@dataclass(frozen=True)
class WarpRequest:
    """One load or store by one warp."""

    is_shared: bool
    size: int  # bytes a thread
    block: int
    warp: int
    offsets: dict[int, int]  # by lane: its first byte, from the start of the lowest one's 128 bytes
    waste: int  # sectors beyond the ideal, or bank conflicts


@dataclass(frozen=True, kw_only=True)
class Counts:
    """Counts of the source's accesses, never times. docs/meter.md defines them."""

    accesses: int
    requests: int
    sectors: int
    ideal_sectors: int
    shared_requests: int
    bank_conflicts: int
    lanes: int = field(repr=False)  # the threads that took part, summed over all requests
    atomics: int
    barriers: int
    sites: np.ndarray = field(repr=False, compare=False)  # what these are the sums of

    @property
    def active_lanes(self) -> float:
        """The mean number of a warp's threads that take part in a request, global or shared."""
        return self.lanes / max(self.requests + self.shared_requests, 1)

    @property
    def waste(self) -> int:
        """Sectors beyond the ideal, plus bank conflicts."""
        return self.sectors - self.ideal_sectors + self.bank_conflicts

    def worst_request(self, *, shared: bool) -> WarpRequest | None:
        sites = self.sites[(self.sites["mask"] > 0) & (self.sites["is_shared"] == shared)]
        if not len(sites):
            return None
        site = sites[np.argmax(sites["waste"])]
        _, waste, _, size, block, warp, mask = (int(site[name]) for name in WORST)
        addresses = {lane: int(site["addresses"][lane]) for lane in range(32) if mask >> lane & 1}
        origin = min(addresses.values()) // 128 * 128
        offsets = {lane: address - origin for lane, address in addresses.items()}
        return WarpRequest(shared, size, block, warp, offsets, waste)


@dataclass(frozen=True)
class LineCounts(Counts):
    number: int
    text: str


@dataclass(frozen=True)
class KernelCounts(Counts):
    name: str
    blocks: int
    threads: int  # a block
    busiest_block: int
    # A resident kernel's depend on how long it polled.
    instructions: int = field(compare=False)
    float64_instructions: int = field(compare=False)
    longest_path: int = field(compare=False)
    summed_paths: int = field(compare=False, repr=False)  # each block's longest, added up
    source: str = field(repr=False, compare=False)

    @cached_property
    def lines(self) -> dict[int, LineCounts]:
        """By number, from 1. An access in a function counts on its own line, and not on the caller's."""
        numbers, text = self.sites["line"], self.source.split("\n")
        return {
            number: LineCounts(number, text[number - 1].strip(), **totals(self.sites[numbers == number]))
            for number in sorted(set(numbers.tolist()) & set(range(1, len(text) + 1)))
        }


def totals(sites: np.ndarray) -> dict[str, Any]:
    """The fields of `Counts`."""
    return {name: int(sites[name].sum()) for name in TALLIES} | {"sites": sites}
