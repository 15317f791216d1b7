import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from gpuvision.backends import runners
from gpuvision.backends.cuda import device, nvrtc
from gpuvision.backends.cuda.device import open_gpu
from gpuvision.backends.cuda.emulator import open_emulator
from gpuvision.errors import BackendUnavailable

ROOT = Path(__file__).parents[1]
RECORDINGS = Path(os.environ.get("GPUVISION_RECORDINGS", ROOT.parent / "shared" / "recordings"))


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore Ctrl-C
    if "GPUVISION_CACHE" not in os.environ:  # test kernels do not belong in the user's cache
        folder = tempfile.TemporaryDirectory(prefix="gpuvision-tests-")
        os.environ["GPUVISION_CACHE"] = folder.name
        config.add_cleanup(folder.cleanup)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every tool, so there a test that skips for want of one has failed."""
    report = yield
    if report.skipped and os.environ.get("CI") and report.longrepr[2].startswith("Skipped: needs "):
        report.outcome, report.longrepr = "failed", f"CI allows no such skip: {report.longrepr[2]}"
    return report


def skip_without(backend):
    checks = {
        "cuda": (open_gpu, "no GPU"),
        "emulator": (open_emulator, "needs ziglang"),
        "nvrtc": (nvrtc.require, "needs NVRTC"),
    }
    if backend in checks:
        check, reason = checks[backend]
        try:
            check()
        except BackendUnavailable as cause:
            pytest.skip(reason if backend == "cuda" else f"{reason}: {cause}")
    return backend


@pytest.fixture(params=["reference", "cpu", "emulator", "cuda"])
def backend(request):
    return skip_without(request.param)


@pytest.fixture(params=["cpu", "emulator", "cuda"])
def compiled_backend(request):
    return skip_without(request.param)


@pytest.fixture
def emulator():
    return skip_without("emulator")


@pytest.fixture
def compiler():
    skip_without("nvrtc")
    return nvrtc


@pytest.fixture
def recordings():
    if not RECORDINGS.is_dir():
        pytest.skip("no recordings: set GPUVISION_RECORDINGS")
    return RECORDINGS


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy", reason="needs CuPy")


@pytest.fixture
def stand_in(cupy, emulator, compiler, monkeypatch):
    """While it lasts, `backend="cuda"` finds a driver, and imports the stand-in as CuPy."""
    from tests.cupy_stand_in import make_cupy

    sources, compile_cubin = {}, nvrtc.compile_cubin

    def compile_and_note(source, architecture):
        compiled = compile_cubin(source, architecture)
        sources[compiled.path.read_bytes()] = source
        return compiled

    package = make_cupy(open_emulator(), sources)
    monkeypatch.setattr(nvrtc, "compile_cubin", compile_and_note)
    monkeypatch.setattr(device, "_driver", lambda: package.machine)
    monkeypatch.setitem(sys.modules, "cupy", package)
    open_gpu.cache_clear()
    runners.has_gpu.cache_clear()
    yield package
    open_gpu.cache_clear()
    runners.has_gpu.cache_clear()
