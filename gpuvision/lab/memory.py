"""`memory`: a meter's counts beside the source, and one warp drawn over the memory that it touches."""

import html
import textwrap

import ipywidgets as widgets

from gpuvision.backends.cuda.emulator.counts import KernelCounts
from gpuvision.lab import warps
from gpuvision.lab.panel import Panel, picture_box
from gpuvision.lab.pictures import GREY, Picture, new_figure, styled
from gpuvision.measure.meter import COLUMNS, LABEL, Meter, advice, cells

WHOLE_UP_TO, CONTEXT = 60, 2  # lines; of a longer source, only those around the counted ones are shown
SHOWN_LINES, LINE_PIXELS, STILL_COLUMNS = 16, 14, 150
SPACE = "\N{NO-BREAK SPACE}\N{ZERO WIDTH SPACE}"  # a list keeps each of these, and can wrap there
STYLE = """<style>.gpuvision-source select, .gpuvision-margin {font: 11px/15px monospace !important}
.gpuvision-source select {padding: 0; height: 100% !important}
.gpuvision-source option {padding: 1px 4px; white-space: pre-wrap; overflow-wrap: anywhere}
.gpuvision-margin {white-space: pre; padding-left: 7px; font-weight: bold !important}</style>"""


def memory(meter: Meter, kernel: str | None = None, line: int | None = None) -> "MemoryView":
    """Show the source with its counts, and draw a line's worst request. It opens on the worst line.

    Example: `lab.memory(meter)`, after `with gv.meter() as meter: lab.run_cuda(...)`
    """
    if not isinstance(meter, Meter):
        raise TypeError("memory takes a meter. Run the kernels inside `with gv.meter() as meter:`.")
    return MemoryView(meter, kernel, line)


