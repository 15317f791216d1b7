"""The body of each node's `__device__` function. The hard parts are calls into `kernels/*.cuh`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from gpuvision.backends.common.writer import Code
from gpuvision.backends.cuda.dialect import CudaWriter, stored_type, working_type
from gpuvision.backends.cuda.procedures import write_procedure
from gpuvision.backends.cuda.wide import write_wide_map
from gpuvision.graph import expressions as ex
from gpuvision.graph.nodes import Map, Node, Procedure, Reduce, ReduceBy, Scan
from gpuvision.lower.launches import PackBits, ReducePerBlock
from gpuvision.lower.sizes import images_read_in_order, loops_for_warps
from gpuvision.lower.wide import WideMap


def write_node(writer: CudaWriter, node: Node, has_wide_loads: bool) -> None:
    match node:
        case WideMap():
            write_wide_map(writer, node)
        case Map():
            _write_map(writer, node)
        case Reduce():
            _write_reduce(writer, node, _each_element(writer, node, has_wide_loads))
        case ReduceBy():
            with _each_element(writer, node, has_wide_loads):
                _write_atomics(writer, node)
        case Scan():
            _write_scan(writer, node)
        case Procedure():
            with writer.elements(node.indices or [ex.index(0, 1)]):
                write_procedure(writer, node)
        case PackBits():
            _write_pack_bits(writer, node)


@contextmanager
def _each_element(writer: CudaWriter, node: Node, has_wide_loads: bool) -> Iterator[None]:
    """A loop over a node's elements, for which it does not matter what thread takes each."""
    if not has_wide_loads or writer.is_in_tile or not (images := images_read_in_order(node)):
        with writer.elements(node.indices):
            yield
        return
    pixels = {image: writer.new_name(f"{image.name}_pixel") for image in images}
    parameters = ", ".join(f"{working_type(image)} {name}" for image, name in pixels.items())
    with writer.elements(node.indices, f"each_pixel({node.size}, [&](int n, {parameters}) {{"):
        known = writer.scopes[-1].known
        known |= {ex.load(image, node.indices): Code(name) for image, name in pixels.items()}
        known[ex.fold_position(node.indices)] = Code("n")
        yield
    writer.lines[-1] += f", {', '.join(map(writer.name, images))});"


def _write_map(writer: CudaWriter, node: Node) -> None:
    writer.warp_loops = loops_for_warps(node)
    if writer.warp_loops:
        with writer.by_warps(node.indices):
            at, *values = writer.write(ex.flat_offset(node.indices, node.outputs[0].shape), *node.values)
            with writer.block(writer.if_header("threadIdx.x % 32 == 0")):
                for output, value in zip(node.outputs, values, strict=True):
                    writer.line(f"{writer.name(output)}[{at}] = {value};")
    elif node.indices:
        with writer.elements(node.indices):
            writer.store(node.outputs, ex.flat_offset(node.indices, node.outputs[0].shape), node.values)
    else:
        writer.line("if (threadIdx.x != 0) return;")
        writer.store(node.outputs, ex.const(0), node.values)


def _write_reduce(writer: CudaWriter, node: Reduce, loop: AbstractContextManager) -> None:
    ((mine, result),) = writer.folds([node.fold], loop)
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


def _write_atomics(writer: CudaWriter, node: ReduceBy) -> None:
    """An earlier step has cleared the bins."""
    is_binned, *terms, bin_code = writer.write(node.is_binned, *node.values)
    with writer.block(writer.if_header(is_binned)):
        for output, kind, term in zip(node.outputs, node.kinds, terms, strict=True):
            writer.line(
                f"atomic_{kind}(&{writer.name(output)}[{bin_code}], {stored_type(output.dtype)}({term}));"
            )


def _write_scan(writer: CudaWriter, node: Scan) -> None:
    """Across lines a thread takes a line, so a warp reads neighbours. Along them a warp does, or a block."""
    (output,), along, (term, before, *_) = node.outputs, node.indices[node.axis], (*node.values, ex.const(0))
    lines, kind = [at for at in node.indices if at is not along], working_type(output)
    offset = ex.flat_offset(node.indices[-len(output.axes) :], output.shape)
    if along is not node.indices[-1]:
        with writer.elements(lines):
            writer.line(f"{kind} running = {writer.write(before)[0]};")
            with writer.loops([along], ["along"]):
                writer.line(
                    "{}[{}] = running += {};".format(writer.name(output), *writer.write(offset, term))
                )
        return
    writer.warp_loops = [before]
    with writer.by_warps(lines) if lines else nullcontext():
        first, end, start = writer.write(*along.args, before)
        with writer.function(f"auto term = [&](int along) -> {kind} {{", {along.loop: "along"}):
            writer.line(f"return {writer.write(term)[0]};")
        with writer.function(f"auto store = [&](int along, {kind} running) {{", {along.loop: "along"}):
            writer.line(f"{writer.name(output)}[{writer.write(offset)[0]}] = running;")
        call = f"warp_scan<{kind}>({first}, {end}, {start}" if lines else f"scan_one_line<{kind}>({end}"
        writer.line(f"{call}, term, store);")


def _write_pack_bits(writer: CudaWriter, node: PackBits) -> None:
    if not writer.is_in_tile:
        with writer.elements(node.indices, header="auto is_true = [&](int n) -> bool {"):
            writer.line(f"return {writer.write(*node.values)[0]};")
        writer.lines[-1] += ";"
        writer.line(f"pack_elements(is_true, {writer.size(node.indices)}, {writer.name(*node.outputs)});")
        return
    y, x = node.indices
    with writer.function("auto is_true = [&](int y, int x) -> bool {", {y.loop: "y", x.loop: "x"}):
        writer.line(f"return {writer.write(*node.values)[0]};")
    box = ", ".join(writer.arguments([*y.args, *x.args, *node.outputs]))
    writer.line(f"pack_tile(is_true, {node.width}, {box});")
