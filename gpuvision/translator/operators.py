"""Python's operators, where a processor's instruction means something a little different."""

import ast
import operator
from typing import Any

from gpuvision.translator import intrinsics
from gpuvision.translator.instructions import COMPARISONS, Instructions, Operand, common_type, type_of

IN_PYTHON = {
    **{"Add": operator.add, "Sub": operator.sub, "Mult": operator.mul, "Div": operator.truediv},
    **{"FloorDiv": operator.floordiv, "Mod": operator.mod, "Pow": operator.pow},
    **{"LShift": operator.lshift, "RShift": operator.rshift},
    **{"BitAnd": operator.and_, "BitOr": operator.or_, "BitXor": operator.xor},
    **{"Eq": operator.eq, "NotEq": operator.ne, "Lt": operator.lt, "LtE": operator.le},
    **{"Gt": operator.gt, "GtE": operator.ge},
}


def is_known(value: Any) -> bool:
    """Whether it is known now, and not only as the code runs."""
    return all(map(is_known, value)) if isinstance(value, tuple | list) else not isinstance(value, Operand)


def apply(code: Instructions, node: ast.AST, a: Any, b: Any) -> Any:
    op = type(node).__name__
    if op in IN_PYTHON and (is_known([a, b]) or (op == "Add" and isinstance(a, tuple))):
        return IN_PYTHON[op](a, b)
    if op in COMPARISONS:
        return code.compare(op, a, b)
    if op in ("FloorDiv", "Mod"):
        return _divided(code, a, b)[op == "Mod"]
    return _shifted(code, op, a, b) if op.endswith("Shift") else code.binary(op, a, b)


def negative(code: Instructions, a: Any) -> Any:
    if is_known(a):
        return -a
    return code.emit(a.type, f"fneg {a}") if a.type.dtype.kind == "f" else code.binary("Sub", 0, a)


def _divided(code: Instructions, a: Any, b: Any) -> tuple[Operand, Operand]:
    """`divmod`. The processor rounds towards zero, and Python downwards."""
    kind = common_type(a, b).widened_for_sums
    if kind.dtype.kind == "f" or (is_known(b) and not b):
        raise TypeError("// and % take whole numbers, and a divisor other than 0")
    if isinstance(b, int) and b > 0 and b.bit_count() == 1:
        return code.binary("RShift", a, b.bit_length() - 1), code.binary("BitAnd", a, b - 1)
    a, b = code.convert(a, kind), code.convert(b, kind)
    quotient, rest = intrinsics.quotient.write(code, a, b), intrinsics.remainder.write(code, a, b)
    signs_differ = code.compare("Lt", code.binary("BitXor", rest, b), 0)
    went_up = code.convert(code.binary("BitAnd", signs_differ, code.compare("NotEq", rest, 0)), kind)
    return code.binary("Sub", quotient, went_up), code.binary("Add", rest, code.binary("Mult", went_up, b))


def _shifted(code: Instructions, op: str, a: Any, count: Any) -> Operand:
    """The processor leaves a shift by all of a number's bits undefined."""
    kind = type_of(a).widened_for_sums
    if type_of(count).dtype.kind == "f" or (is_known(count) and count < 0):
        raise ValueError("a shift is by a whole number that is not negative")
    a, last = code.convert(a, kind), 8 * kind.dtype.itemsize - 1
    if is_known(count) and count <= last:
        return code.binary(op, a, count)
    shifted = code.binary(op, a, code.convert(intrinsics.minimum.write(code, count, last), kind))
    return code.binary(op, shifted, code.convert(code.compare("Gt", count, last), kind))
