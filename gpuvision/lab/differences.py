"""Source code as a highlighted difference from an earlier version."""

import difflib
import html
import re
from itertools import groupby
from typing import NamedTuple

from matplotlib.axes import Axes
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from gpuvision.lab.chart_parts import shortened
from gpuvision.lab.pictures import GREY, INK

CONTEXT = 3  # unchanged lines on each side of a change
STILL_COLUMNS = 128
BETWEEN_FUNCTIONS = re.compile(r"(?<=\n\n)(?=\S)")
FUNCTION_NAME = re.compile(r"^(?!//|#|\s).*?\b(?!__)(\w+)\(", re.MULTILINE)
HANGING = "padding:0 6px 0 9ch;text-indent:-8ch"  # what wraps in a narrow window is indented
BACKGROUNDS = {"+": "#D9ECF8", "-": "#FCE9C8", " ": "#FAFAFA", "…": "#EEEEEE"}


class Line(NamedTuple):
    sign: str  # + added, - removed, a space for unchanged, and … for a gap
    text: str


def difference(before: str, after: str, *, whole: bool = False) -> list[Line]:
    """Each function is compared with its namesake, so that a new one is in one piece.

    The kernels come first and deleted functions last, and long unchanged stretches become one line.
    With `whole`, or if nothing changed, it is all of `after` and no more, with the new lines marked.
    """
    old = dict(_functions(before))
    changes = [(name, _compared(old.pop(name, []), new)) for name, new in _functions(after)]
    if whole or before == after:
        return [line for _, lines in changes for line in lines if line.sign != "-"]
    changes.sort(key=lambda change: "_kernel" not in change[0])
    changes += [(name, _compared(gone, [])) for name, gone in old.items()]
    folded: list[Line] = []
    runs = [[*run] for _, run in groupby((x for _, lines in changes for x in lines), lambda x: x.sign == " ")]
    for run in runs:
        head, tail = CONTEXT * (run is not runs[0]), CONTEXT * (run is not runs[-1])
        if run[0].sign == " " and (hidden := len(run) - head - tail) > 1:
            run[head : head + hidden] = [Line("…", f"{hidden} unchanged lines")]
        folded += run
    return folded


def _functions(source: str) -> list[tuple[str, list[str]]]:
    """Each one's name and lines, with the comment above it. What is no function goes by its first line."""
    texts = BETWEEN_FUNCTIONS.split(source)
    return [([*FUNCTION_NAME.findall(text), text.partition("\n")[0]][0], text.splitlines()) for text in texts]


def _compared(old: list[str], new: list[str]) -> list[Line]:
    lines = []
    for kind, first, last, start, stop in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        lines += [Line("-", text) for text in old[first:last] if kind != "equal" and text]
        lines += [Line(" " if kind == "equal" else "+", text) for text in new[start:stop]]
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
