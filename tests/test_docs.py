"""The examples in the README, the docs and the docstrings run."""

import inspect
import re

import cv2
import numpy as np
import pytest
import tifffile
from matplotlib import cbook

import gpuvision as gv
from gpuvision.apps import meltpool, particles, piv, pyramids, surf, tracking
from tests.cameras import write_cine
from tests.conftest import ROOT, skip_without
from tests.support import sparks
from tests.test_surf import SHAPE

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
FRAMES = meltpool.simulate(200).frames
PUBLIC = {f"gv.{name}": item for name, item in vars(gv).items() if name[0] != "_" and callable(item)}
for app in (meltpool, particles, piv, pyramids, surf, tracking):
    own = {
        name: item
        for name, item in vars(app).items()
        if getattr(item, "__module__", "").startswith(app.__name__)
    }
    PUBLIC |= {
        f"{app.__name__}.{name}": item for name, item in own.items() if name[0] != "_" and callable(item)
    }
OPS = [
    name
    for name, item in PUBLIC.items()
    if item.__module__.startswith("gpuvision.language.ops") or item is gv.where
]


def blocks_of(page):
    return re.findall(r"^```python\n(.*?)^```", PAGES[page].read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture
def reader(tmp_path, monkeypatch):
    """What the pages take a reader to have: the first page's pipeline and frames, and some files."""
    monkeypatch.chdir(tmp_path)
    write_cine(tmp_path / "run7.cine", FRAMES, 8)
    (tmp_path / "shots").mkdir()
    cv2.imwrite("shots/layer7_1.png", FRAMES[0])
    cv2.imwrite("shots/layer7_2.png", FRAMES[1])
    cv2.imwrite("shots/f1.png", FRAMES[0])
    with tifffile.TiffWriter("scan.ome.tif") as scan:
        for _position in range(3):
            scan.write(np.stack([FRAMES[:5]] * 2, axis=1), metadata={"axes": "TCYX"})
    path = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    photograph = cv2.resize(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), SHAPE[::-1])
    return {
        "gv": gv,
        "sparks": sparks,
        "frames": FRAMES,
        "photograph": photograph,
        "turned": photograph[::-1, ::-1],
    }


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)])
def test_a_page_s_examples_run(page, reader, monkeypatch):
    blocks = blocks_of(page)
    if page == "applications.md":
        skip_without("nvrtc")
    if page == "lab.md":
        reader["ladder"] = gv.optimize(sparks, FRAMES[:2], backend=skip_without("emulator"), progress=False)
    if page == "emulator.md":
        skip_without("emulator")
        with pytest.raises(gv.KernelFault, match="line 5"):
            exec(blocks.pop(0), reader)
        skip_without("nvrtc")
    if page == "cluster.md":
        import distributed

        local = distributed.Client(
            n_workers=1,
            processes=False,
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address=None,
            set_as_default=False,
        )
        monkeypatch.setattr(distributed, "Client", lambda address: local)
    for block in blocks:
        exec(compile(block, page, "exec"), reader)
    if "client" in reader:
        reader["client"].close()


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text("utf-8")):
        target = PAGES[page].parent / path if path else PAGES[page]
        assert target.exists(), path
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_name_has_an_example(name):
    assert re.search(r"Example|>>>", PUBLIC[name].__doc__ or "")


@pytest.mark.parametrize("name", OPS)
def test_an_op_s_example_runs(name):
    def example(frame):
        blobs = gv.regions(frame > 80)
        known = {
            "gv": gv,
            "frame": frame,
            "blobs": blobs,
            "pool": blobs.largest(),
            "gamma_table": np.arange(256),
        }
        known |= dict.fromkeys(["dx", "dy", "dark", "distance", "left", "right", "fine"], frame // 2)
        known |= {"cv2": cv2, "coarse": frame[::2, ::2], "template": frame[:4, :4]}
        for code in re.findall(r"`([^`]+)`", inspect.getdoc(PUBLIC[name]).partition("Example")[2]):
            exec(code, known)
            ran.append(code)
        return {"count": blobs.count()}

    ran = []
    gv.pipeline(example).run(FRAMES[:1], backend="reference")
    assert any(name in code for code in ran)


def test_the_names_given_for_other_libraries_exist():
    text = PAGES["other-libraries.md"].read_text("utf-8")
    assert all(hasattr(gv, name) for name in re.findall(r"gv\.(\w+)", text))

    def fields(frame):
        blobs = gv.regions(frame > 80, intensity=frame)
        found = {name: getattr(blobs, name) for name in re.findall(r"blobs\.(\w+)", text)}
        return found | {"contours": found["contours"].x}

    assert gv.pipeline(fields).run(FRAMES[:1], backend="reference")["area"].values.size
