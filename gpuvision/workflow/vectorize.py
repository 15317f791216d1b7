"""More pixels an instruction.

A 64-byte register holds 64 pixels only while they stay bytes, so a comparison with a level is narrowed to
the pixels' own type. Short inner loops are written out, and windows go one axis at a time. And a threshold
that feeds Regions goes straight to one bit a pixel, from which runs are found a word at a time.

CUDA: a thread takes several neighbours by wide loads, filters go in tiles, and formulas of parameters are
left to the host.
CPU: each formula is written for whole vectors, in the narrowest types that hold its steps.
The price is longer code. It gains little on pure noise, where the runs cost more than finding them.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from itertools import product

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.names import Names
from gpuvision.graph.nodes import (
    Graph,
    Map,
    Node,
    Regions,
    as_threshold,
    gathered,
    initial,
    is_better,
)
from gpuvision.graph.plan import Plan
from gpuvision.graph.rewriting import rewrite, without_unused
from gpuvision.language.values import Value, where
from gpuvision.lower.correlation import in_bytes
from gpuvision.passes import bits, histograms, windows
from gpuvision.passes.painting import painted_by_runs
from gpuvision.passes.tabulating import from_a_table
from gpuvision.passes.terms import terms_first

NEEDS = ("prune",)

LONGEST_UNROLLED = 600  # operations; past this, compiling takes longer than most runs
FEW_TERMS, MANY_TERMS = 4, 32  # of a float min or max. More are mostly a column, which a loop prefetches
LONG_ROW = 16  # elements, which fill a vector
REVERSED = {"gt": "lt", "ge": "le", "lt": "gt", "le": "ge"}


def vectorize(plan: Plan) -> Plan:
    is_cpu, names = plan.target == "cpu", Names(buffer.name for buffer in (*plan.graph.buffers, bits.BITS))

    def each_node(graph: Graph, split: Callable[[Node, Names], list[Node]]) -> Graph:
        return replace(graph, nodes=tuple(part for node in graph.nodes for part in split(node, names)))

    graph = each_node(plan.graph, partial(windows.one_axis_at_a_time, back_end_slides=is_cpu))
    graph = rewrite(
        graph, lambda expr: _narrow_comparison(expr if is_cpu and _runs_along_rows(expr) else _unroll(expr))
    )
    graph = each_node(graph, partial(painted_by_runs, graph=graph))
    graph = bits.in_bits(graph, names)
    graph = graph if is_cpu else each_node(graph, _as_plain_map)
    graph = replace(graph, nodes=tuple(_threshold_in_place(node, graph, is_cpu) for node in graph.nodes))
    if is_cpu:
        for split in (from_a_table, windows.with_borders_written, histograms.in_steps, terms_first):
            graph = each_node(graph, split)
    graph = each_node(graph, partial(in_bytes, has_transform=is_cpu))
    graph = graph if is_cpu else _parameters_once(graph)
    return replace(plan.with_graph(without_unused(graph)), vectorized=True)


def _as_plain_map(node: Node, _: Names) -> list[Node]:
    """A GPU's thread packs a word by itself, from one wide load."""
    is_packing = isinstance(node, bits.Packing)
    return [Map(node.indices, ex.transform(node.values, _unroll), node.outputs) if is_packing else node]


def _parameters_once(graph: Graph) -> Graph:
    """Move float formulas of parameters alone to the host. Otherwise each of a GPU's threads repeats them."""
    given, names = graph.parameter_layout.offsets, Names(buffer.name for buffer in graph.buffers)
    is_fixed: dict[Expr, bool] = {}
    for expr in ex.walk(value for node in graph.frame_nodes for value in node.values):
        is_given = expr.op != "load" or expr.buffer in given
        is_fixed[expr] = is_given and expr.op != "index" and all(is_fixed[arg] for arg in expr.args)

    def is_worth_moving(expr: Expr) -> bool:
        return is_fixed[expr] and any(
            e.op not in ("const", "load", "cast") and e.is_float for e in ex.walk([expr])
        )

    whole = [arg for expr in is_fixed if not is_fixed[expr] for arg in expr.args if is_worth_moving(arg)]
    moved = {
        e: Buffer(names.new((e.labels or ["factor"])[0]), e.dtype, (), e.low, e.high)
        for e in dict.fromkeys(whole)
    }
    if not moved:
        return graph
    nodes = [
        replace(node, values=ex.replaced(node.values, {e: ex.load(b) for e, b in moved.items()}))
        for node in graph.frame_nodes
    ]
    return replace(graph, nodes=(*graph.setup_nodes, Map((), (*moved,), (*moved.values(),)), *nodes))


