"""The widgets in real JupyterLab, in Chromium. Every wait is for something on the page, and none is timed."""

import ast
import contextlib
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time

import nbformat
import pytest

from gpuvision.cli.course import FIRST_LESSON, copy_course
from gpuvision.lab import traces

PATIENCE_S = 300  # a cold cache on a busy machine
OFFLINE = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
)
VERSION = {
    "notebook-extension/tracker": {"windowingMode": "none"},  # or only the cells in view are on the page
    "apputils-extension/notification": {"fetchNews": "false"},
    "apputils-extension/kernels-settings": {"commsOverSubshells": "disabled"},  # its default varies
}
STDERR = "[data-mime-type='application/vnd.jupyter.stderr']"
CONTENTS = "(picture) => picture.src ?? picture.toDataURL()"
KERNEL_IS_IDLE = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"


@contextlib.contextmanager
def jupyterlab(folder):
    """Serve a folder on loopback, with none of the user's own settings. Gives the address of a notebook."""
    home, token = folder / ".jupyter", secrets.token_hex(16)
    for name, settings in VERSION.items():
        path = home / "config/lab/user-settings/@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    places = {f"JUPYTER_{kind.upper()}_DIR": str(home / kind) for kind in ("config", "data", "runtime")}
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", f"--IdentityProvider.token={token}"),
        *("--LabApp.expose_app_in_browser=True", "--LabApp.extension_manager=readonly"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    server = subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options], cwd=folder, env=os.environ | places
    )
    try:
        port = _port_of(server, home / "runtime")
        yield lambda name: f"http://127.0.0.1:{port}/lab/tree/{name}?token={token}&reset"
    finally:
        server.terminate()
        server.wait(PATIENCE_S)


def _port_of(server, runtime):
    give_up = time.monotonic() + PATIENCE_S
    while server.poll() is None and time.monotonic() < give_up:
        with contextlib.suppress(StopIteration, ValueError):  # the file is not there yet, or half written
            return json.loads(next(runtime.glob("jpserver-*.json")).read_text())["port"]
        time.sleep(0.1)
    pytest.fail("JupyterLab did not start.")


def command(page, name):
    page.evaluate("async (name) => { await window.jupyterapp.commands.execute(name) }", name)


def start_cell(page, index):
    page.evaluate(f"() => {{ window.jupyterapp.shell.currentWidget.content.activeCellIndex = {index} }}")
    page.evaluate("() => { window.jupyterapp.commands.execute('notebook:run-cell') }")


def open_notebook(page, address):
    page.goto(address)
    page.wait_for_function(KERNEL_IS_IDLE)


def run_all(page, address):
    open_notebook(page, address)
    command(page, "notebook:run-all-cells")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("course")


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright")
    chromium = shutil.which("chromium") or pytest.skip("needs Chromium: apt install chromium")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", *OFFLINE])
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def address_of(browser, folder):
    copy_course(folder)
    with jupyterlab(folder) as address_of:
        yield address_of


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1024, "height": 1000})
    page.set_default_timeout(PATIENCE_S * 1000)
    yield page
    page.close()


def step_right(page, slider, text, picture):
    """Move a slider by one, and wait for its widget's words and picture to change."""
    panel = page.locator(".jp-OutputArea-output").filter(has=slider).first
    picture = panel.locator(picture).first.element_handle()
    before = picture.evaluate(CONTENTS)
    assert panel.get_by_text(text).count() == 0
    panel.locator(slider).last.locator(".noUi-handle, [type=range]").press("ArrowRight")
    panel.get_by_text(text).wait_for()
    page.wait_for_function(f"([picture, before]) => ({CONTENTS})(picture) !== before", arg=[picture, before])


def control(within, label):
    rows = ".gpuvision-control, .widget-slider"
    return within.locator(rows).filter(has_text=re.compile(f"^{label}"))


def test_the_sliders_change_the_page(page, address_of):
    run_all(page, address_of(FIRST_LESSON))
    step_right(page, control(page, "Frame"), "Simulated frame 434", "canvas")
    step_right(page, control(page, "Stage"), "Independent work side by side", "img")
    assert page.locator(STDERR).all_inner_texts() == []

    page.set_viewport_size({"width": 1024, "height": 640})  # a laptop's browser
    slider = control(page, "Stage").last
    slider.evaluate("(slider) => slider.scrollIntoView({ block: 'start' })")
    source = page.get_by_text(re.compile("^CUDA source, ")).locator("xpath=following-sibling::*").first
    page_box, slider_box, source_box = (
        part.bounding_box() for part in (page.locator(".jp-WindowedPanel-outer"), slider, source)
    )
    assert page_box["y"] - 1 <= slider_box["y"] < source_box["y"]
    assert source_box["y"] + source_box["height"] <= page_box["y"] + page_box["height"]


