"""The compiler of generated Python, beside Python itself."""

import gc
import itertools
import math
import os
import random
import re
import textwrap
import weakref

import numpy as np
import pytest
from llvmlite import binding

import gpuvision as gv
from gpuvision.backends.cpu.compiler import TOOLCHAIN, compile_source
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


def function_of(body):
    return "def f(a, b, out):\n" + textwrap.indent(body.replace("; ", "\n"), "    ")


def assert_as_python(source, numbers):
    """Where Python has an answer."""
    ours, theirs = compiled(source, NUMBER, NUMBER, pointer_to("f8")), {}
    exec(source, theirs)
    for a, b in itertools.product(numbers, repeat=2):
        try:
            returned = theirs["f"](a, b, expected := [0.0] * 4)
        except (ZeroDivisionError, ValueError, OverflowError):
            continue
        out = np.zeros(4)
        assert ours(a, b, out) == (returned or 0), (source, a, b)
        np.testing.assert_array_equal(out, np.float64(expected), f"{source} with {a}, {b}")


@pytest.mark.parametrize(
    "body",
    [
        "out[0], out[1], out[2], out[3] = (a - 10) // 2, (a - 10) % 8, (a - 10) // 3, a % -3",
        "out[0], out[1] = a // b, a % b",
        "return (a * 0 - 2**62 - 2**62) % b",
        "out[0], out[1], out[2] = a >> b * 30, a * 0 << b * 30, a << b",
        "out[0], out[1], out[2], out[3] = a or 7, a and b, a and b or 0.5, (a > 0) + (b > 0)",
        "t = 0; for k in range(a, b, -2):;     t = t * 3 + k; return t",
        "k = 7; for k in range(a):;     k += b; return k",
        "t = 0; for j in range(2):;     for k in (1, 2, 3):;         if k == a:;             break; "
        "        if k == b:;             continue;         t += k; return t",
        "n = a / 1.0 * 1e308 * 1e308 * 0; out[0], out[1], out[2] = min(n, b), max(b, n), min(a > 0, b > 0)",
        "def next():;     out[3] += 1;     return int(out[3]); out[next()] += a",
        "def odd(stop):;     for k in range(1, stop, 2):;         yield k + b; "
        "for k in odd(a):;     if k == 4:;         break;     out[0] += k",
        "while True:;     t = a + 1;     if t > b:;         break;     a += 2; return t",
    ],
)
def test_python_s_own_meanings(body):
    assert_as_python(function_of(body), range(-4, 9))


def test_a_variable_is_wider_than_the_element_that_it_starts_as():
    add = compiled("def f(a):\n    t = a[0]\n    t += 300\n    return t", pointer_to("u1"))
    assert add(np.uint8([200])) == 500


@pytest.mark.parametrize(
    ("body", "line", "reason"),
    [
        ("t = 0; t += 0.5", 3, "float64 does not fit"),
        ("t = a > 0; t += 1", 3, "int64 does not fit"),
        ("pass; return aa", 3, "there is no `aa`"),
        ("out[0] = a / 2", 2, "make one a float"),
        ("return a * 0.5", 2, "float64 does not fit"),
        ("return [a, a]", 2, "cannot hold `[a, a]`"),
        ("if a:;     t = b + 1; return t", 4, "`t` may have no value"),
        ("for k in range(a):;     pass; return k", 4, "`k` may have no value"),
        ("out[0] = nan; nan = 1", 2, "`nan` may have no value"),
        ("if a:;     return 5", 1, "only some of its paths"),
        ("for k in range(0, 9, a):;     pass", 2, "fixed whole number"),
        ("for k in range(a * 0.5):;     pass", 2, "float64 does not fit"),
        ("out[-1] = 1", 2, "counts from its start"),
        ("out[a * 1.0] = 1", 2, "float64 does not fit"),
        ("out[0] = out[1] % 2", 2, "take whole numbers"),
        ("return a // 0", 2, "other than 0"),
        ("return a < 2**63", 2, "does not fit in int64"),
        ("return len((a, b)) + round(a)", 2, "cannot call len"),
        ("return (a, b) == (a, b)", 2, "not a number"),
        ("c, d = a", 2, "not iterable"),
        ("c, *d = a, b", 2, "only variables and elements"),
        ("return out + 1", 2, "a pointer is not a number"),
        ("return bits_of(vector(out, 0, 4) > 0) < a", 2, "convert"),
        ("return bits_of(uint8(vector(out, 0, 4)) > 300) > 0", 2, "300 does not fit in uint8"),
        ("out[0] = uint8(vector(out, 0, 4)) * 0.5", 2, "convert"),
        ("if vector(out, 0, 4) > 0:;     pass", 2, "cannot stand for each other"),
        ("def g(c=1):;     return c; return g()", 2, "each argument"),
        ("return f(a, b, out)", 2, "calls itself"),
        ("assert a", 2, "no such statement"),
    ],
)
def test_what_it_would_get_wrong_is_refused_with_its_line(body, line, reason):
    with pytest.raises(NotImplementedError, match=rf"^Line {line}\b.*{re.escape(reason)}"):
        compiled(function_of(body), NUMBER, NUMBER, pointer_to("f8"))


