"""A plan as a picture: a row for each node, a box around each kernel, and where each node's output lives."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch, Patch, Rectangle

from gpuvision.graph.buffers import Buffer
from gpuvision.graph.names import title
from gpuvision.graph.nodes import Node
from gpuvision.graph.plan import Plan
from gpuvision.lab.chart_parts import expect, shortened
from gpuvision.lab.pictures import GREY, INK, Picture, new_figure, number, styled
from gpuvision.lower.lowering import lower

ROW_PIXELS = 25
LONGEST_NAME = 18
FAR, NEAR, RESULT = (
    "#F6CF7F",
    "#A9D6F2",
    "#9ADBC5",
)  # the palette's orange, sky and green, paled for black text
PLACES = {
    "cuda": {FAR: "global memory", NEAR: "shared memory, on chip", RESULT: "result"},
    "cpu": {FAR: "main memory", NEAR: "strips, in cache", RESULT: "result"},
}


@styled()
def diagram(plan: Plan) -> Picture:
    """Draw a plan's nodes, its kernel boundaries, and where its buffers live.

    Example: `lab.diagram(ladder["fuse"].cuda_plan)`
    """
    expect(plan, Plan, 'diagram takes a plan, such as program.plan or ladder["fuse"].cuda_plan')
    figure = new_figure(ROW_PIXELS * rows_of(plan) + 30, width=480)
    draw_plan(figure.add_subplot(), plan, rows_of(plan))
    return Picture(figure, "diagram of a plan")


def rows_of(plan: Plan) -> int:
    return len(plan.graph.frame_nodes) + 2  # the frame above, and the key below


def draw_plan(axes: Axes, plan: Plan, rows: int) -> None:
    word = "kernel" if plan.target == "cuda" else "function"
    launches = [launch.kernel for launch in lower(plan).launches]
    axes.set_title(f"{len(launches)} {word}{'s' * (len(launches) > 1)}, and what each step writes")
    axes.set(xlim=(0, 1), ylim=(rows - 0.5, -0.5))
    axes.set_axis_off()

    axes.text(0.13, 0, "frame", va="center", weight="bold")
    _draw_chips(axes, 0, {FAR: plan.graph.frames})
    written_in = dict.fromkeys(plan.graph.frames, 0)
    row = 1
    for kernel, nodes in enumerate(plan.kernels):
        several = f" ×{launches.count(kernel)}" if launches.count(kernel) > 1 else ""
        axes.add_patch(Rectangle((0.11, row - 0.42), 0.885, len(nodes) - 0.16, fc="#F6F7F9", ec=INK, lw=0.9))
        for node in nodes:
            axes.text(0.13, row, _name(node, plan), va="center", weight="bold")
            axes.text(0.47, row, type(node).__name__ + several, va="center", color=GREY, size=8)
            _draw_chips(axes, row, _by_place(node.outputs, plan))
            for source in {written_in[buffer] for buffer in node.inputs if buffer in written_in}:
                _draw_arrow(axes, source, row)
            written_in |= dict.fromkeys(node.outputs, row)
            row += 1

    used = _by_place([*written_in], plan)
    key = [
        Patch(color=colour, label=place) for colour, place in PLACES[plan.target].items() if colour in used
    ]
    axes.legend(handles=key, loc="lower center", ncols=3, fontsize=8, borderpad=0, handlelength=1)


def _name(node: Node, plan: Plan) -> str:
    """The user's own name for a node, without what makes it unique in generated code."""
    if node.outputs[0] in plan.graph.results.values():
        return "results"
    return shortened(title(node.name), LONGEST_NAME)


def _by_place(buffers: Sequence[Buffer], plan: Plan) -> dict[str, Sequence[Buffer]]:
    places: dict[str, list[Buffer]] = {}
    for buffer in buffers:
        place = RESULT if buffer in plan.graph.results.values() else NEAR if buffer in plan.on_chip else FAR
        places.setdefault(place, []).append(buffer)
    return dict(places)


def _draw_chips(axes: Axes, row: int, places: dict[str, Sequence[Buffer]]) -> None:
    texts = {colour: _contents(buffers) for colour, buffers in places.items()}
    letters, left = sum(len(text) + 2 for text in texts.values()), 0.665
    for colour, text in texts.items():
        width, size = 0.325 * (len(text) + 2) / letters, min(8, 170 / letters)
        axes.add_patch(Rectangle((left, row - 0.32), width - 0.005, 0.64, color=colour, linewidth=0))
        axes.text(left + width / 2, row + 0.03, text, ha="center", va="center", size=size)
        left += width


def _contents(buffers: Sequence[Buffer]) -> str:
    """A table's size depends on the frame, so its columns are counted in place of its bytes."""
    nbytes = sum(buffer.nbytes for buffer in buffers if not buffer.rows and not buffer.counts_rows)
    columns = sum(1 for buffer in buffers if buffer.rows)
    parts = []
    if nbytes:
        parts.append(f"{number(nbytes / 1e3)} kB" if nbytes >= 1000 else f"{nbytes} B")
    if columns:
        parts.append(f"{columns} column{'s' * (columns > 1)}")
    return " + ".join(parts) or "a count"


def _draw_arrow(axes: Axes, source: int, target: int) -> None:
    bend = 0.75 / (target - source) ** 0.55  # a longer arrow bows further out, but stays in the margin
    arrow = FancyArrowPatch(
        (0.105, source + 0.1),
        (0.105, target - 0.1),
        connectionstyle=f"arc3,rad={bend}",
        arrowstyle="-|>",
        mutation_scale=7,
        color=GREY,
        linewidth=0.8,
        shrinkA=0,
        shrinkB=0,
    )
    axes.add_patch(arrow)
