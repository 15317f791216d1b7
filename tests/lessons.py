"""The hooks with which `pytest notebooks` runs every lesson under strict nbval, and then tries its exercises.

An exercise is three cells: the student's, a call of its check, and a `<details>` that holds a Python block.
The check has to accept that block, and refuse each of the `MISTAKES` in the lesson's file in `checks/`.
"""

import re
import shutil
import tempfile
from collections import defaultdict
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from textwrap import indent

import pytest
from nbformat import v4
from nbval.plugin import IPyNbCell, IPyNbFile

from gpuvision.lab.exercises import CORRECT, NOT_YET
from tests import conftest as shared

# Whether a compile is slow enough to show its seconds depends on the machine.
NO_COUNTER = "__import__('gpuvision').backends.common.progress.PATIENCE_S = 3600"
ATTEMPT = """{code}
import contextlib as _contextlib, io as _io
with _contextlib.redirect_stdout(_io.StringIO()) as _said:
{check}
assert all(words in _said.getvalue() for words in {wanted!r}), _said.getvalue()
"""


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
    if any("import cv2" in cell.source for cell in item.parent.nb.cells):
        pytest.importorskip("cv2", reason="needs OpenCV")


class Lesson(IPyNbFile):
    def setup(self):
        """In a folder of its own, since some lessons save files, and they must not find the last run's."""
        super().setup()
        folder = tempfile.TemporaryDirectory()
        self.config.add_cleanup(folder.cleanup)
        shutil.copytree(self.path.with_name("checks"), Path(folder.name, "checks"))
        self.kernel.execute_cell_input(f"__import__('os').chdir({folder.name!r})")
        self.kernel.execute_cell_input(NO_COUNTER)

    def setup_sanitize_files(self):
        rules = self.path.with_name("sanitize.cfg").read_text("utf-8")  # nbval would use the locale's
        self.sanitize_patterns.update(re.findall(r"^regex: (.*)\nreplace: (.*)$", rules, re.MULTILINE))

    def collect(self):
        yield from super().collect()
        exercises = [pair for pair in pairwise(self.nb.cells) if pair[1].source.startswith("<details>")]
        for number, (check, answer) in enumerate(exercises, 1):
            (right,) = re.findall(r"```python\n(.*?)```", answer.source, re.DOTALL)
            for count, (text, instead, hint) in enumerate(mistakes_of(check), 1):
                assert text in right, f"The answer to exercise {number} has no {text!r}."
                yield self.attempt(
                    f"Mistake {number}.{count}", right.replace(text, instead), check, NOT_YET, hint
                )
            yield self.attempt(f"Answer {number}", right, check, CORRECT)  # last: later ones may build on it

    def attempt(self, name, code, check, *wanted):
        """Runs in the kernel that has just run the lesson, so it costs only the check."""
        source = ATTEMPT.format(code=code, check=indent(check.source, "    "), wanted=wanted)
        cell = v4.new_code_cell(source, metadata=check.metadata)
        return IPyNbCell.from_parent(self, name=name, cell_num=0, cell=cell, options=defaultdict(bool))


def mistakes_of(check):
    lesson, exercise = re.search(r"\b(lesson_\d+)\.(\w+)\(", check.source).groups()
    mistakes = import_module(f"checks.{lesson}").MISTAKES[exercise]
    assert mistakes, f"Nothing shows that {lesson}.{exercise} can fail."
    return mistakes
