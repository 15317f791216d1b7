"""The lessons' form, that nbval really checks them, and `gpuvision lab`. `pytest notebooks` runs them."""

import re
import shutil
import subprocess
import sys

import nbformat
import pytest
from typer.testing import CliRunner

from gpuvision.cli import app, course
from tests.conftest import ROOT

NOTEBOOKS = ROOT / "notebooks"
LESSONS = sorted(NOTEBOOKS.glob("*.ipynb"))
each_lesson = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)


def cells_of(path, kind):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == kind]


@each_lesson
def test_a_lesson_has_a_question_a_widget_and_exercises(path):
    code, prose = cells_of(path, "code"), cells_of(path, "markdown")
    assert re.match(r"# \d+\. .*\n\n\*\*.*\?\*\*", prose[0].source)
    widgets = r"lab\.(explore|view|adjust|compare|stream_model|timeline|waves|switches|search)"
    assert any(re.search(widgets, cell.source) for cell in code)
    assert max(len(cell.source.splitlines()) for cell in code) <= 25
    checks = sum("lab.check" in cell.source for cell in code)
    assert checks == sum(cell.source.startswith("<details>") for cell in prose) >= 2


@each_lesson
def test_a_lesson_is_stored_with_still_pictures(path):
    code = cells_of(path, "code")
    kinds = {kind for cell in code for output in cell.outputs for kind in output.get("data", ())}
    assert all(cell.execution_count for cell in code)  # nbval compares nothing in a cell that never ran
    assert "image/png" in kinds
    assert "jupyter.widget" not in path.read_text("utf-8")
    assert path.stat().st_size < 1_000_000


@each_lesson
def test_a_lesson_is_listed_and_its_links_work(path):
    assert f"({path.name})" in (NOTEBOOKS / "README.md").read_text("utf-8")
    for cell in cells_of(path, "markdown"):
        for target in re.findall(r"\]\((?!https:)(.*?)\)", cell.source):
            assert (NOTEBOOKS / target).exists()


def test_a_changed_answer_fails_nbval_and_a_changed_time_does_not(tmp_path):
    def cell(source, stored):
        output = nbformat.v4.new_output("stream", text=stored)
        return nbformat.v4.new_code_cell(source, execution_count=1, outputs=[output])

    cells = [
        cell("print('area 301 in 12.5 µs')", "area 301 in 1,870 µs\n"),
        cell("print('area 302 in 12.5 µs')", "area 301 in 12.5 µs\n"),
        cell("from gpuvision import lab", ""),
        cell("lab.check(..., 4)", "Your turn: replace the ... above, and run both cells again.\n"),
        cell("answer = 0", ""),
        cell("lab.check(answer, 4)", "✗ Not yet: 0 is too low.\n"),
        nbformat.v4.new_markdown_cell("<details>\n\n```python\nanswer = 5\n```\n\n</details>"),
    ]
    for silent in (cells[2], cells[4]):
        silent.outputs = []
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "lesson.ipynb")
    for name in ("conftest.py", "sanitize.cfg"):
        shutil.copy(NOTEBOOKS / name, tmp_path)

    command = [sys.executable, "-m", "pytest", "-rf", f"--rootdir={tmp_path}", tmp_path]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert re.findall(r"^FAILED .*::(\w+ \d)", printed, re.MULTILINE) == ["Cell 1", "Answer 1"], printed
    assert "2 failed, 5 passed" in printed


def test_lab_copies_the_course_and_keeps_edits(tmp_path):
    folder = tmp_path / "my course"
    assert CliRunner().invoke(app, ["lab", str(folder), "--no-start"]).exit_code == 0
    assert {path.name for path in folder.iterdir()} == {"README.md", *(path.name for path in LESSONS)}

    edited, deleted = (folder / path.name for path in LESSONS[:2])
    edited.write_text("my work")
    deleted.unlink()
    printed = CliRunner().invoke(app, ["lab", str(folder), "--no-start"]).output
    assert edited.read_text() == "my work"
    assert deleted.read_bytes() == LESSONS[1].read_bytes()
    assert f"Kept your own {edited.name}." in printed


def test_lab_starts_jupyterlab_in_the_folder(tmp_path):
    (tmp_path / "jupyterlab.py").write_text(
        "import sys; open('started', 'w').write(sys.argv[1]); sys.exit(3)"
    )
    assert CliRunner().invoke(app, ["lab", str(tmp_path)]).exit_code == 3
    assert (tmp_path / "started").read_text() == LESSONS[0].name


def test_lab_says_what_is_wrong(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    refused = CliRunner().invoke(app, ["lab", str(tmp_path / "file"), "--no-start"])
    assert refused.exit_code == 2
    assert "Cannot copy" in refused.output

    monkeypatch.setattr(course, "NEEDED", ("no_such_package",))
    assert 'pip install "gpuvision[lab]"' in CliRunner().invoke(app, ["lab", str(tmp_path)]).output
