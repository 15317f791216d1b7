"""Compiles generated Numba source. It is kept as a file, because only then can Numba cache the machine code."""

import importlib.util
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import types

from gpuvision.backends import cache as disk

# Numba's cache does not notice a change in an imported helper, so the helpers' text goes into the name.
HELPERS = [(Path(__file__).parent / name).read_text(encoding="utf-8") for name in ("machine.py", "regions.py")]


def array_type(dtype: np.dtype, ndim: int, readonly: bool = False) -> Any:
    return types.Array(numba.from_dtype(dtype), ndim, "C", readonly=readonly)


@cache
def compile_kernels(source: str, arrays: tuple[tuple[Any, ...], ...]) -> Sequence[Callable[..., None]]:
    """`arrays` holds the types of each kernel's array arguments."""
    name = f"gpuvision_{disk.digest(source, str(arrays), *HELPERS)}"
    path = disk.folder("cpu") / f"{name}.py"
    if not path.exists() or path.read_bytes() != source.encode():
        disk.write(path, source.encode())

    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)

    memory = array_type(np.dtype(np.uint8), 1)
    options = {"nogil": True, "cache": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
    return [
        numba.njit((memory, memory, types.int64, types.int64, *own), **options)(getattr(module, f"kernel{number}"))
        for number, own in enumerate(arrays)
    ]
