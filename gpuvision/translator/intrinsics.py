"""Single machine instructions, which compiled code calls by name and without the first argument."""

import ctypes
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuvision.graph.buffers import BOOL, CACHE_LINE, FLOAT64
from gpuvision.translator.instructions import NUMBER, Instructions, Operand, Type, pointer_to, type_of

Pointer = Any
NO = Operand(Type(BOOL), "0")

# The C function behind time.perf_counter_ns. From Python 3.13 it fills in its argument and returns 0.
_CLOCK = "PyTime_PerfCounterRaw" if sys.version_info >= (3, 13) else "_PyTime_GetPerfCounter"
SYMBOLS = {"gpuvision_clock": ctypes.cast(getattr(ctypes.pythonapi, _CLOCK), ctypes.c_void_p).value}


@dataclass(frozen=True)
class Intrinsic:
    write: Callable[..., Any]


intrinsic: Callable[[Callable[..., Any]], Any] = Intrinsic


@intrinsic
def view(code: Instructions, memory: Operand, offset: Any, element: type) -> Operand:
    """A pointer to what lies `offset` bytes further on."""
    return code.emit(pointer_to(element), f"getelementptr i8, {memory}, {code.convert(offset, NUMBER)}")


@intrinsic
def size_of(code: Instructions, array: Operand) -> int:
    """The bytes in each of its elements."""
    return array.type.dtype.itemsize


@intrinsic
def on_stack(code: Instructions, length: int, like: type | Operand) -> Operand:
    """A pointer to a short array of the function's own, of this type or of this pointer's."""
    return code.variable(Type(like.type.dtype if isinstance(like, Operand) else np.dtype(like)), length)


