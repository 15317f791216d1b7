"""The name of what a time was measured on. No time is shown without it."""

import platform
import re
from functools import cache
from pathlib import Path

from gpuvision.backends.cuda.device import open_gpu
from gpuvision.graph.knobs import usable_cores


@cache
def processor() -> str:
    from llvmlite import binding as llvm

    listing = Path("/proc/cpuinfo")  # it has a name only on Linux, and there only for x86
    model = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    name = model[1] if model else f"{platform.machine()} {llvm.get_host_cpu_name()}"
    return f"{name}, {usable_cores()} core{'s' * (usable_cores() > 1)}"


def hardware(backend: str) -> str:
    if backend == "emulator":
        return "the emulator"
    return open_gpu().name if backend == "cuda" else processor()
