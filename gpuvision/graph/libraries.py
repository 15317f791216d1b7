"""Installed libraries. Nobody edits their functions, so each is known by its name and not looked into."""

import re
import sys
from functools import cache
from importlib.util import find_spec
from types import BuiltinFunctionType, MethodDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

# Functions whose answer follows from their arguments alone, so a trace that used one stays right.
ONLY_COMPUTES = re.compile(
    r"(builtins|math|_operator|itertools|functools|typing|numba|gpuvision\.(language|errors))\."
    r"|numpy\.(?!random)|scipy\.(ndimage|signal|special|fft|linalg)\.|skimage\.(morphology|filters|draw)\."
    r"|\.get\w+(Kernel|Element|Matrix2D|Transform)$"  # OpenCV's functions name no module
)
# Functions that reach a file, or a variable by its name.
REACHES_OUT = re.compile(
    r".*\.(open|(im)?read.*|load.*|.*File|.*Path|from(file|regex)|genfromtxt|.*memmap|input"
    r"|VideoCapture|FileStorage|eval|exec|globals|locals|vars|__import__)"
)
# Objects that never change: `np.r_` and its kin, and Numba's types.
CONSTANTS = re.compile(r"numpy\.lib\._?index_tricks|numba\.core\.types")


def is_library(module: str) -> bool:
    """Whether a module is installed, and so not code that the user edits."""
    package = module.partition(".")[0]
    if package in ("", "__main__"):
        return False
    if package == "gpuvision" or package in sys.stdlib_module_names:
        return True
    loaded = sys.modules.get(package)
    file = getattr(loaded, "__file__", "") if loaded else getattr(find_spec(package), "origin", "")
    return "site-packages" in str(file) or "dist-packages" in str(file)


def library_name(value: Any) -> str | None:
    """Such as "numpy.sort", for a library's function or class. None for anything else."""
    kind = type(value)
    if CONSTANTS.match(str(kind.__module__)):  # Cython's functions have no text there
        return f"{kind.__module__}.{getattr(value, 'name', kind.__name__)}"
    if not callable(value) or kind is MethodType:  # `np.random.rand` belongs to an object
        return None
    module, name = (str(getattr(value, key, None) or "") for key in ("__module__", "__name__"))
    if kind is np.ufunc:  # some name no module
        return None if name.endswith("(vectorized)") else f"numpy.{name}"
    if kind in (BuiltinFunctionType, MethodDescriptorType):
        is_bound = not isinstance(getattr(value, "__self__", None), ModuleType | type | None)
        return None if is_bound else f"{module}.{value.__qualname__}"
    # A wrapper borrows its name, and a class that `exec` made claims to be one of Python's own.
    is_its_own = isinstance(value, type) and module not in sys.stdlib_module_names
    is_its_own |= getattr(sys.modules.get(module), name, None) is value
    return f"{module}.{name}" if is_its_own and is_library(module) and not _holds_pipelines(module) else None


@cache
def _holds_pipelines(module: str) -> bool:
    """Such a module is the user's work even when it is installed, as `gpuvision.apps` is."""
    variables = getattr(sys.modules.get(module), "__dict__", {})
    return any(value is sys.modules["gpuvision"] for value in list(variables.values()))