@intrinsic
def bitcast(code: Instructions, value: Operand, element: type) -> Operand:
    """The same bits as another type."""
    bits = value.type.lanes * 8 * value.type.dtype.itemsize
    to = Type(np.dtype(element), bits // (8 * np.dtype(element).itemsize))
    return code.emit(to, f"bitcast {value} to {to}")


@intrinsic
def where(code: Instructions, condition: Any, a: Any, b: Any) -> Operand:
    """A choice with no branch."""
    a, b = code.alike(a, b)
    return code.emit(a.type, f"select {code.convert(condition, Type(BOOL, a.type.lanes))}, {a}, {b}")


def _extreme(name: str) -> Any:
    def write(code: Instructions, a: Any, b: Any) -> Operand:
        a, b = code.alike(a, b)
        if a.type.dtype.kind in "iu":
            return code.built_in(a.type.choose(None, f"s{name}", f"u{name}"), a, b)
        return where.write(
            code, code.compare("Lt" if name == "min" else "Gt", b, a), b, a
        )  # as Python, with NaN

    return intrinsic(write)


def _divide(name: str) -> Any:
    """Towards zero, and in the type that the operands share, since a narrow division is quicker."""

    def write(code: Instructions, a: Any, b: Any) -> Operand:
        a, b = code.alike(a, b)
        if name == "rem" and a.type.dtype.kind == "i":  # the least number over -1 would trap; 1 leaves 0 too
            b = where.write(code, code.compare("Eq", b, -1), code.convert(1, b.type), b)
        return code.emit(a.type, f"{a.type.choose('f', 's', 'u')}{name} {a}, {b.text}")

    return intrinsic(write)


def _on_a_float(name: str) -> Any:
    def write(code: Instructions, number: Any) -> Operand:
        kind = type_of(number)
        return code.built_in(name, code.convert(number, kind if kind.dtype.kind == "f" else Type(FLOAT64)))

    return intrinsic(write)


minimum, maximum = map(_extreme, ("min", "max"))
quotient, remainder = map(_divide, ("div", "rem"))
sqrt, floor, rint, cos = map(_on_a_float, ("sqrt", "floor", "rint", "cos"))


@intrinsic
def fmod(code: Instructions, a: Any, b: Any) -> Operand:
    """The C library takes one lane at a time. But float64 holds float32's rest exactly, after few wholes."""
    a, b = code.alike(a, b)
    if a.type.dtype == FLOAT64 or a.type.lanes == 1:
        return remainder.write(code, a, b)
    x, y = (code.convert(each, Type(FLOAT64, a.type.lanes)) for each in (a, b))
    wholes = code.built_in("trunc", code.binary("Div", x, y))
    rest = code.convert(code.binary("Sub", x, code.binary("Mult", wholes, y)), a.type)
    code.store(code.built_in("copysign", rest, a), a.type, found := code.variable(a.type))
    is_number = code.compare("Eq", rest, rest)
    few = code.binary("BitAnd", code.compare("Lt", absolute.write(code, wholes), 2**24), is_number)
    slowly, end = code.label(), code.label()
    code.branch(code.binary("BitXor", code.built_in("vector.reduce.and", few), True), slowly, end)
    code.store(remainder.write(code, a, b), a.type, found)
    code.jump(end, end)
    return code.load(a.type, found)


@intrinsic
def absolute(code: Instructions, number: Operand) -> Operand:
    if number.type.dtype.kind == "f":
        return code.built_in("fabs", number)
    number = code.convert(number, number.type.widened_for_sums)
    return code.built_in("abs", number, NO) if number.type.dtype.kind == "i" else number


def mirror(index: int, length: int) -> int:
    return length - 1 - abs(length - 1 - abs(index))


@intrinsic
def lowest_bit(code: Instructions, word: Operand) -> Operand:
    """The place of the lowest set bit, or 64."""
    return code.convert(code.built_in("cttz", word, NO), NUMBER)


@intrinsic
def highest_bit(code: Instructions, word: Operand) -> Operand:
    return code.binary("Sub", 63, code.convert(code.built_in("ctlz", word, NO), NUMBER))


@intrinsic
def count_bits(code: Instructions, word: Operand) -> Operand:
    return code.convert(code.built_in("ctpop", word), NUMBER)


@intrinsic
def acquire(code: Instructions, words: Operand, place: Any) -> Operand:
    """Read a word that another thread writes. A plain read would be hoisted out of the polling loop."""
    return code.emit(NUMBER, f"load atomic i64, {code.address(words, place)} acquire, align 8")


@intrinsic
def release(code: Instructions, words: Operand, place: Any, value: Any) -> None:
    """Write a word so that whoever reads it also sees everything that was written before."""
    code.lines.append(
        f"store atomic {code.convert(value, NUMBER)}, {code.address(words, place)} release, align 8"
    )


@intrinsic
def copy_bytes(
    code: Instructions, target: Operand, to: Any, source: Operand, start: Any, count: Operand
) -> None:
    code.call(target.type, "memcpy", code.address(target, to), code.address(source, start), count)


@intrinsic
def prefetch(code: Instructions, array: Operand, first: Any, count: int) -> None:
    """Ask for these elements to be in the nearest cache. It waits for nothing, and any address will do."""
    code.declarations["declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"] = None
    element = Type(array.type.dtype)
    start = code.emit(array.type, f"getelementptr {element}, {array}, {code.convert(first, NUMBER)}")
    for line in range(0, count * element.dtype.itemsize, CACHE_LINE):
        address = view.write(code, start, line, np.uint8)
        code.lines.append(f"call void @llvm.prefetch.p0({address}, i32 0, i32 3, i32 1)")


@intrinsic
def now_ns(code: Instructions) -> Operand:
    code.store(0, NUMBER, time := code.variable(NUMBER))
    return code.binary("Add", code.call(NUMBER, "gpuvision_clock", time), code.load(NUMBER, time))


@intrinsic
def call_compiled(code: Instructions, address: Operand, *pointers: Operand) -> Operand:
    """Call the C function `int64 f(void** pointers)` that is at `address[0]`."""
    packed = code.variable(NUMBER, len(pointers))
    for place, pointer in enumerate(pointers):
        code.store(pointer, pointer.type, code.address(packed, place))
    return code.emit(NUMBER, f"call i64 {code.load(address.type, address).text}({packed})")
