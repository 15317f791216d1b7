"""Source code as a highlighted difference from an earlier version."""

import difflib
import html
from typing import NamedTuple

from matplotlib.axes import Axes
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from gpuvision.lab.chart_parts import shortened
from gpuvision.lab.pictures import GREY, INK

CONTEXT = 3  # unchanged lines on each side of a change
STILL_COLUMNS = 128
HANGING = "padding:0 6px 0 9ch;text-indent:-8ch"  # what wraps in a narrow window is indented
BACKGROUNDS = {"+": "#D9ECF8", "-": "#FCE9C8", " ": "#FAFAFA", "…": "#EEEEEE"}


class Line(NamedTuple):
    sign: str  # + added, - removed, a space for unchanged, and … for a gap
    text: str


def difference(before: str, after: str, *, whole: bool = False) -> list[Line]:
    """Unless `whole`, long unchanged stretches become one line. Equal texts are given whole."""
    old, new = before.splitlines(), after.splitlines()
    lines: list[Line] = []
    for kind, old_start, old_stop, start, stop in difflib.SequenceMatcher(
        None, old, new, False
    ).get_opcodes():
        if kind == "equal":
            same = [Line(" ", text) for text in new[start:stop]]
            head = CONTEXT if lines else 0
            tail = CONTEXT if stop < len(new) or old_stop < len(old) else 0
            hidden = len(same) - head - tail
            if hidden > 1 and not whole and old != new:
                same[head : head + hidden] = [Line("…", f"{hidden} unchanged lines")]
            lines += same
        else:
            lines += [Line("-", text) for text in old[old_start:old_stop]]
            lines += [Line("+", text) for text in new[start:stop]]
    return lines


def as_html(lines: list[Line], language: str) -> str:
    code = "\n".join(line.text for line in lines)
    lexer = get_lexer_by_name(language, stripnl=False)
    coloured = highlight(code + "\n", lexer, HtmlFormatter(nowrap=True, noclasses=True)).splitlines()
    rows = []
    for line, markup in zip(lines, coloured, strict=True):
        if line.sign == "…":
            markup = f'<i style="color:{GREY}">{html.escape(line.text)}</i>'
        rows.append(f'<div style="background:{BACKGROUNDS[line.sign]};{HANGING}">{line.sign} {markup}</div>')
    box = "max-height:280px;overflow-y:auto;border:1px solid #DDD"
    font = f"font:12px/17px monospace;white-space:pre-wrap;overflow-wrap:anywhere;color:{INK}"
    return f'<div style="{box};{font}">{"".join(rows)}</div>'


def draw(axes: Axes, lines: list[Line]) -> None:
    axes.set(xlim=(0, 1), ylim=(len(lines), 0))
    axes.set_axis_off()
    for row, line in enumerate(lines):
        text = shortened(line.text, STILL_COLUMNS)
        axes.axhspan(row, row + 1, color=BACKGROUNDS[line.sign], linewidth=0)
        colour = GREY if line.sign == "…" else INK
        axes.text(
            0.005, row + 0.55, f"{line.sign} {text}", family="monospace", size=7.5, va="center", c=colour
        )
