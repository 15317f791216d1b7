"""`gpuvision lab`."""

import json
import os
import re
import subprocess
import sys

import nbformat
import pytest
from typer.testing import CliRunner

from gpuvision.cli import app, course
from tests.conftest import ROOT

LESSONS = sorted((ROOT / "notebooks").glob("[0-9]*.ipynb"))


def copy_to(*folder):
    result = CliRunner().invoke(app, ["lab", *map(str, folder), "--no-start"])
    assert result.exit_code == 0, result.output
    return result.output


def named_as_differing(printed):
    return re.findall(r"^  (.*)$", printed, re.MULTILINE)


def test_it_copies_the_course_and_keeps_edits(tmp_path):
    folder = tmp_path / "my course"
    assert named_as_differing(copy_to(folder)) == []
    expected = {"README.md", "checks", "docs", "examples", *(path.name for path in LESSONS)}
    assert {path.name for path in folder.iterdir()} == expected

    edited, deleted = (folder / path.name for path in LESSONS[:2])
    original = deleted.read_bytes()
    edited.write_text("my work")
    deleted.unlink()
    printed = copy_to(folder)
    assert edited.read_text() == "my work"
    assert deleted.read_bytes() == original
    assert "Files added: 1." in printed
    assert named_as_differing(printed) == [edited.name]


def test_a_lesson_differs_by_its_cells_and_not_by_being_run(tmp_path):
    copy_to(tmp_path)
    only_run, edited = (tmp_path / path.name for path in LESSONS[:2])
    for path, last_cell in ((only_run, ""), (edited, "my_answer = 4")):  # Shift+Enter adds an empty cell
        notebook = nbformat.read(path, as_version=4)
        notebook.cells[1].update(outputs=[], execution_count=99)
        notebook.cells.append(nbformat.v4.new_code_cell(last_cell))
        nbformat.write(notebook, path)
    (tmp_path / "docs/operations.md").write_text("from an earlier release")
    assert named_as_differing(copy_to(tmp_path)) == [edited.name, "docs/operations.md"]


def test_every_link_works_in_the_copy(tmp_path):
    copy_to(tmp_path)
    targets = set()
    for page in [*tmp_path.glob("*.ipynb"), *tmp_path.rglob("*.md")]:
        text = page.read_text("utf-8")
        if page.suffix == ".ipynb":
            cells = json.loads(text)["cells"]
            text = "".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
        prose = re.sub(r"```.*?```|`.*?`", "", text, flags=re.DOTALL)
        targets |= {(page.parent / link).resolve() for link in re.findall(r"\]\((?!https:)(.*?)[#)]", prose)}
    assert tmp_path / "docs/operations.md" in targets
    assert [path for path in targets if not (path.exists() and path.is_relative_to(tmp_path))] == []


@pytest.mark.parametrize(("inside", "folder"), [(".", []), ("docs", []), (".", ["mine"])])
def test_it_makes_no_course_inside_a_course(tmp_path, monkeypatch, inside, folder):
    copy_to(tmp_path / "mine")
    monkeypatch.chdir(tmp_path / "mine" / inside)
    (tmp_path / "mine" / course.FIRST_LESSON).rename(tmp_path / "mine/my start.ipynb")
    assert f"already in {tmp_path / 'mine'}. Files added: 1." in copy_to(*folder)
    assert list(tmp_path.rglob(course.FIRST_LESSON)) == [tmp_path / "mine" / course.FIRST_LESSON]


def test_one_stray_lesson_makes_no_course_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / course.FIRST_LESSON).touch()
    copy_to()
    assert {path.name for path in tmp_path.iterdir()} == {course.FIRST_LESSON, "gpuvision-course"}


def test_jupyterlab_gets_the_options_and_stops_with_the_command(tmp_path):
    places = {f"JUPYTER_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "DATA", "RUNTIME")}
    options = ["--allow-root", "--no-browser", "--ip", "127.0.0.1", "--port=0"]
    command = [sys.executable, "-m", "gpuvision", "lab", tmp_path / "mine", *options]
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | places, stderr=subprocess.PIPE) as lab:
        try:
            assert any(b"To access the server" in line for line in lab.stderr)
            server = json.loads(next((tmp_path / "RUNTIME").glob("jpserver-*.json")).read_text())
            assert server["root_dir"] == str(tmp_path / "mine")
            assert server["pid"] == lab.pid  # so that not even a kill can leave it behind
        finally:
            lab.terminate()
            lab.communicate()
    assert list((tmp_path / "RUNTIME").glob("jpserver-*.json")) == []  # it shut down in good order


def test_it_says_what_is_wrong(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    mistakes = {
        "file --no-start": "Cannot copy",
        "my course": "course has no",
        "--no-start --port=1": "--port",
    }
    for arguments, message in mistakes.items():
        refused = CliRunner().invoke(app, ["lab", *arguments.split()])
        assert refused.exit_code == 2
        assert message in refused.output

    monkeypatch.setattr(course, "NEEDED", ("no_such_package",))
    assert 'pip install "gpuvision[lab]"' in CliRunner().invoke(app, ["lab"]).output
    assert list(tmp_path.iterdir()) == [tmp_path / "file"]
