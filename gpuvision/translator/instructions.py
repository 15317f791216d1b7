"""Numbers and pointers with their types, and the LLVM instructions that work on them, as text.

Whole numbers are worked on in 64 bits, and LLVM works back from a store or a comparison to narrower vector
lanes. Only a vector keeps its own type, and a number that meets one is copied to all its lanes.
"""

import itertools
import struct
from typing import Any, NamedTuple

import numpy as np

from gpuvision.graph.buffers import BOOL, FLOAT64, INT64

UINT64 = np.dtype("uint64")
# For floats, signed and unsigned numbers. `//` and `%` are only for numbers that are not negative.
ARITHMETIC = {
    "Add": ("fadd", "add nsw", "add"),
    "Sub": ("fsub", "sub nsw", "sub"),
    "Mult": ("fmul", "mul nsw", "mul"),
    "Div": ("fdiv", None, None),
    "FloorDiv": (None, "udiv", "udiv"),
    "Mod": ("frem", "urem", "urem"),
    "LShift": (None, "shl", "shl"),
    "RShift": (None, "ashr", "lshr"),
}
BITWISE = {"BitAnd": "and", "BitOr": "or", "BitXor": "xor"}
COMPARISONS = {
    "Eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "NotEq": ("fcmp une", "icmp ne", "icmp ne"),
    "Lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "LtE": ("fcmp ole", "icmp sle", "icmp ule"),
    "Gt": ("fcmp ogt", "icmp sgt", "icmp ugt"),
    "GtE": ("fcmp oge", "icmp sge", "icmp uge"),
}


class Type(NamedTuple):
    dtype: np.dtype
    lanes: int = 1
    is_pointer: bool = False

    def __str__(self) -> str:
        if self.is_pointer:
            return "ptr"
        name = {"?": "i1", "f": "float", "d": "double"}.get(self.dtype.char, f"i{8 * self.dtype.itemsize}")
        return name if self.lanes == 1 else f"<{self.lanes} x {name}>"

    def choose(self, for_floats: Any, for_signed: Any, for_unsigned: Any) -> Any:
        return {"f": for_floats, "i": for_signed}.get(self.dtype.kind, for_unsigned)


NUMBER = Type(INT64)


def pointer_to(dtype: Any) -> Type:
    return Type(np.dtype(dtype), is_pointer=True)


class Operand(NamedTuple):
    type: Type
    text: str

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


def type_of(value: Any) -> Type:
    if isinstance(value, Operand):
        return value.type
    return Type(BOOL if isinstance(value, bool) else FLOAT64 if isinstance(value, float) else INT64)


def common_type(a: Any, b: Any) -> Type:
    kinds = type_of(a), type_of(b)
    leading = max(kinds, key=lambda t: (t.lanes, t.dtype.kind == "f", t.dtype.itemsize, t.dtype == UINT64))
    is_kept = (
        kinds[0] == kinds[1] or leading.lanes > 1 or leading.dtype.kind == "f" or leading.dtype == UINT64
    )
    return leading if is_kept else NUMBER


