"""Turns a kernel's statements into an array of instructions, whose operands are rows of registers.

A row holds one value for each of a warp's 32 threads. Numbers and addresses get rows too, filled before the
launch, so that an instruction never has to ask what kind of operand it has.
"""

import functools
import math
import re
from dataclasses import dataclass

import numpy as np

from gpuvision.backends.cuda.emulator import flow, maths, ptx
from gpuvision.backends.cuda.emulator.instructions import INSTRUCTION, as_signed, fields_of
from gpuvision.backends.cuda.emulator.ptx import Function, Statement, Variable
from gpuvision.errors import KernelFault

# The rows that every kernel has. "_" takes the results that nothing wants.
SPECIAL = [f"%{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"]
FIXED_ROWS = ["0", "_", "pc", "scratch", "sorted", "banks", "%laneid", *SPECIAL]
ZERO, DISCARD, PC, SCRATCH, SORTED, BANKS, LANE, THREAD_INDEX = range(8)
BLOCK_SIZE, BLOCK_INDEX, GRID_SIZE = THREAD_INDEX + 3, THREAD_INDEX + 6, THREAD_INDEX + 9


@dataclass(frozen=True, eq=False)
class Program:
    function: Function
    code: np.ndarray
    statements: list[Statement]  # one for each instruction
    rows: int
    constants: dict[int, tuple[str, int]]  # by row: a variable or a parameter, or "", and a number to add
    variables: list[Variable]  # the shared and local ones that it uses

    @functools.cached_property
    def polls_the_host(self) -> bool:
        return any(statement.form.startswith("ld.acquire") for statement in self.statements)

    @property
    def max_threads(self) -> int:
        bound = re.search(r"\.maxntid\s+([\d, ]+)", self.function.attributes)
        return math.prod(map(int, bound[1].split(","))) if bound else 1024


read_module = functools.lru_cache(maxsize=16)(ptx.Module)


@functools.lru_cache(maxsize=128)
def decode(text: str, symbol: str) -> Program:
    module = read_module(text)
    function = module.functions[symbol]
    labelled = flow.in_running_order([s for one in module.statements(function, {}, []) for s in _plain(one)])
    rows = _rows(labelled)
    statements, labels = list[Statement](), {}
    for statement in labelled:
        if statement.form == "label":
            labels[statement.sources[0]] = len(statements)
        else:
            statements.append(statement)
    code = np.array([_encoded(statement, rows, labels) for statement in statements], np.int64)

    constants = {}
    symbols = {*module.variables, *(parameter.name for parameter in function.parameters)}
    for word, row in rows.items():
        name, _, offset = word.partition("+")
        if word[0] == "#" or row < len(FIXED_ROWS):
            continue
        if name in symbols:
            constants[row] = name, int(offset or 0)
        elif (value := number(word)) is not None:
            constants[row] = "", value
        else:
            raise _unknown(
                f"operand {word}", next(one for one in statements if word in one.sources + one.targets)
            )
    used = (module.variables.get(name) for name in dict.fromkeys(name for name, _ in constants.values()))
    variables = [one for one in used if one and one.space in ("shared", "local")]
    size = max(rows.values()) + 1
    return Program(function, code.view(INSTRUCTION)[:, 0], statements, size, constants, variables)


def number(word: str) -> int | None:
    """PTX gives a float by its bits: 0f3F800000 is 1."""
    if re.fullmatch(r"0[fF]\w{8}|0[dD]\w{16}", word):
        return as_signed(int(word[2:], 16))
    if re.fullmatch(r"-?(0|[1-9]\d*|0[xX][\da-fA-F]+)U?", word):
        return as_signed(int(word.rstrip("U"), 0))
    return 32 if word == "WARP_SZ" else None


def _plain(statement: Statement) -> list[Statement]:
    """Spell out the instructions that are special cases of others, and part those that share a name."""
    form, targets, sources = statement[:3]
    if form.startswith("mov."):
        if sources == ["%globaltimer"]:
            return [statement._replace(form="clock", sources=[])]
        if len(targets) > 1 or len(sources) > 1:
            return [statement._replace(form=("unpack" if len(targets) > 1 else "pack") + form[3:])]
    elif form.startswith(("neg.s", "not.", "rcp.rn")):
        first = {"neg": "0", "not": "-1", "rcp": "0f3F800000" if "32" in form else "0d3FF0000000000000"}
        return [statement._replace(sources=[first[form[:3]], *sources])]
    elif form in ("min.relu.s32", "max.relu.s32", "min.s32.relu", "max.s32.relu"):
        positive = statement._replace(form="max.s32", sources=[*targets, "0"])
        return [statement._replace(form=form.replace(".relu", "")), positive]
    elif form.startswith(("bar.sync", "bar.red", "barrier")) and sources[: -len(targets) or None] != ["0"]:
        raise _unknown("kind of barrier, with its own number or count of threads,", statement)
    return [statement]


def _rows(statements: list[Statement]) -> dict[str, int]:
    """PTX has a register for each value. Most live for a few instructions, so they can share rows."""
    last_use, homes, home = {}, dict[str, int](), 0  # a home is a stretch of code with no label: one way in
    for position, (form, targets, sources, _, _, guard, _) in enumerate(statements):
        home += form == "label"
        for word in (guard,) if form in ("label", "bra") else (guard, *sources):
            homes[word], last_use[word] = home if homes.get(word) == home else -1, position
        for word in targets:
            is_new = word not in homes and not guard and word[0] == "#"
            homes[word], last_use[word] = home if is_new or homes.get(word) == home else -1, position

    lasting = dict.fromkeys([*FIXED_ROWS, *(word for word, home in homes.items() if word and home < 0)])
    rows = {word: row for row, word in enumerate(lasting)}
    size, free = len(rows), list[int]()
    for position, statement in enumerate(statements):
        for word in statement.targets:
            if word not in rows:
                rows[word], size = (free.pop(), size) if free else (size, size + 1)
        for word in dict.fromkeys((statement.guard, *statement.sources, *statement.targets)):
            if word in rows and word not in lasting and last_use[word] == position:
                free.append(rows[word])
    return rows


def _encoded(statement: Statement, rows: dict[str, int], labels: dict[str, int]) -> list[int]:
    form, targets, sources, _, offset, guard, is_negated = statement
    fields = fields_of(form)
    has_more = (
        len(targets) > 1 if form.startswith("setp") else form[:3] in ("min", "max") and len(sources) > 2
    )
    if fields is None or has_more or (".library" in form and not maths.has(form)):
        raise _unknown(f"instruction {form}", statement)
    if form == "bra":
        offset, sources = labels[sources[0]], []
    elif "pack" in form:
        offset = max(len(targets), len(sources))
    targets, sources = targets + ["_"] * (4 - len(targets)), sources + ["0"] * (5 - len(sources))
    return [
        *fields,
        offset,
        rows[guard] if guard else 0,
        is_negated,
        *map(rows.__getitem__, targets + sources),
    ]


def _unknown(what: str, statement: Statement) -> KernelFault:
    where = f" on line {statement.lines[0]}" if statement.lines else ""
    return KernelFault(
        f"The emulator does not know the PTX {what}{where}. Write that step another way, or run it on a GPU."
    )
