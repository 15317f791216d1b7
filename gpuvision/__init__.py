"""Write a per-frame vision pipeline once, and take it through a GPU optimization workflow stage by stage."""

import importlib

from gpuvision.backends.common.results import Ragged, Result
from gpuvision.errors import BackendUnavailable, CallError, KernelFault, PipelineError
from gpuvision.graph.plan import Plan
from gpuvision.io import Recording, RecordingError, open
from gpuvision.ladder import Ladder, optimize, specialization
from gpuvision.language.loops import Between
from gpuvision.language.ops.basics import (
    abs,
    argmax,
    argmin,
    clip,
    constant,
    crop,
    float32,
    float64,
    floor,
    histogram,
    int16,
    int32,
    int64,
    isnan,
    map,
    max,
    maximum,
    min,
    minimum,
    round,
    select,
    sqrt,
    stack,
    sum,
    uint8,
    uint16,
)
from gpuvision.language.ops.calls import call
from gpuvision.language.ops.edges import canny
from gpuvision.language.ops.elementary import atan2, cos, exp, log, sin
from gpuvision.language.ops.filters import box, convolve, gaussian, sobel
from gpuvision.language.ops.geometry import remap, resize, warp
from gpuvision.language.ops.linking import link
from gpuvision.language.ops.matching import match_template
from gpuvision.language.ops.morphology import clear_border, closing, dilate, disk, erode, fill_holes, opening
from gpuvision.language.ops.neighbours import nearest
from gpuvision.language.ops.points import concat, peaks
from gpuvision.language.ops.pyramids import (
    bilateral,
    collapse,
    gaussian_pyramid,
    laplacian_pyramid,
    pyr_down,
    pyr_up,
)
from gpuvision.language.ops.ranks import median, percentile, rolling_median
from gpuvision.language.ops.regions import regions
from gpuvision.language.ops.rolling import rolling_mean, rolling_variance, running_mean
from gpuvision.language.ops.scans import cumsum, integral, otsu
from gpuvision.language.ops.time import delay, frames_passed, history
from gpuvision.language.tables import Row, Table
from gpuvision.language.values import Value, where
from gpuvision.measure.meter import meter
from gpuvision.measure.profiler import Profile, profile, span
from gpuvision.measure.waves import wave_model
from gpuvision.run.parameters import ByType, Const
from gpuvision.run.pipeline import Pipeline, pipeline
from gpuvision.run.program import Program
from gpuvision.run.replay import replay
from gpuvision.run.report import Report
from gpuvision.run.stream import Stream

__version__ = "0.2.0"


def __getattr__(name: str) -> object:
    if name == "lab":  # on demand, because it needs matplotlib and ipywidgets
        return importlib.import_module("gpuvision.lab")
    raise AttributeError(f"module 'gpuvision' has no attribute {name!r}")
