"""What the interpreter needs beyond plain Python: pointers, and a few of the processor's instructions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable

Record = Any  # one of machine.py's or instructions.py's, passed by reference
Launch = Record
Warp = Record
Instruction = Record
Row = Any  # a pointer to int64

# With no reference counts and no exceptions, a call costs what it would in C.
OPTIONS = {"_nrt": False, "error_model": "numpy"}
compiled = register_jitable(**OPTIONS)
inlined = register_jitable(forceinline=True, **OPTIONS)


def _emitting(result: Any, arguments: tuple, emit: Callable[..., Any]) -> tuple:
    return result(*arguments), lambda context, builder, _, values: emit(builder, *values)


@intrinsic
def at(_: Any, address: Any, dtype: Any) -> tuple:
    """A pointer to numbers of a type such as np.int32, or the record of this dtype that lies there."""
    found = dtype.dtype if isinstance(dtype, types.DType) else types.CPointer(dtype.instance_type)
    return found(address, dtype), lambda context, builder, _, values: builder.inttoptr(
        values[0], context.get_value_type(found)
    )


@intrinsic
def count_ones(_: Any, bits: Any) -> tuple:
    return _emitting(types.int64, (types.int64,), ir.IRBuilder.ctpop)


@intrinsic
def lowest_one(_: Any, bits: Any) -> tuple:
    return _emitting(types.int64, (types.int64,), lambda builder, x: builder.cttz(x, ir.IntType(1)(0)))


@intrinsic
def leading_zeros(_: Any, bits: Any) -> tuple:
    return _emitting(types.int64, (types.int64,), lambda builder, x: builder.ctlz(x, ir.IntType(1)(0)))


@intrinsic
def shift_in_zeros(_: Any, bits: Any, count: Any) -> tuple:
    return _emitting(types.int64, (types.int64, types.int64), ir.IRBuilder.lshr)


@intrinsic
def high_product(_: Any, a: Any, b: Any) -> tuple:
    """The upper 64 bits, taking both as unsigned."""

    def emit(builder: Any, x: Any, y: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(builder.zext(x, wide), builder.zext(y, wide))
        return builder.trunc(builder.lshr(product, wide(64)), x.type)

    return _emitting(types.int64, (types.int64, types.int64), emit)


@intrinsic
def fused(_: Any, a: Any, b: Any, c: Any) -> tuple:
    """a * b + c, rounded once."""
    return _emitting(a, (a, a, a), ir.IRBuilder.fma)


@intrinsic
def fence(_: Any) -> tuple:
    """The host and other streams run on other threads, so they must see our accesses in order."""

    def emit(builder: Any) -> Any:
        builder.fence("seq_cst")
        return ir.IntType(64)(0)

    return _emitting(types.int64, (), emit)


@intrinsic
def swap_if_unchanged(_: Any, pointer: Any, old: Any, new: Any) -> tuple:
    def emit(builder: Any, *values: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(*values, "seq_cst"), 1)

    return _emitting(types.boolean, (pointer, pointer.dtype, pointer.dtype), emit)


@inlined
def row(warp: Warp, number: int) -> Row:
    """One register of each of the warp's threads."""
    return at(warp.registers + 256 * number, np.int64)


@inlined
def widen(value: int, mask: int, sign: int) -> int:
    """A register's bits above its type are garbage, until an instruction that cares clears or sets them."""
    return ((value & mask) ^ sign) - sign
