"""Every form of instruction that the emulator knows, on edge values, against NVIDIA's PTX manual.

The manual's pseudo-code is restated here with Python's unbounded integers and NumPy's floats. The bits of a
register above its type are filled with garbage, as the interpreter may leave them.
"""

import functools
import math
import operator
import re
from fractions import Fraction

import numpy as np
import pytest
from scipy import special

from gpuvision.backends.cuda.emulator import clang, open_emulator
from gpuvision.backends.cuda.emulator.instructions import FORMS, fields_of
from gpuvision.errors import KernelFault

COUNT = 256  # sets of operands, each on a thread of its own, which has 64 bytes: a to d, then r0 to r3
KERNEL = """.entry k(.param .u64 data) {{
  .reg .b64 at, near, a, b, c, d, r<4>;
  .shared .b8 tile[16384];
  ld.param.u64 at, [data];
  mad.wide.u32 at, %tid.x, 64, at;
  mad.wide.u32 near, %tid.x, 64, tile;
  ld.v2.b64 {{a, b}}, [at];
  ld.v2.b64 {{c, d}}, [at+16];
  {};
  st.v2.b64 [at+32], {{r0, r1}};
  st.v2.b64 [at+48], {{r2, r3}};
  ret;
}}"""


def spellings(pattern):
    """All that a pattern of letters, sets, groups, | and ? matches."""
    pattern, groups = re.sub(r"\[(\w+)\]", lambda found: f"({'|'.join(found[1])})", pattern), [[set(), {""}]]
    for token in re.findall(r"\)\??|[(|]|[^()|]+", pattern.replace("\\", "") + "|"):
        if token == "(":
            groups.append([set(), {""}])
        elif token == "|":
            groups[-1] = [groups[-1][0] | groups[-1][1], {""}]
        else:
            endings = set.union(*groups.pop(), {""} if "?" in token else set()) if ")" in token else {token}
            groups[-1][1] = {start + ending for start in groups[-1][1] for ending in endings}
    return sorted(groups[0][0])


def forms(*ops):
    return [form for op in ops for form in spellings(FORMS[op]) if "library" not in form]


@pytest.fixture
def run(emulator, monkeypatch):
    """Runs some PTX on these values of a to d, and gives r0 to r3."""
    monkeypatch.setattr(clang, "compile_ptx", lambda text: text)
    device = open_emulator()

    def run(text, *operands):
        stream, host = device.stream(), device.allocate_host(64 * len(operands[0]))
        words = host.array.view(np.uint64).reshape(-1, 8)
        words[:, : len(operands)] = np.array(operands, np.uint64).T
        kernel = device.load(KERNEL.format(text), {"k": 0})["k"]
        stream.launch(kernel, 1, len(words), [np.uint64(host.address)])
        stream.wait()
        return words[:, 4:].T.tolist()

    return run


def types_in(form):
    return [word.replace("pred", "u1") for word in form.split(".") if re.fullmatch(r"[subf]\d+|pred", word)]


def bits_of(kind):
    return int(kind[1:])


def value_of(register, kind):
    bits = register % 2 ** bits_of(kind)
    if kind[0] == "f":
        return np.array(bits, f"u{bits_of(kind) // 8}").view(f"f{bits_of(kind) // 8}")[()]
    return bits - 2 ** bits_of(kind) * (kind[0] == "s" and bits >> (bits_of(kind) - 1))


