"""What the interpreter needs beyond plain Python: pointers, and a few of the processor's instructions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable

Record = Any  # one of machine.py's or instructions.py's, passed by reference
Row = Any  # a pointer to int64

# With no reference counts and no exceptions, a call costs what it would in C.
OPTIONS = {"_nrt": False, "error_model": "numpy"}
compiled = register_jitable(**OPTIONS)
inlined = register_jitable(forceinline=True, **OPTIONS)


@intrinsic
def at(_: Any, address: Any, dtype: Any) -> tuple:
    """A pointer to numbers of a type such as np.int32, or the record of this dtype that lies there."""
    found = dtype.dtype if isinstance(dtype, types.DType) else types.CPointer(dtype.instance_type)
    return found(address, dtype), lambda context, builder, _, values: builder.inttoptr(
        values[0], context.get_value_type(found)
    )


def _counting(emit: Callable[..., Any]) -> Any:
    """A function of an int64, which `emit` writes as one of LLVM's instructions."""
    return intrinsic(lambda _, bits: (types.int64(types.int64), lambda _, llvm, __, xs: emit(llvm, *xs)))


count_ones = _counting(ir.IRBuilder.ctpop)
lowest_one = _counting(lambda llvm, bits: llvm.cttz(bits, ir.IntType(1)(0)))
leading_zeros = _counting(lambda llvm, bits: llvm.ctlz(bits, ir.IntType(1)(0)))


@intrinsic
def fused(_: Any, a: Any, b: Any, c: Any) -> tuple:
    """a * b + c, rounded once."""
    return a(a, a, a), lambda context, builder, _, values: builder.fma(*values)


@intrinsic
def fence(_: Any) -> tuple:
    """The host and other streams run on other threads, so they must see our accesses in order."""
    return types.none(), lambda context, builder, *_: builder.fence("seq_cst") and context.get_dummy_value()


@intrinsic
def swap_if_unchanged(_: Any, pointer: Any, old: Any, new: Any) -> tuple:
    signature = types.boolean(pointer, pointer.dtype, pointer.dtype)
    return signature, lambda context, llvm, _, xs: llvm.extract_value(llvm.cmpxchg(*xs, "seq_cst"), 1)


@inlined
def row(warp: Record, number: int) -> Row:
    """One register of each of the warp's threads."""
    return at(warp.registers + 256 * number, np.int64)


@inlined
def widen(value: int, mask: int, sign: int) -> int:
    """A register's bits above its type are garbage, until an instruction that cares clears or sets them."""
    return ((value & mask) ^ sign) - sign
