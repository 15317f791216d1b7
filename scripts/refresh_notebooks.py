"""Run lessons and store their outputs: `python scripts/refresh_notebooks.py [notebooks/04-fuse.ipynb ...]`.

Stored times are read by people, so run it on a quiet machine. Each lesson starts with an empty cache.
"""

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

LESSONS = Path(__file__).parents[1] / "notebooks"
WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
# Whether a compile is slow enough to show its seconds depends on the machine, so that is not stored.
NO_COUNTER = "--IPKernelApp.exec_lines=__import__('gpuvision').backends.common.progress.PATIENCE_S = 3600"


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(
        notebook, record_timing=False, store_widget_state=False, extra_arguments=[NO_COUNTER]
    )
    with tempfile.TemporaryDirectory() as folder:  # for the cache, and for what the lesson saves
        shutil.copytree(LESSONS / "checks", Path(folder, "checks"))
        client.execute(cwd=folder, env=os.environ | {"GPUVISION_CACHE": str(Path(folder, "cache"))})
    notebook.metadata = {"kernelspec": notebook.metadata.kernelspec, "language_info": {"name": "python"}}
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            # Without its kernel a widget shows as an error, and hides the still picture beside it.
            output.get("data", {}).pop(WIDGET_VIEW, None)
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or sorted(LESSONS.glob("*.ipynb"))):
        start = time.perf_counter()
        refresh(path)
        print(
            f"{path.name}: {time.perf_counter() - start:.0f} s, {path.stat().st_size / 1e3:.0f} kB",
            flush=True,
        )
