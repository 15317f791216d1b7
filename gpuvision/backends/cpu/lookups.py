"""Maps that work out where to read, as a warp does. One such read would stop SIMD for the whole formula.

So a stretch of a row takes two loops. The first works out the places. The second fetches the pixels one by
one into vectors, and does the rest.
"""

from collections.abc import Iterator, Sequence

from gpuvision.backends.cpu.dialect import stored_type
from gpuvision.backends.cpu.maps import Rows, over
from gpuvision.backends.cpu.vectors import VectorWriter
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Buffer, round_up
from gpuvision.graph.expressions import Expr
from gpuvision.lower.launches import LookupMap

STRETCH = 256  # pixels. Their places wait on the stack, and the rows that they read in the cache
LANES = 16
WIDEST_MOVE = 8  # bytes


def write_with_lookups(writer: VectorWriter, node: LookupMap, strip: Rows | None) -> None:
    """The loops over rows go inside the stretch's, since nearby rows read nearby pixels."""
    *outer, x = node.indices
    width = x.high + 1 - x.low
    stretch = ex.index(0, count := -(-width // STRETCH))
    length = min(round_up(-(-width // count), LANES), width)
    lanes = min(LANES, 2 ** (length.bit_length() - 1))
    chunk, lane = ex.index(0, -(-length // lanes)), ex.index(0, lanes)
    first = ex.apply("min", chunk * lanes, length - lanes)  # within the stretch
    start = ex.apply("min", stretch * length, width - length) + x.low + first

    lookups = {load: _corner_and_step(load) for load in node.lookups}
    kept = {e: _on_stack(writer, "kept", e, STRETCH) for e in _worked_out_first(node.values, x, lookups)}
    waiting = {expr: ex.load(buffer, [first + lane]) for expr, buffer in kept.items()}
    moves: dict[tuple[Buffer, Buffer], dict[str, tuple[int, int]]] = {}
    for corner, image, step, pair in _side_by_side(lookups):
        found = _on_stack(writer, "found", image, lanes, len(pair))
        waiting |= {load: ex.load(found, [lane, ex.const(k)]) for k, load in enumerate(pair)}
        moves.setdefault((image, kept[corner]), {})[f"{found.name}[0]"] = step, len(pair)
    early, rest = (
        ex.substitute(e, [x], [start + lane]) for e in ([*kept], ex.replaced(node.values, waiting))
    )

    with writer.loops([stretch], ["stretch"]), over(writer, node, outer, strip):
        with writer.loops([chunk], ["group"]):
            writer.row([*kept.values()], first, lane, early, "i")
        with writer.loops([chunk], ["group"]):
            for (image, places), each in moves.items():
                given = writer.name(image), places.name, *writer.write(first), lanes, *each.values()
                writer.line(f"({', '.join(each)},) = look_up({', '.join(map(str, given))})")
            writer.row(node.outputs, ex.flat_offset([*outer, start], node.outputs[0].shape), lane, rest, "i")


def _worked_out_first(values: Sequence[Expr], x: Expr, lookups: dict[Expr, tuple[Expr, int]]) -> list[Expr]:
    """The places, and what the rest needs of the steps on the way to them."""
    corners = [corner for corner, _ in lookups.values()]
    early = {expr for expr in ex.walk(corners) if x.loop in expr.loops and expr.reads_memory}
    for expr in ex.walk(values):  # where two of them are joined, only one value need be kept
        moving = {arg for arg in expr.args if x.loop in arg.loops}
        if moving and moving <= early and expr not in lookups and (len(moving) > 1 or expr.op == "cast"):
            early.add(expr)
    needed = ex.walk(values, lambda expr: () if expr in early or expr in lookups else expr.args)
    return [*dict.fromkeys([*corners, *filter(early.__contains__, needed)])]


def _side_by_side(lookups: dict[Expr, tuple[Expr, int]]) -> Iterator[tuple[Expr, Buffer, int, list[Expr]]]:
    """Reads with their corner, image and step. Two that are neighbours come together, as one move."""
    left = {(corner, load.buffer, step): load for load, (corner, step) in lookups.items()}
    for corner, image, step in sorted(left, key=lambda place: place[2]):
        if (corner, image, step) in left:
            steps = range(step, step + min(WIDEST_MOVE // image.dtype.itemsize, 2))
            yield corner, image, step, [*filter(None, (left.pop((corner, image, k), None) for k in steps))]


def _on_stack(writer: VectorWriter, name: str, like: Expr | Buffer, *axes: int) -> Buffer:
    buffer = Buffer(writer.new_name(name), like.dtype, axes, like.low, like.high)
    writer.line(f"{buffer.name} = on_stack({buffer.size}, {stored_type(buffer.dtype)})")
    return buffer


def _corner_and_step(load: Expr) -> tuple[Expr, int]:
    """Its offset, as a part that neighbouring reads share and a fixed step from there."""
    parts = [
        at.args if at.op == "add" and at.args[1].op == "const" else (at, ex.const(0)) for at in load.args[1:]
    ]
    corner, step = (ex.flat_offset(part, load.buffer.shape) for part in zip(*parts, strict=True))
    return corner, step.number