RECORDING = """
import pathlib, time
import numpy as np
import gpuvision as gv
from gpuvision import lab

frames = np.random.default_rng(0).normal(100, 8, (40, 1024, 1024)).astype(np.uint16)
for k in range(9):
    frames[:, 100 * k + 100 : 100 * k + 102, 100 * k + 100 : 100 * k + 102] = 4000 if k else 2895

@gv.pipeline
def sparks(frame, level=2900.0, extra=0):
    return {"area": (frame > level).sum() + extra}

knobs = lab.adjust(sparks, frames)
knobs
"""
# The loop goes on until the test has seen a picture, and makes the file.
LOOP = """
live = sparks.compile((1024, 1024), "uint16", backend="cpu").stream()
display(lab.watch(live))
live.push(frames[:3])
while not pathlib.Path("seen").exists():
    time.sleep(0.02)
"""
AFTERWARDS = """
live.push(frames[3:5])
live.close()
print(live.poll()["area"], knobs.values, knobs.crop)
"""
BRIGHT_SPOTS = """(canvas) => {
  const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const isBright = (i) => data[4 * i] > 150 && data[4 * i + 2] > 150;
  const pixels = [...Array(data.length / 4).keys()].filter(isBright);
  return [pixels.filter((i) => !isBright(i - 1) && !isBright(i - width)).length, pixels.length];
}"""


def type_in(panel, label, text):
    box = control(panel, label).locator("[type=text]")
    box.fill(text)
    box.press("Enter")


def wait_for_spots(page, canvas, condition):
    check = f"(canvas) => {{ const [spots, pixels] = ({BRIGHT_SPOTS})(canvas); return {condition} }}"
    page.wait_for_function(check, arg=canvas.element_handle(), polling=100)


def point_at(page, canvas, x, y):
    """To a pixel of the whole frame, which is square and in the middle of the canvas."""
    page.wait_for_function(
        "(canvas) => canvas.style.transform.endsWith('scale(1)')", arg=canvas.element_handle()
    )
    canvas.scroll_into_view_if_needed()
    box = canvas.bounding_box()
    scale = min(box["width"], box["height"]) / 1024
    place = box["x"] + box["width"] / 2 + (x - 512) * scale, box["y"] + box["height"] / 2 + (y - 512) * scale
    page.mouse.move(*place)
    return place


def look_closely(page, panel):
    canvas = panel.locator("canvas").first
    x, y = point_at(page, canvas, 301, 301)
    wait_for_spots(page, canvas, "spots === 9 && pixels < 200")
    page.mouse.wheel(0, -1000)
    wait_for_spots(page, canvas, "spots === 1 && pixels > 900")
    page.mouse.move(x + 1, y)
    seen = panel.get_by_text(re.compile(r"^x = \d+, y = \d+: ")).inner_text()
    across, down = map(int, re.findall(r"\d+", seen)[:2])
    assert abs(across - 301) <= 3 and abs(down - 301) <= 3
    pixel = canvas.bounding_box()["height"] / 1024 * 32
    page.mouse.move(x + 1 + (300 - across) * pixel, y + (300 - down) * pixel)
    panel.get_by_text(re.compile("x = 30[01], y = 30[01]: 4000")).wait_for()

    page.mouse.down()  # drag the spark off the picture
    page.mouse.move(x - 250, y, steps=3)
    page.mouse.up()
    wait_for_spots(page, canvas, "spots === 0")
    canvas.dblclick()
    wait_for_spots(page, canvas, "spots === 9")

    point_at(page, canvas, 250, 150)
    page.keyboard.down("Shift")
    page.mouse.down()
    point_at(page, canvas, 650, 450)
    page.mouse.up()
    page.keyboard.up("Shift")
    panel.get_by_text(re.compile(r"right=6[45]\d")).wait_for()


def measure(page, panel):
    canvas, ruler = panel.locator("canvas").first, panel.get_by_role("button", name="Ruler")
    ruler.click()
    panel.get_by_text("Drag from one point").wait_for()
    point_at(page, canvas, 100, 100)
    page.mouse.down()
    point_at(page, canvas, 430, 540)
    page.mouse.up()
    panel.get_by_text(re.compile(r"^Ruler: 5[45]\d pixels")).wait_for()
    ruler.click()
    behind = "(all) => all.map((track) => getComputedStyle(track).backgroundImage.includes('svg'))"
    assert panel.locator(".gpuvision-control div, .slider-container").evaluate_all(behind) == [
        True,
        False,
        False,
        True,
    ]


def write_notebook(path, *sources):
    cells = [*map(nbformat.v4.new_code_cell, sources)]
    kernel = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)


