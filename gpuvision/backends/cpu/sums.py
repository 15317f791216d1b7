"""Maps whose every pixel is a long sum, min or max over a window. A loop for each pixel would stop SIMD."""

from collections.abc import Sequence

from gpuvision.backends.cpu.dialect import PythonWriter
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import gathered, initial, is_window_fold

TAPS_A_PASS = 16


def are_sums(values: Sequence[Expr], x: Expr) -> bool:
    return all(is_window_fold(value, x) and value.args[1:] == values[0].args[1:] for value in values)


def write_row_of_sums(
    writer: PythonWriter, outputs: Sequence[Buffer], at: Sequence[Expr], folds: Sequence[Expr]
) -> None:
    """Taps go outside and x inside, adding into the output row. Each pixel's terms keep their order."""
    x, offset, window = at[-1], ex.flat_offset(at, outputs[0].shape), list(folds[0].args[1:])
    steps = [tuple(fold.args[0] for fold in folds)]
    if len(window) > 1 and window[-1].high - window[-1].low < TAPS_A_PASS:
        last = window.pop()
        steps = [ex.substitute(steps[0], [last], [ex.const(k)]) for k in range(last.low, last.high + 1)]
    with writer.loops([x], ["x"]):
        writer.store(outputs, offset, [initial(fold.detail, fold.args[0]) for fold in folds])
    with writer.loops([*window, x], [*(writer.new_name("k") for _ in window), "x"]):
        totals = [
            ex.variable(writer.element(output, *writer.codes(offset)).text, output, [x]) for output in outputs
        ]
        for terms in steps:
            totals = [gathered(fold.detail, *pair) for fold, *pair in zip(folds, totals, terms, strict=True)]
        writer.store(outputs, offset, totals)
