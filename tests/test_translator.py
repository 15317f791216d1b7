"""The compiler of generated Python, beside Python itself."""

import gc
import itertools
import math
import weakref

import numpy as np
import pytest
from llvmlite import binding

from gpuvision.backends.cpu.compiler import compile_source
from gpuvision.backends.cpu.source import HEADER
from gpuvision.translator.instructions import NUMBER, pointer_to

CONTROL = """
def walk(a, b, out):
    steps, total = 0, 0
    while a > 0 and (b != 3 or steps < 2):
        a, b = b - 1, a
        steps += 1
        for k in range(-2, b, 3):
            if k == 4:
                continue
            elif k > 9:
                break
            total += k if k & 1 else -(k >> 1)
        if not total < 40:
            out[0] = total / 1.0
            return -steps
    for shift in (1, 3):
        total = total + (steps << shift) % 5 + abs(min(a, b)) // 2
    out[0] = 0.5 if a == b else total
    return steps
"""


def compiled(source, *kinds):
    name = source.split("def ")[1].partition("(")[0]
    return compile_source(HEADER, source, {name: kinds})[name]


def test_loops_and_branches_do_what_python_s_do():
    ours, theirs, out, expected = compiled(CONTROL, NUMBER, NUMBER, pointer_to("f8")), {}, np.zeros(1), [0]
    exec(CONTROL, theirs)
    for a, b in itertools.product(range(-2, 19), repeat=2):
        assert (ours(a, b, out), out[0]) == (theirs["walk"](a, b, expected), expected[0])


@pytest.mark.parametrize("types", ["u1 u1", "i1 u1", "u2 i2", "i4 u1", "i8 i1", "f4 f4", "f8 f4"])
def test_numbers_of_two_types_neither_wrap_nor_lose_their_signs(types):
    formulas = ["+", "-", "*", "<", "<=", ">", ">=", "==", "!="]
    lines = "".join(f"    out[{k}] = a[0] {op} b[0]\n" for k, op in enumerate(formulas))
    first, second = map(np.dtype, types.split())
    function = compiled(f"def f(a, b, out):\n{lines}", *map(pointer_to, (first, second, "f8")))

    def edges(dtype):
        if dtype.kind == "f":
            return [math.nan, -math.inf, -0.0, 1.5]
        return [max(np.iinfo(dtype).min, -(2**40)), 0, 1, min(np.iinfo(dtype).max, 2**40)]

    for a, b in itertools.product(edges(first), edges(second)):
        function(np.array([a], first), np.array([b], second), out := np.zeros(len(formulas)))
        np.testing.assert_array_equal(out, [eval(f"a {op} b", {"a": a, "b": b}) for op in formulas])


def test_what_it_cannot_compile_is_named():
    with pytest.raises(NotImplementedError, match=r"cannot hold `\[a, a\]`"):
        compiled("def f(a):\n    return [a, a]", NUMBER)


def test_machine_code_goes_with_its_function(monkeypatch):
    engines, create = weakref.WeakSet(), binding.create_mcjit_compiler
    monkeypatch.setattr(
        binding, "create_mcjit_compiler", lambda *given: engines.add(made := create(*given)) or made
    )
    function = compiled("def f(a):\n    return a + 1", NUMBER)
    gc.collect()
    assert len(engines) == 1
    assert function(2**40) == 2**40 + 1
    del function
    gc.collect()
    assert not engines
