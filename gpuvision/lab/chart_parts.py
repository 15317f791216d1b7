"""What the charts share: words that wrap to fit, checks of their arguments, and controls over a chart."""

import html
import math
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import ipywidgets as widgets
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpuvision.lab.panel import Panel, picture_box

LETTER, LINE, SWATCH = 7.5, 17, 60  # pixels on screen


def wrapped(text: Any, pixels: float, letter: float = LETTER) -> str:
    return "\n".join(textwrap.fill(line, max(int(pixels / letter), 1)) for line in str(text).splitlines())


def shortened(text: str, letters: int) -> str:
    return text if len(text) <= letters else text[: letters - 1] + "…"


def _grow(figure: Figure, lines: float) -> None:
    """Words get room of their own, so that long ones do not squeeze the plots."""
    figure.set_figheight(figure.get_figheight() + LINE * lines / 100)


def add_heading(figure: Figure, text: str) -> None:
    text = wrapped(text, 100 * figure.get_figwidth(), LETTER + 1)
    figure.suptitle(text, x=0.005, ha="left", size=9.5, weight="bold")
    _grow(figure, len(text.splitlines()))


def add_key(figure: Figure, entries: Sequence[tuple[Any, Any]]) -> None:
    """Below the plots, in as many columns as fit. Each entry is an artist and its label."""
    width = 100 * figure.get_figwidth()
    labels = [textwrap.indent(wrapped(label, width - SWATCH), " ") for _, label in entries]  # or a _ hides it
    longest = max(len(line) for label in labels for line in label.splitlines())
    columns = max(min(len(labels), int(width / (LETTER * longest + SWATCH))), 1)
    if sum(LETTER * len(label) + SWATCH for label in labels) < width:
        columns = len(labels)
    figure.legend([artist for artist, _ in entries], labels, loc="outside lower center", ncols=columns)
    _grow(figure, 1.1 * math.ceil(sum(len(label.splitlines()) for label in labels) / columns))


def expect(given: Any, kind: Any, sentence: str) -> None:
    if not isinstance(given, kind):
        raise TypeError(f"{sentence}. It was given {'None' if given is None else type(given).__name__}.")


def by_name(given: Any, example: str) -> dict[str, Any]:
    expect(given, Mapping, f"Put each in a dict, under its name, as in {example}")
    if not given:
        raise ValueError(f"There has to be at least one, as in {example}.")
    return {str(name): each for name, each in given.items()}


def numbers(name: str, given: Any) -> np.ndarray:
    with suppress(ValueError):  # rows of different lengths
        if (array := np.asarray(given)).dtype.kind in "biuf":
            return array
    raise TypeError(f"{name} has to be numbers in an array. It was given {type(given).__name__}.")


def axes_at(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """In pixels from the top left."""
    across, down = figure.get_size_inches() * 100
    return figure.add_axes((left / across, 1 - (top + height) / down, width / across, height / down))


def row_of(*controls: widgets.Widget) -> widgets.HBox:
    """In a narrow window they go on to a second line, and do not scroll sideways."""
    return widgets.HBox(controls, layout={"flex_flow": "row wrap"})


class ChartPanel(Panel):
    """Controls, a sentence and a chart. The last two are made again whenever a control changes."""

    def __init__(self, *controls: widgets.Widget) -> None:
        super().__init__()
        self.readout, self.chart = widgets.HTML(), picture_box()
        self.children: tuple[widgets.Widget, ...] = (row_of(*controls), self.error, self.readout, self.chart)
        self.on_change(self._show, *controls)
        self._show()

    def _update(self) -> str:
        """Work out what the controls now ask for, and return the sentence."""
        return ""

    def _show(self) -> None:
        try:
            sentence = self._update()
        except BaseException:
            self.readout.value, self.chart.layout.visibility = "", "hidden"
            raise
        self.readout.value = html.escape(sentence).replace("\n", "<br>")
        self.chart.value, self.chart.layout.visibility = self.still().png, None

    def _say_compiling(self) -> None:
        """The old chart is not that of the controls, so it goes meanwhile."""
        self.readout.value, self.chart.layout.visibility = "Compiling, to count registers…", "hidden"
