"""A formula of a pixel's label alone is the same all along a run, so it is worked out once for each.

The image of labels is then seldom needed, and nothing is looked up pixel by pixel.
"""

from dataclasses import replace

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.names import Names
from gpuvision.graph.nodes import Graph, Map, Node, Paint, Regions, reads_whole

PAINT = """\
def _paint(runs, pixels, background, first, end, colour, image):
    for pixel in range(pixels):
        image[pixel] = background
    for run in range(runs):
        for pixel in range(first[run], end[run]):
            image[pixel] = colour[run]
"""


def painted_by_runs(node: Node, names: Names, graph: Graph) -> list[Node]:
    """The node, after those that paint what it takes from labels."""
    makers = {each.outputs[5]: each for each in graph.nodes if isinstance(each, Regions) and each.outputs[5:]}
    labels = next(
        (load for load in node.loads if load.buffer in makers and reads_whole(load, node.indices)), None
    )
    if labels is None or not isinstance(node, Map):
        return [node]
    loops, of_labels = {at.loop for at in node.indices}, {labels}
    for expr in ex.walk(node.values):
        if expr.args and expr.loops == loops and all(arg in of_labels or not arg.loops for arg in expr.args):
            of_labels.add(expr)
    wholes = [e for e in ex.walk(node.values, lambda e: () if e in of_labels else e.args) if e in of_labels]
    painting = {whole: _paint(whole, labels, makers[labels.buffer], names) for whole in wholes}
    reads = {whole: ex.load(nodes[-1].outputs[0], node.indices) for whole, nodes in painting.items()}
    return [
        *(each for nodes in painting.values() for each in nodes),
        replace(node, values=ex.replaced(node.values, reads)),
    ]


def _paint(formula: Expr, labels: Expr, regions: Regions, names: Names) -> list[Node]:
    count, *runs = regions.outputs[:4]
    run = ex.own_indices(runs[0].axes)
    start, stop, region = (ex.load(column, run) for column in runs)
    (colour,), (background,) = (ex.replaced([formula], {labels: label}) for label in (region, ex.const(-1)))
    y = ex.apply("quotient", start, regions.width + 1)
    values = {"first": start - y, "end": stop - y, "colour": colour}
    columns = [
        Buffer(names.new(f"run_{name}"), e.dtype, runs[0].axes, e.low, e.high) for name, e in values.items()
    ]
    image = Buffer(names.new("painted"), formula.dtype, labels.buffer.axes, formula.low, formula.high)
    numbers = ex.load(count), ex.const(image.size), background
    arguments = "runs", "pixels", "background", *values, "image"
    return [
        Map(run, (*values.values(),), (*columns,)),
        Paint((), numbers, (image,), tuple(ex.load(column, run) for column in columns), arguments, PAINT),
    ]
