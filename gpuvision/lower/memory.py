"""Where every buffer lives. Two share memory only where the launches' order keeps them apart."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import CACHE_LINE, Buffer, Layout, round_up
from gpuvision.graph.nodes import Node
from gpuvision.lower import schedule
from gpuvision.lower.builder import Builder
from gpuvision.lower.cuda import mask_words
from gpuvision.lower.launches import (
    BLOCK,
    FIRST_RESULT,
    FRAME_NUMBER,
    SLOT,
    Arena,
    Launch,
    Lowered,
    Step,
    nodes_of,
)
from gpuvision.lower.tiles import SHARED_BYTES

ROWS_ON_CHIP = 256  # a table's further rows spill to global memory
LARGEST_MASK_ON_CHIP = 32 * 1024  # 512×512 pixels at one bit each


def elements_on_chip(buffer: Buffer) -> int:
    return min(buffer.size, ROWS_ON_CHIP * buffer.row_size) if buffer.rows else buffer.size


def shared_bytes(buffers: Iterable[Buffer]) -> int:
    return sum(round_up(elements_on_chip(b) * b.dtype.itemsize, 16 if b.axes else 8) for b in buffers)


def that_fit_on_chip(nodes: Sequence[Node], buffers: Iterable[Buffer]) -> list[Buffer]:
    """Small buffers go first: they are touched most for their size. The rest stay in global memory."""
    mask_bytes = 4 * mask_words(nodes)
    room, chosen = SHARED_BYTES - (mask_bytes if mask_bytes <= LARGEST_MASK_ON_CHIP else 0), []
    for buffer in sorted(buffers, key=lambda buffer: shared_bytes([buffer])):
        if (room := room - shared_bytes([buffer])) >= 0:
            chosen.append(buffer)
    return chosen


def with_memory(builder: Builder, launches: Sequence[Launch]) -> Lowered:
    plan, views, arenas = builder.plan, builder.views, _given_by_host(builder)
    touched = {step: _touched(step, builder) for launch in launches for step in launch.steps}
    launches = [replace(each, buffers=_union(touched[step] for step in each.steps)) for each in launches]
    has_place = {buffer for arena in arenas for buffer in arena.layout.offsets}.union(views)
    uses = Counter(buffer for launch in launches for buffer in launch.buffers if buffer not in has_place)

    def shared(launch: Launch) -> tuple[Buffer, ...]:
        """What lowering added joins the plan's own buffers on chip, if there are any."""
        if launch.tile:
            return tuple(buffer for buffer in launch.buffers if buffer in builder.on_chip)
        if plan.target == "cpu" or plan.on_chip.isdisjoint(launch.buffers):
            return ()
        small = {b for b in builder.own if b.nbytes <= LARGEST_MASK_ON_CHIP and uses[b] == 1}
        return tuple(buffer for buffer in launch.buffers if buffer in plan.on_chip or buffer in small)

    launches = [replace(launch, shared=shared(launch)) for launch in launches]
    all_on_chip = {b for launch in launches for b in launch.shared if elements_on_chip(b) == b.size}
    least_room = {
        b: builder.rooms[b.rows.count] * b.row_size * b.dtype.itemsize
        for b in uses
        if b.rows and b.rows.count in builder.rooms and b not in plan.on_chip
    }
    sizes = {buffer: buffer.nbytes for buffer in uses if buffer not in least_room}
    passed_on = {buffer: size for buffer, size in sizes.items() if uses[buffer] > 1}
    private = {b: size for b, size in sizes.items() if uses[b] == 1 and b not in all_on_chip}

    before = schedule.ancestors([launch.needs for launch in launches])
    one_by_one = [set(range(number)) for number in range(len(launches))]  # as a CPU thread meets them
    steps = []
    for number, launch in enumerate(launches):
        is_spread = plan.target == "cuda" and launch.blocks > 1  # then blocks are at different steps at once
        steps += [(number, launch.buffers)] if is_spread else [(number, touched[s]) for s in launch.steps]
    arenas.append(Arena("intermediates", _reusing_layout(passed_on, steps, before), SLOT))
    arenas.append(Arena("tables", _reusing_layout(least_room, steps, before), SLOT))
    if plan.target == "cpu":
        arenas.append(Arena("scratch", _reusing_layout(private, steps, one_by_one)))
    else:
        arenas.append(Arena("scratch", _reusing_layout(private, steps, before), BLOCK))

    places = {buffer: arena for arena in arenas for buffer in arena.layout.offsets}
    launches = [
        replace(
            launch,
            arguments=tuple(a for a in arenas if not a.layout.offsets.keys().isdisjoint(launch.buffers)),
        )
        for launch in launches
    ]
    by_key = {arena.key: arena for arena in arenas}
    return Lowered(
        plan,
        tuple(launches),
        by_key,
        places,
        views,
        tuple(builder.tables),
        builder.first_frame,
        builder.growth,
        builder.rooms,
    )


