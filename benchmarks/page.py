"""Printing results as the tables of docs/performance.md, and putting them there."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
_printed = []  # (columns, cells)


def row(columns, *cells):
    """Print a table's row, under a new heading if the row before had other columns."""
    line = _line(cells)
    is_same_table = _printed and _printed[-1][0] == columns
    print(line if is_same_table else f"\n{_heading(columns)}\n{line}", flush=True)
    _printed.append((columns, cells))


def take():
    """The rows since the last call, in one table for each set of columns.

    The page is a manual, so targets and misses are left out. They are in what was printed.
    """
    tables = {}
    for columns, cells in _printed:
        names = [re.sub(r" \(target [^)]*\)", "", name) for name in columns]
        kept = [place for place, name in enumerate(names) if "target" not in name.lower()]
        line = _line(str(cells[place]).replace("**", "") for place in kept)
        tables.setdefault(columns, [_heading([names[place] for place in kept])]).append(line)
    _printed.clear()
    return "\n\n".join("\n".join(lines) for lines in tables.values())


def write(name, tables, path=PAGE):
    """Replace what stands between `<!-- name -->` and `<!-- end -->`. With no tables, that stays."""
    between = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    text, count = between.subn(lambda _: f"\n{tables}\n\n", path.read_text("utf-8"))
    if count != 1:
        raise ValueError(f"{path} needs one place marked <!-- {name} --> and <!-- end -->, and has {count}.")
    if tables:
        path.write_text(text, "utf-8")


def number(value):
    """To three figures, or whole."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}" if abs(value) >= 0.001 else "0"


def duration(seconds):
    factor, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{number(seconds * factor)} {unit}"


def ratio(value, least=None):
    return bold_if(f"{value:.{2 if value < 3 else 1 if value < 10 else 0}f}×", least and value < least)


def bold_if(text, is_missed):
    return f"**{text}**" if is_missed else text


def _line(cells):
    return "| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |"


def _heading(columns):
    return f"{_line(columns)}\n|{'---|' * len(columns)}"
