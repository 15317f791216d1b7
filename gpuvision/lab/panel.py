"""What every widget has: a still picture, and a place where its errors show."""

import html
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from gpuvision.lab.pictures import RED, WIDTH, Picture


class Panel(widgets.VBox):
    """Live in Jupyter, and a picture wherever there is no kernel, such as on GitHub."""

    def __init__(self) -> None:
        super().__init__(layout={"max_width": f"{WIDTH + 10}px"})
        self.error = widgets.HTML(layout={"display": "none"})

    @abstractmethod
    def still(self) -> Picture:
        """The widget as it is now. Example: `lab.explore(ladder, "fuse").still().save("fuse.png")`"""

    def on_change(self, action: Callable[[], None], *controls: widgets.Widget) -> None:
        """JupyterLab shows nothing of an exception in a callback, so it is caught and shown here."""

        def guarded(_: Any) -> None:
            try:
                action()
            except Exception as error:
                message = html.escape(f"{type(error).__name__}: {error}")
                self.error.value = f'<pre style="color:{RED};white-space:pre-wrap">{message}</pre>'
            else:
                self.error.value = ""
            self.error.layout.display = None if self.error.value else "none"

        for control in controls:
            control.observe(guarded, "value")

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        data, metadata = self.still()._repr_mimebundle_()
        return super()._repr_mimebundle_(**options) | data, metadata


def picture_box(width: int = WIDTH) -> widgets.Image:
    return widgets.Image(format="png", layout={"width": f"{width}px", "max_width": "100%", "margin": "0"})
