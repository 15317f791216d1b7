"""`waves`: a model of how full a GPU is while one frame's kernels run. Nothing in it is measured."""

import math

import ipywidgets as widgets
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from gpuvision.graph.buffers import capacity
from gpuvision.graph.plan import Plan
from gpuvision.lab.chart_parts import ChartPanel, add_heading, add_key, shortened
from gpuvision.lab.pictures import COLOURS, GREY, PALE, Picture, new_figure, styled
from gpuvision.lower.lowering import lower
from gpuvision.measure.registers import LABELS
from gpuvision.measure.waves import GPUS, Wave, wave_model
from gpuvision.run.parameters import whole
from gpuvision.run.pipeline import Pipeline

SIZES = (128, 256, 384, 512, 768, 1024, 2048, 4096)
LEVELS = range(2, 8)
MOST_OUTLINED = 120  # waves; past that the lines between them would hide them
STREAM_COLOURS = (*COLOURS, GREY)
ROW_PIXELS = 16


def waves(pipeline: Pipeline, *, size: int = 512, levels: int = 4, gpu: str = "H100") -> "Waves":
    """How full each wave of blocks is, on one stream and on several, for a square `uint8` image.

    The pipeline has a `levels` parameter. Each setting is compiled once by NVRTC, which needs no GPU.

    Example: `lab.waves(pyramids.denoise, size=1024, gpu="T4").model.gain`
    """
    if not isinstance(pipeline, Pipeline) or "levels" not in pipeline.arguments.defaults:
        raise TypeError("waves takes a pipeline with a `levels` parameter. For others, see gv.wave_model.")
    if gpu not in list(GPUS):
        raise ValueError(f"There is no GPU {gpu!r} in the model. Choose from {', '.join(GPUS)}.")
    return Waves(pipeline, whole("size", size, least=1), whole("levels", levels, least=1), gpu)


class Waves(ChartPanel):
    """Made by `waves`. Its controls are `size`, `levels` and `gpu`, and `model` has the numbers."""

    def __init__(self, pipeline: Pipeline, size: int, levels: int, gpu: str) -> None:
        self.pipeline = pipeline
        self.size = _slider("Image size", {*SIZES, size}, size)
        self.levels = _slider("Levels", {*LEVELS, levels}, levels)
        self.gpu = widgets.Dropdown(options=list(GPUS), value=gpu, description="GPU")
        super().__init__(self.size, self.levels, self.gpu)

    def _update(self) -> str:
        self._say_compiling()
        side = self.size.value
        plan = self.pipeline.plan((side, side), "uint8", target="cuda", levels=self.levels.value)
        self.model, self._names = wave_model(plan, self.gpu.value), _kernel_labels(plan, side)
        self._setting = f"{side}×{side}, {self.levels.value} levels, on the {self.model.gpu.name}"
        kernels, gpu = self.model.kernels, self.model.gpu
        if len(kernels) == 1:
            return "An image this small is fused into one kernel, so only a batch can fill the GPU."
        small = sum(kernel.blocks < kernel.resident * gpu.multiprocessors for kernel in kernels)
        return f"{small} of the {len(kernels)} kernels are too small to fill this GPU even once."

    @styled()
    def still(self) -> Picture:
        model, listed = self.model, ROW_PIXELS * len(self.model.kernels)
        figure = new_figure(350 + listed)
        add_heading(figure, f"A MODEL, not a measurement: {self._setting}\n{LABELS[model.origin]}".strip())
        above, below, kernels = figure.subplots(3, sharex=True, height_ratios=(100, 100, listed))
        self._draw(above, model.one_stream, "One stream", "")
        name = f"{model.streams} streams" if model.streams > 1 else "Nothing can run side by side"
        self._draw(below, model.several_streams, name, f", a gain of {model.gain:.2f}×")
        self._draw_kernels(kernels)
        kernels.set(xlabel="waves, one after another", xlim=(0, max(len(model.one_stream), 4)))
        kernels.locator_params(axis="x", integer=True)
        key = [(Patch(color=_colour(stream)), f"given to stream {stream}") for stream in range(model.streams)]
        add_key(figure, [*key, (Patch(color=PALE), "its place on one stream")])
        return Picture(figure, f"model of waves: {self._setting}")

    def _draw_kernels(self, axes: Axes) -> None:
        for row, kernel in enumerate(self.model.kernels):
            plans = (
                (self.model.one_stream, PALE, 0.8),
                (self.model.several_streams, _colour(kernel.stream), 0.5),
            )
            for packed, colour, height in plans:
                places = [place for place, wave in enumerate(packed) if row in wave]
                axes.barh(row, places[-1] + 1 - places[0], height, places[0], color=colour, edgecolor=colour)
        axes.set_yticks(range(len(self._names)), self._names, size=8)
        axes.set_ylim(len(self._names) - 0.5, -0.5)
        axes.set_title("The waves that each kernel runs in", weight="normal")

    def _draw(self, axes: Axes, packed: list[Wave], name: str, gain: str) -> None:
        """A kernel has its stream's colour in both charts, so that the eye can follow it."""
        percent = np.zeros((self.model.streams, len(packed)))
        for place, wave in enumerate(packed):
            for kernel, share in wave.items():
                percent[self.model.kernels[kernel].stream, place] += 100 * share
        edges, tops = np.arange(len(packed) + 1), percent.cumsum(axis=0)
        for stream, top in enumerate(tops):
            axes.stairs(top, edges, baseline=top - percent[stream], fill=True, color=_colour(stream))
        axes.axvspan(0, len(packed), color="#E8EAED", zorder=0)
        if len(self.model.one_stream) <= MOST_OUTLINED:
            axes.vlines(edges[1:], 0, 100, color="white", linewidth=1.5)
        axes.set(ylim=(0, 100), ylabel="in use (%)")
        count = f"{len(packed):,} wave{'s' * (len(packed) > 1)}"
        axes.set_title(f"{name}: {count}, {tops[-1].mean():.0f}% full{gain}", weight="normal")


def _colour(stream: int) -> str:
    return STREAM_COLOURS[stream % len(STREAM_COLOURS)]


def _kernel_labels(plan: Plan, side: int) -> list[str]:
    """A kernel's level is how often the image's height was halved to give what it writes."""
    labels, launches = [], lower(plan).launches
    for launch in launches:
        shape = plan.kernels[launch.kernel][-1].outputs[0].shape
        is_image = len(shape) == 2 and isinstance(shape[0], int) and len(launches) > 1
        level = f"level {round(math.log2(side / capacity(shape[0])))}: " if is_image else ""
        labels.append(f"{level}{shortened(launch.title, 28)} ({launch.blocks:,} blocks)")
    return labels


def _slider(name: str, options: set[int], value: int) -> widgets.SelectionSlider:
    """It acts only when let go, because each setting is a compile."""
    return widgets.SelectionSlider(
        options=sorted(options), value=value, description=name, continuous_update=False
    )
