"""Room for the rows of a `gv.call` whose shape starts with None.

Any other table has a worst case, which follows from the frame's size, and compiled code sets memory aside for
that. A user's function has none. So its table gets as many rows as the steps after it leave room for.
"""

from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar

from gpuvision.errors import PipelineError
from gpuvision.graph.nodes import Graph

*MORE_ROWS, FEWEST_ROWS = 2**20, 2**18, 2**16, 2**14, 2**12
ROOM_BYTES = 2**26  # for one frame. A CPU touches only the part that rows fill

rows: ContextVar[int] = ContextVar("rows", default=FEWEST_ROWS)


def traced_with_room(trace: Callable[[], Graph]) -> Graph:
    least = trace()
    for count in MORE_ROWS if least.has_rows_from_calls else ():
        token = rows.set(count)
        try:
            with suppress(PipelineError):  # a later step would be too large
                if _scratch_bytes(graph := trace()) - _scratch_bytes(least) <= ROOM_BYTES:
                    return graph
        finally:
            rows.reset(token)
    return least


def _scratch_bytes(graph: Graph) -> int:
    """A returned table is left out, since its memory grows as rows come."""
    return sum(buffer.nbytes for buffer in set(graph.buffers).difference(graph.returned_columns))
