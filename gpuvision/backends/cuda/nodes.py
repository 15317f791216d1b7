"""The body of each node's `__device__` function. The hard parts are calls into `kernels/*.cuh`."""

from gpuvision.backends.cuda.dialect import CudaWriter, stored_type, working_type
from gpuvision.backends.cuda.procedures import write_procedure
from gpuvision.backends.cuda.wide import write_wide_map
from gpuvision.graph import expressions as ex
from gpuvision.graph.nodes import Map, Node, Procedure, Reduce, ReduceBy, Scan, Select
from gpuvision.lower.launches import PackBits, ReducePerBlock
from gpuvision.lower.sizes import loops_for_warps
from gpuvision.lower.wide import WideMap


def write_node(writer: CudaWriter, node: Node) -> None:
    match node:
        case WideMap():
            write_wide_map(writer, node)
        case Map():
            _write_map(writer, node)
        case Reduce():
            _write_reduce(writer, node)
        case ReduceBy():
            _write_reduce_by(writer, node)
        case Scan():
            _write_scan(writer, node)
        case Procedure():
            with writer.elements(node.indices or [ex.index(0, 1)]):
                write_procedure(writer, node)
        case Select():
            _write_select(writer, node)
        case PackBits():
            _write_pack_bits(writer, node)


def _write_map(writer: CudaWriter, node: Node) -> None:
    writer.warp_loops = loops_for_warps(node)
    if writer.warp_loops:
        with writer.by_warps(node.indices):
            at, *values = writer.write(node.indices[0], *node.values)
            with writer.block(writer.if_header("threadIdx.x % 32 == 0")):
                for output, value in zip(node.outputs, values, strict=True):
                    writer.line(f"{writer.name(output)}[{at}] = {value};")
    elif node.indices:
        with writer.elements(node.indices):
            writer.store(node.outputs, ex.flat_offset(node.indices, node.outputs[0].shape), node.values)
    else:
        writer.line("if (threadIdx.x != 0) return;")
        writer.store(node.outputs, ex.const(0), node.values)


def _write_reduce(writer: CudaWriter, node: Reduce) -> None:
    ((mine, result),) = writer.folds([node.fold], writer.elements(node.indices))
    is_per_block = isinstance(node, ReducePerBlock)
    if node.kind.startswith("arg"):
        mine = f"Found<{working_type(node.values[0])}>{{{mine}, {result}}}"
        combine = f"Better{{{str(node.kind == 'argmax').lower()}}}"
        results = ["found.value", "found.at"] if is_per_block else ["found.at"]
    else:
        combine, results = f"{node.kind.capitalize()}()", ["found"]
    writer.line(f"const auto found = block_reduce({mine}, {combine});")
    for output, result in zip(node.outputs, results, strict=True):
        writer.line(
            f"if (threadIdx.x == 0) {writer.name(output)}[{'blockIdx.y' if is_per_block else 0}] = {result};"
        )


def _write_reduce_by(writer: CudaWriter, node: ReduceBy) -> None:
    """An earlier step has cleared the bins."""
    with writer.elements(node.indices):
        is_binned, *terms, bin_code = writer.write(node.is_binned, *node.values)
        with writer.block(writer.if_header(is_binned)):
            for output, kind, term in zip(node.outputs, node.kinds, terms, strict=True):
                writer.line(
                    f"atomic_{kind}(&{writer.name(output)}[{bin_code}], {stored_type(output.dtype)}({term}));"
                )


def _write_scan(writer: CudaWriter, node: Scan) -> None:
    """Across lines, a thread takes a line, so a warp reads neighbours. Along them, a warp takes a line."""
    along, kind = node.indices[node.axis], working_type(node.outputs[0])
    lines = [at for at in node.indices if at is not along] or [ex.index(0, 1)]
    offset = ex.flat_offset(node.indices, node.outputs[0].shape)
    if along is not node.indices[-1]:
        with writer.elements(lines):
            writer.line(f"{kind} running = 0;")
            with writer.loops([along], ["along"]):
                writer.line(
                    "{}[{}] = running += {};".format(
                        writer.name(node.outputs[0]), *writer.write(offset, *node.values)
                    )
                )
        return
    with writer.by_warps(lines):
        with writer.function(f"auto term = [&](int along) -> {kind} {{", {along.loop: "along"}):
            writer.line(f"return {writer.write(*node.values)[0]};")
        with writer.function(f"auto store = [&](int along, {kind} running) {{", {along.loop: "along"}):
            writer.line(f"{writer.name(node.outputs[0])}[{writer.write(offset)[0]}] = running;")
        writer.line(f"warp_scan<{kind}>({writer.size([along])}, term, store);")


def _write_is_true(writer: CudaWriter, node: Node) -> None:
    with writer.elements(node.indices, header="auto is_true = [&](int n) -> bool {"):
        writer.line(f"return {writer.write(*node.values)[0]};")
    writer.lines[-1] += ";"


def _write_select(writer: CudaWriter, node: Node) -> None:
    _write_is_true(writer, node)
    count, position = map(writer.name, node.outputs)
    writer.line(f"select_true({writer.size(node.indices)}, is_true, {count}, {position});")


def _write_pack_bits(writer: CudaWriter, node: PackBits) -> None:
    if not writer.is_in_tile:
        _write_is_true(writer, node)
        writer.line(
            f"pack_rows(is_true, {', '.join(writer.arguments([node.rows, node.width, *node.outputs]))});"
        )
        return
    y, x = node.indices
    with writer.function("auto is_true = [&](int y, int x) -> bool {", {y.loop: "y", x.loop: "x"}):
        writer.line(f"return {writer.write(*node.values)[0]};")
    writer.line(
        f"pack_tile(is_true, {', '.join(writer.arguments([node.width, *y.args, *x.args, *node.outputs]))});"
    )
