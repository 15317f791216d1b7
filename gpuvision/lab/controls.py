"""Controls that hold exactly what they are given, where a plain slider would round it and clip it."""

import html
import math
import re
import uuid
from collections.abc import Callable, Collection, Mapping
from numbers import Integral, Real
from typing import Any

import ipywidgets as widgets
import numpy as np
import traitlets

from gpuvision.language.tracing import INTEGER_BOUNDS

THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
LEVEL = re.compile("level|thresh", re.IGNORECASE)  # in the name of a parameter that is a pixel's value
BINS, MOST_COUNTED = 128, 2**14
BEHIND = """<style>.{name} {{ height: 42px; align-items: end }}
.{name} .slider-container {{ padding: 28px 0 10px; background: 0 0 / 100% 28px no-repeat url("\
data:image/svg+xml,<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {bins} 99' \
preserveAspectRatio='none'><path fill='steelblue' opacity='0.5' d='M0 99{bars}V99'/></svg>") }}</style>"""
Ranges = Mapping[str, tuple[float, float]]


class Histogram(widgets.HTML):
    """Paints an image's histogram behind a slider, through a style sheet. It takes no room of its own."""

    def __init__(self, slider: widgets.DOMWidget) -> None:
        super().__init__(layout={"display": "none"})
        self.name, self.counts = f"gpuvision-{uuid.uuid4()}", np.zeros(BINS)
        slider.add_class(self.name)

    def show(self, image: np.ndarray, low: float, high: float) -> None:
        """Heights are logarithmic, or the background would hide all else."""
        pixels = image.ravel()[:: image.size // MOST_COUNTED | 1].astype(float)
        bins = BINS if image.dtype.kind == "f" else int(np.clip(high - low, 1, BINS))  # or some hold no value
        self.counts = np.histogram(pixels, bins, (low, high))[0]
        heights = np.log1p(self.counts) / np.log1p(max(self.counts.max(), 1))
        bars = "".join(f"V{99 * (1 - height):.0f}h1" for height in heights)
        self.value = BEHIND.format(name=self.name, bins=bins, bars=bars)


class Number(widgets.HBox):
    """A box to type in, and with `ends` a slider, which grows to reach what is typed."""

    value = traitlets.Any()
    LABEL_WIDTH = "110px"

    def __init__(self, name: str, value: float, ends: tuple[float, float] | None) -> None:
        super().__init__(
            value=value, layout={"flex": "1 1 auto", "min_width": "0", "align_items": "flex-end"}
        )
        low, high = ends or (0, 1)
        self.is_whole = isinstance(value, Integral)
        self.digits = 0 if self.is_whole else 2 - math.floor(math.log10(high - low or 1))
        self.slider = widgets.IntSlider(self._stop(low), self._stop(low), self._stop(high), readout=False)
        self.slider.layout = {"flex": "1", "display": None if ends else "none"}
        self.box = widgets.Text(continuous_update=False, layout={"width": "100px", "flex": "none"})
        self.note = widgets.Label()
        label = widgets.Label(name, layout={"min_width": self.LABEL_WIDTH, "flex": "none"})
        self.histogram = Histogram(self.slider)
        self.children = label, self.box, self.note, self.slider, self.histogram
        self._show()
        self.observe(self._show, "value")
        self.slider.observe(self._slid, "value")
        self.box.observe(self._typed, "value")

    def _stop(self, value: float) -> int:
        return round(min(max(value * 10**self.digits, -1e15), 1e15))  # what a browser counts exactly

    def _show(self, _: Any = None) -> None:
        self.box.value, self.note.value = f"{self.value:,}", ""
        if math.isfinite(self.value):
            stop = self._stop(self.value)
            with self.slider.hold_trait_notifications():
                self.slider.min, self.slider.max = min(self.slider.min, stop), max(self.slider.max, stop)
                self.slider.value = stop

    def _slid(self, _: Any) -> None:
        stop = self.slider.value
        if not math.isfinite(self.value) or stop != self._stop(self.value):
            self.value = stop if self.is_whole else float(f"{stop}e{-self.digits}")

    def _typed(self, _: Any) -> None:
        text = self.box.value.strip()
        if text == f"{self.value:,}":
            return
        try:
            number = float(text.replace(",", "") if THOUSANDS.fullmatch(text) else text)
        except ValueError:
            self._show()
            self.note.value = "Write a number, such as 2,165 or 0.5."
            return
        self.value = int(number) if self.is_whole and number.is_integer() else number
        self._show()


class FrameNumber(Number):
    """A number that stays within the recording."""

    LABEL_WIDTH = "0"

    def __init__(self, frame: int, count: int) -> None:
        self.max = count - 1
        super().__init__("Frame", int(frame), (0, self.max))

    @traitlets.validate("value")
    def _within(self, proposal: Any) -> int:
        return int(np.clip(np.nan_to_num(proposal.value), 0, self.max))


class Parameters:
    """A control for each parameter. `values` has the last ones that were accepted."""

    def __init__(self, values: Mapping[str, Any], ranges: Ranges, constants: Collection[str]) -> None:
        if unknown := set(ranges) - set(values):
            raise TypeError(f"ranges has {unknown}, but the parameters with a slider are {list(values)}.")
        self.values = dict(values)
        self.controls: dict[str, widgets.Widget] = {}
        self.rows = []
        for name, value in values.items():
            control = _control(name, value, ranges.get(name), name in constants)
            if control is None:
                self.rows.append(widgets.HTML(html.escape(f"{name} stays as it is: it is not one number.")))
            else:
                self.controls[name] = control
                self.rows.append(control)

    def _differing(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """NaN does not differ from NaN."""
        pairs = {name: (values[name], self.values[name]) for name in self.controls}
        return {name: new for name, (new, old) in pairs.items() if not (new == old or str(new) == str(old))}

    def apply(self, use: Callable[[dict[str, Any]], Any]) -> None:
        """Hand over what has been changed. If that is refused, the controls go back."""
        if changes := self._differing({name: control.value for name, control in self.controls.items()}):
            try:
                use(changes)
            except Exception as error:
                self._show(changes)
                raise ValueError(f"{_listed(changes)} was refused, so nothing changed. {error}") from error
            self.values |= changes

    def follow(self, values: Mapping[str, Any]) -> None:
        """Show values that were set from elsewhere."""
        changes = self._differing(values)
        self.values |= changes
        self._show(changes)

    def show_histograms(self, image: np.ndarray) -> None:
        for name, control in self.controls.items():
            if isinstance(control, Number) and LEVEL.search(name):
                ends = np.array([control.slider.min, control.slider.max]) / 10**control.digits
                control.histogram.show(image, *ends)

    def _show(self, names: Collection[str]) -> None:
        for name in names:
            self.controls[name].value = np.asarray(self.values[name]).item()

    def __str__(self) -> str:
        return _listed({name: self.values[name] for name in self.controls})


def _listed(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!s}" for name, value in values.items())


def _control(name: str, value: Any, ends: tuple[float, float] | None, is_constant: bool) -> Any:
    label = f"{name} (recompiles)" if is_constant else name
    if isinstance(value, bool | np.bool_):
        return widgets.Checkbox(bool(value), description=label, indent=False)
    if isinstance(value, str):
        return widgets.Text(value, description=label, continuous_update=False)
    if not isinstance(value, Real):
        return None
    start: Any = int(value) if isinstance(value, Integral) else float(value)
    if is_constant or not math.isfinite(start):  # a slider would compile at every stop on its way
        return Number(label, start, None)
    reach = 3 * abs(start) or 1
    if isinstance(start, int) and abs(start) <= INTEGER_BOUNDS[0]:  # past that, it would need other code
        reach = min(max(reach, 10), INTEGER_BOUNDS[0])
    low, high = ends or (-reach if start < 0 else 0, reach)
    if not low <= start <= high:
        raise ValueError(f"The range {low} to {high} leaves out the starting value {start}. Widen it.")
    return Number(label, start, (low, high))
