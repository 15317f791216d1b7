"""The CPU's loops are cut to fit its registers, and give NumPy's answers for either size."""

import re

import numpy as np
import pytest

import gpuvision as gv
from gpuvision.kernels import transposes
from gpuvision.lower import widths


@pytest.fixture(params=[(16, 32), (32, 64)], ids=["AVX2", "AVX-512"])
def register_bytes(request, monkeypatch):
    count, size = request.param
    monkeypatch.setattr(widths, "REGISTERS", count)
    for module in (widths, transposes):
        monkeypatch.setattr(module, "REGISTER_BYTES", size)
    return size


@pytest.mark.parametrize(
    ("dtype", "shape"), [("uint8", (262, 270)), ("uint16", (35, 100)), ("float32", (262, 269))]
)
def test_transposes_pairs_and_sparse_histograms(register_bytes, dtype, shape):
    def moved(frame):
        layers = gv.map(lambda z, y, x: gv.where(frame[y, x] > 253, z, -1), (2, *shape))
        return {
            "turned": frame.T,
            "odd": frame[:, 1::2],
            "even": frame[1:, ::2],
            "few": gv.histogram(layers, 2),
        }

    frame = np.random.default_rng(0).integers(256, size=shape).astype(dtype)
    expected = frame.T, frame[:, 1::2], frame[1:, ::2], [(frame > 253).sum()] * 2
    found = gv.pipeline(moved).run(frame[None], backend="cpu")
    for ours, theirs in zip(found.values(), expected, strict=True):
        np.testing.assert_array_equal(ours[0], theirs)


def test_a_formula_that_holds_many_values_takes_few_registers_for_each(register_bytes):
    def widest(function, dtype):
        source = gv.pipeline(lambda f: {"image": function(f)}).compile((64, 512), dtype, backend="cpu").source
        return np.dtype(dtype).itemsize * max(map(int, re.findall(r"vector\(f, [^,]+, (\d+)\)", source)))

    assert widest(gv.exp, "float32") == 128
    assert widest(gv.median, "uint16") <= 2 * register_bytes
