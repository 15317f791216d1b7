"""The readers' inner loops are compiled by `backends/cpu/` on first use. It checks no bounds."""

import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from gpuvision.backends.cpu.compiler import compile_module
from gpuvision.translator.instructions import NUMBER, pointer_to

# A run's threads all want a loop at once, and in Python 3.11 two that parse source together may fail.
_compiling = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
    )


def run(loop: Callable[..., Any], *arguments: np.ndarray | int) -> int:
    """An array becomes a pointer to its first element."""
    kinds = [each.dtype if isinstance(each, np.ndarray) else int for each in arguments]
    with _compiling:
        function = _compiled(loop, *kinds)
    return function(*arguments)


@cache
def _compiled(loop: Callable[..., Any], *kinds: Any) -> Any:
    signature = [NUMBER if kind is int else pointer_to(kind) for kind in kinds]
    return getattr(compile_module(sys.modules[loop.__module__], **{loop.__name__: signature}), loop.__name__)