@functools.cache
def edges(kind, position):
    """The first operands go through every pair of the sharpest edges, and the rest are shuffled."""
    random, size = np.random.default_rng(position), bits_of(kind)
    if kind[0] == "f":
        limits = np.finfo(f"f{size // 8}")
        sharp = [0, -0.0, 1, -1, math.nan, math.inf, -math.inf, limits.max, limits.smallest_subnormal, 0.1]
        more = [
            sign * (2.0**n + k)
            for n in (0, 1, 7, 8, 15, 16, 24, 31, 32, 63, 64)
            for k in (-0.5, 0, 0.5)
            for sign in (1, -1)
        ]
        more += [limits.tiny, -limits.tiny / 2, limits.eps, 1 + limits.eps, *random.normal(0, 9, 40)]
        sharp, more = (np.array(x, limits.dtype).view(f"u{size // 8}").tolist() for x in (sharp, more))
    else:
        sharp = [0, 1, 2, -1, -2, 2 ** (size - 1), 2 ** (size - 1) - 1, size - 1, size, size + 1]
        more = [2**n + k for n in range(3, 64, 7) for k in (-1, 1)] + [255, 256, 64, 2**60 + 2**36 + 1]
        more += [*range(3, 60, 3), *random.integers(0, 2**64, 40, np.uint64).tolist()]
    pairs = [sharp[n // 10 if position else n % 10] for n in range(100)] if position < 2 else []
    picked = random.integers(0, len(sharp + more), COUNT - len(pairs))
    garbage = random.integers(0, 2**64, COUNT, np.uint64).tolist()
    values = pairs + [(sharp + more)[n] for n in picked]
    return [(value % 2**size + (junk << size)) % 2**64 for value, junk in zip(values, garbage, strict=True)]


def assert_model(run, form, model, kinds, result):
    """A model gives None where the manual leaves the answer open."""
    operands = [edges(kind, position) for position, kind in enumerate(kinds)]
    found = run(f"{form} r0, {', '.join('abcd'[: len(kinds)])}", *operands)[0]
    for register, *registers in zip(found, *operands, strict=True):
        values = [value_of(*pair) for pair in zip(registers, kinds, strict=True)]
        with np.errstate(all="ignore"):
            expected, ours = model(*values), value_of(register, result)
            if expected is not None:
                expected = ours.dtype.type(expected) if result[0] == "f" else value_of(int(expected), result)
                assert repr(ours) == repr(expected), (form, values)  # so that -0.0 and NaN count


def bit(value, n):
    return value >> n & 1


def from_bits(bits):
    return sum(one << n for n, one in enumerate(bits))


def quotient(a, b):
    return int(Fraction(a, b)) if b else None


COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
COMPARISONS |= {"lo": operator.lt, "ls": operator.le, "hi": operator.gt, "hs": operator.ge}


def integer_model(form):
    """The model, its operands' types, and its result's."""
    (name, *words), (kind, *_, last) = form.split("."), 2 * types_in(form)
    size, is_signed = bits_of(kind), kind[0] == "s"
    wide = f"{kind[0]}{2 * size}" if "wide" in words else kind

    def product(a, b, c=0):
        return (a * b >> size if "hi" in words else a * b) + c

    def extract(a, start, length):
        start, length = start & 255, length & 255
        fill = bit(a, min(start + length - 1, size - 1)) if is_signed and length else 0
        return from_bits(bit(a, start + n) if n < length and start + n < size else fill for n in range(size))

    def insert(a, b, start, length):
        start, length = start & 255, length & 255
        return from_bits(bit(a, n - start) if start <= n < start + length else bit(b, n) for n in range(size))

    def permute(a, b, c):
        picked = [
            ((b << 32 | a) >> 8 * (digit & 7) & 255, digit) for digit in (c >> n & 15 for n in (0, 4, 8, 12))
        ]
        return sum(
            (255 * bit(byte, 7) if digit & 8 else byte) << 8 * n for n, (byte, digit) in enumerate(picked)
        )

    def funnel(a, b, c):
        n = min(c, 32) if "clamp" in words else c & 31
        return b << n | a >> 32 - n if "l" in words else b << 32 - n | a >> n

    def dot(a, b, c):
        width, first = (8, 0) if name == "dp4a" else (16, 2 * ("hi" in words))
        left = [value_of(a >> n, f"{kind[0]}{width}") for n in range(0, 32, width)]
        return c + sum(x * value_of(b >> 8 * (first + n), f"{last[0]}8") for n, x in enumerate(left))

    def highest(a):
        return -1 if not a else size - a.bit_length() if "shiftamt" in words else a.bit_length() - 1

    one, two, count = [kind], [kind, kind], "u32"
    return {
        **dict.fromkeys(("mov", "cvta", "cvt"), (lambda a: a, [last], kind)),
        **{op: (getattr(operator, op), two, kind) for op in ("add", "sub", "xor")},
        "and": (operator.and_, two, kind),
        "or": (operator.or_, two, kind),
        "not": (operator.invert, one, kind),
        "neg": (operator.neg, one, kind),
        "abs": (abs, one, kind),
        "min": (lambda a, b: max(min(a, b), 0) if "relu" in words else min(a, b), two, kind),
        "max": (lambda a, b: max(a, b, 0) if "relu" in words else max(a, b), two, kind),
        "mul": (product, two, wide),
        "mad": (product, [*two, wide], wide),
        "mul24": (lambda a, b: value_of(a, f"{kind[0]}24") * value_of(b, f"{kind[0]}24"), two, kind),
        "div": (quotient, two, kind),
        "rem": (lambda a, b: a - b * quotient(a, b) if b else None, two, kind),
        "shl": (lambda a, n: a << min(n, size), [kind, count], kind),
        "shr": (lambda a, n: a >> min(n, size), [kind, count], kind),
        "setp": (COMPARISONS.get(words[0]), two, "u1"),
        "selp": (lambda a, b, c: a if c else b, [*two, "u1"], kind),
        "popc": (int.bit_count, one, count),
        "clz": (lambda a: size - a.bit_length(), one, count),
        "bfind": (highest, one, count),
        "brev": (lambda a: int(f"{a:0{size}b}"[::-1], 2), one, kind),
        "bfe": (extract, [kind, count, count], kind),
        "bfi": (insert, [*two, count, count], kind),
        "prmt": (permute, 3 * one, kind),
        "shf": (funnel, 3 * one, kind),
        **dict.fromkeys(("dp4a", "dp2a"), (dot, 3 * one, kind)),
    }[name]


def rounded(exact, kind, rounding):
    """A fraction as a float, by searching its neighbours."""
    dtype = np.dtype(f"f{bits_of(kind) // 8}").type
    beyond = 2 ** np.finfo(dtype).maxexp  # where an infinity stands, for rounding to the nearest

    def fraction(x):
        return Fraction(float(x)) if np.isfinite(x) else int(np.sign(x)) * Fraction(beyond)

    largest = fraction(np.finfo(dtype).max)
    near = dtype(float(min(max(exact, -largest), largest)))
    around = [np.nextafter(near, dtype(-math.inf)), near, np.nextafter(near, dtype(math.inf))]
    below = max((x for x in around if fraction(x) <= exact and x < math.inf), default=around[0])
    above = min((x for x in around if fraction(x) >= exact and x > -math.inf), default=around[2])
    is_odd = {x: int(x.view(f"u{bits_of(kind) // 8}")) & 1 for x in (below, above)}
    nearest = min(below, above, key=lambda x: (abs(fraction(x) - exact), is_odd[x]))
    return np.copysign(
        {"rm": below, "rp": above, "rz": below if exact > 0 else above}.get(rounding, nearest),
        dtype(1 if exact >= 0 else -1),
    )


TO_WHOLE = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


def float_model(form):
    (name, *words), (kind, *_, last) = form.split("."), 2 * types_in(form)

    def exactly(operation):
        def model(*values):
            if not np.isfinite(values).all():
                return operation(*map(float, values))
            if exact := operation(*(Fraction(float(x)) for x in values)):
                return rounded(exact, kind, words[0])
            plain, terms = operation(*map(float, values)), values
            terms = {"sub": lambda a, b: (a, -b), "fma": lambda a, b, c: (a * b, c)}.get(name, lambda *x: x)(
                *terms
            )
            is_down = words[0] == "rm" and name != "mul"  # then only two +0s make +0
            return (-0.0 if np.signbit(terms).any() else 0.0) if is_down else plain

        return model

    def convert(a):
        if last[0] != "f":
            return rounded(Fraction(a), kind, "rn")
        a = TO_WHOLE[words[0]](a) if words[0] in TO_WHOLE else a
        if "sat" in words:
            return min(a, 1) if a > 0 else 0
        if kind[0] == "f":
            return a
        if np.isnan(a):
            return 2 ** (bits_of(kind) - 1) if "64" in form else 0
        limits = np.iinfo(f"{kind[0].replace('s', 'i')}{bits_of(kind) // 8}")
        return int(min(max(float(a), limits.min), limits.max))

    def compare(a, b):
        if np.isnan(a) or np.isnan(b):
            return words[0] == "nan" or words[0].endswith("u")
        return COMPARISONS[words[0][:2]](a, b) if words[0][:2] in COMPARISONS else words[0] == "num"

    def extreme(choose):
        return lambda a, b: (
            b if a != a else a if b != b else choose(a, b, key=lambda x: (x, not np.signbit(x)))
        )

    one, two = [kind], [kind, kind]
    return {
        **{op: (exactly(getattr(operator, op)), two, kind) for op in ("add", "sub", "mul")},
        "fma": (exactly(lambda a, b, c: a * b + c), 3 * one, kind),
        "div": (operator.truediv, two, kind),
        "rcp": (np.reciprocal, one, kind),
        "sqrt": (np.sqrt, one, kind),
        "abs": (abs, one, kind),
        "neg": (operator.neg, one, kind),
        "mov": (lambda a: a, one, kind),
        "selp": (lambda a, b, c: a if c else b, [*two, "u1"], kind),
        "copysign": (lambda a, b: np.copysign(b, a), two, kind),
        "min": (extreme(min), two, kind),
        "max": (extreme(max), two, kind),
        "setp": (compare, two, "u1"),
        "cvt": (convert, [last], kind),
    }[name]


NAMES = list(FORMS)
ARITHMETIC = [op for op in NAMES[: NAMES.index("LOAD")] if "PACK" not in op]
APPROXIMATE = [form for form in forms("IN_PYTHON") if re.search("approx|full", form)]
DIRECTED = [form for form in forms("IN_PYTHON") if "." in form and form not in APPROXIMATE]


@pytest.mark.parametrize("op", [*ARITHMETIC, "directed", "relu"])
def test_arithmetic(run, op):
    for form in {"directed": DIRECTED, "relu": ["min.relu.s32", "max.s32.relu"]}.get(op) or forms(op):
        assert_model(run, form, *(float_model if re.search(r"\.f\d", form) else integer_model)(form))


def test_approximations_are_the_precise_functions(run):
    functions = {"ex2": np.exp2, "lg2": np.log2, "rcp": np.reciprocal, "rsqrt": lambda x: 1 / np.sqrt(x)}
    for form in APPROXIMATE:
        name, kind = form.partition(".")[0], form[-3:]

        def model(*values, form=form, name=name):
            def flushed(x):
                return x * 0 if "ftz" in form and abs(x) < np.finfo(x.dtype).tiny else x

            function = functions.get(name) or getattr(np, name.replace("div", "divide"))
            return flushed(values[0].dtype.type(function(*(np.float64(flushed(x)) for x in values))))

        assert_model(run, form, model, [kind] * (1 + (name == "div")), kind)


def test_the_maths_library_agrees_with_pythons(run):
    names = re.findall(r"LIBRARY(_2|)\(([a-z]+\d*p?|expm1)\)", clang.BUILTINS.read_text("utf-8"))
    others = {"exp2": special.exp2, "exp10": special.exp10, "cbrt": special.cbrt, "tgamma": math.gamma}
    others |= {"rsqrt": lambda x: x**-0.5, "fdim": lambda x, y: max(x - y, 0), "ldexp": lambda x, y: x * 2**y}
    names = [pair for pair in names if pair[1] != "name"]
    assert len(names) == 33
    for is_binary, name in names:
        for kind, dtype, bits in [("f32", "f4", "u4"), ("f64", "f8", "u8")]:
            x = np.array([0.1, 0.5, 0.9], dtype) + (name == "acosh")
            operands = [x, np.array([-2, 1, 3], dtype)][: 1 + bool(is_binary)]
            text = f"{name}.library.{kind} r0, a" + ", b" * bool(is_binary)
            found = [value_of(one, kind) for one in run(text, *(one.view(bits) for one in operands))[0]]
            expected = list(map(others.get(name) or getattr(math, name), *(one.tolist() for one in operands)))
            np.testing.assert_allclose(found, expected, rtol=32 * np.finfo(dtype).eps, err_msg=name)


@pytest.mark.parametrize(("size", "parts"), [(32, 2), (32, 4), (64, 2), (64, 4)])
def test_a_move_packs_and_unpacks(run, size, parts):
    width, operands = size // parts, [edges("b64", n) for n in range(parts)]
    packed = run(f"mov.b{size} r0, {{{', '.join('abcd'[:parts])}}}", *operands)[0]
    unpacked = run(f"mov.b{size} {{{', '.join(f'r{n}' for n in range(parts))}}}, a", packed)
    for n in range(parts):
        expected = [value % 2**width for value in operands[n]]
        assert [value >> n * width & 2**width - 1 for value in packed] == expected
        assert [value % 2**width for value in unpacked[n]] == expected


def distinct(op):
    """One of each set of forms that decode alike, such as those that differ only in their scope."""
    plain = (form for form in forms(op) if not re.search("const|param|cta|gpu|acq_rel", form))
    return {fields_of(form): form for form in plain}.values()


def test_loads_extend_and_stores_touch_only_their_bytes(run):
    operands = [edges("b64", n)[100:132] for n in range(4)]
    for form in [*distinct("LOAD"), *distinct("STORE")]:
        kind, count = types_in(form)[0].replace("f", "b"), int((re.findall(r"\.v(\d)", form) or "1")[0])
        place, size = "near" if "shared" in form else "at", bits_of(kind)
        fill = f"st.v2.b64 [{place}], {{a, b}}; st.v2.b64 [{place}+16], {{c, d}};"
        wholes = [
            sum(word << 64 * n for n, word in enumerate(words)) for words in zip(*operands, strict=True)
        ]
        if form.startswith("ld"):
            found = run(f"{fill} {form} {{{', '.join(f'r{n}' for n in range(count))}}}, [{place}]", *operands)
            assert found[:count] == [
                [value_of(x >> n * size, kind) % 2**64 for x in wholes] for n in range(count)
            ], form
        else:
            back = f"ld.v2.b64 {{r0, r1}}, [{place}]; ld.v2.b64 {{r2, r3}}, [{place}+16]"
            found = run(f"{fill} {form} [{place}], {{{', '.join('dcba'[:count])}}}; {back}", *operands)
            for lane, whole in enumerate(wholes):
                stored = sum(operands[3 - n][lane] % 2**size << n * size for n in range(count))
                expected = whole >> count * size << count * size | stored
                assert sum(row[lane] << 64 * n for n, row in enumerate(found)) == expected, form


UPDATES = {
    **{
        "add": operator.add,
        "min": min,
        "max": max,
        "and": operator.and_,
        "or": operator.or_,
        "xor": operator.xor,
    },
    "inc": lambda old, b: 0 if old >= b else old + 1,
    "dec": lambda old, b: b if old == 0 or old > b else old - 1,
    "exch": lambda old, b: b,
    "cas": lambda old, b, c: c if old == b else old,
}


def test_atomics_store_the_new_value_and_give_the_old(run):
    for form in [
        start + form.partition(".")[2] for form in distinct("UPDATE") for start in ("red.", "atom.")
    ]:
        name, kind = form.split(".")[-2:]
        place, count = "near" if "shared" in form else "at", 3 if name == "cas" else 2
        update = f"{form} {'r1, ' * form.startswith('atom')}[{place}], {', '.join('bc'[: count - 1])}"

        def flushed(x, form=form):
            return x * 0 if "f32" in form and "shared" not in form and abs(x) < 2.0**-126 else x

        def around(_, *operands, update=update, place=place, form=form, kind=kind):
            new, old, *_ = run(f"st.b64 [{place}], a; {update}; ld.b64 r0, [{place}]", *operands)
            is_same = [(x ^ y) % 2 ** bits_of(kind) == 0 for x, y in zip(old, operands[0], strict=True)]
            assert all(is_same) or form.startswith("red"), form
            return [new]

        assert_model(
            around, form, lambda *x, name=name: flushed(UPDATES[name](*map(flushed, x))), [kind] * count, kind
        )


@pytest.mark.parametrize("form", forms("SHUFFLE"))
def test_shuffles(run, form):
    values, distances = edges("b32", 2), edges("b32", 3)
    shapes = np.random.default_rng(0).integers(0, 2**13, COUNT).tolist()
    found, was_inside, *_ = run(f"{form} r0|r1, a, b, c, -1", values, distances, shapes)
    for thread, (n, shape) in enumerate(zip(distances, shapes, strict=True)):
        lane, n, group = thread % 32, n & 31, shape >> 8
        last = lane & group | shape & 31 & ~group
        sources = {"up": lane - n, "down": lane + n, "bfly": lane ^ n, "idx": lane & group | n & ~group}
        source = sources[form.split(".")[2]]
        is_inside = source >= last if "up" in form else source <= last
        expected = values[thread - lane + source if is_inside else thread]
        assert (found[thread] % 2**32, was_inside[thread] & 1) == (expected % 2**32, is_inside)


@pytest.mark.parametrize("form", [*forms("VOTE", "MATCH"), *(f for f in forms("BARRIER") if "red" in f)])
@pytest.mark.parametrize("share", [0, 0.1, 0.9, 1])
def test_votes(run, form, share):
    random, is_barrier = np.random.default_rng(0), form.startswith("bar")
    values = ((random.random(64) < share) + (random.integers(0, 2, 64) << 40)).tolist()
    masks = [0x0F0F0F0F << 4 * bit(thread, 2) for thread in range(64)]
    found = run(f"{form} r0, {'0, a' if is_barrier else 'a, b'}", values, masks)[0]
    for thread, mine in enumerate(values):
        group = [t for t in range(64) if is_barrier or (t // 32, masks[t]) == (thread // 32, masks[thread])]
        agrees = [
            t
            for t in group
            if (value_of(values[t] ^ mine, form[-3:]) == 0 if "match" in form else values[t] & 1)
        ]
        meanings = {"popc": len(agrees), "and": agrees == group, "all": agrees == group, "or": bool(agrees)}
        meanings |= {"any": bool(agrees), "ballot": sum(1 << t % 32 for t in agrees)}
        expected = meanings["ballot" if "match" in form else form.split(".")[2]]
        assert value_of(found[thread], "u1" if "pred" in form else "u32") == expected


@pytest.mark.parametrize("form", forms("CHECK"))
def test_a_check_fails_exactly_where_the_operation_is_undefined(run, form):
    _, name, kind = form.split(".")

    def is_undefined(a, b):
        if name in ("shift", "index"):
            return not (0 <= b < bits_of(kind) if name == "shift" else a < b)
        exact = quotient(a, b) if name == "div" else getattr(operator, name)(a, b)
        return exact is None or value_of(exact, kind) != exact

    pairs = list(zip(edges(kind, 0), edges(kind, 1), strict=True))
    broken = [pair for pair in pairs if is_undefined(*(value_of(x, kind) for x in pair))]
    run(f"{form} a, b", *zip(*(pair for pair in pairs if pair not in broken), strict=True))
    assert broken
    for a, b in broken[:: len(broken) // 12 + 1]:
        with pytest.raises(KernelFault, match=r"overflow|division|shift|index"):
            run(f"{form} a, b", [a], [b])


def test_guards_jumps_and_the_rest(run):
    quiet = "; ".join(
        [*forms("FENCE"), "nanosleep.u32 9", "bar.warp.sync -1", "bar.sync 0", "barrier.sync 0"]
    )
    text = f"""{quiet}; mov.u64 r3, %globaltimer;
      mov.b64 r0, 5; @a add.s32 r0, r0, 1; @!a sub.s32 r0, r0, WARP_SZ;
      @!a bra over; activemask.b32 r1; over: mov.u32 r2, %laneid; @b exit"""
    guarded, active, lanes, times = run(text, [2, 3] * 32, [0] * 63 + [1])
    assert [value_of(x, "s32") for x in guarded] == [-27, 6] * 31 + [-27, 0]
    assert (active[1], lanes[:63], times[0] > 0) == (0xAAAAAAAA, [*range(32), *range(31)], True)
    with pytest.raises(KernelFault, match="trap"):
        run("trap", [0])


@pytest.mark.parametrize(
    "text",
    [
        *("add.sat.s32 r0, a, b", "add.cc.u32 r0, a, b", "add.ftz.f32 r0, a, b", "add.f16 r0, a, b"),
        *(
            "cvt.sat.u8.s32 r0, a",
            "cvt.rz.f32.f64 r0, a",
            "setp.lt.and.s32 r0, a, b, c",
            "min.NaN.f32 r0, a, b",
        ),
        *(
            "setp.lt.s32 r0|r1, a, b",
            "min.f32 r0, a, b, c",
            "vote.sync.any.pred r0, !a, -1",
            "add.f32 r0, a, 1.5",
        ),
        *("prmt.b32.f4e r0, a, b, c", "zeta.library.f32 r0, a", "mov.u32 r0, %clock", "bar.sync 0, 32"),
    ],
)
def test_a_near_miss_is_an_error_and_never_a_guess(run, text):
    with pytest.raises(KernelFault, match="does not know the PTX"):
        run(text, [0])