class Instructions:
    """One function's body. Wherever a method takes an Operand, it takes a Python number too."""

    def __init__(self) -> None:
        self.variables: list[str] = []
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self._numbers = itertools.count()

    def emit(self, kind: Type, instruction: str) -> Operand:
        self.lines.append(f"{(name := f'%v{next(self._numbers)}')} = {instruction}")
        return Operand(kind, name)

    def variable(self, kind: Type, count: int = 1) -> Operand:
        """A pointer to room on the stack. LLVM keeps it in registers where it can."""
        self.variables.append(
            f"{(name := f'%v{next(self._numbers)}')} = alloca {kind}, i64 {count}, align 64"
        )
        return Operand(pointer_to(kind.dtype), name)

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def jump(self, label: str, then_begin: str | None = None) -> None:
        self.lines += [f"br label %{label}", f"{then_begin or self.label()}:"]

    def branch(self, test: Any, if_true: str, if_false: str) -> None:
        """What is written next is the block `if_true`."""
        self.lines += [
            f"br {self.convert(test, Type(BOOL))}, label %{if_true}, label %{if_false}",
            f"{if_true}:",
        ]

    def call(self, kind: Type, name: str, *arguments: Operand) -> Operand:
        self.declarations[f"declare {kind} @{name}({', '.join(str(each.type) for each in arguments)})"] = None
        return self.emit(kind, f"call {kind} @{name}({', '.join(map(str, arguments))})")

    def built_in(self, name: str, value: Operand, *others: Operand) -> Operand:
        """One of LLVM's own functions. It gives the type that it takes first, or to reduce it, a lane's."""
        kind = value.type
        suffix = (
            f"v{kind.lanes}" * (kind.lanes > 1) + f"{kind.choose('f', 'i', 'i')}{8 * kind.dtype.itemsize}"
        )
        return self.call(
            Type(kind.dtype) if "reduce" in name else kind, f"llvm.{name}.{suffix}", value, *others
        )

    def address(self, pointer: Operand, offset: Any) -> Operand:
        element, place = Type(pointer.type.dtype), self.convert(offset, NUMBER)
        return self.emit(pointer.type, f"getelementptr inbounds {element}, {pointer}, {place}")

    def load(self, kind: Type, address: Operand) -> Operand:
        return self.emit(kind, f"load {kind}, {address}, align 1")

    def store(self, value: Any, kind: Type, address: Operand) -> None:
        self.lines.append(f"store {self.convert(value, kind)}, {address}, align 1")

    def convert(self, value: Any, to: Type) -> Operand:
        if not isinstance(value, Operand):
            value = _constant(value, to.dtype)
        if value.type.lanes < to.lanes:
            element = self.convert(value, Type(to.dtype))
            first = self.emit(to, f"insertelement {to} poison, {element}, i32 0")
            return self.shuffle(first, first, [0] * to.lanes)
        old, new = value.type.dtype, to.dtype
        if str(value.type) == str(to):
            return Operand(to, value.text)
        if new == BOOL:
            return self.compare("NotEq", value, 0)
        if new.kind == "f":
            instruction = value.type.choose("fpext" if new == FLOAT64 else "fptrunc", "sitofp", "uitofp")
        elif old.kind != "f" and new.itemsize < old.itemsize:
            instruction = "trunc"
        else:
            instruction = value.type.choose(to.choose(None, "fptosi", "fptoui"), "sext", "zext")
        return self.emit(to, f"{instruction} {value} to {to}")

    def alike(self, a: Any, b: Any) -> tuple[Operand, Operand]:
        kind = common_type(a, b)
        return self.convert(a, kind), self.convert(b, kind)

    def binary(self, op: str, a: Any, b: Any) -> Operand:
        kind = common_type(a, b)
        if op not in BITWISE and kind.lanes == 1 and kind.dtype.kind != "f" and kind.dtype != UINT64:
            kind = NUMBER
        instruction = BITWISE.get(op) or kind.choose(*ARITHMETIC[op])
        if kind.lanes > 1:  # lanes may wrap on the way to a result that fits
            instruction = instruction.removesuffix(" nsw")
        return self.emit(kind, f"{instruction} {self.convert(a, kind)}, {self.convert(b, kind).text}")

    def compare(self, op: str, a: Any, b: Any) -> Operand:
        a, b = self.alike(a, b)
        return self.emit(Type(BOOL, a.type.lanes), f"{a.type.choose(*COMPARISONS[op])} {a}, {b.text}")

    def shuffle(self, a: Operand, b: Operand, lanes: list[int]) -> Operand:
        order = ", ".join(f"i32 {lane}" for lane in lanes)
        return self.emit(
            Type(a.type.dtype, len(lanes)), f"shufflevector {a}, {b}, <{len(lanes)} x i32> <{order}>"
        )


def _constant(number: float, dtype: np.dtype) -> Operand:
    if dtype.kind == "f":  # LLVM takes the bits of a float64, for a float32 too
        return Operand(Type(dtype), f"0x{struct.pack('>d', dtype.type(number)).hex()}")
    return Operand(
        Type(dtype), str(int(bool(number)) if dtype == BOOL else int(number) % 256**dtype.itemsize)
    )
