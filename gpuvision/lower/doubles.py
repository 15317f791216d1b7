"""Whole numbers that a pipeline holds in float64, as a CPU likes, are integers again on a GPU.

Most GPUs take 32 times as long over a float64. Below 2⁵³ neither type rounds, so the answer is the same.
"""

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import FLOAT64
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Map, Node
from gpuvision.graph.primitives import integer_range

EXACT = 2**53


def without_needless_doubles(node: Node) -> Node:
    is_affected = isinstance(node, Map) and any(expr.dtype == FLOAT64 for expr in ex.walk(node.values))
    return node.transformed(_in_integers) if is_affected else node


def _in_integers(expr: Expr) -> Expr:
    if expr.op not in ("add", "sub", "mul", "cast") or not expr.is_float:
        return expr
    wholes = [whole for arg in expr.args if (whole := _whole(arg))]
    if len(wholes) < len(expr.args) or (expr.op == "mul" and any(whole.low < 0 for whole in wholes)):
        return expr  # zero times a negative float is -0.0
    if expr.op == "cast":
        return ex.cast(wholes[0], expr.dtype)
    low, high = integer_range(expr.op, *((whole.low, whole.high) for whole in wholes))
    return ex.cast(ex.apply(expr.op, *wholes), FLOAT64) if max(-low, high) <= EXACT else expr


def _whole(number: Expr) -> Expr | None:
    """The integer that a float64 is known to hold exactly."""
    if number.dtype != FLOAT64:
        return None
    if number.op == "const":
        return ex.const(number.number) if 0 < abs(number.number) <= EXACT and number.number % 1 == 0 else None
    given = number.args[0] if number.op == "cast" else number
    return given if given.is_integer and given.magnitude <= EXACT else None
