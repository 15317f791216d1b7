"""What a Python function reads and writes outside itself, found from its code without running it."""

import dis
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from types import CodeType
from typing import NamedTuple

ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
STORES = ("STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR")
CHANGING_METHODS = {"append", "extend", "insert", "add", "update", "setdefault", "pop", "remove", "clear"}


class Use(NamedTuple):
    """`np.fft.fft2` is the global "np", with the attributes ("fft", "fft2")."""

    scope: str  # "global", "enclosing" or "import"
    name: str
    attributes: tuple[str, ...] = ()
    is_written: bool = False  # it is assigned, or an item or attribute of it is


@lru_cache(1024)
def uses(code: CodeType) -> tuple[Use, ...]:
    """Those of the functions that it defines count too."""
    steps, found = list(_instructions(code)), []
    for place, step in enumerate(steps):
        action, _, kind = step.opname.partition("_")
        is_global = kind == "GLOBAL" or step.opname == "LOAD_NAME"
        if is_global or (kind == "DEREF" and step.argval in code.co_freevars):
            later = steps[place + 1 :]
            attributes = tuple(each.argval for each in takewhile(lambda s: s.opname in ATTRIBUTES, later))
            is_written = action != "LOAD" or _is_stored_into(later)
            found.append(Use("global" if is_global else "enclosing", step.argval, attributes, is_written))
        elif step.opname == "IMPORT_NAME":
            found.append(Use("import", step.argval))
    return tuple(dict.fromkeys(found))


def _is_stored_into(later: Sequence[dis.Instruction]) -> bool:
    """Follows a value that has just been put on Python's stack, up to the instruction that takes it off."""
    depth, is_swapped = 1, False
    for step in later:
        depth += dis.stack_effect(step.opcode, step.arg, jump=False)
        if depth <= 0:  # `a[i] = x` also takes x from under it; `a[i] += x` first swaps x into its place
            return step.opname in STORES and depth == (0 if is_swapped else -1)
        is_swapped = step.opname.startswith(("SWAP", "ROT_"))
    return False


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
