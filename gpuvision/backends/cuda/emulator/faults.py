"""Puts a launch's fault in the source's own terms: elements, lines, and a fix."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuvision.backends.cuda.emulator import decoding, machine, memory
from gpuvision.backends.cuda.emulator.instructions import WRITE
from gpuvision.backends.cuda.emulator.launch import Launch
from gpuvision.backends.cuda.emulator.layouts import Layout, Layouts
from gpuvision.backends.cuda.emulator.machine import PC_SHIFT, THREAD_MASK, Fault, Space, slot_of
from gpuvision.backends.cuda.emulator.ptx import Statement

OVERFLOW = "signed overflow: the result does not fit its type. Widen an operand first."
RULES = {
    **dict.fromkeys(("add", "sub", "mul"), OVERFLOW),
    "div": "integer division by zero, or of the most negative integer by -1.",
    "shift": "bad shift: the count must be at least 0 and less than the type's bits.",
    "constant_index": "out of bounds: a constant index is outside its array.",
    "return": "missing return: the function ends without returning a value.",
    "trap": "trap: the thread reached code that stops the kernel, or that should be unreachable.",
}
BARRIER_RULE = "Every thread of a block must reach the same __syncthreads()."
MASK_RULE = "Every thread in a warp function's mask must reach that call, with the same mask."


@dataclass
class Report:
    kernel: str
    source: str
    launch: Launch

    def explain(self) -> str:
        fault, stamp, other, address = self.launch.state[["fault", "stamp", "other_stamp", "address"]].item()
        if fault == Fault.STUCK:
            return self._stuck()
        if fault == Fault.BROKEN_RULE:
            return self.at(self._rule(stamp), stamp)
        if fault == Fault.BAD_MASK:
            return self.at(
                f"bad mask: {address:#x} leaves out lane {stamp % 32}, which makes the call.", stamp
            )
        if fault in (Fault.RACE, Fault.LOST_UPDATE):
            verb = "update" if fault == Fault.LOST_UPDATE else _verb(stamp)
            element = self._element(address, stamp, other)
            race = f"one thread {verb}s {element}, and another {_verb(other)}s it."
            warps = [(self._block(one), (one & THREAD_MASK) // 32) for one in (stamp, other)]
            fix = _fix(race, warps, self._lines(stamp)[:1] == self._lines(other)[:1])
            return self.at(f"race in {self._space(address)}: {race} {fix}", stamp, other)
        return self.at(self._bad_access(fault, address, stamp), stamp)

    def at(self, message: str, *stamps: int) -> str:
        """The message, and where each of these threads is."""
        rows, request, text = (
            [f"Kernel {self.kernel}: {message}"],
            self.launch.request,
            self.source.split("\n"),
        )
        for stamp in stamps:
            thread = _index(stamp & THREAD_MASK, request.block, fewest=1)
            rows.append(f"  thread {thread} of block {_index(self._block(stamp), request.grid, fewest=2)}")
            for depth, number in enumerate(self._lines(stamp)):
                rows.append(
                    f"    {'called from' if depth else 'at'} line {number}: {text[number - 1].strip()}"
                )
        return "\n".join(rows)

    def _statement(self, stamp: int) -> Statement:
        return self.launch.program.statements[_pc(stamp)]

    def _lines(self, stamp: int) -> list[int]:
        return [n for n in self._statement(stamp).lines if n <= self.source.count("\n") + 1]

    def _block(self, stamp: int) -> int:
        """A stamp with no time is of the running block."""
        launch = self.launch
        turn = np.searchsorted(launch.block_times[: launch.state["started"]], stamp, side="right")
        return int(launch.order[turn - 1] if turn else launch.state["block"])

    def _operand(self, stamp: int, position: int) -> int:
        warp, lane = divmod(stamp & THREAD_MASK, 32)
        return int(
            self.launch.registers[warp, self.launch.program.code[_pc(stamp)]["sources"][position], lane]
        )

    def _rule(self, stamp: int) -> str:
        name = self._statement(stamp).form.removeprefix("check.").partition(".")[0]
        if name != "index":
            return RULES[name]
        index, length, words = self._operand(stamp, 0), self._operand(stamp, 2), self._words(stamp)
        arrays = (one for one in self._layouts.arrays if one.name in words and length in one.shape)
        named = " or ".join(dict.fromkeys(one.name + "".join(f"[{n}]" for n in one.shape) for one in arrays))
        return f"out of bounds: index {_as_meant(index)} is outside {named or f'an array of {length}'}."

    def _stuck(self) -> str:
        """Take a thread that waits, in a warp function if any does, and find whom it misses."""
        launch, threads = self.launch, range(self.launch.state["threads"])
        alive, parked, waiting = (
            [t for t in threads if launch.warps[name][t // 32] >> t % 32 & 1]
            for name in ("alive", "parked", "waiting")
        )
        stamps = [int(launch.registers[t // 32, decoding.PC, t % 32]) << PC_SHIFT | t for t in threads]

        def call(thread: int) -> tuple[int, int]:
            last = len(self._statement(stamps[thread]).sources) - 1
            return _pc(stamps[thread]), self._operand(
                stamps[thread], last
            ) % 2**32 if thread in waiting else 0

        first = (waiting or parked)[0]
        mine = call(first)
        wanted = (
            [t for t in alive if t // 32 == first // 32 and mine[1] >> t % 32 & 1] if waiting else threads
        )
        absent = next(t for t in wanted if t not in alive or call(t) != mine)
        deadlock = f"deadlock: thread {first} waits for thread {absent}, which"
        if absent not in alive:
            return self.at(f"{deadlock} has returned. {BARRIER_RULE}", stamps[first])
        divergent = f"divergent barrier: two threads wait at different calls. {BARRIER_RULE}"
        message = f"{deadlock} waits elsewhere. {MASK_RULE}" if waiting else divergent
        return self.at(message, stamps[first], stamps[absent])

    def _bad_access(self, fault: int, address: int, stamp: int) -> str:
        region, space, verb = _region(address), self._space(address), _verb(stamp)
        instruction = self.launch.program.code[_pc(stamp)]
        size = instruction["count"] * instruction["bits"] // 8
        if fault == Fault.UNWRITTEN:
            fix = "It is garbage in each new block: write, __syncthreads(), then read."
            fix = fix if region["space"] == Space.SHARED else "Upload to it or zero it first."
            return (
                f"uninitialised read in {space}: nothing has written {self._element(address, stamp)}. {fix}"
            )
        if fault == Fault.MISALIGNED:
            if address % size == 0:
                return "a write to constant memory, which only the host can change."
            return f"misaligned access: the address of this type must be a multiple of {size}."
        if region["space"] == Space.NOWHERE or abs(address - int(region["begin"])) > 2**38:
            return f"out of bounds: a {size}-byte {verb} at {address % 2**64:#x}, which is in no allocation."
        if region["size"] < 0:
            return (
                f"use after free: a {verb} of {space} that has been freed. "
                "Keep a reference to it until the stream has finished."
            )
        element = self._element(address, stamp, with_extent=True)
        return f"out of bounds in {space}: a {size}-byte {verb} at {element}."

    def _space(self, address: int) -> str:
        name = Space(_region(address)["space"]).name.lower()
        return "dynamic " * (slot_of(address) == slot_of(self.launch.dynamic)) + f"{name} memory"

    def _words(self, *stamps: int) -> list[str]:
        text = self.source.split("\n")
        return re.findall(r"\w+", " ".join(text[n - 1] for stamp in stamps for n in self._lines(stamp)))

    @cached_property
    def _layouts(self) -> Layouts:
        return Layouts(self.source)

    def _element(self, address: int, *stamps: int, with_extent: bool = False) -> str:
        region, words = _region(address), self._words(*stamps)
        begin, size = int(region["begin"]), int(region["size"])
        offset, choices = address - begin, self._names_for(begin, size)
        if not choices:
            return f"byte {offset} of {size}"
        # Of several, one that the faulting lines mention, and then the nearest below.
        layout, origin = min(
            choices, key=lambda c: (c[0].name not in words, c[1] > offset, abs(offset - c[1]))
        )
        element = _subscripted(layout, offset - origin)
        if not with_extent:
            return element
        if size < layout.item_bytes:
            return f"{element}, which was given {size} bytes" + ": pass shared_bytes" * (
                begin == self.launch.dynamic
            )
        last = size - origin - layout.item_bytes
        return f"{element}, outside {_subscripted(layout, -origin)} to {_subscripted(layout, last)}"

    def _names_for(self, begin: int, size: int) -> list[tuple[Layout, int]]:
        """The names that the kernel knows some memory by, and the offset at which each starts."""
        launch = self.launch
        named = [
            one for symbol, one in self._layouts.variables.items() if launch.addresses.get(symbol) == begin
        ]
        parameters = self._layouts.parameters(launch.program.function.name)
        passed = zip(parameters, launch.request.arguments.tolist(), strict=False)
        pointing = [(one, at - begin) for one, at in passed if one.name and begin <= at <= begin + size]
        return [(layout, 0) for layout in named] + pointing


def _region(address: int) -> np.void:
    return memory.table[slot_of(address)]


def _as_meant(index: int) -> int:
    """threadIdx.x is unsigned, so threadIdx.x - 2 wraps round to four billion."""
    return index - 2**32 if 2**31 <= index < 2**32 else index


def _pc(stamp: int) -> int:
    return stamp >> PC_SHIFT & machine.PC_MASK


def _verb(stamp: int) -> str:
    return "write" if stamp >> machine.USE_SHIFT & WRITE else "read"


def _subscripted(layout: Layout, offset: int) -> str:
    index, subscripts = _as_meant(offset // layout.item_bytes), ""
    for length in reversed(layout.shape[1:]):
        index, inner = divmod(index, length)
        subscripts = f"[{inner}]{subscripts}"
    return f"{layout.name}[{index}]{subscripts}" if layout.shape or index else layout.name


def _index(number: int, size: tuple[int, ...], fewest: int) -> str:
    """A thread's or block's index, without the axes that the launch does not use."""
    index = [int(i) for i in np.unravel_index(number, list(size), order="F")]
    while len(index) > fewest and size[len(index) - 1] == 1:
        index.pop()
    return str(tuple(index) if len(index) > 1 else index[0])


def _fix(race: str, warps: list[tuple[int, int]], same_line: bool) -> str:
    """`warps` has the block and the warp of each of the two threads."""
    same_block = warps[0][0] == warps[1][0]
    only_writes = race.count(" writes ") == 2
    if " updates " in race and (same_line or not same_block):
        return "Updates get lost: use an atomic, such as atomicAdd, or give each thread its own element."
    if not same_block and only_writes:
        return "Blocks cannot wait for each other: let one store it, or give each its own by blockIdx."
    if not same_block:
        return "Blocks cannot wait for each other: write to another array, or read it in a second launch."
    if same_line and only_writes:
        return (
            "Let one thread store it, as with `if (threadIdx.x == 0)`, or give each thread its own element."
        )
    fix = "A __syncthreads() is missing between the two."
    if same_line:
        fix = "Read into a local variable, then __syncthreads(), then write, then __syncthreads() again."
    return fix + (" In code that only one warp runs, use __syncwarp()." if warps[0] == warps[1] else "")
