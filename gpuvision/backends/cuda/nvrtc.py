"""Compiles CUDA C++ with NVRTC, which needs no GPU.

CuPy's own compiler is not used because it always flushes denormals to zero, which changes answers.
"""

import ctypes
import functools
import platform
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from gpuvision.backends.common import cache, progress
from gpuvision.errors import BackendUnavailable, KernelFault

# No fused multiply-add and no flushing, so that floats match NumPy's bit for bit.
OPTIONS = ("--fmad=false", "--ftz=false", "-lineinfo", "-std=c++17", "--ptxas-options=-v")
FILES = {"ProgramLog": "kernel.log", "PTX": "kernel.ptx", "CUBIN": "kernel.cubin"}


@dataclass(frozen=True)
class Resources:
    registers: int  # a thread
    spill_bytes: int  # stored to local memory for want of registers
    shared_bytes: int  # static only


@dataclass(frozen=True)
class Compiled:
    path: Path  # of the cubin
    ptx: str
    resources: dict[str, Resources]

    def symbol(self, kernel: str) -> str:
        """What the cubin calls a kernel. Without `extern "C"`, C++ adds its types to its name."""
        name = kernel.partition("<")[0]
        return next((s for s in self.resources if re.search(rf"_ZL?{len(name)}{name}", s)), kernel)


def require() -> None:
    version()


def architectures() -> list[int]:
    require()
    from cuda.bindings import nvrtc

    _, supported = nvrtc.nvrtcGetSupportedArchs()
    return supported


def compile_cubin(source: str, architecture: int) -> Compiled:
    """Compile for a compute capability, such as 75 for a T4, or fetch the result from the cache."""
    folder = _folder(source, [f"-arch=sm_{architecture}", *OPTIONS])
    ptx, log = (_text((folder / FILES[output]).read_bytes()) for output in ("PTX", "ProgramLog"))
    resources, eased = _resources(log), source
    # The compiler saves registers so that more blocks fit. Where that spills, tell it that one block will do.
    for name in (name for name, used in resources.items() if used.spill_bytes):
        eased = re.sub(rf"(__launch_bounds__\(\d+)(\) {name}\()", r"\1, 1\2", eased)
    return (
        Compiled(folder / FILES["CUBIN"], ptx, resources)
        if eased == source
        else compile_cubin(eased, architecture)
    )


def is_jetson() -> bool:
    return "tegra" in platform.release()


def how_to_install() -> str:
    if sys.platform == "darwin":
        return "NVIDIA has none for macOS."
    if is_jetson():  # the wheels of CUDA 12 for ARM are built for servers
        return "A Jetson takes JetPack's NVRTC (sudo apt install nvidia-jetpack), with a CUDA extra."
    return 'Run pip install "gpuvision[nvrtc]".'


def _prefer_the_bindings_own() -> None:
    """Installing `cuda12` replaces newer bindings, but pip leaves their NVRTC, which its driver cannot use.

    The bindings and CuPy take the newest NVRTC that is installed, unless one is already loaded.
    """
    with suppress(metadata.PackageNotFoundError):
        if metadata.version("cuda-bindings").startswith("12."):
            for file in metadata.files("nvidia-cuda-nvrtc-cu12") or ():
                if file.name in ("libnvrtc.so.12", "nvrtc64_120_0.dll"):
                    ctypes.CDLL(str(file.locate()))


def compile_ptx(source: str, architecture: int) -> str:
    """The same PTX, sooner, since it is not assembled."""
    folder = _folder(source, [f"-arch=compute_{architecture}", *OPTIONS])
    return _text((folder / FILES["PTX"]).read_bytes())


def _folder(source: str, options: list[str]) -> Path:
    def build(folder: Path) -> None:
        for output, content in progress.interruptible(lambda: _compile(source, options)).items():
            (folder / FILES[output]).write_bytes(content)

    return cache.entry("nvrtc", cache.digest(source, *options, version()), build)


@functools.cache
def version() -> str:
    try:
        _prefer_the_bindings_own()
        from cuda.bindings import nvrtc

        _, major, minor = nvrtc.nvrtcVersion()
    except (ImportError, OSError, RuntimeError) as error:
        raise BackendUnavailable(f"NVRTC, the CUDA compiler, is missing. {how_to_install()}") from error
    return f"{major}.{minor}"


def _compile(source: str, options: list[str]) -> dict[str, bytes]:
    from cuda.bindings import nvrtc

    def read(program: Any, output: str) -> bytes:
        _, size = getattr(nvrtc, f"nvrtcGet{output}Size")(program)
        content = bytearray(size)
        getattr(nvrtc, f"nvrtcGet{output}")(program, content)
        return bytes(content)

    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = _text(read(program, "ProgramLog"))
            raise KernelFault(f"The kernel did not compile with {options[0]} ({status.name}):\n{log}")
        return {output: read(program, output) for output in FILES}
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _text(content: bytes) -> str:
    return content.rstrip(b"\0").decode(errors="replace")


def _resources(log: str) -> dict[str, Resources]:
    """Read the assembler's report, which has a section for each kernel and leaves out some zeros."""
    resources = {}
    for section in log.split("Compiling entry function '")[1:]:
        counts = [
            re.search(rf"(\d+) {unit}", section) for unit in ("registers", "bytes spill stores", "bytes smem")
        ]
        resources[section.split("'")[0]] = Resources(*(int(count[1]) if count else 0 for count in counts))
    return resources
