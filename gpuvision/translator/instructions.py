"""Numbers and pointers with their types, and the LLVM instructions that work on them, as text.

Whole numbers are worked on in 64 bits, and LLVM works back from a store or a comparison to narrower vector
lanes. Only a vector keeps its own type, in which it wraps, and a number that meets one is converted to it.
A float32 stays one unless it meets a float64, such as a float that is written out.
"""

import itertools
import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuvision.graph.buffers import BOOL, FLOAT64, INT64

UINT64 = np.dtype("uint64")
# For floats, signed and unsigned numbers.
ARITHMETIC = {
    "Add": ("fadd", "add nsw", "add"),
    "Sub": ("fsub", "sub nsw", "sub"),
    "Mult": ("fmul", "mul nsw", "mul"),
    "Div": ("fdiv", None, None),
    "LShift": (None, "shl", "shl"),
    "RShift": (None, "ashr", "lshr"),
    "BitAnd": (None, "and", "and"),
    "BitOr": (None, "or", "or"),
    "BitXor": (None, "xor", "xor"),
}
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

    @property
    def widened(self) -> "Type":
        """The type that a variable has, so that a whole number has room to grow."""
        is_narrow = self.dtype.kind in "iu" and self.dtype != UINT64
        return NUMBER if is_narrow and self.lanes == 1 and not self.is_pointer else self

    @property
    def widened_for_sums(self) -> "Type":
        return NUMBER if self == Type(BOOL) else self.widened

    def check_holds(self, *values: Any) -> None:
        for value in values:
            given = type_of(value)
            is_alike = given.lanes == self.lanes > 1 and (given.dtype.kind == "f") == (self.dtype.kind == "f")
            if not is_alike and given != self and common_type(Operand(self, ""), value) != self:
                raise TypeError(f"{given.dtype} does not fit where there is {self.dtype}")


NUMBER = Type(INT64)


def pointer_to(dtype: Any) -> Type:
    return Type(np.dtype(dtype), is_pointer=True)


@dataclass(frozen=True)
class Operand:
    type: Type
    text: str

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


def type_of(value: Any) -> Type:
    if isinstance(value, Operand):
        return value.type
    if not isinstance(value, int | float):
        raise TypeError(f"{value!r:.40} is not a number")
    return Type(BOOL if isinstance(value, bool) else FLOAT64 if isinstance(value, float) else INT64)


def common_type(a: Any, b: Any, may_wrap: bool = False) -> Type:
    """`may_wrap` is for an operation whose low bits follow from the low bits of `a` and `b` alone."""
    kinds = type_of(a), type_of(b)
    kind, other = sorted(kinds, key=lambda t: (t.lanes, t.dtype.kind == "f", t.dtype == UINT64), reverse=True)
    if kind.is_pointer or other.is_pointer:
        raise TypeError("a pointer is not a number")
    if kind != other and kind.lanes == 1 and kind.dtype != UINT64:
        kind = Type(FLOAT64) if other.dtype.kind == "f" else kind if kind.dtype.kind == "f" else NUMBER
    has_signed = any(isinstance(each, Operand) and each.type.dtype.kind == "i" for each in (a, b))
    would_change = other.lanes > 1 or other.dtype.kind == "f" != kind.dtype.kind
    if kind != other and (would_change or (kind.dtype == UINT64 and has_signed)):
        raise TypeError(f"convert {other.dtype} or {kind.dtype} to the other's type first")
    for number in (a, b) if kind.dtype.kind in "iu" and not may_wrap else ():
        if isinstance(number, int) and not np.iinfo(kind.dtype).min <= number <= np.iinfo(kind.dtype).max:
            raise OverflowError(f"{number} does not fit in {kind.dtype}")
    return kind


class Instructions:
    """One function's body. Wherever a method takes an Operand, it takes a Python number too."""

    def __init__(self) -> None:
        self.variables: list[str] = []
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self._numbers, self._bits = itertools.count(), itertools.count()
        self.assigned = 0  # a bit for each variable that has a value here, by whichever way the code came
        self._assigned_at: dict[str, int] = {}  # the same for each label. One that nothing reaches has all

    def new_bit(self) -> int:
        return 1 << next(self._bits)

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
        self._leave(f"br label %{label}", [label], then_begin or self.label())

    def branch(self, test: Any, if_true: str, if_false: str) -> None:
        """What is written next is the block `if_true`."""
        if not isinstance(test, Operand):
            return self.jump(if_true if test else if_false, if_true)
        branch = f"br {self.convert(test, Type(BOOL))}, label %{if_true}, label %{if_false}"
        self._leave(branch, [if_true, if_false], if_true)

    def _leave(self, instruction: str, targets: list[str], then_begin: str) -> None:
        for target in targets:
            self._assigned_at[target] = self._assigned_at.get(target, -1) & self.assigned
        self.lines += [instruction, f"{then_begin}:"]
        self.assigned = self._assigned_at.get(then_begin, -1)

    def call(self, kind: Type, name: str, *arguments: Operand) -> Operand:
        self.declarations[f"declare {kind} @{name}({', '.join(str(each.type) for each in arguments)})"] = None
        return self.emit(kind, f"call {kind} @{name}({', '.join(map(str, arguments))})")

    def built_in(self, name: str, value: Operand, *others: Operand) -> Operand:
        """One of LLVM's own functions. It gives the type that it takes first, or to reduce it, a lane's."""
        kind = value.type
        suffix = (
            f"v{kind.lanes}" * (kind.lanes > 1)
            + f"{kind.choose('f', 'i', 'i')}{1 if kind.dtype == BOOL else 8 * kind.dtype.itemsize}"
        )
        return self.call(
            Type(kind.dtype) if "reduce" in name else kind, f"llvm.{name}.{suffix}", value, *others
        )

    def address(self, pointer: Operand, offset: Any) -> Operand:
        NUMBER.check_holds(offset)
        element, place = Type(pointer.type.dtype), self.convert(offset, NUMBER)
        return self.emit(pointer.type, f"getelementptr inbounds {element}, {pointer}, {place}")

    def load(self, kind: Type, address: Operand) -> Operand:
        return self.emit(kind, f"load {kind}, {address}, align 1")

    def store(self, value: Any, kind: Type, address: Operand) -> None:
        self.lines.append(f"store {self.convert(value, kind)}, {address}, align 1")

    def convert(self, value: Any, to: Type) -> Operand:
        if type_of(value).is_pointer != to.is_pointer or type_of(value).lanes not in (1, to.lanes):
            raise TypeError("a pointer, a number and a vector cannot stand for each other")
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
        kind = common_type(a, b, may_wrap=op != "RShift")
        kind = kind if op.startswith("Bit") else kind.widened_for_sums
        if op not in ARITHMETIC or not (instruction := kind.choose(*ARITHMETIC[op])):
            advice = ". Write `//`, or make one a float" if op == "Div" else ""
            raise TypeError(f"this operator does not take {kind.dtype}{advice}")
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
