"""A loaded source and its kernels: compiles them, checks a launch as a driver would, and runs it."""

import functools
import math
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpuvision.backends.common import progress
from gpuvision.backends.cuda import nvrtc
from gpuvision.backends.cuda.emulator import clang, counts, decoding, faults, machine, memory, ptx
from gpuvision.backends.cuda.emulator.decoding import Program
from gpuvision.backends.cuda.emulator.launch import Launch, Request, Stopped
from gpuvision.backends.cuda.emulator.machine import Space, Status
from gpuvision.errors import KernelFault

# A T4's limits. It is the smallest GPU that the kernels are written for.
MAX_THREADS = 1024
MAX_BLOCK_DEPTH = 64
MAX_GRID = (2**31 - 1, 65_535, 65_535)
MAX_SHARED_BYTES, MAX_STATIC_SHARED_BYTES, MAX_LOCAL_BYTES = 64 * 1024, 48 * 1024, 512 * 1024

LINE_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*line\b.*", re.MULTILINE)  # lines are those of the whole text
FLOAT64_WORK = re.compile(r"(?!ld\.|st\.|mov|selp).*\.f64")
COMPILERS_OWN = ("__const", "_$_", "$str")  # variables that hold strings and initial values

architecture: int | None = None  # see `optimised`


@contextmanager
def optimised(for_architecture: int = 75) -> Iterator[None]:
    """Meanwhile, run the PTX that NVRTC gives a GPU, such as 75 for a T4. It needs no clang.

    An optimiser may read ahead of a condition, so races and unwritten reads are not checked.
    """
    global architecture
    nvrtc.require()
    earlier, architecture = architecture, for_architecture
    try:
        yield
    finally:
        architecture = earlier


class Build(NamedTuple):
    """A source as one compiler made it, with its `__device__` and `__constant__` variables."""

    text: str  # as it was compiled
    programs: dict[str, Program]
    variables: dict[str, memory.Allocation]
    is_checked: bool


@dataclass(eq=False)
class Module:
    source: str
    shared_bytes: Mapping[str, int]
    constants: Mapping[str, np.ndarray]
    _builds: dict[int | None, Build] = field(default_factory=dict)

    @property
    def build(self) -> Build:
        if architecture not in self._builds:
            self._builds[architecture] = self._compile()
        return self._builds[architecture]

    def _compile(self) -> Build:
        # Taking the address of a template's instance has it compiled, and tells us its symbol.
        pointers = {k: f"kernel_{n}_" for n, k in enumerate(self.shared_bytes) if not k.isidentifier()}
        text = LINE_DIRECTIVE.sub("", self.source)
        text += "".join(f"\n__device__ auto {pointer} = {name};" for name, pointer in pointers.items())
        code = nvrtc.compile_ptx(text, architecture) if architecture else clang.compile_ptx(text)
        module, programs = decoding.read_module(code), {}
        for name, shared_bytes in self.shared_bytes.items():
            symbol = module.variables[pointers[name]].values[0] if name in pointers else _symbol(module, name)
            programs[name] = decoding.decode(code, symbol)
            _check_memory(name, programs[name], shared_bytes)
        variables = _allocate(module)
        for name, values in self.constants.items():
            _fill(module, variables, name, values)
        return Build(text, programs, variables, is_checked=architecture is None)


@dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    module: Module

    @property
    def program(self) -> Program:
        return self.module.build.programs[self.name]

    def check_shape(self, grid: tuple[int, ...], block: tuple[int, ...]) -> None:
        max_threads = min(self.program.max_threads, MAX_THREADS)
        if min(grid) < 1:
            raise KernelFault(f"Kernel {self.name}: empty grid {grid}. With no work, skip the launch.")
        if any(np.greater(grid, MAX_GRID)):
            raise KernelFault(f"Kernel {self.name}: a grid is at most {MAX_GRID} blocks, not {grid}.")
        if min(block) < 1 or math.prod(block) > max_threads:
            threads = block if min(block) < 0 else math.prod(block)
            raise KernelFault(f"Kernel {self.name}: a block has 1 to {max_threads} threads, not {threads}.")
        if block[2] > MAX_BLOCK_DEPTH:
            raise KernelFault(f"Kernel {self.name}: blockDim.z is at most {MAX_BLOCK_DEPTH}, not {block[2]}.")

    def pack(self, arguments: Sequence[np.generic]) -> np.ndarray:
        """The arguments, eight bytes each. A GPU would take wrong ones silently."""
        parameters = self.program.function.parameters
        if len(arguments) != len(parameters):
            raise KernelFault(f"Kernel {self.name} takes {len(parameters)} arguments, not {len(arguments)}.")
        for position, (argument, wanted) in enumerate(zip(arguments, parameters, strict=True), 1):
            is_right_kind = isinstance(argument, np.floating) == (wanted.kind == "f")
            if not (is_right_kind and getattr(argument, "nbytes", 0) == wanted.nbytes <= 8):
                meaning = "float" if wanted.kind == "f" else "integer"
                raise KernelFault(
                    f"Kernel {self.name}: argument {position} must be a NumPy {meaning} "
                    f"of {wanted.nbytes} bytes, not {type(argument).__name__}."
                )
        return np.frombuffer(b"".join(one.tobytes().ljust(8, b"\0") for one in arguments), np.uint64)

    def run(self, request: Request) -> None:
        """Blocks run one after another. A resident kernel's wait for each other, so they take turns."""
        blocks = range(math.prod(request.grid)) if self.program.polls_the_host else [None]
        running, order = [self._run(request, block) for block in blocks], random.Random(request.seed)
        while running:
            if not next(block := order.choice(running), False):
                running.remove(block)

    def _run(self, request: Request, block: int | None) -> Iterator[bool]:
        build, listeners = self.module.build, dict(counts.listeners)
        addresses = {name: variable.address for name, variable in build.variables.items()}
        try:
            shared_bytes = self.module.shared_bytes[self.name]
            launch = Launch(build.programs[self.name], addresses, shared_bytes, request)
            if block is not None:
                launch.only_block(block)
            if listeners:
                launch.start_counting(list(listeners.values())[-1])
            yield from launch.run(build.is_checked)
        except MemoryError:
            raise KernelFault(f"Kernel {self.name}: out of memory: too large a launch.") from None
        except Stopped as reason:
            report = faults.Report(self.name, build.text, launch)
            raise KernelFault(report.at(str(reason), int(launch.state["paused_at"]))) from None
        if launch.state["fault"]:
            raise KernelFault(faults.Report(self.name, build.text, launch).explain())
        if listeners and launch.state["status"] == Status.FINISHED:
            counted = self._counts(launch)
            for listener in listeners:
                listener(counted)

    def _counts(self, launch: Launch) -> counts.KernelCounts:
        sites, state, statements = launch.sites, launch.state, launch.program.statements
        used = np.flatnonzero(sites["accesses"] + sites["barriers"])
        sites["line"][used] = [(*statements[pc].lines, 0)[0] for pc in used]
        is_float64 = [bool(FLOAT64_WORK.match(statement.form)) for statement in statements]
        return counts.KernelCounts(
            self.name,
            blocks=int(state["blocks"]),
            threads=int(state["threads"]),
            busiest_block=int(state["busiest_block"]),
            instructions=int(sites["instructions"].sum()),
            float64_instructions=int(sites["instructions"][is_float64].sum()),
            longest_path=int(state["longest_path"]),
            summed_paths=int(state["block_depth"]),
            source=self.module.source,
            **counts.totals(sites[used]),
        )


