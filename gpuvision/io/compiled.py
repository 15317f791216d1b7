"""The readers' inner loops are compiled by `backends/cpu/` on first use. It checks no bounds."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from gpuvision.backends.cpu.compiler import compile_module
from gpuvision.translator.instructions import NUMBER, pointer_to


def run(loop: Callable[..., Any], *arguments: np.ndarray | int) -> int:
    """An array becomes a pointer to its first element."""
    return _compiled(loop, *[each.dtype if isinstance(each, np.ndarray) else int for each in arguments])(
        *arguments
    )


@cache
def _compiled(loop: Callable[..., Any], *kinds: Any) -> Any:
    signature = [NUMBER if kind is int else pointer_to(kind) for kind in kinds]
    return getattr(compile_module(sys.modules[loop.__module__], **{loop.__name__: signature}), loop.__name__)
