"""Widgets and charts for JupyterLab. Each widget also leaves a still picture, for readers with no kernel.

Example: `gv.lab.explore(gv.optimize(sparks, frames, fps=20_000))`
"""

try:
    import anywidget  # noqa: F401
    import ipywidgets  # noqa: F401
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(f'gpuvision.lab needs {error.name}. Run pip install "gpuvision[lab]".') from error

from gpuvision.lab.adjuster import adjust
from gpuvision.lab.batches import compare_batches
from gpuvision.lab.charts import latencies, pixels, plot
from gpuvision.lab.comparison import compare
from gpuvision.lab.cuda import run_cuda
from gpuvision.lab.diagrams import diagram
from gpuvision.lab.exercises import check, check_cuda, check_function, check_kernel
from gpuvision.lab.explorer import explore
from gpuvision.lab.landscape import search
from gpuvision.lab.memory import memory
from gpuvision.lab.occupancy import waves
from gpuvision.lab.photos import images, keypoints, matches, photograph
from gpuvision.lab.schedule import stream_model
from gpuvision.lab.switchboard import switches
from gpuvision.lab.timelines import timeline
from gpuvision.lab.viewer import view
from gpuvision.lab.watcher import watch

__all__ = [
    "adjust",
    "check",
    "check_cuda",
    "check_function",
    "check_kernel",
    "compare",
    "compare_batches",
    "diagram",
    "explore",
    "images",
    "keypoints",
    "latencies",
    "matches",
    "memory",
    "photograph",
    "pixels",
    "plot",
    "run_cuda",
    "search",
    "stream_model",
    "switches",
    "timeline",
    "view",
    "watch",
    "waves",
]
