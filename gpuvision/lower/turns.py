"""Where the blocks of a resident kernel wait for each other, so that history does not hold it to one block.

Each block has a frame of its own. They go through a turn in the order of their frames, and otherwise at once.

    frame 7   image ----- write history | turn | read history ----- results
    frame 8      image ----- write history | turn | read history ----- results

Past a turn, every earlier frame has written what came before it. A step that reads its own history stands
inside the turn, so only there is one block at work.
"""

from collections.abc import Iterable, Iterator
from itertools import count

from gpuvision.graph.buffers import Buffer
from gpuvision.graph.nodes import Node
from gpuvision.lower.builder import Builder
from gpuvision.lower.launches import Step, Turn

MOST_BLOCKS = 16  # more would only crowd the bus with polling
# A block starts a frame once its last is done, which may be a whole round after another block's last turn.
MOST_AHEAD = 2 * MOST_BLOCKS


def with_turns(builder: Builder, steps: Iterable[Step]) -> Iterator[Step]:
    def histories(buffers: Iterable[Buffer]) -> set[Buffer]:
        return {builder.views[b].whole if b in builder.views else b for b in buffers} & set(builder.rings)

    numbers, not_yet_shared = count(), set[Buffer]()
    for step in steps:
        assert isinstance(step, Node)
        read, written = histories(step.inputs), histories(step.outputs)
        is_feedback = step.is_feedback or bool(read & written)
        if is_feedback or read & not_yet_shared:
            number = next(numbers)
            start, end = Turn((), (), (), number, is_start=True), Turn((), (), (), number, is_start=False)
            yield from (start, step, end) if is_feedback else (start, end, step)
            not_yet_shared = set() if is_feedback else written
        else:
            yield step
            not_yet_shared |= written
