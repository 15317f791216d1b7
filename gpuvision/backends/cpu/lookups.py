"""Maps that work out where to read, as a warp does. One such read would stop SIMD for the whole formula.

So a stretch of a row takes three loops: the places, the reads alone, and the rest. Only the second is scalar.
"""

from collections.abc import Iterator

from gpuvision.backends.cpu.dialect import stored_type
from gpuvision.backends.cpu.maps import Rows, over
from gpuvision.backends.cpu.vectors import VectorWriter
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Buffer, round_up
from gpuvision.graph.expressions import Expr
from gpuvision.lower.launches import LookupMap

STRETCH = 256  # pixels. Their places and values wait on the stack, and the rows that they read in the cache


def write_with_lookups(writer: VectorWriter, node: LookupMap, strip: Rows | None) -> None:
    """The loops over rows go inside the stretch's, since nearby rows read nearby pixels."""
    outputs, at, values = node.outputs, node.indices, node.values
    x, width = at[-1], at[-1].high + 1 - at[-1].low
    stretch = ex.index(0, count := -(-width // STRETCH))
    i = ex.index(0, length := min(round_up(-(-width // count), 16), width))
    start = ex.apply("min", stretch * length, width - length) + x.low
    lookups = {load: _corner_and_step(load) for load in node.lookups}
    corners = [corner for corner, _ in lookups.values()]

    # What the first loop works out and the last needs too is kept, and not worked out again.
    early = {expr for expr in ex.walk(corners) if x.loop in expr.loops and expr.reads_memory}
    needed = ex.walk(values, lambda expr: () if expr in early or expr in lookups else expr.args)
    kept = {
        e: _on_stack(writer, "kept", e, 1)
        for e in dict.fromkeys([*corners, *filter(early.__contains__, needed)])
    }
    waiting = {expr: ex.load(buffer, [i, ex.const(0)]) for expr, buffer in kept.items()}
    copies = []
    for corner, image, step, pair in _side_by_side(lookups):
        found = _on_stack(writer, "found", image, len(pair))
        waiting |= {load: ex.load(found, [i, ex.const(k)]) for k, load in enumerate(pair)}
        copies.append((found, image, waiting[corner] + step, len(pair)))

    def along(*exprs: Expr) -> tuple[Expr, ...]:
        return ex.substitute(exprs, [x], [start + i])

    for expr in ex.walk(values, lambda expr: () if expr in waiting else expr.args):
        if expr not in waiting and x.loop in expr.loops:
            waiting[expr] = ex.rebuild(expr, [waiting.get(arg, arg) for arg in expr.args])
    row, *rest = along(
        ex.flat_offset([*at[:-1], start], outputs[0].shape), *(waiting.get(v, v) for v in values)
    )
    with writer.loops([stretch], ["stretch"]), over(writer, node, at[:-1], strip):
        writer.row([*kept.values()], ex.const(0), i, along(*kept), "i")
        with writer.loops([i], ["i"]):
            places = writer.write(*(place for _, _, place, _ in copies))
            for (found, image, _, count), place in zip(copies, places, strict=True):
                writer.line(f"{found.name}[i * {count}] = vector({writer.name(image)}, {place}, {count})")
        writer.row(outputs, row, i, rest, "i")


def _side_by_side(lookups: dict[Expr, tuple[Expr, int]]) -> Iterator[tuple[Expr, Buffer, int, list[Expr]]]:
    """Reads with their corner, image and step. Two that are neighbours come together, as one move."""
    left = {(corner, load.buffer, step): load for load, (corner, step) in lookups.items()}
    for corner, image, step in sorted(left, key=lambda place: place[2]):
        if (corner, image, step) in left:
            yield (
                corner,
                image,
                step,
                [*filter(None, (left.pop((corner, image, step + k), None) for k in (0, 1)))],
            )


def _on_stack(writer: VectorWriter, name: str, like: Expr | Buffer, count: int) -> Buffer:
    buffer = Buffer(writer.new_name(name), like.dtype, (STRETCH, count), like.low, like.high)
    writer.line(f"{buffer.name} = on_stack({buffer.size}, {stored_type(buffer.dtype)})")
    return buffer


def _corner_and_step(load: Expr) -> tuple[Expr, int]:
    """Its offset, as a part that neighbouring reads share and a fixed step from there."""
    parts = [
        at.args if at.op == "add" and at.args[1].op == "const" else (at, ex.const(0)) for at in load.args[1:]
    ]
    corner, step = (ex.flat_offset(part, load.buffer.shape) for part in zip(*parts, strict=True))
    return corner, step.number