def random_formula(pick, depth):
    if not depth:
        return pick(["a", "b", "c", "k", "-3", "0", "1", "2", "7", "True"])
    forms = [f"{{}} {op} {{}}" for op in "+ - * & | ^ < <= == != and or".split()]  # noqa: SIM905
    forms += ["{} // ({} or 3)", "{} % ({} or -3)", "{} // 4", "{} % 2"]
    forms += [
        "-{}",
        "not {}",
        "abs({})",
        "min({}, {})",
        "max({}, {})",
        "{} if {} else {}",
        "{} >> ({} & 127)",
    ]
    return f"({pick(forms).format(*(random_formula(pick, pick(range(depth))) for _ in range(3)))})"


def random_block(pick, depth, is_in_loop=False):
    """Each variable stays small, so that nothing passes 64 bits."""
    lines = []
    for _ in range(pick([2, 3])):
        one, other = random_formula(pick, 3), random_formula(pick, 2)
        simple = [f"{pick('abck')} = {one} % 101 - 50", f"out[{other} & 3] += {one} * 0.5"]
        simple += [f"if {other}: {pick(['break', 'continue']) if is_in_loop else f'return {one}'}"]
        heads = [f"for k in range({other} % 5, {one} % 7 - 2, {pick([-2, -1, 1])}):", "for c in (2, -5):"]
        if depth and (head := pick([*heads, f"if {one}:", None])):
            inner = random_block(pick, depth - 1, is_in_loop or head in heads)
            lines += [head, *(f"    {line}" for line in inner)]
        else:
            lines.append(pick(simple))
    return lines


@pytest.mark.parametrize("seed", range(int(os.environ.get("GPUVISION_SEEDS", 20))))
def test_random_functions(seed):
    lines = [
        "c, k = 1, 2",
        "c, k = b, a",
        *random_block(random.Random(seed).choice, 2),
        "return a + 3 * b - c * k",
    ]
    assert_as_python(function_of("; ".join(lines)), [-9, -1, 0, 1, 6])


def test_code_for_another_system_is_not_taken_from_the_cache():
    assert binding.get_process_triple() in TOOLCHAIN


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
def test_the_least_number_over_minus_one(dtype, backend):
    """The processor's own division traps there, in a vector and on a stored number alike."""

    def divided(frame):
        least = gv.map(lambda x: frame[0, x] + int(np.iinfo(dtype).min), 20, dtype=dtype)
        minus = gv.map(lambda x: -1 - frame[0, x] % 5, 20, dtype=dtype)
        pairs = {"each": (least, minus), "one": (least.min(), minus.max())}
        found = {f"{name} rest": a % b for name, (a, b) in pairs.items()}
        return found | {name: a // b for name, (a, b) in pairs.items() if dtype != "int64"}

    for name, found in gv.pipeline(divided).run(np.zeros((1, 1, 20), "uint8"), backend=backend).items():
        assert (found == (0 if "rest" in name else -int(np.iinfo(dtype).min))).all()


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
