"""One launch: lays out its registers and memory, runs the interpreter, and serves it whenever it pauses."""

import functools
import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpuvision.backends.cuda.emulator import counts, decoding, machine, maths, memory, printing
from gpuvision.backends.cuda.emulator.decoding import Program
from gpuvision.backends.cuda.emulator.machine import PC_MASK, PC_SHIFT, THREAD_MASK, Space, Status, slot_of

STEPS_BETWEEN_PAUSES = 2**18  # some milliseconds, after which Python looks at the time, and for Ctrl-C
SHADOW_BYTES = 2**22  # at a time
PRINTF_BYTES = 2**20  # as much as a GPU keeps of one launch
IDLE_S = 1e-4
LAST_TIME = 2**63 - 2**52  # a stamp has room for 2**31 barriers


@dataclass
class Request:
    grid: tuple[int, ...]
    block: tuple[int, ...]
    arguments: np.ndarray  # uint64
    seed: int
    patience_s: float
    cancelled: threading.Event
    printed: str = ""


class Stopped(Exception):
    """For a reason that Python found, at the place where the interpreter paused."""


class Launch:
    def __init__(self, program: Program, addresses: dict[str, int], dynamic: int, request: Request) -> None:
        """`addresses` has those of the `__device__` and `__constant__` variables. `dynamic` is in bytes."""
        self.program, self.request, self.addresses = program, request, addresses
        self._held: list[object] = [*memory.contents.values()]  # freeing one must not crash the interpreter
        self._printed: dict[tuple[int, int, int], str] = defaultdict(str)
        self._printed_bytes = 0
        self._place_variables(dynamic)
        self.registers = self._registers()
        self.warps = np.zeros(len(self.registers), machine.WARP)
        self.warps["number"] = range(len(self.warps))
        self.warps["registers"] = [rows.ctypes.data for rows in self.registers]

        self._record = np.zeros(1, machine.LAUNCH)
        self.state = state = self._record[0]
        state["threads"], state["blocks"] = math.prod(request.block), math.prod(request.grid)
        state["across"], state["down"], _ = request.grid
        state["seed"] = hash((request.seed, 0))
        self.order = self._point("order", np.random.default_rng(request.seed).permutation(state["blocks"]))
        self.block_times = self._point("block_times", np.zeros(state["blocks"], np.int64))
        self._point("code", program.code)
        self._point("warps", self.warps)
        self._point("regions", memory.table)
        self._point("synced", np.zeros((32 * len(self.warps), 32), np.int64))
        self._point("pages", np.zeros(machine.BUCKETS, np.int64))

    def _point(self, field: str, array: np.ndarray) -> np.ndarray:
        self._held.append(array)
        self.state[field] = array.ctypes.data
        return array

    def _place(self, nbytes: int, space: Space) -> int:
        block = memory.Allocation(nbytes, space, math.prod(self.request.block) if space == Space.LOCAL else 1)
        self._held.append(block)
        if space == Space.SHARED:
            block.data[:] = memory.GARBAGE
        return block.address

    def _place_variables(self, shared_bytes: int) -> None:
        arguments = self.request.arguments
        memory.write(first := self._place(arguments.nbytes, Space.CONSTANT), arguments.nbytes, arguments)
        self.addresses |= {one.name: first + 8 * n for n, one in enumerate(self.program.function.parameters)}
        self.dynamic = self._place(shared_bytes, Space.SHARED)  # every `extern` array is a name for this
        for one in self.program.variables:
            space = Space[one.space.upper()]
            self.addresses[one.name] = self._place(one.nbytes, space) if one.length else self.dynamic

    def _registers(self) -> np.ndarray:
        """Its axes are warps, rows and lanes."""
        program, grid, block = self.program, self.request.grid, self.request.block
        threads = np.arange(-(-math.prod(block) // 32) * 32).reshape(-1, 32)
        registers = np.zeros((len(threads), program.rows, 32), np.int64)
        same = {row: self.addresses.get(name, 0) + more for row, (name, more) in program.constants.items()}
        same |= dict(enumerate(block, decoding.BLOCK_SIZE)) | dict(enumerate(grid, decoding.GRID_SIZE))
        registers[:, list(same)] = np.array(list(same.values()))[:, None]
        registers[:, decoding.LANE] = threads % 32
        for axis in range(3):
            registers[:, decoding.THREAD_INDEX + axis] = threads // math.prod(block[:axis]) % block[axis]
        return registers

    def start_counting(self, latencies: counts.Latencies) -> None:
        self.sites = self._point("sites", np.zeros(len(self.program.code), counts.SITE))
        self._held.append(depths := np.zeros(self.registers.shape[:2], np.int64))
        self.warps["depths"] = [row.ctypes.data for row in depths]
        self._point("latencies", np.array(latencies, np.int64))
        self._point("cached", np.zeros(counts.CACHED_SECTORS, np.int64))

    def only_block(self, block: int) -> None:
        self.order[0], self.state["blocks"] = block, 1

    def run(self, is_checked: bool) -> Iterator[bool]:
        """Until it has finished, been cancelled, or has a fault in its `state`. It yields at each pause."""
        from gpuvision.backends.cuda.emulator.warps import interpreter

        state, run, address = self.state, interpreter(), self._record.ctypes.data
        state["is_checked"], block, deadline = is_checked, -1, math.inf
        try:
            while state["status"] != Status.FINISHED and not self.request.cancelled.is_set():
                if state["steps"] <= 0:
                    state["steps"] = STEPS_BETWEEN_PAUSES
                state["status"], state["has_polled"], state["now_ns"] = 0, 0, time.perf_counter_ns()
                run(address)
                if state["status"] == Status.NEEDS_SHADOW:
                    self._point("spare", np.empty(SHADOW_BYTES, np.uint8))
                    state["spare_end"] = state["spare"] + SHADOW_BYTES
                    continue
                if state["fault"]:
                    return
                if state["status"] == Status.NEEDS_PYTHON:
                    self._serve()
                elif state["status"] == Status.IDLE:
                    time.sleep(IDLE_S)
                if state["has_polled"] or state["started"] != block:  # a resident kernel may wait for ever
                    block, deadline = state["started"], time.thread_time() + self.request.patience_s
                elif state["status"] != Status.FINISHED and time.thread_time() > deadline:
                    raise Stopped(
                        f"endless loop: one block has run for {self.request.patience_s:g} s. "
                        "Can this loop's condition ever become false?"
                    )
                if state["time"] > LAST_TIME:
                    raise Stopped("too long: the emulator follows one launch for two billion barriers.")
                yield True
        finally:
            self.request.printed += "".join(text for _, text in sorted(self._printed.items()))
            if self._printed_bytes > PRINTF_BYTES:
                self.request.printed += "[printf keeps only 1 MiB of a launch]\n"

    def _serve(self) -> None:
        stamp, mask = int(self.state["paused_at"]), int(self.state["paused_lanes"])
        pc, first = stamp >> PC_SHIFT & PC_MASK, stamp & THREAD_MASK
        statement, instruction = self.program.statements[pc], self.program.code[pc]
        rows, lanes = self.registers[first // 32], [k for k in range(32) if mask >> k & 1]
        operands = [rows[row, lanes] for row in instruction["sources"][: len(statement.sources)]]
        if statement.targets:
            rows[instruction["targets"][0], lanes] = maths.compute(statement.form, operands)
            return
        for n, lane in enumerate(lanes):
            self.state["paused_at"] = stamp | lane
            read = functools.partial(_bytes_from, thread=first + lane)
            pointers = [int(read(int(argument[n]))[:8].view(np.int64)[0]) for argument in operands]
            if statement.form == "__assertfail":
                raise Stopped(f"failed assertion: {printing.text_at(read, pointers[0])}")
            if self._printed_bytes <= PRINTF_BYTES:
                text = printing.formatted(read, *pointers)
                self._printed[self.state["block"], self.state["barrier_time"], first + lane] += text
                self._printed_bytes += len(text.encode())


def _bytes_from(address: int, thread: int) -> np.ndarray:
    """To the end of their array, as this thread sees them."""
    begin, size, space, *_ = memory.table[slot_of(address)].tolist()
    if not 0 <= address - begin < size:
        raise Stopped("out of bounds: printf has fewer values than its format asks for, or a bad string.")
    return memory.view(address + size * thread * (space == Space.LOCAL), begin + size - address)[0]
