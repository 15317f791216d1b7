"""One request, drawn: a warp's 32 threads in a row, joined to the sectors or banks that they touch."""

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from gpuvision.backends.cuda.emulator.counts import WarpRequest
from gpuvision.lab.pictures import BLUE, GREY, PALE, RED

WARP, SECTOR_BYTES, BANKS, BANK_BYTES = 32, 32, 32, 4
MEMORY_TOP, ROW = 4.0, 1.0  # in units of one thread's box
UNUSED = "#FCE9C8"


def pixels_of(request: WarpRequest) -> int:
    return 250 if request.is_shared else 170


def draw(axes: Axes, request: WarpRequest) -> None:
    axes.set_axis_off()
    for lane in range(WARP):
        is_active = lane in request.offsets
        _box(axes, lane + 0.06, 0, 0.88, ROW, BLUE if is_active else "white")
        _label(axes, lane + 0.5, ROW / 2, lane, "white" if is_active else PALE)
    _label(axes, -0.2, ROW / 2, "threads", ha="right")
    ends, summary, bottom = _draw_banks(axes, request) if request.is_shared else _draw_sectors(axes, request)
    for lane, x in ends.items():
        axes.plot([lane + 0.5, x], [ROW, MEMORY_TOP], color=BLUE, linewidth=0.7, alpha=0.6)
    who = f"warp {request.warp} of block {request.block}, {request.size}-byte accesses"
    axes.set_title(f"{'Shared' if request.is_shared else 'Global'} memory, {who}: {summary}")
    axes.set(xlim=(-2.2, WARP + 0.1), ylim=(bottom, -0.1))


def _draw_sectors(axes: Axes, request: WarpRequest) -> tuple[dict[int, float], str, float]:
    """Only sectors that are touched are drawn, with a gap where others lie between."""
    touched = sorted({offset // SECTOR_BYTES for offset in request.offsets.values()})
    slots: dict[int, float] = {}
    slot = 0.0
    for sector in touched:
        slot += 0.3 if slots and sector - 1 not in slots else 0
        slots[sector], slot = slot, slot + 1
    width = min(WARP / slot, 8)
    for sector, slot in slots.items():
        _box(axes, slot * width, MEMORY_TOP, width, ROW, UNUSED, edge=GREY)
        _label(axes, (slot + 0.5) * width, MEMORY_TOP + 1.4, sector, size=7 if len(touched) < 17 else 5)
    ends = {}
    for lane, offset in request.offsets.items():
        sector, byte = divmod(offset, SECTOR_BYTES)
        left, used = (slots[sector] + byte / SECTOR_BYTES) * width, request.size / SECTOR_BYTES * width
        _box(axes, left, MEMORY_TOP + 0.08, used, ROW - 0.16, BLUE, edge=BLUE)  # or one byte would vanish
        ends[lane] = left + used / 2
    _label(axes, -0.2, MEMORY_TOP + ROW / 2, "sectors", ha="right")
    _label(axes, 0, MEMORY_TOP + 2.2, "A sector's 32 bytes move whole. Only the blue are used.", ha="left")
    return ends, f"sectors {len(touched)}, ideal {len(touched) - request.waste}", MEMORY_TOP + 2.6


def _draw_banks(axes: Axes, request: WarpRequest) -> tuple[dict[int, float], str, float]:
    """A row for each pass. Wide accesses go by half or quarter warps, and each of those starts a new row."""
    group_size = min(WARP, BANKS * BANK_BYTES // request.size)
    cells, passes = [], 0
    for first in range(0, WARP, group_size):
        words = [at // BANK_BYTES for lane, at in request.offsets.items() if 0 <= lane - first < group_size]
        depths = [0] * BANKS
        for word in dict.fromkeys(words):
            cells.append((word % BANKS, passes + depths[word % BANKS], depths[word % BANKS] > 0))
            depths[word % BANKS] += 1
        passes += max(depths)
    top, height = MEMORY_TOP + ROW, min(ROW, 4.5 / passes)
    for bank in range(BANKS):
        _box(axes, bank, MEMORY_TOP, 1, ROW, "white")
        _label(axes, bank + 0.5, MEMORY_TOP + ROW / 2, bank)
    for bank, row, is_conflict in cells:
        span = max(request.size // BANK_BYTES, 1)
        _box(axes, bank, top + row * height, span, height, RED if is_conflict else BLUE, edge="white")
    _label(axes, -0.2, MEMORY_TOP + ROW / 2, "banks", ha="right")
    _label(axes, -0.2, top + ROW / 2, "passes", ha="right")
    _label(axes, 0, top + 5, "A bank serves one word a pass. Red words wait for a later pass.", ha="left")
    ends = {lane: offset // BANK_BYTES % BANKS + 0.5 for lane, offset in request.offsets.items()}
    return ends, f"passes {passes}, conflicts {request.waste}", top + 5.4


def _box(axes: Axes, x: float, y: float, width: float, height: float, colour: str, edge: str = PALE) -> None:
    axes.add_patch(Rectangle((x, y), width, height, facecolor=colour, edgecolor=edge, linewidth=0.6))


def _label(
    axes: Axes, x: float, y: float, text: object, colour: str = GREY, ha: str = "center", size: int = 8
) -> None:
    axes.text(x, y, str(text), color=colour, ha=ha, va="center", size=size)
