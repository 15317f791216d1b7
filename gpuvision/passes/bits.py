"""Morphology of masks at a bit a pixel, so that a register holds eight times as many.

A Map that only combines nearby pixels of masks becomes a Map over words. Rows stay rows, and a step along
a row is a shift:

    word w      word w + 1
    abcdefgh    ijklmnop        the pixels at x + 3 are defghijk

Masks are packed before the first such Map, and unpacked for whatever else reads them, except Regions.
The bits past a row's end may hold anything.
"""

import operator
from dataclasses import dataclass, replace
from functools import cache, reduce

import numpy as np

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import BOOL, Buffer, round_up
from gpuvision.graph.evaluation import evaluate
from gpuvision.graph.expressions import Expr
from gpuvision.graph.names import Names
from gpuvision.graph.nodes import Graph, Map, Node, is_picture

WORD, WORDS = 16, np.dtype("uint16")  # the narrowest lanes that x86 can shift
ALL = 2**WORD - 1
BITS = Buffer("bit_values", WORDS, (WORD,), 1, 2 ** (WORD - 1), 2 ** np.arange(WORD, dtype=WORDS))
AT_ONCE = 64  # pixels that are packed together. A row's words have room for a whole number of those
MOST_SHIFTS = 32  # for one read. Each column that a border turns back needs its own
FEW_OPERATIONS = 20
BITWISE = {"and": "and", "min": "and", "mul": "and", "or": "or", "max": "or", "xor": "xor"}


@dataclass(frozen=True, eq=False)
class Packing(Map):
    """Each word is the sum of its true pixels' bits. A CPU takes those of a whole vector at once."""

    width: int

    @property
    def pixels(self) -> tuple[Expr, Expr]:
        """An index along the row, and the mask there."""
        (term, bit), word = self.values[0].args, self.indices[1]
        (is_set,) = ex.replaced([term], {ex.load(BITS, [bit]): ex.const(1)})
        x = ex.index(0, self.width, word.loop)
        return x, ex.apply("ne", ex.substitute([is_set], [word, bit], [ex.const(0), x])[0], 0)


def in_bits(graph: Graph, names: Names) -> Graph:
    chosen, words, nodes = _worth_packing(graph), dict[Buffer, Buffer](), list[Node]()
    makers = {node.outputs[0]: node for node in graph.nodes if _is_light(node)}
    written = {b: node.indices for node in graph.nodes if is_picture(node) for b in node.outputs}

    def packed(image: Buffer) -> tuple[Buffer, Expr]:
        """A buffer for its words, and an index along a row of them."""
        across = round_up(image.shape[1], AT_ONCE) // WORD
        words[image] = Buffer(names.new(f"{image.name}_bits"), WORDS, (image.shape[0], across), 0, ALL)
        return words[image], ex.own_indices(words[image].axes)[1]

    for node in graph.nodes:
        if node in chosen:
            for image in (image for image in node.inputs if image not in words):
                own = written.get(image) or ex.own_indices(image.axes)
                maker = makers.get(image) or Map(own, (ex.load(image, own),), (image,))
                nodes.append(_packing(maker, *packed(image)))
            (y, x), (output, word) = node.indices, packed(node.outputs[0])
            nodes.append(Map((y, word), (_of_words(node, word, words, names),), (output,)))
            node = replace(node, values=(ex.cast(_unpacked(output, y, x), node.outputs[0].dtype),))
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def _worth_packing(graph: Graph) -> set[Node]:
    """The Maps that read a window of a mask, and those before and after them that can join in."""
    able = [node for node in graph.frame_nodes if _can_take_words(node)]
    chosen = {node for node in able if len(node.loads) > len(node.inputs)}
    for node in reversed(able):
        chosen |= {node} if not chosen.isdisjoint(graph.readers(node.outputs[0])) else set()
    for node in able:
        chosen |= {node} if any(each.outputs[0] in node.inputs for each in chosen) else set()
    return chosen


def _can_take_words(node: Node) -> bool:
    """A row of 64 pixels or fewer fills a vector better as bytes."""
    if not is_picture(node) or len(node.outputs) > 1 or node.outputs[0].shape[1] <= AT_ONCE:
        return False
    x = node.indices[1]

    def is_bitwise(expr: Expr) -> bool:
        if expr.is_float or not 0 <= expr.low <= expr.high <= 1:
            return False
        if _is_leaf(expr, x):
            return not expr.reads_memory or _is_shifted_mask(expr, x)
        is_test = expr.op in ("ne", "gt") and expr.args[1] is ex.const(0)
        return is_test or expr.op in (*BITWISE, "not", "where", "cast")

    return all(map(is_bitwise, ex.walk(node.values, lambda e: () if _is_leaf(e, x) else e.args)))


def _is_leaf(expr: Expr, x: Expr) -> bool:
    """A read, or a test of the row alone or of the column alone, such as whether it lies in the image."""
    return expr.op == "load" or (not expr.reads_memory and (x.loop not in expr.loops or len(expr.loops) == 1))


