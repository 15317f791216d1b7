"""Controls that hold exactly what they are given, where a plain slider would round it and clip it."""

import html
import math
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import numpy as np
import traitlets

from gpuvision.lab.canvas import Answering
from gpuvision.lab.shading import histogram
from gpuvision.language.tracing import INTEGER_BOUNDS

THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
LEVEL = re.compile("level|thresh", re.IGNORECASE)  # in the name of a parameter that is a pixel's value
KEEP = """<button onclick="getSelection().selectAllChildren(this.nextElementSibling);
document.execCommand('copy')">Copy</button> <code>{line}</code> into the call, to keep these values."""
Ranges = Mapping[str, tuple[float, float]]


class Control(Answering):
    """A box to tick, or to type in. `value` is what Python has taken."""

    _esm = Path(__file__).with_suffix(".js")
    value = traitlets.Any()
    name, kind, text, note, histogram = (traitlets.Unicode().tag(sync=True) for _ in range(5))
    stop, ends = traitlets.Int().tag(sync=True), traitlets.List([0, 1]).tag(sync=True)  # of a slider
    before_drag: Any = None  # the value, while a slider is held

    def __init__(self, name: str, value: Any, kind: str) -> None:
        super().__init__(name=name, kind=kind)
        self.value = value

    @traitlets.observe("value")
    def _show(self, _: Any = None) -> None:
        self.text = str(self.value)

    def take(self, typed: Any) -> None:
        self.value = typed


class Number(Control):
    """With `ends` it has a slider, which is longer for as long as the value is beyond them."""

    def __init__(self, name: str, value: float, ends: tuple[float, float] | None) -> None:
        low, high = self._given_ends = ends or (0, 1)
        self.is_whole = isinstance(value, Integral)
        self.digits = 0 if self.is_whole else 2 - math.floor(math.log10(high - low or 1))
        super().__init__(name, value, "slider" if ends else "text")

    def _stop(self, value: float) -> int:
        return round(min(max(value * 10**self.digits, -1e15), 1e15))  # what a browser counts exactly

    @traitlets.observe("value")
    def _show(self, _: Any = None) -> None:
        with self.hold_sync():
            self.text, self.note = f"{self.value:,}", ""
            if math.isfinite(self.value):
                self.stop = self._stop(self.value)
            if self.before_drag is None:
                low, high = map(self._stop, self._given_ends)
                self.ends = [min(low, self.stop), max(high, self.stop)]

    def take(self, typed: str = "", stop: int | None = None, is_step: bool = False) -> None:
        """What was typed, or where the slider is. It is a step of a drag until the slider is let go."""
        if self.before_drag is None or not is_step:
            self.before_drag = self.value if is_step else None
        if stop is not None:
            self.value = stop if self.is_whole else float(f"{stop}e{-self.digits}")
            return self._show()
        with suppress(ValueError):
            number = float(typed.replace(",", "") if THOUSANDS.fullmatch(typed.strip()) else typed)
            self.value = int(number) if self.is_whole and number.is_integer() else number
            return self._show()
        self.note = "Write a number, such as 2,165 or 0.5."


class FrameNumber(Number):
    """A number that stays within the recording. The Play button moves its `stop`."""

    def __init__(self, frame: int, count: int) -> None:
        self.max = count - 1
        super().__init__("Frame", int(frame), (0, self.max))
        self.layout = {"flex": "1"}
        widgets.dlink((self, "stop"), (self, "value"))

    @traitlets.validate("value")
    def _within(self, proposal: Any) -> int:
        return int(np.clip(np.nan_to_num(proposal.value), 0, self.max))


class Parameters:
    """A control for each parameter, all in `box`. `values` has the last ones that were accepted."""

    def __init__(self, values: Mapping[str, Any], ranges: Ranges, constants: Collection[str]) -> None:
        if unknown := set(ranges) - set(values):
            raise TypeError(f"ranges has {unknown}, but the parameters with a slider are {list(values)}.")
        self.values, self._first = dict(values), dict(values)
        made = {name: _control(name, values[name], ranges.get(name), name in constants) for name in values}
        self.controls = {name: control for name, control in made.items() if control}
        fixed = [
            f"{html.escape(name)} stays as it is: it is not one number." for name in made if not made[name]
        ]
        self.box = widgets.HBox([*self.controls.values(), *map(widgets.HTML, fixed)])
        self.box.add_class("gpuvision-parameters")
        self.keep = widgets.HTML()
        for control in self.controls.values():
            control.observe(self._offer_line, "heard")  # letting go of a slider may change no value

    @property
    def chosen(self) -> dict[str, Any]:
        """`values`, less any step of a drag. A cell may read them while a slider is held."""
        held = {name: control.before_drag for name, control in self.controls.items()}
        return self.values | {name: value for name, value in held.items() if value is not None}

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
                raise ValueError(f"{listed(changes)} was refused, so nothing changed. {error}") from error
            self.values |= changes
            self._offer_line()

    def _offer_line(self, _: Any = None) -> None:
        chosen = self.chosen
        line = listed({n: chosen[n] for n in self.controls if str(chosen[n]) != str(self._first[n])})
        self.keep.value = line and KEEP.format(line=html.escape(line))

    def follow(self, values: Mapping[str, Any]) -> None:
        """Show values that were set from elsewhere."""
        changes = self._differing(values)
        self.values |= changes
        self._show(changes)

    def show_histograms(self, image: np.ndarray) -> None:
        for name, control in self.controls.items():
            if isinstance(control, Number) and LEVEL.search(name):
                control.histogram = histogram(image, *np.divide(control.ends, 10**control.digits))

    def _show(self, names: Collection[str]) -> None:
        for name in names:
            self.controls[name].value = np.asarray(self.values[name]).item()


def listed(values: Mapping[str, Any]) -> str:
    """Those that are one number or word, as the keywords of a call."""

    def written(value: Any) -> str:
        is_named = isinstance(value, Real) and not math.isfinite(value)
        return f'float("{value}")' if is_named else repr(value) if isinstance(value, str) else str(value)

    return ", ".join(f"{n}={written(v)}" for n, v in values.items() if isinstance(v, Real | str | np.bool_))


def _control(name: str, value: Any, ends: tuple[float, float] | None, is_constant: bool) -> Any:
    label = f"{name} (recompiles)" if is_constant else name
    if isinstance(value, bool | np.bool_):
        return Control(label, bool(value), "checkbox")
    if isinstance(value, str):
        return Control(label, value, "text")
    if not isinstance(value, Real):
        return None
    start: Any = int(value) if isinstance(value, Integral) else float(value)
    if is_constant or not math.isfinite(start):  # a slider would compile at every stop on its way
        return Number(label, start, None)
    reach = 3 * abs(start) or 1
    if isinstance(start, int) and abs(start) <= INTEGER_BOUNDS[0]:  # past that, it would need other code
        reach = min(max(reach, 10), INTEGER_BOUNDS[0])
    low, high = ends or (-reach if start < 0 else 0, reach)
    if not low < high:
        raise ValueError(f"A range is (low, high), but {name}'s is {ends}.")
    return Number(label, start, (low, high))