def _given_by_host(builder: Builder) -> list[Arena]:
    """The arenas that the host fills or reads."""
    plan, graph, tables = builder.plan, builder.plan.graph, builder.tables
    is_resident = plan.launch == "persistent"

    def array(buffer: Buffer, holds: Buffer, index: ex.Expr | None) -> Arena:
        return Arena(builder.names.new(f"all_{buffer.name}"), Layout([buffer]), index, holds)

    arenas = [array(builder.ring_frames.get(frame, frame), frame, SLOT) for frame in graph.frames]
    header = [builder.first_frame] if builder.rings and not is_resident else []
    header += [builder.growth] if builder.rooms else []
    header += [buffer for table in tables for buffer in (table.room, table.used)]
    arenas += [Arena("parameters", graph.parameter_layout), Arena("header", Layout(header))]
    arenas += [Arena("history", Layout(builder.rings)), *builder.call_arenas]

    results = {buffer: buffer for buffer in graph.results.values() if not buffer.rows}
    results |= {table.rows: table.count for table in tables}
    if plan.target == "cpu":
        index = SLOT if is_resident else FIRST_RESULT + SLOT
        arenas += [array(buffer, holds, index) for buffer, holds in results.items()]
    else:
        arenas.append(
            Arena("results", Layout([*results, *builder.rooms, *(table.first_row for table in tables)]), SLOT)
        )
    return arenas + [array(column, column, None) for column in graph.returned_columns]


def _touched(step: Step, builder: Builder) -> tuple[Buffer, ...]:
    buffers = [buffer for node in nodes_of(step) for buffer in node.inputs + node.outputs]
    for whole, start, image, _ in [builder.views[buffer] for buffer in buffers if buffer in builder.views]:
        buffers += [whole, *([image] if image else []), *(load.buffer for load in ex.loads([start]))]
    is_counted = FRAME_NUMBER in ex.walk(value for node in nodes_of(step) for value in node.values)
    if builder.plan.launch != "persistent" and (is_counted or not set(builder.rings).isdisjoint(buffers)):
        buffers.append(builder.first_frame)
    if any(buffer.rows and buffer.rows.count in builder.rooms for buffer in buffers):
        buffers.append(builder.growth)
    return _union([buffers])


def _union(groups: Iterable[Iterable[Buffer]]) -> tuple[Buffer, ...]:
    return tuple(dict.fromkeys(buffer for group in groups for buffer in group))


def _reusing_layout(
    sizes: Mapping[Buffer, int], steps: Sequence[tuple[int, Iterable[Buffer]]], before: Sequence[set[int]]
) -> Layout:
    """Two buffers overlap only if all use of one is over before the other is written.

    `steps` has each step's launch and buffers, and `before` the launches that end before each one starts.
    """
    users: dict[Buffer, list[int]] = {}
    for place, (_, touched) in enumerate(steps):
        for buffer in touched:
            users.setdefault(buffer, []).append(place)

    def is_over(earlier: Buffer, later: Buffer) -> bool:
        written = users[later][0]
        launch = steps[written][0]
        return all(use < written and steps[use][0] in {launch, *before[launch]} for use in users[earlier])

    layout = Layout()
    for buffer in sorted(sizes, key=lambda buffer: -sizes[buffer]):
        in_use = [other for other in layout.offsets if not (is_over(other, buffer) or is_over(buffer, other))]
        offset, alignment = 0, CACHE_LINE if sizes[buffer] >= CACHE_LINE else 8
        for other in sorted(in_use, key=layout.offsets.__getitem__):
            if offset + sizes[buffer] > layout.offsets[other]:
                offset = max(offset, round_up(layout.offsets[other] + sizes[other], alignment))
        layout.offsets[buffer] = offset
        layout.nbytes = max(layout.nbytes, round_up(offset + sizes[buffer], 8))
    return layout
