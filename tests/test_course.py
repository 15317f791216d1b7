"""The lessons' form, and that nbval really checks them. `pytest notebooks` runs them."""

import ast
import re
import shutil
import subprocess
import sys

import nbformat
import pytest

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
    widgets = r"lab\.(explore|view|adjust|compare|stream_model|timeline|waves|memory|switches|search)"
    assert any(re.search(widgets, cell.source) for cell in code)
    assert max(len(cell.source.splitlines()) for cell in code) <= 25
    assert max(len(line) for cell in code for line in cell.source.splitlines()) <= 74  # or it scrolls
    assert not any("lab.check" in cell.source for cell in code)  # it would show the answer
    checks = sum("from checks import" in cell.source for cell in code)
    assert checks == sum(cell.source.startswith("<details>") for cell in prose) >= 2


def names_bound_by(source):
    """At the top level. A function's own names, and a comprehension's, stay inside it."""
    names, nodes = set(), ast.parse(source).body
    while nodes:
        node = nodes.pop()
        if isinstance(node, ast.FunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif not isinstance(node, ast.comprehension):
            nodes += ast.iter_child_nodes(node)
    return names


@each_lesson
def test_any_check_can_be_run_again_at_any_time(path):
    """So no second cell may take a name that a check reads."""
    code = [cell.source for cell in cells_of(path, "code")]
    bound = list(map(names_bound_by, code))
    for check in (source for source in code if "from checks import" in source):
        for name in ast.parse(check).body[-1].value.args:
            assert sum(name.id in names for names in bound) == 1, name.id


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
        for target in re.findall(r"\]\((?!https:)(.*?)[#)]", cell.source):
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
        cell("from checks import lesson_99\nlesson_99.four(answer)", "✗ Not yet: 0 is too low.\n"),
        nbformat.v4.new_markdown_cell("<details>\n\n```python\nanswer = 5\n```\n\n</details>"),
    ]
    for silent in (cells[2], cells[4]):
        silent.outputs = []
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "lesson.ipynb")
    for name in ("conftest.py", "sanitize.cfg"):
        shutil.copy(NOTEBOOKS / name, tmp_path)
    (tmp_path / "checks").mkdir()
    (tmp_path / "checks" / "lesson_99.py").write_text(
        "from gpuvision import lab\n"
        "def four(yours): lab.check(yours, 4)\n"
        "MISTAKES = {'four': [('5', '3', 'too low'), ('5', '4', ''), ('5', '6', 'too low')]}"
    )

    command = [sys.executable, "-m", "pytest", "-rf", f"--rootdir={tmp_path}", tmp_path]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    failed = re.findall(r"^FAILED .*::(\w+ [\d.]+)", printed, re.MULTILINE)
    assert failed == ["Cell 1", "Mistake 1.2", "Mistake 1.3", "Answer 1"], printed
    assert "4 failed, 6 passed" in printed
