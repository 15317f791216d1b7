"""Cutting a graph in two where it starts to depend on every earlier frame, as `gv.link` does.

    frames --> first half: in any order, on any worker --> a few numbers a frame --> second half: in order

Both are ordinary graphs. The first returns what it hands over among its results. The second takes each of
those as a parameter, with many frames' elements end to end, and its one "frame" says where its own start.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import INT32, Axis, Buffer, Rows
from gpuvision.graph.names import Names
from gpuvision.graph.nodes import Graph, Map, Node
from gpuvision.graph.rewriting import only, without_unused

LAST_START = 2**18  # in a parameter of the second half, so a long recording goes through it in pieces
LARGEST_HANDED = 1024  # elements, but for a table's column. To keep every frame's images would fill memory


class Halves(NamedTuple):
    whole: Graph
    first: Graph
    second: Graph
    handed: tuple[str, ...]  # results of the first, and parameters of the second


@lru_cache(32)
def cut(graph: Graph) -> Halves | None:
    """None if nothing needs the frames in order, or if what does needs an image too."""
    if graph.lookback < math.inf:
        return None
    used = without_unused(graph)
    early, late = _early_and_late(used)
    known = {*graph.frames, *(output for node in early for output in node.outputs)}
    crossing = dict.fromkeys(buffer for node in late for buffer in node.inputs if buffer in known)
    images = graph.frames[:-1] if graph.reads_frames_passed else graph.frames
    if not late or any(buffer in images or not _is_small(buffer) for buffer in crossing):
        return None
    counts_first = sorted(crossing, key=lambda buffer: not buffer.counts_rows)
    handed = {f"handed over {number}": buffer for number, buffer in enumerate(counts_first)}
    names = Names(buffer.name for buffer in graph.buffers)
    first = _giving(replace(used, nodes=(*used.setup_nodes, *early)), handed, names)
    second = _taking(replace(used, nodes=(*used.setup_nodes, *late)), handed, names)
    return Halves(graph, first, second, tuple(handed))


def _early_and_late(graph: Graph) -> tuple[list[Node], list[Node]]:
    """A Map, such as the one that writes the results, may have outputs on both sides."""
    early, late, in_order = list[Node](), list[Node](), set[Buffer]()
    for node in graph.frame_nodes:
        must_wait = node.lookback == math.inf or in_order.intersection(node.inputs)
        waiting = set(node.outputs) if must_wait else set()
        if isinstance(node, Map):
            waiting = {b for b in waiting if in_order.intersection(only(node, {b}).inputs)}
        for side, outputs in ((early, set(node.outputs) - waiting), (late, waiting)):
            side += [only(node, outputs)] if outputs else []
        in_order |= waiting
    return early, late


def _is_small(buffer: Buffer) -> bool:
    if any(isinstance(axis, Rows) for axis in buffer.axes[1:]):
        return False
    return (buffer.row_size if buffer.rows else buffer.size) <= LARGEST_HANDED


def _giving(graph: Graph, handed: dict[str, Buffer], names: Names) -> Graph:
    copies = {name: _like(b, names.new(f"result_{b.name}"), b.axes) for name, b in handed.items()}
    nodes = list(graph.nodes)
    for axes in dict.fromkeys(buffer.axes for buffer in handed.values()):
        indices, alike = ex.own_indices(axes), [name for name in handed if handed[name].axes == axes]
        values = tuple(ex.load(handed[name], indices) for name in alike)
        nodes.append(Map(indices, values, tuple(copies[name] for name in alike)))
    return _returning_its_own(replace(graph, results={**graph.results, **copies}), nodes)


def _taking(graph: Graph, handed: dict[str, Buffer], names: Names) -> Graph:
    starts = Buffer(names.new("starts"), INT32, (1, len(handed)), 0, LAST_START)
    parameters, nodes = dict(graph.parameters), list[Node]()
    for place, (name, buffer) in enumerate(handed.items()):
        parameters[name] = _like(buffer, names.new(f"every_{buffer.name}"), (LAST_START + buffer.size,))
        indices, start = ex.own_indices(buffer.axes), ex.load(starts, [ex.const(0), ex.const(place)])
        at = start + ex.flat_offset(indices, buffer.shape)
        nodes.append(Map(indices, (ex.load(parameters[name], [at]),), (buffer,)))
    return _returning_its_own(Graph((starts,), parameters, (), graph.results), [*nodes, *graph.nodes])


def _returning_its_own(graph: Graph, nodes: Sequence[Node]) -> Graph:
    written = {output for node in nodes for output in node.outputs}
    results = {name: buffer for name, buffer in graph.results.items() if buffer in written}
    return without_unused(replace(graph, nodes=tuple(nodes), results=results))


def _like(buffer: Buffer, name: str, axes: tuple[Axis, ...]) -> Buffer:
    return Buffer(name, buffer.dtype, axes, buffer.low, buffer.high)
