"""How many lanes a loop's vectors have on a CPU, and of what type. `lanes.py` says what each reads."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import INT64, narrowest
from gpuvision.graph.expressions import Expr, is_fixed
from gpuvision.lower.lanes import FEWEST_LANES, Stretch, in_lanes, is_scattered, stretches, without_margins
from gpuvision.translator.vectors import REGISTER_BYTES, REGISTERS

UINT32 = np.dtype("uint32")
MOST_LANES = 64
VECTOR_BYTES = 128  # several registers, so that one's work hides the others' waits
MANY_OPERATIONS = 60
MOST_OPERATIONS = 2000  # the edges are written out again, which for more would take too long to compile
FEW_OPERATIONS = 12  # an inner loop of fewer would wait on its own total, so it takes more vectors


def type_for(low: int, high: int) -> np.dtype:
    dtype = narrowest(low, high)
    return UINT32 if dtype == INT64 and low >= 0 and high < 2**32 else dtype


def lane_type(expr: Expr) -> np.dtype:
    is_stored_so = expr.op in ("vector", "gather", "bitcast") or not expr.is_integer
    return expr.dtype if is_stored_so else type_for(expr.low, expr.high)


def lanes_for(x: Expr, values: Sequence[Expr]) -> int:
    """How many elements of this loop a vector should take, or 0 if vectors do not suit it."""
    if not is_fixed(x) or x.high + 1 - x.low < FEWEST_LANES:
        return 0
    # One vector from the middle of the row stands for all, since that is where the time goes.
    middle, lane = without_margins(x, values), ex.index(0, FEWEST_LANES)
    *_, sample = sorted(stretches(x, values, FEWEST_LANES), key=lambda each: _lies_in(each, middle))
    work = [expr for expr in ex.walk(in_lanes(values, x, sample.start, lane)) if lane.loop in expr.loops]
    folds = [expr for expr in ex.walk(values) if expr.op == "fold" and x.loop in expr.loops]
    # Lanes cannot part ways, as they would in a search, or in a loop whose ends depend on the pixel.
    differ = any(x.loop in at.loops or fold.kind.startswith("arg") for fold in folds for at in fold.args[1:])
    if differ or len(work) > MOST_OPERATIONS:
        return 0
    if scattered := [*filter(is_scattered, work)]:
        # Floats are added in order, each waiting for the last. So rows side by side repay fetching by lane.
        is_row_sum = len(scattered) == 1 and scattered[0].op == "vector" and any(f.is_float for f in folds)
        return FEWEST_LANES if is_row_sum and all(fold.kind == "sum" for fold in folds) else 0
    sizes = sorted(lane_type(expr).itemsize for expr in work) or [1]
    # A few wide steps at the end of a long formula do not make all of it slow.
    size = sizes[len(sizes) * 3 // 4] if len(work) > MANY_OPERATIONS else sizes[-1]
    wanted = min(VECTOR_BYTES // size, MOST_LANES) * (4 if folds and len(work) < FEW_OPERATIONS else 1)
    that_fit = max(REGISTERS * REGISTER_BYTES // _most_bytes_held(work), REGISTER_BYTES // size)
    return 2 ** (min(wanted, that_fit, x.high + 1 - x.low).bit_length() - 1)


def _most_bytes_held(work: list[Expr]) -> int:
    """For one lane, at the step where most values are waiting to be used."""
    sizes = {expr: lane_type(expr).itemsize for expr in work if expr.op != "index"}
    changes = dict(sizes)
    for arg, last_user in {arg: expr for expr in sizes for arg in expr.args}.items():
        changes[last_user] -= sizes.get(arg, 0)
    return max(accumulate(changes.values()), default=1)


def _lies_in(stretch: Stretch, middle: Expr) -> bool:
    return middle.low <= stretch.start.low <= stretch.start.high + FEWEST_LANES - 1 <= middle.high
