"""Makes `pytest notebooks` run every lesson under strict nbval, and then every folded answer.

An exercise is three cells: the student's, a folded `lab.check`, and a `<details>` that holds a Python block.
"""

import re
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import pytest
from nbformat import v4
from nbval.plugin import IPyNbCell, IPyNbFile

from gpuvision.lab.exercises import CORRECT
from tests import conftest as shared

pytest_runtest_makereport = shared.pytest_runtest_makereport


def pytest_configure(config):
    shared.pytest_configure(config)
    config.option.nbval_current_env = True


@pytest.hookimpl(wrapper=True)
def pytest_collect_file(file_path, parent):
    collected = yield
    return [Lesson.from_parent(parent, path=file_path)] if file_path.suffix == ".ipynb" else collected


def pytest_runtest_setup(item):
    if "needs-emulator" in item.cell.metadata.get("tags", ()):
        shared.skip_without("emulator")
    if "needs-nvrtc" in item.cell.metadata.get("tags", ()):
        shared.skip_without("nvrtc")
    if any("import cv2" in cell.source for cell in item.parent.nb.cells):
        pytest.importorskip("cv2", reason="needs OpenCV")


class Lesson(IPyNbFile):
    def setup_sanitize_files(self):
        rules = Path(__file__).with_name("sanitize.cfg").read_text("utf-8")  # nbval would use the locale's
        self.sanitize_patterns.update(re.findall(r"^regex: (.*)\nreplace: (.*)$", rules, re.MULTILINE))

    def collect(self):
        yield from super().collect()
        exercises = [pair for pair in pairwise(self.nb.cells) if pair[1].source.startswith("<details>")]
        for number, (check, answer) in enumerate(exercises, 1):
            options = defaultdict(bool, check=True)
            cell = solved(check, answer)
            yield IPyNbCell.from_parent(
                self, name=f"Answer {number}", cell_num=number, cell=cell, options=options
            )


def solved(check, answer):
    """The folded answer and then the exercise's own check, which has to say that it is correct."""
    (code,) = re.findall(r"```python\n(.*?)```", answer.source, re.DOTALL)
    device = "Ran on: any device\n" if "lab.check_cuda" in check.source else ""
    output = v4.new_output("stream", text=f"{device}{CORRECT}\n")
    return v4.new_code_cell(code + check.source, execution_count=1, outputs=[output], metadata=check.metadata)
