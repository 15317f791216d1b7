"""Write a per-frame vision pipeline once, and take it through a GPU optimization workflow stage by stage."""

import importlib

from gpuvision.backends.results import Ragged, Result
from gpuvision.errors import BackendUnavailable, KernelFault, PipelineError
from gpuvision.graph.plan import Plan
from gpuvision.graph.tables import Row, Table
from gpuvision.graph.values import Value, where
from gpuvision.io import Recording, RecordingError, open
from gpuvision.ladder import Ladder, optimize, specialization
from gpuvision.live.replay import replay
from gpuvision.live.report import Report
from gpuvision.live.stream import Stream
from gpuvision.measure.profiler import Profile, profile, span
from gpuvision.measure.waves import wave_model
from gpuvision.ops.basics import (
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
from gpuvision.ops.elementary import atan2, cos, exp, log, sin
from gpuvision.ops.filters import box, gaussian, sobel
from gpuvision.ops.matching import match_template
from gpuvision.ops.morphology import clear_border, closing, dilate, erode, fill_holes, opening
from gpuvision.ops.points import concat, peaks
from gpuvision.ops.pyramids import bilateral, collapse, gaussian_pyramid, laplacian_pyramid, pyr_down, pyr_up
from gpuvision.ops.regions import regions
from gpuvision.ops.scans import cumsum, integral, otsu
from gpuvision.ops.time import delay, history, rolling_mean, rolling_variance, running_mean
from gpuvision.parameters import ByType, Const
from gpuvision.pipeline import Pipeline, pipeline
from gpuvision.program import Program

__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    if name == "lab":  # on demand, because it needs matplotlib and ipywidgets
        return importlib.import_module("gpuvision.lab")
    raise AttributeError(f"module 'gpuvision' has no attribute {name!r}")
