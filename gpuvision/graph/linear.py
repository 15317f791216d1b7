"""Whole-number formulas as sums of multiples, which is how an index shows where it reads.

`2 * (x + 1) - y` is {x: 2, y: -1, ONE: 2}. Whatever is not a sum or a multiple is a term of its own.
"""

from collections import Counter
from collections.abc import Sequence

from gpuvision.graph import expressions as ex
from gpuvision.graph.expressions import Expr

Terms = dict[Expr, int]
DIVISIONS = ("shift", "quotient", "remainder")
ONE = ex.const(1)


def terms_of(formula: Expr) -> Terms:
    found: dict[Expr, Counter[Expr]] = {}
    for expr in ex.walk([formula], lambda expr: [part for part, _ in parts_of(expr)]):
        found[expr] = terms = Counter({ONE: expr.number} if expr.op == "const" else {expr: 1})
        if parts := parts_of(expr):
            terms.clear()
            for part, factor in parts:
                terms.update({term: factor * count for term, count in found[part].items()})
    terms = found[formula]
    for whole in [term for term in terms if term.op == "quotient" and term.args[1].op == "const"]:
        # A reshaped image is read at row i // n and column i % n, which is simply at i.
        rest = ex.apply("remainder", *whole.args)
        rest = rest if rest in terms else without_whole_multiples(rest)
        if rest in terms and terms[whole] == terms[rest] * whole.args[1].number:
            del terms[whole]
            factor = terms.pop(rest)
            terms.update({term: factor * count for term, count in terms_of(whole.args[0]).items()})
    return {term: factor for term, factor in terms.items() if factor}


def parts_of(expr: Expr) -> Sequence[tuple[Expr, int]]:
    """What it adds up, each with its factor. Nothing, if it is not a sum or a multiple."""
    if not expr.is_integer:
        return ()
    if expr.op == "mul" and expr.args[1].op == "const":
        return [(expr.args[0], expr.args[1].number)]
    factors = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}.get(expr.op, ())
    return list(zip(expr.args, factors, strict=False))


def sum_of(terms: Terms) -> Expr:
    total = ex.const(0)
    for term in sorted(terms, key=lambda term: term is ONE):
        total = total + term * terms[term]
    return total


def without_whole_multiples(expr: Expr) -> Expr:
    """`(64 * k + i) // 2` as `32 * k + i // 2`, and `(64 * k + i) % 2` as `i % 2`."""
    if expr.op not in DIVISIONS or expr.args[1].op != "const":
        return expr
    divisor = 2 ** expr.args[1].number if expr.op == "shift" else expr.args[1].number
    terms = terms_of(expr.args[0]) if not expr.reads_memory and divisor > 0 else {}
    whole = {term: n // divisor for term, n in terms.items() if n % divisor == 0 and term is not ONE}
    rest = sum_of({term: n for term, n in terms.items() if term not in whole})
    if not whole or (expr.op != "shift" and min(rest.low, expr.args[0].low) < 0):
        return expr
    divided = ex.apply(expr.op, rest, expr.args[1])
    return divided if expr.op == "remainder" else sum_of(whole) + divided
