"""What every widget has: a still picture, and a place where its errors show."""

import base64
import html
import io
import threading
import uuid
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as widgets
from IPython import get_ipython
from IPython.display import display
from PIL import Image

from gpuvision.lab.pictures import GREY, RED, WIDTH, Picture

# In a saved notebook, JupyterLab prefers a widget that has lost its kernel to the picture beside it, and
# shows an error. This selects such an output, which holds only text, so that the stand-in can replace it.
DEAD = ".jp-OutputArea-child:not(:has(.jp-OutputArea-output *))"
STAND_IN = """<style>
{dead}:has(+ * #{id}) {{ display: none }}
{dead} + * #{id} {{ display: block !important; color: {colour} }}
#{id}::after {{ content: ""; display: block; max-width: {width}px; aspect-ratio: {aspect};
  background: url(data:image/png;base64,{png}) 0 0 / contain no-repeat }}
</style><div id="{id}" hidden>This is a saved picture. To make it live, choose Run ▸ Run All Cells.</div>"""


class Panel(widgets.VBox):
    """Live in Jupyter, and a picture wherever there is no kernel, such as on GitHub."""

    def __init__(self) -> None:
        super().__init__(layout={"max_width": f"{WIDTH + 10}px"})
        self.error = widgets.HTML(layout={"display": "none"})
        self._errors: dict[Callable[[], None], str] = {}
        self.lock = threading.RLock()  # controls are heard on another thread while a cell runs

    @abstractmethod
    def still(self) -> Picture:
        """The widget as it is now. Example: `lab.explore(ladder, "fuse").still().save("fuse.png")`"""

    def on_change(
        self, action: Callable[[], None], *controls: widgets.Widget, traits: Sequence[str] = ("value",)
    ) -> None:
        for control in controls:
            control.observe(lambda _: self.attempt(action), list(traits))

    def attempt(self, action: Callable[[], None]) -> None:
        """JupyterLab shows nothing of an exception in a callback, so it is caught and shown here.

        It stays until the same action succeeds.
        """
        with self.lock:
            try:
                action()
            except Exception as error:
                self._errors[action] = html.escape(f"{type(error).__name__}: {error}")
            else:
                self._errors.pop(action, None)
            messages = "\n".join(self._errors.values())
            self.error.value = messages and f'<pre style="color:{RED};white-space:pre-wrap">{messages}</pre>'
            self.error.layout.display = None if messages else "none"

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The view is written out here, since Colab's ipywidgets 7 has no such method to extend."""
        data, metadata = self.still()._repr_mimebundle_()
        view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        return {"application/vnd.jupyter.widget-view+json": view, **data}, metadata

    def _ipython_display_(self) -> None:
        data, metadata = self._repr_mimebundle_()
        display(data, metadata=metadata, raw=True)
        request = getattr(get_ipython(), "parent_header", None) or {}
        if "cellId" in request.get("metadata", {}):  # JupyterLab names the cell, and a script does not
            width, height = Image.open(io.BytesIO(data["image/png"])).size
            stand_in = STAND_IN.format(
                dead=DEAD,
                id=f"still-{uuid.uuid4()}",
                colour=GREY,
                width=metadata["image/png"]["width"],
                aspect=width / height,
                png=base64.b64encode(data["image/png"]).decode(),
            )
            display({"text/html": stand_in}, raw=True)


def picture_box(width: int = WIDTH) -> widgets.Image:
    return widgets.Image(format="png", layout={"width": f"{width}px", "max_width": "100%", "margin": "0"})