def _unroll(expr: Expr) -> Expr:
    if expr.op != "fold" or expr.kind.startswith("arg") or not expr.loops:
        return expr
    body, *indices = expr.args
    if not all(map(ex.is_fixed, indices)) or windows.long_slide(expr):
        return expr
    steps = [range(at.args[0].number, at.args[1].number) for at in indices]
    if math.prod(map(len, steps)) * len(list(ex.walk([body]))) > LONGEST_UNROLLED:
        return expr
    is_float_extreme = body.is_float and expr.kind != "sum"
    if is_float_extreme and max(map(len, steps)) > MANY_TERMS:
        return expr
    terms = [ex.substitute([body], indices, [*map(ex.const, step)])[0] for step in product(*steps)]
    if is_float_extreme and len(terms) > FEW_TERMS:
        return _float_extreme(expr.kind, terms)
    terms = [term for term in terms if not (expr.kind == "sum" and _is_zero_tap(term))]
    return reduce(partial(gathered, expr.kind), terms, initial(expr.kind, body))


def _float_extreme(kind: str, terms: list[Expr]) -> Expr:
    """From infinity, each step passes over NaN in one instruction. If all are NaN, the two ends cross."""
    ends = {"min": ex.const(math.inf, terms[0].dtype), "max": ex.const(-math.inf, terms[0].dtype)}
    for term in terms:
        ends = {end: ex.apply("where", is_better(end, term, best), term, best) for end, best in ends.items()}
    return ex.apply("where", ex.apply("gt", ends["min"], ends["max"]), initial(kind, terms[0]), ends[kind])


def _runs_along_rows(expr: Expr) -> bool:
    """Whether it is a loop that a CPU does better to take in vectors itself, as in `image.max(axis=1)`."""
    if expr.op != "fold" or expr.args[-1].high < LONG_ROW or (expr.is_float and expr.kind == "sum"):
        return False
    reads = [load for load in ex.loads([expr]) if load.args[-1] is expr.args[-1]]
    return any(windows.X in at.loops for load in reads for at in load.args[1:-1])


def _is_zero_tap(term: Expr) -> bool:
    """Zero times a whole number adds nothing to a float sum. Zero times a float may be NaN, and must stay."""
    is_zero = term.op == "mul" and any(factor.op == "const" and factor.number == 0 for factor in term.args)
    return is_zero and any(factor.op == "cast" and factor.args[0].is_integer for factor in term.args)


def _narrow_comparison(expr: Expr) -> Expr:
    """Restate `pixel op level` as `(pixel > narrow) != invert`, where `narrow` fits the pixel's type."""
    if expr.op not in REVERSED:
        return expr
    op, (pixel, level) = (expr.op, expr.args) if expr.args[0].loops else (REVERSED[expr.op], expr.args[::-1])
    if pixel.op == "cast" and pixel.args[0].is_integer:
        pixel = pixel.args[0]
    if level.loops or not pixel.loops or not pixel.is_integer or pixel.dtype.itemsize > 2:
        return expr
    if not any(len(load.args) > 2 and load.loops for load in ex.loads([pixel])):
        return expr  # it reads no image

    # The greatest whole number that is not above the level, or for >= and < not at it either.
    if level.is_float:
        rounded = ex.apply("floor", level if op in ("gt", "le") else -level)
        bound = Value(rounded) if op in ("gt", "le") else -Value(rounded) - 1
    else:
        bound = Value(level) if op in ("gt", "le") else Value(level) - 1
    reaches_pixels = bound >= pixel.low  # false for NaN too
    whole = ex.apply("max", ex.apply("min", bound.astype("int32").expr, pixel.high), pixel.low)
    narrow = where(reaches_pixels, Value(whole), pixel.high)
    invert = bound < pixel.low if op in ("gt", "ge") else reaches_pixels
    return ex.apply("gt", pixel, narrow.expr) ^ invert.expr


def _threshold_in_place(node: Node, graph: Graph, takes_bits: bool) -> Node:
    if not isinstance(node, Regions):
        return node
    for maker in graph.nodes:
        if isinstance(maker, Map) and node.threshold.image in maker.outputs:
            mask = maker.values[maker.outputs.index(node.threshold.image)]
            if maker.indices == node.indices and (
                as_threshold(mask, node.indices) or (takes_bits and bits.BITS in maker.inputs)
            ):
                return replace(node, values=(mask,))
    return node