BUSY = """
print("busy")
while not pathlib.Path("dragged").exists():
    time.sleep(0.02)
"""


def test_a_drag_while_a_cell_runs_waits_and_is_exported_whole(page, folder, address_of):
    write_notebook(folder / "drag.ipynb", RECORDING, BUSY, "print(knobs.values, knobs.crop)")
    page.set_viewport_size({"width": 1366, "height": 650})  # what a browser leaves of 768
    open_notebook(page, address_of("drag.ipynb"))
    adjuster, busy, printed = (page.locator(".jp-Cell-outputArea").nth(n) for n in range(3))
    start_cell(page, 0)
    level, canvas = control(adjuster, "level"), adjuster.locator("canvas").first
    point_at(page, canvas, 0, 0)
    top, picture = level.bounding_box()["y"], canvas.bounding_box()
    assert (
        picture["y"] + picture["height"] - top
        < page.locator(".jp-WindowedPanel-outer").bounding_box()["height"]
    )
    start_cell(page, 1)
    busy.get_by_text("busy").wait_for()

    slider = level.locator("[type=range]")
    slider.hover()
    page.mouse.down()
    page.mouse.move(slider.bounding_box()["x"] + 40, slider.bounding_box()["y"] + 15, steps=8)
    page.mouse.up()
    chosen = 10.0 * int(slider.input_value())
    point_at(page, canvas, 250, 150)
    page.keyboard.down("Shift")
    page.mouse.down()
    for corner in (300, 400, 650):
        point_at(page, canvas, corner, corner)
    page.mouse.up()
    page.keyboard.up("Shift")
    assert adjuster.locator(".gpuvision-waiting").count() == 2
    assert level.get_attribute("data-waiting").endswith("still has 2,900.0")
    start_cell(page, 2)
    (folder / "dragged").touch()
    values, crop = map(ast.literal_eval, re.findall("{.*?}", printed.get_by_text("level").inner_text()))
    assert values["level"] == chosen < 2000 and crop["right"] == pytest.approx(650, abs=5)
    adjuster.locator(".gpuvision-waiting").first.wait_for(state="detached")
    assert adjuster.locator("code").inner_text() == f"level={chosen}"


def test_a_megapixel_recording_adjusted_watched_and_reopened(page, folder, address_of):
    write_notebook(folder / "big.ipynb", RECORDING, LOOP, AFTERWARDS)
    open_notebook(page, address_of("big.ipynb"))
    adjuster, watcher, printed = (page.locator(".jp-Cell-outputArea").nth(n) for n in range(3))
    start_cell(page, 0)

    look_closely(page, adjuster)
    measure(page, adjuster)
    type_in(adjuster, "extra", "50")
    adjuster.get_by_text("Frame 0: area = 82 · With level=2900.0, extra=50").wait_for()
    plots = adjuster.locator("canvas").last
    plots.click(position={"x": plots.bounding_box()["width"] - traces.RIGHT, "y": 50})
    adjuster.get_by_text("Frame 39: area = 82").wait_for()
    overflows = adjuster.locator(".widget-box").evaluate_all(
        "(all) => all.map((b) => b.scrollWidth - b.clientWidth)"
    )
    assert max(overflows) == 0

    start_cell(page, 1)
    watcher.get_by_text("Frame 2: area = 32 · 3 frames, 0 dropped").wait_for()
    watcher.get_by_text("wait until the running cell ends").wait_for()
    (folder / "seen").touch()
    watcher.get_by_text("wait until the running cell ends").wait_for(state="hidden")
    wait_for_spots(page, watcher.locator("canvas").first, "spots === 9")
    type_in(watcher, "level", "2,000")
    page.wait_for_function(
        "(box) => box.value === '2,000.0'", arg=watcher.locator("input").first.element_handle()
    )
    start_cell(page, 2)
    watcher.get_by_text(re.compile("Frame 4: area = 36.*has closed")).wait_for()
    areas, values, crop = re.fullmatch(
        r"(.*?) ({.*?}) ({.*})\s*", printed.get_by_text("level").inner_text()
    ).groups()
    assert (areas, values) == ("[32 32 32 36 36]", "{'level': 2900.0, 'extra': 50}")
    assert list(ast.literal_eval(crop).values()) == pytest.approx([250, 150, 650, 450], abs=3)
    assert page.locator(STDERR).all_inner_texts() == []
    assert not adjuster.get_by_text("saved picture").is_visible()

    command(page, "docmanager:save")
    page.evaluate("() => window.jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    open_notebook(page, address_of("big.ipynb"))
    adjuster.get_by_text("model not found").wait_for(state="attached")
    assert not adjuster.get_by_text("model not found").is_visible()
    assert adjuster.get_by_text("saved picture").bounding_box()["height"] > 200
