"""Single machine instructions, which generated code calls by name.

Numba's own versions are slow to compile, or hide from LLVM what it needs to see before it vectorises.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

WORD = 64  # pixels in one word of a bit mask
_I32, _I64 = ir.IntType(32), ir.IntType(64)


@intrinsic
def view(_: Any, array: Any, offset: Any, element: Any) -> Any:
    """A bare pointer `offset` bytes into an array. Indexing it has no check for negative indices."""
    pointer = types.CPointer(element.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        start = builder.gep(builder.bitcast(data, cgutils.voidptr_t), [args[1]])
        return builder.bitcast(start, context.get_value_type(pointer))

    return pointer(array, types.int64, element), generate


@intrinsic
def where(_: Any, condition: Any, a: Any, b: Any) -> Any:
    """A choice with no branch."""
    kind = types.int64 if isinstance(a, types.Integer) else types.unliteral(a)
    return kind(types.boolean, kind, kind), lambda context, builder, signature, args: builder.select(*args)


@intrinsic
def bitcast(_: Any, value: Any, to: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    return to.instance_type(value, to), generate


def _on_integers(instruction: Callable[..., Any]) -> Any:
    """Works in the narrow type that the operands share, so that a vector holds more of them."""

    def define(_: Any, a: Any, b: Any) -> Any:
        kind = types.unliteral(a)

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return context.cast(builder, instruction(builder, kind.signed, *args), kind, types.int64)

        return types.int64(kind, kind), generate

    return intrinsic(define)


def _less(builder: Any, signed: bool, a: Any, b: Any) -> Any:
    return (builder.icmp_signed if signed else builder.icmp_unsigned)("<", a, b)


def _absolute(builder: Any, a: Any) -> Any:
    return builder.select(_less(builder, True, a, a.type(0)), builder.neg(a), a)


def _mirror(builder: Any, signed: bool, index: Any, length: Any) -> Any:
    last = builder.sub(length, length.type(1))
    return builder.sub(last, _absolute(builder, builder.sub(last, _absolute(builder, index))))


minimum = _on_integers(lambda builder, signed, a, b: builder.select(_less(builder, signed, a, b), a, b))
maximum = _on_integers(lambda builder, signed, a, b: builder.select(_less(builder, signed, a, b), b, a))
quotient = _on_integers(lambda builder, signed, a, b: (builder.sdiv if signed else builder.udiv)(a, b))
remainder = _on_integers(lambda builder, signed, a, b: (builder.srem if signed else builder.urem)(a, b))
mirror = _on_integers(_mirror)


def _on_floats(name: str) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.call(builder.module.declare_intrinsic(name, [args[0].type]), args)

    def define(_: Any, number: Any) -> Any:
        return number(number), generate

    return intrinsic(define)


sqrt, floor, rint, fabs = map(_on_floats, ("llvm.sqrt", "llvm.floor", "llvm.rint", "llvm.fabs"))


@intrinsic
def word_above(_: Any, image: Any, first: Any, level: Any) -> Any:
    """Compare 64 pixels with a level at once. Bit k is image[first + k] > level."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(args[2].type, WORD)
        address = builder.bitcast(builder.gep(args[0], [args[1]]), vector.as_pointer())
        pixels = builder.load(address, align=1)
        one_level = builder.insert_element(vector(None), args[2], _I32(0))
        levels = builder.shuffle_vector(one_level, one_level, ir.VectorType(_I32, WORD)([0] * WORD))
        if isinstance(image.dtype, types.Float):
            return builder.bitcast(builder.fcmp_ordered(">", pixels, levels), _I64)
        return builder.bitcast(_less(builder, image.dtype.signed, levels, pixels), _I64)

    return types.uint64(image, types.int64, image.dtype), generate


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The place of the lowest set bit, or 64."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.false_bit)

    return types.int64(types.uint64), generate


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, signature, args: builder.ctpop(args[0])