class MemoryView(Panel):
    """Made by `memory`. Its controls are `kernel`, an index, and `line`, a line's number."""

    def __init__(self, meter: Meter, kernel: str | None, line: int | None) -> None:
        super().__init__()
        self.layout.max_width = None  # the margin leaves the source little room
        self.kernels = meter.combined()
        names = [one.name for one in self.kernels]
        if kernel is not None and kernel not in names:
            raise ValueError(f"The meter has no kernel {kernel!r}. It has {', '.join(names)}.")
        worst = max(range(len(names)), key=lambda index: _worst_line(self.kernels[index]))
        self.kernel = widgets.Dropdown(
            options=[(f"{index + 1}. {name}", index) for index, name in enumerate(names)],
            value=worst if kernel is None else names.index(kernel),
            description="Kernel",
            style={"description_width": "45px"},
        )
        self.line = widgets.Select(layout={"width": "99%"}).add_class("gpuvision-source")
        self.margin, self.advice, self.picture = widgets.HTML(), widgets.HTML(), picture_box()
        top = widgets.HBox([self.kernel, widgets.HTML(f"&emsp;{LABEL} Click a line.{STYLE}")])
        self.children = (top, self.error, self.margin, self.line, self.advice, self.picture)
        self.on_change(self._list_source, self.kernel)
        self.on_change(self._show_line, self.line)
        self._list_source()
        if line is not None:
            if line not in self.counted.lines:
                raise ValueError(f"Line {line} has no counts. These have: {list(self.counted.lines)}.")
            self.line.value = line

    @property
    def counted(self) -> KernelCounts:
        return self.kernels[self.kernel.value]

    def _list_source(self) -> None:
        heading, rows = _listing(self.counted)
        at = len(heading) + 4  # the column where a line that is too long for the window goes on
        indent = f"padding-left: calc({at}ch + 4px); text-indent: -{at}ch"
        style = f"<style>div:has(> * > .gpuvision-at-{at}) + * option {{{indent}}}</style>"
        self.margin.value = f'<div class="gpuvision-margin gpuvision-at-{at}">{heading}</div>{style}'
        self.line.options = [(row.replace(" ", SPACE), n) for n, row in rows.items()]
        self.line.layout.height = f"{17 * min(len(rows) + 4, SHOWN_LINES + 4)}px"  # some lines wrap
        self.line.value = _worst_line(self.counted)[-1]
        self._show_line()

    def _caption(self) -> str:
        line = self.counted.lines.get(self.line.value)
        if line is None or not line.lanes:
            return f"Line {self.line.value} makes no plain load or store of global or shared memory."
        if not line.waste and line.active_lanes < warps.WARP:
            return f"Line {line.number}. Lanes are idle: on average {line.active_lanes:.1f} of 32 take part."
        return f"Line {line.number}. {advice(line)}"

    def _show_line(self) -> None:
        self.advice.value = (
            f'<div style="line-height:1.4;min-height:38px">{html.escape(self._caption())}</div>'
        )
        self.picture.value = self._draw([]).png

    @styled()
    def _draw(self, text: list[str]) -> Picture:
        """The chosen line's requests, under these lines of text."""
        line = self.counted.lines.get(self.line.value)
        requests = [r for shared in (False, True) if line and (r := line.worst_request(shared=shared))]
        heights = [len(text) * LINE_PIXELS + 1, *map(warps.pixels_of, requests)]
        figure = new_figure(sum(heights) + 8)
        above, *panels = figure.subplots(len(heights), height_ratios=heights, squeeze=False)[:, 0]
        above.set(ylim=(len(text) + 0.01, 0))
        above.set_axis_off()
        for row, words in enumerate(text):
            style = {"weight": "bold"} if words.startswith(">") else {"color": GREY}
            above.text(0, row + 0.5, words, style, family="monospace", size=7, va="center", clip_on=True)
        for axes, request in zip(panels, requests, strict=True):
            warps.draw(axes, request)
        return Picture(figure, f"memory, at line {self.line.value} of {self.counted.name}")

    def still(self) -> Picture:
        heading, rows = _listing(self.counted)
        first = max(min(list(rows).index(self.line.value) - SHOWN_LINES // 2, len(rows) - SHOWN_LINES), 0)
        shown = list(rows)[first : first + SHOWN_LINES]
        source = [f"{'>' if n == self.line.value else ' '} {rows[n]}"[:STILL_COLUMNS] for n in shown]
        caption = textwrap.wrap(self._caption(), STILL_COLUMNS - 10)
        return self._draw([f"{self.counted.name}. {LABEL}", f"  {heading}", *source, "", *caption])


def _worst_line(kernel: KernelCounts) -> tuple[int, int, int]:
    """Its waste, accesses and number. Where nothing is wasted, that is the busiest line."""
    return max(((line.waste, line.accesses, n) for n, line in kernel.lines.items()), default=(0, 0, 1))


def _listing(kernel: KernelCounts) -> tuple[str, dict[int, str]]:
    """A heading, and each line of source behind its counts. Columns of nothing but zeros are left out."""
    source = kernel.source.expandtabs(4).split("\n")
    near = {1} | {number + step for number in kernel.lines for step in range(-CONTEXT, CONTEXT + 1)}
    numbers = [n for n in range(1, len(source) + 1) if n in near or len(source) <= WHOLE_UP_TO]
    used = [column for column, name in enumerate(COLUMNS) if getattr(kernel, name)]
    margins = {0: list(COLUMNS.values())} | {number: cells(line) for number, line in kernel.lines.items()}
    widths = [max(map(len, column)) for column in zip(*margins.values(), strict=True)]

    def margin(number: int) -> str:
        shown = ["" if cell in ("0", "0.0") else cell for cell in margins.get(number, [""] * len(COLUMNS))]
        return " ".join(shown[column].rjust(widths[column]) for column in used)

    return f"{margin(0)}  line", {n: f"{margin(n)} {n:5}│ {source[n - 1]}" for n in numbers}