def _is_shifted_mask(read: Expr, x: Expr) -> bool:
    if read.op != "load" or len(read.args) != 3 or read.args[0] is not ex.TRUE:
        return False
    row, column = read.args[1:]
    is_known = not row.reads_memory and not column.reads_memory and read.buffer.shape[1] >= AT_ONCE
    is_apart = x.loop not in row.loops and column.loops == {x.loop}
    return is_known and is_apart and len(np.unique(_along(column - x, x))) <= MOST_SHIFTS


def _along(formula: Expr, x: Expr) -> np.ndarray:
    return evaluate([formula], {x.loop: np.arange(x.low, x.high + 1)}, {})[0]


def _may_hold(test: Expr, x: Expr) -> np.ndarray:
    """For each column."""
    if test.op == "and":
        return _may_hold(test.args[0], x) & _may_hold(test.args[1], x)
    is_known = test.loops == {x.loop} and not test.reads_memory
    return _along(test, x) if is_known else np.ones(x.high + 1 - x.low, bool)


def _is_light(node: Node) -> bool:
    """Whether it is worked out as it is packed: a short formula of each pixel alone, such as a threshold."""
    work = [expr for expr in ex.walk(node.values) if expr.loops]
    return (
        is_picture(node)
        and (node.indices[1].low, node.indices[1].high + 1) == (0, node.outputs[0].shape[1])
        and len(work) <= FEW_OPERATIONS
        and all(e.op != "fold" and (e.op != "load" or e.args[-2:] == node.indices) for e in work)
    )


def _packing(maker: Node, words: Buffer, word: Expr) -> Packing:
    (y, x), bit = maker.indices, ex.index(0, WORD)
    (mask,) = ex.substitute(maker.values[:1], [x], [ex.clamped(word * WORD + bit, x.low, x.high)])
    total = ex.fold("sum", ex.apply("where", ex.cast(mask, BOOL), ex.load(BITS, [bit]), 0), [bit])
    return Packing((y, word), (total,), (words,), x.high + 1)


def _unpacked(words: Buffer, y: Expr, x: Expr) -> Expr:
    """It counts in bytes, so that even a vector of 8 pixels knows which bit each lane takes."""
    byte = x >> 3
    bit = ex.apply("remainder", byte, 2) * 8 + ex.apply("remainder", x, 8)
    return ex.apply("ne", ex.load(words, [y, byte >> 1]) & ex.load(BITS, [bit]), 0)


def _of_words(node: Node, word: Expr, words: dict[Buffer, Buffer], names: Names) -> Expr:
    """The node's formula, for 16 pixels at once."""
    x = node.indices[1]

    @cache
    def where_true(columns: bytes) -> Expr:
        is_true = np.zeros((word.high + 1) * WORD, bool)
        is_true[x.low : x.high + 1] = np.frombuffer(columns, bool)
        table = is_true.reshape(-1, WORD) @ BITS.values
        return ex.load(Buffer(names.new("columns"), WORDS, table.shape, 0, ALL, table), [word])

    def shifted(read: Expr, step: int) -> Expr:
        image, (whole, part) = words[read.buffer], divmod(step, WORD)
        low, high = (
            ex.load(image, [read.args[1], ex.clamped(word + whole + k, 0, image.shape[1] - 1)])
            for k in (0, 1)
        )
        return (low >> part) | (high & (2**part - 1)) * 2 ** (WORD - part)

    def leaf(expr: Expr, matters: Expr = ex.TRUE) -> Expr:
        if x.loop not in expr.loops:
            return ex.apply("where", ex.cast(expr, BOOL), ALL, 0)
        if expr.op != "load":
            return where_true((_along(expr, x) != 0).tobytes())
        steps = _along(expr.args[2] - x, x)
        if len(kinds := np.unique(steps[_may_hold(matters, x)]).tolist() or [0]) == 1:
            return shifted(expr, kinds[0])
        return reduce(operator.or_, (shifted(expr, k) & where_true((steps == k).tobytes()) for k in kinds))

    found: dict[Expr, Expr] = {}
    for expr in ex.walk(node.values, lambda e: () if _is_leaf(e, x) else e.args):
        if _is_leaf(expr, x):
            found[expr] = leaf(expr)
            continue
        a, *others = (found[arg] for arg in expr.args)
        if expr.op == "where":  # where a border is a number, what is read beyond it does not matter
            read = expr.args[1].args[0] if expr.args[1].op == "cast" else expr.args[1]
            chosen = leaf(read, expr.args[0]) if read.op == "load" else others[0]
            found[expr] = (a & chosen) | ((a ^ ALL) & others[1])
        elif expr.op in BITWISE:
            found[expr] = ex.apply(BITWISE[expr.op], a, *others)
        else:
            found[expr] = a ^ ALL if expr.op == "not" else a
    return found[node.values[0]]
