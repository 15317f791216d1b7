"""Compiles Numba source. It is kept as a file in the user's cache, where Numba keeps the machine code."""

import sys
import threading
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numba
import numpy as np
from llvmlite import binding
from numba import float64, int64, types

from gpuvision import kernels
from gpuvision.backends.common import cache as disk

KERNELS = Path(kernels.__file__).parent
# Numba's cache does not notice a change in an imported helper, so the helpers' text goes into the name.
HELPERS = {path.name: path.read_text("utf-8") for path in sorted(KERNELS.glob("*.py"))}
TOOLCHAIN = (
    sys.version,
    numba.__version__,
    binding.get_host_cpu_name(),
    binding.get_host_cpu_features().flatten(),
)
OPTIONS = {"nogil": True, "cache": True, "error_model": "numpy"}
OPTIONS |= {"_nrt": False, "no_cfunc_wrapper": True, "no_rewrites": True}  # what generated code never needs

_modules: dict[str, SimpleNamespace] = {}
_lock = threading.Lock()


def array_type(dtype: Any, ndim: int, readonly: bool = False) -> Any:
    return types.Array(numba.from_dtype(np.dtype(dtype)), ndim, "C", readonly=readonly)


BYTES, WORDS = array_type("uint8", 1), array_type("int64", 1)


def compile_functions(source: str, signatures: Mapping[str, tuple[Any, ...]]) -> SimpleNamespace:
    name = f"gpuvision_{disk.digest(source, str(signatures), *HELPERS.values(), *TOOLCHAIN)}"

    def load(folder: Path) -> None:
        path = folder / f"{name}.py"
        sys.modules[name] = module = ModuleType(name)
        exec(compile(source, path, "exec"), vars(module))
        compiled = {f: numba.njit(types, **OPTIONS)(getattr(module, f)) for f, types in signatures.items()}
        _modules[name] = SimpleNamespace(**compiled)

    def build(folder: Path) -> None:
        (folder / f"{name}.py").write_bytes(source.encode())
        load(folder)

    with _lock:
        if name not in _modules:
            folder = disk.entry("cpu", name, build)
        if name not in _modules:
            load(folder)
        return _modules[name]


@cache
def ring_functions() -> SimpleNamespace:
    signatures = {
        "publish": (WORDS, array_type("int32", 1), int64, int64, int64, int64),
        "finish": (WORDS, int64),
        "finished": (WORDS,),
        "wait_for_batch": (WORDS, int64, int64),
        "watch_gpu": (WORDS, int64),
        "play": (
            WORDS,
            array_type("int32", 1),
            BYTES,
            array_type("int64", 2),
            array_type("uint8", 2, readonly=True),
            int64,
            int64,
            int64,
            float64,
            int64,
            int64,
            int64,
        ),
    }
    functions = vars(compile_functions(HELPERS["ring_protocol.py"], signatures))
    # Every push calls `publish`, so it skips Numba's own look at each argument's type.
    publish = functions["publish"].get_overload(signatures["publish"])
    return SimpleNamespace(**functions | {"publish": publish})
