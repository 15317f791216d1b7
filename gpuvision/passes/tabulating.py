"""A long formula of one 8- or 16-bit pixel, such as its logarithm, is worked out once for each level."""

from dataclasses import replace

import numpy as np

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.evaluation import evaluate
from gpuvision.graph.names import Names
from gpuvision.graph.nodes import Node, is_picture, reads_whole
from gpuvision.translator.vectors import REGISTER_BYTES

BYTES_A_LOOKUP = 2.5 * REGISTER_BYTES  # of floats, that vectors work out in the time of one scalar read
FEWEST_PIXELS = 1024


def from_a_table(node: Node, names: Names) -> list[Node]:
    if not is_picture(node) or len(node.values) > 1 or len(node.loads) != 1 or node.size < FEWEST_PIXELS:
        return [node]
    (pixel,), (output,) = node.loads, node.outputs
    if pixel.dtype.name not in ("uint8", "uint16") or not reads_whole(pixel, node.indices):
        return [node]
    level = ex.index(pixel.low, pixel.high + 1)
    (formula,) = ex.replaced(node.values, {pixel: ex.cast(level, pixel.dtype)})
    work = sum(expr.dtype.itemsize for expr in ex.walk([formula]) if expr.loops and expr.is_float)
    if formula.loops != {level.loop} or work < BYTES_A_LOOKUP:
        return [node]
    values = evaluate([formula], {level.loop: np.arange(pixel.low, pixel.high + 1)}, {})[0].astype(
        output.dtype
    )
    table = Buffer(names.new("table"), output.dtype, values.shape, formula.low, formula.high, values)
    return [replace(node, values=(ex.load(table, [pixel - pixel.low]),))]
