"""`switches`: turn a pipeline's features off and on, and see what is left of its kernel."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import ipywidgets as widgets
from matplotlib.axes import Axes

from gpuvision import workflow
from gpuvision.backends import runners
from gpuvision.graph.plan import Plan
from gpuvision.lab import differences
from gpuvision.lab.chart_parts import ChartPanel, add_heading, expect
from gpuvision.lab.pictures import BLUE, PALE, Picture, new_figure, styled
from gpuvision.measure.costs import count_costs
from gpuvision.measure.registers import LABELS
from gpuvision.run.pipeline import Pipeline
from gpuvision.run.program import Program
from gpuvision.run.saved_plans import PlanSpec, frame_slot

SPECIALIZED = (*workflow.DEFAULT, "specialize")
SPILLS = "spilled bytes"


def switches(
    pipeline: Pipeline,
    shape: tuple[int, int],
    dtype: Any,
    /,
    *,
    choices: Mapping[str, Mapping[str, Any]] | None = None,
    **parameters: Any,
) -> "Switchboard":
    """A box to tick for each parameter that is true or false, and the CUDA kernel specialised for them.

    `choices` gives other parameters a menu of named values, and `parameters` the values to start from.

    Example: `lab.switches(particles.survey, (100, 100), "uint8", measure_shape=True).specialized`
    """
    expect(pipeline, Pipeline, "switches takes a pipeline first, as in lab.switches(pipeline, shape, dtype)")
    for menu in (choices or {}, *(choices.values() if isinstance(choices, Mapping) else ())):
        expect(menu, Mapping, 'choices names each value to try, as in {"size": {"small": 3, "large": 9}}')
    pipeline.arguments.check_names(choices or {})
    slots = (frame_slot(shape, dtype),) * len(pipeline.arguments.frames)
    return Switchboard(
        Program(pipeline, PlanSpec(slots, "cuda", workflow.DEFAULT), parameters), choices or {}
    )


class Switchboard(ChartPanel):
    """Made by `switches`. `controls` go by parameter, and `general` and `specialized` hold the counts."""

    def __init__(self, program: Program, choices: Mapping[str, Mapping[str, Any]]) -> None:
        self._program, self._source = program, ""
        self.controls = _controls(program.parameters, choices)
        self.general, self._general_label = _counts(program.plan)
        self.code = widgets.HTML()
        super().__init__(*self.controls.values())
        self.children = (*self.children[:2], self.chart, self.readout, self.code)

    @property
    def values(self) -> dict[str, Any]:
        """Every parameter as it is now set. Example: `particles.survey.run(frames, **board.values)`"""
        return self._program.parameters | {name: control.value for name, control in self.controls.items()}

    def _update(self) -> str:
        self._say_compiling()
        self.code.value = ""
        spec = replace(self._program.spec, stages=SPECIALIZED)
        plan = Program(self._program.pipeline, spec, self.values).plan
        self.specialized, self._label = _counts(plan)
        before, self._source = self._source, runners.source_of(plan)
        if before == self._source:
            return "Nothing changed: with the other values as they are, that gives the same CUDA source."
        self.code.value = differences.as_html(
            differences.difference(before or self._source, self._source), "cuda"
        )
        return "What that changed in the CUDA source:" if before else "The specialised CUDA source:"

    @styled()
    def still(self) -> Picture:
        figure = new_figure(130)
        on = [_named(name, control) for name, control in self.controls.items() if control.value]
        heading = f"Counted, not timed. Switched on: {', '.join(on) or 'nothing'}"
        add_heading(figure, "\n".join(dict.fromkeys([heading, self._general_label, self._label])).strip())
        # Few kernels spill, and two empty bars would say nothing.
        names = [
            name for name in self.general if name != SPILLS or self.general[name] or self.specialized[name]
        ]
        for axes, name in zip(figure.subplots(1, len(names), sharey=True), names, strict=True):
            _draw(axes, name, self.general[name], self.specialized[name])
        return Picture(figure, "the general kernel beside the specialised one")


def _controls(values: Mapping[str, Any], choices: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    controls = {}
    for name, value in values.items():
        if name in choices:
            if value not in choices[name].values():
                raise ValueError(f"{name} starts as {value!r}, which is not among {dict(choices[name])}.")
            controls[name] = widgets.Dropdown(options=dict(choices[name]), value=value, description=name)
        elif isinstance(value, bool):
            controls[name] = widgets.Checkbox(value, description=name, indent=False)
    if not controls:
        raise ValueError("No parameter is True or False. Name the values to try, with choices=.")
    for control in controls.values():
        control.style.description_width = "initial"
        control.layout = {"width": "auto", "margin": "2px 20px 2px 2px"}
    return controls


def _named(name: str, control: Any) -> str:
    return f"{name} ({control.label})" if isinstance(control, widgets.Dropdown) else name


def _counts(plan: Plan) -> tuple[dict[str, int | None], str]:
    """And what to say of them, if they were recorded."""
    costs = count_costs(plan)
    counts = {
        "lines of CUDA": len(runners.source_of(plan).splitlines()),
        "registers a thread": costs.registers,
        SPILLS: costs.spill_bytes,
        "shared bytes a block": costs.shared_bytes,
    }
    return counts, LABELS[costs.origin]


def _draw(axes: Axes, name: str, general: int | None, specialized: int | None) -> None:
    counts = [general or 0, specialized or 0]
    bars = axes.barh(["general", "specialised"], counts, color=[PALE, BLUE])
    labels = ["needs NVRTC" if count is None else f"{count:,}" for count in (general, specialized)]
    axes.bar_label(bars, labels, padding=4)
    axes.set(xlim=(0, 1.6 * max(*counts, 1)), ylim=(1.6, -0.6), xticks=[])
    axes.set_title(name, weight="normal")
    axes.spines["bottom"].set_visible(False)
    axes.tick_params(left=False)
