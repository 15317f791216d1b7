"""Each back end prints a procedure so that it means what it does in Python."""

from math import sqrt

import numpy as np
import pytest

import gpuvision as gv
from gpuvision.graph.buffers import FLOAT64, Buffer, integer_buffer
from gpuvision.language.procedures import procedure
from tests.conftest import skip_without

FRAME = np.uint8([[3, 0, 200, 255], [7, 100, 0, 1]])


FIRST_ODD = 1


def odd_numbers_below(limit):
    last = FIRST_ODD  # its own, though the caller has one too
    while last < limit:
        yield last
        last += 2


def all_of_the_language(row, scale, pixels, whole, real):
    def add(k):
        k = k * k  # its own copy, and past 32 bits
        whole[2 * row] += k

    def half(k):
        return k / 2.0

    whole[2 * row] = 0
    limit = 6
    last = 0
    for k in range(limit):
        limit += 1  # the range was fixed at the start
        if k == 1:
            continue
        if not (k < 4 or pixels[row] > 100) and k != 0:
            break
        add(pixels[row] << 10 | k)
        last = k - pixels[row]
    for odd in odd_numbers_below(limit):
        add(odd + last)
    whole[2 * row + 1] = (last >> 1) - (last & 3) + int(-half(pixels[row])) + (1 << 40) - (limit - -2)
    real[row] = min(half(last) * scale, 0.1) + max(abs(last), 2.5) * sqrt(float(pixels[row]))


def run(function, backend):
    @gv.pipeline
    def uses(frame, scale=0.3):
        lit = gv.select(frame > 0)
        writes = [
            integer_buffer("whole", (lit.rows, 2), -(2**50), 2**50),
            Buffer("real", FLOAT64, (lit.rows,)),
        ]
        return procedure(function, lit.rows, writes, scale=scale, pixels=frame[lit.y, lit.x])

    return uses.run(FRAME[None], backend=backend)


def test_it_means_what_python_does(backend):
    pixels, whole, real = FRAME[FRAME > 0].tolist(), [None] * 12, [None] * 6
    for row in range(6):
        all_of_the_language(row, 0.3, pixels, whole, real)
    result = run(all_of_the_language, backend)
    assert result["whole"][0].ravel().tolist() == whole
    assert result["real"][0].tolist() == real


def loses_a_fraction(row, scale, pixels, whole, real):
    total = 0
    total += scale


def divides_whole_numbers(row, scale, pixels, whole, real):
    whole[row] = pixels[row] // 2


@pytest.mark.parametrize(
    ("function", "where", "message"),
    [(loses_a_fraction, "cpu", "`total \\+= scale` cannot"), (divides_whole_numbers, "emulator", "// 2`")],
)
def test_what_c_would_get_wrong_is_refused(function, where, message):
    with pytest.raises(NotImplementedError, match=message):
        run(function, skip_without(where))
