"""The look that all charts share, and the PNG that each becomes."""

import io
import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from PIL import Image

# Okabe and Ito's colours, which stay distinct under every common kind of colour blindness.
BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW = COLOURS = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#D55E00",
    "#F0E442",
)
INK, GREY, PALE = "#222222", "#666666", "#C9CED4"

WIDTH = 880  # pixels on screen: what a notebook has on a laptop
SHARPNESS = 2  # pixels in the file for each on screen

STYLE: Any = {
    "font.size": 9,
    "text.color": INK,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#E8EAED",
    "axes.axisbelow": True,
    "legend.frameon": False,
    "figure.facecolor": "white",
    "axes.facecolor": "white",
}


def styled() -> Any:
    """A decorator for a function that draws. The user's own matplotlib settings are left as they were."""
    return matplotlib.rc_context(STYLE)


def new_figure(height: float, width: float = WIDTH, *, fits_labels: bool = True) -> Figure:
    """Sizes are in pixels on screen. A figure made without pyplot is freed like any other object."""
    return Figure((width / 100, height / 100), dpi=100, layout="constrained" if fits_labels else None)


class Picture:
    """A finished chart, which shows itself in a notebook. `figure` is its matplotlib figure.

    Example: `lab.diagram(program.plan).save("plan.png")`
    """

    def __init__(self, figure: Figure, caption: str) -> None:
        self.figure, self.caption = figure, caption
        self.width = round(figure.get_figwidth() * 100)
        for text in figure.findobj(Text):
            text.set_parse_math(False)  # a user's name may hold a $
        drawn = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure.savefig(drawn, dpi=100 * SHARPNESS, format="png", pil_kwargs={"compress_level": 1})
        self.png = drawn.getvalue()

    def small_png(self) -> bytes:
        """With 256 colours it takes a quarter of the room in a notebook."""
        small = io.BytesIO()
        image = Image.open(io.BytesIO(self.png)).convert("RGB")
        image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(small, "png")
        return small.getvalue()

    def save(self, path: str | PathLike[str]) -> None:
        """Write a PNG file."""
        Path(path).write_bytes(self.small_png())

    def __repr__(self) -> str:
        return f"<{self.caption}>"

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        return {"image/png": self.small_png(), "text/plain": repr(self)}, {"image/png": {"width": self.width}}


def number(value: float) -> str:
    """Three significant figures, with no exponent for large numbers: 0.25, 12.3, 20,000."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def duration(microseconds: float) -> str:
    return f"{number(microseconds)} µs" if microseconds < 1000 else f"{number(microseconds / 1e3)} ms"


def plain_ticks(*axes: Axis) -> None:
    """1,000 in place of 10³."""
    for axis in axes:
        low, high = sorted(axis.get_view_interval())
        if axis.get_scale() == "log" and high < 200 * low:  # powers of ten alone would be too few
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        axis.set_minor_formatter(NullFormatter())