def load(
    source: str, shared_bytes: Mapping[str, int], constants: Mapping[str, np.ndarray]
) -> dict[str, Kernel]:
    module = Module(source, dict(shared_bytes), {name: values.copy() for name, values in constants.items()})
    kernels = {name: Kernel(name, module) for name in module.build.programs}
    _compile_the_interpreter()
    return kernels


@functools.cache
def _compile_the_interpreter() -> None:
    with progress.compiling("the emulator, once for this installation"):
        from gpuvision.backends.cuda.emulator import warps  # Numba is slow to import

        progress.interruptible(warps.interpreter)


def _symbol(module: ptx.Module, name: str) -> str:
    """Without `extern "C"`, C++ adds a kernel's types to its name."""
    kernels = (function.name for function in module.functions.values() if function.is_kernel)
    found = [symbol for symbol in kernels if symbol == name or re.match(rf"_ZL?{len(name)}{name}", symbol)]
    if len(found) != 1:
        raise KernelFault(f"The source has {len(found) or 'no'} kernels named {name}. It must have one.")
    return found[0]


def _check_memory(name: str, program: Program, dynamic: int) -> None:
    static, local = (sum(v.nbytes for v in program.variables if v.space == s) for s in ("shared", "local"))
    if static > MAX_STATIC_SHARED_BYTES or not 0 <= dynamic <= MAX_SHARED_BYTES - static:
        raise KernelFault(
            f"Kernel {name}: too much shared memory. It has {static} bytes of fixed size and {dynamic} more. "
            f"A T4 gives a block 0 to {MAX_SHARED_BYTES}, of which {MAX_STATIC_SHARED_BYTES} may be fixed."
        )
    if local > MAX_LOCAL_BYTES:
        raise KernelFault(f"Kernel {name}: a thread has 512 KiB for its local arrays, not {local} bytes.")
    if len(program.code) > machine.PC_MASK:
        raise KernelFault(f"Kernel {name} has too many instructions to emulate. Split it in two.")


def _allocate(module: ptx.Module) -> dict[str, memory.Allocation]:
    """Each with its initial value, which is zero unless it has another. That may be another's address."""
    declared = [one for one in list(module.variables.values()) if one.space in ("global", "const")]
    variables = {}
    for one in declared:
        is_constant = one.space == "const" or one.name.startswith(COMPILERS_OWN)
        variables[one.name] = memory.Allocation(one.nbytes, Space.CONSTANT if is_constant else Space.GLOBAL)
    for one in declared:
        items = np.zeros(one.length, f"i{one.item_bytes}")
        values = [
            variables[word].address if word in variables else decoding.number(word) for word in one.values
        ]
        if None not in values:
            items[: len(values)] = np.array(values, np.int64)
        elif not set(one.values) <= set(module.functions):
            raise KernelFault(f"The emulator cannot work out {one.name}'s value. Set it in a kernel.")
        memory.write(variables[one.name].address, one.nbytes, items)
    return variables


def _fill(module: ptx.Module, variables: dict[str, memory.Allocation], name: str, values: np.ndarray) -> None:
    """What cudaMemcpyToSymbol does."""
    if name not in variables or module.variables[name].space != "const":
        raise KernelFault(f"The source has no __constant__ {name} to fill, or it is const or static.")
    if values.nbytes > (size := module.variables[name].nbytes):
        raise KernelFault(f"__constant__ {name} holds {size} bytes, not {values.nbytes} of {values.dtype}.")
    memory.write(variables[name].address, values.nbytes, values)
