"""A loaded kernel: checks a launch as a driver would, runs it, and explains a fault in source lines."""

import ctypes
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuvision.backends.cuda.emulator import build
from gpuvision.errors import KernelFault

# A T4's limits. It is the smallest GPU that the kernels are written for.
MAX_THREADS = 1024
MAX_GRID = (2**31 - 1, 65_535)
MAX_SHARED_BYTES = 64 * 1024


@dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    source: str
    library: Path
    address: int  # of its `Kernel` in abi.h
    signature: list[str]  # "i8" for a pointer or 64-bit integer, "f4" for a float
    max_threads: int
    shared: np.ndarray  # an offset and a size for each `SharedVariable` in launch.h

    def check_shape(self, grid: tuple[int, int], block: int) -> None:
        if min(grid) < 1:
            raise KernelFault(f"Kernel {self.name}: empty grid {grid}. With no work, skip the launch.")
        if grid[0] > MAX_GRID[0] or grid[1] > MAX_GRID[1]:
            raise KernelFault(f"Kernel {self.name}: a grid is at most {MAX_GRID} blocks, not {grid}.")
        if not 1 <= block <= self.max_threads:
            raise KernelFault(
                f"Kernel {self.name}: a block has 1 to {self.max_threads} threads, not {block}."
            )

    def pack(self, arguments: Sequence[np.generic]) -> bytes:
        """The arguments, eight bytes each. A GPU would take wrong ones silently."""
        if len(arguments) != len(self.signature):
            raise KernelFault(
                f"Kernel {self.name} takes {len(self.signature)} arguments, not {len(arguments)}."
            )
        for position, (argument, wanted) in enumerate(zip(arguments, self.signature, strict=True), 1):
            kind = "f" if isinstance(argument, np.floating) else "i"
            if not isinstance(argument, np.generic) or f"{kind}{argument.itemsize}" != wanted:
                meaning = "float" if wanted[0] == "f" else "integer"
                raise KernelFault(
                    f"Kernel {self.name}: argument {position} must be a NumPy {meaning} "
                    f"of {wanted[1]} bytes, not {type(argument).__name__}."
                )
        return b"".join(argument.tobytes().ljust(8, b"\0") for argument in arguments)

    def run(self, request: build.Request, arguments: bytes) -> None:
        words = np.frombuffer(arguments, np.uint64).copy()
        request.kernel = self.address
        request.arguments = words.ctypes.data
        request.shared = self.shared.ctypes.data
        request.shared_count = len(self.shared)
        build.runtime().emulator_launch(ctypes.byref(request))
        if request.report:
            raise KernelFault(self.explain(request.report.decode()))

    def explain(self, report: str) -> str:
        message, *threads = report.splitlines()
        text = self.source.split("\n")
        explanation = [f"Kernel {self.name}: {message}"]
        for thread in threads:
            name, offsets = thread.split("@")
            explanation.append(f"  {name}")
            places = build.tool("addr2line", "--inlines", "-e", self.library, *offsets.split())
            numbers = map(int, re.findall(rf"{build.KERNEL_FILE}:(\d+)", places))
            for depth, number in enumerate(dict.fromkeys(n for n in numbers if 0 < n <= len(text))):
                place = "called from line" if depth else "at line"
                explanation.append(f"    {place} {number}: {text[number - 1].strip()}")
        return "\n".join(explanation)


def load(source: str, shared_bytes: Mapping[str, int]) -> dict[str, Kernel]:
    path = build.kernel_library(source, shared_bytes)
    build.runtime()  # the library looks for it among those already loaded
    library = ctypes.CDLL(str(path))
    static_shared = static_shared_variables(path)
    functions = build.tool("nm", "--defined-only", path).split()
    kernels = {}
    for name, dynamic_bytes in shared_bytes.items():
        if name not in functions:
            raise KernelFault(f'Kernel {name} must be declared extern "C", or a GPU cannot find it by name.')
        if not 0 <= dynamic_bytes <= MAX_SHARED_BYTES:
            raise KernelFault(
                f"Kernel {name}: too much shared memory. "
                f"A T4 gives a block 0 to {MAX_SHARED_BYTES} bytes, not {dynamic_bytes}."
            )
        description = (ctypes.c_size_t * 2).in_dll(library, f"emulated_{name}")
        signature = re.findall("..", ctypes.string_at(description[1]).decode())
        bound = re.search(rf"__launch_bounds__\((\d+)(?:,[^)]*)?\)\s*(?:void\s+)?{name}\s*\(", source)
        max_threads = min(int(bound[1]), MAX_THREADS) if bound else MAX_THREADS
        shared = np.array([(0, dynamic_bytes), *static_shared], np.int64)
        kernels[name] = Kernel(
            name, source, path, ctypes.addressof(description), signature, max_threads, shared
        )
    return kernels


def static_shared_variables(library: Path) -> list[tuple[int, int]]:
    """The offset from `on_chip` and the size of each other thread-local variable."""
    table = build.tool("nm", "--format=sysv", "--defined-only", library)
    rows = re.findall(r"^(\S+?) *\|(\w+)\|.*\| *TLS\|(\w+)\|", table, re.MULTILINE)
    variables = {name: (int(offset, 16), int(size, 16)) for name, offset, size in rows}
    origin, _ = variables.pop("on_chip")
    return [(offset - origin, size) for offset, size in variables.values()]
