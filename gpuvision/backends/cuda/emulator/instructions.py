"""Every form of instruction that the interpreter knows, and the record that each is decoded into.

Their meanings are those of NVIDIA's "Parallel Thread Execution ISA". Only `check` and `.library` are our own.
"""

import functools
import re

import numpy as np

from gpuvision.backends.cuda.emulator.machine import numbered

INTEGER, NARROW_TOO, FLOAT = "[su](16|32|64)", "[su](8|16|32|64)", "f(32|64)"
BITS, WORDS = "b(16|32|64)", "[su](32|64)"
ANY = f"({INTEGER}|{BITS}|{FLOAT})"
ORDER = r"(\.(relaxed|acquire|release|acq_rel))?(\.(cta|gpu|sys))?"
SPACE = r"(\.(global|shared|local|const|param))?"
STORED = rf"(\.v[24])?\.({ANY}|[sub]8)"

# In groups, which the interpreter tells apart by their numbers.
FORMS = {
    # Common arithmetic, done for a whole warp at once.
    "MOVE": rf"mov\.({ANY}|pred)|cvta(\.to)?{SPACE}\.u64|cvt\.{NARROW_TOO}\.{NARROW_TOO}",
    "ADD": rf"add\.{INTEGER}",
    "SUBTRACT": rf"sub\.{INTEGER}|neg\.s(16|32|64)",
    "MULTIPLY": rf"(mul|mad)\.(lo\.{INTEGER}|wide\.[su](16|32))",
    "AND": rf"and\.({BITS}|pred)",
    "OR": rf"or\.({BITS}|pred)",
    "XOR": rf"(xor|not)\.({BITS}|pred)",
    "SHIFT_LEFT": rf"shl\.{BITS}",
    "SHIFT_RIGHT": rf"shr\.({BITS}|{INTEGER})",
    "EXTREME": rf"(min|max)\.{INTEGER}",
    "COMPARE": rf"setp\.((eq|ne|lt|le|gt|ge)\.{INTEGER}|(eq|ne)\.{BITS}|(lo|ls|hi|hs)\.u(16|32|64))",
    "SELECT": rf"selp\.{ANY}",
    # Other arithmetic, done lane by lane.
    "MULTIPLY_HIGH": rf"(mul|mad)\.hi\.{INTEGER}",
    "MULTIPLY_24": r"mul24\.lo\.[su]32",
    "DIVIDE": rf"div\.{INTEGER}",
    "REMAINDER": rf"rem\.{INTEGER}",
    "ABSOLUTE": r"abs\.s(16|32|64)",
    "COUNT_ONES": r"popc\.b(32|64)",
    "LEADING_ZEROS": r"clz\.b(32|64)",
    "HIGHEST_ONE": r"bfind(\.shiftamt)?\.u(32|64)",
    "REVERSE": r"brev\.b(32|64)",
    "EXTRACT": rf"bfe\.{WORDS}",
    "INSERT": r"bfi\.b(32|64)",
    "PERMUTE": r"prmt\.b32",
    "FUNNEL": r"shf\.[lr]\.(wrap|clamp)\.b32",
    "DOT": r"(dp4a|dp2a\.(lo|hi))\.[su]32\.[su]32",
    "PACK": r"pack\.b(32|64)",  # decoding.py's names for `mov` with a list in braces
    "UNPACK": r"unpack\.b(32|64)",
    "FROM_INTEGER": rf"cvt\.rn\.{FLOAT}\.{NARROW_TOO}",
    "TO_INTEGER": rf"cvt\.r[nzmp]i\.{NARROW_TOO}\.{FLOAT}",
    "TO_FLOAT": r"cvt\.(f64\.f32|rn\.f32\.f64|(r[nzmp]i\.)?(f32\.f32|f64\.f64))",
    "FLOAT_ADD": rf"add(\.rn)?\.{FLOAT}",
    "FLOAT_SUBTRACT": rf"sub(\.rn)?\.{FLOAT}",
    "FLOAT_MULTIPLY": rf"mul(\.rn)?\.{FLOAT}",
    "FLOAT_DIVIDE": rf"(div|rcp)\.rn\.{FLOAT}",
    "FUSED": rf"fma\.rn\.{FLOAT}",
    "ROOT": rf"sqrt\.rn\.{FLOAT}",
    "FLOAT_EXTREME": rf"(min|max)\.{FLOAT}",
    "FLOAT_COMPARE": rf"setp\.((eq|ne|lt|le|gt|ge)(u)?|num|nan)\.{FLOAT}",
    "SIGN": rf"(abs|neg|copysign)\.{FLOAT}",
    # Memory.
    "LOAD": rf"ld(\.volatile|{ORDER}){SPACE}(\.nc)?{STORED}",
    "STORE": rf"st(\.volatile|{ORDER}){SPACE}{STORED}",
    "UPDATE": rf"(atom|red){ORDER}{SPACE}{ORDER}\.(add\.({WORDS}|{FLOAT})|(min|max)\.{WORDS}|(inc|dec)\.u32"
    r"|(and|or|xor|exch|cas)\.b(32|64))",
    # Threads of a warp that wait for each other.
    "SHUFFLE": r"shfl\.sync\.(up|down|bfly|idx)\.b32",
    "VOTE": r"vote\.sync\.(ballot\.b32|(any|all)\.pred)",
    "MATCH": r"match\.any\.sync\.b(32|64)",
    "WARP_BARRIER": r"bar\.warp\.sync",
    # The rest.
    "BARRIER": r"(bar|barrier)\.(sync|red\.(popc\.u32|(and|or)\.pred))",
    "BRANCH": "bra",
    "EXIT": "ret|exit",
    "CHECK": rf"check\.((add|sub|mul|shift)\.s(32|64)|div\.{WORDS}|index\.u64)",
    "FAIL": r"trap|check\.(return|constant_index)",
    "ACTIVE_MASK": r"activemask\.b32",
    "CLOCK": r"clock|nanosleep\.u32",
    "FENCE": r"membar\.(cta|gl|sys)|fence(\.sc|\.acq_rel)?\.(cta|gpu|sys)",
    "IN_PYTHON": rf"vprintf|__assertfail|\w+\.library\.{FLOAT}|(add|sub|mul|fma)\.r[zmp]\.{FLOAT}"
    rf"|cvt\.sat\.f32\.f32|(ex2|lg2|sin|cos|tanh|rsqrt|rcp|sqrt|div)\.(approx|full)(\.ftz)?\.{FLOAT}",
}
Op = numbered("Op", " ".join(FORMS))

# A comparison's mode has the outcomes that make it true. Any other instruction's is a word of its form.
LESS, EQUAL, GREATER, UNORDERED = 1, 2, 4, 8
OUTCOMES = {"lt": LESS, "eq": EQUAL, "le": LESS | EQUAL, "gt": GREATER, "ne": LESS | GREATER}
OUTCOMES |= {"ge": GREATER | EQUAL}
OUTCOMES |= {f"{name}u": outcomes | UNORDERED for name, outcomes in OUTCOMES.items()}
OUTCOMES |= {"lo": LESS, "ls": LESS | EQUAL, "hi": GREATER, "hs": GREATER | EQUAL, "num": 7, "nan": UNORDERED}
MODES = "none add sub mul div shift index min max inc dec and or xor exch cas up down bfly idx ballot"
MODES += " any all popc rni rzi rmi rpi abs neg copysign shiftamt l r lo hi float_add"
Mode = numbered("Mode", MODES.upper())

READ, WRITE, ATOMIC = 1, 2, 4  # how an instruction uses memory. Volatile counts as atomic

FORM_FIELDS = (
    "op",
    "mode",
    *("bits", "mask", "sign"),  # of its first type. `sign` is the sign's bit, or 0 if there is none
    *("last_bits", "last_mask", "last_sign"),  # of its last type: what a conversion starts from
    "use",
    "count",  # the items of a vector
    "address_mask",  # an address in shared memory may be in a register of 32 bits
    "suspicion",  # how likely a loop that repeats this is to be waiting for another thread
    "is_counted",
)
INSTRUCTION = np.dtype(
    [
        *((name, "i8") for name in (*FORM_FIELDS, "offset", "guard", "is_negated")),
        ("targets", "i8", 4),  # rows of registers
        ("sources", "i8", 5),
    ]
)


def as_signed(value: int) -> int:
    """Registers are int64."""
    return (value + 2**63) % 2**64 - 2**63


@functools.cache
def fields_of(form: str) -> tuple[int, ...] | None:
    """`FORM_FIELDS`, or None for a form that is not known."""
    op = next((name for name, pattern in FORMS.items() if re.fullmatch(pattern, form)), None)
    if op is None:
        return None
    words = form.split(".")
    types = [word for word in words if re.fullmatch(r"[subf]\d+", word)] or ["u1"]
    if op in ("COMPARE", "FLOAT_COMPARE"):
        mode = OUTCOMES[words[1]]
    else:
        mode = next((Mode[word.upper()] for word in reversed(words) if word in MODES.split()), 0)
    use = {"LOAD": READ, "STORE": WRITE, "UPDATE": READ | WRITE | ATOMIC}.get(op, 0)
    if {"volatile", "relaxed", "acquire", "release"} & set(words):
        use |= ATOMIC
    count = 4 if "v4" in words else 2 if "v2" in words else 1
    if op == "UPDATE" and types[0][0] == "f":
        mode = Mode.FLOAT_ADD
    if op == "FUNNEL":
        count = 32 if "clamp" in words else 31
    is_polling = op == "CLOCK" or bool({"acquire", "cas", "exch"} & set(words))
    suspicion = 2048 if is_polling else 64 if use & READ and use & ATOMIC else 0
    is_counted = op != "CHECK" and not (op == "LOAD" and "acquire" in words)  # how often depends on time
    address_mask = 2**32 - 1 if "shared" in words else -1
    return Op[op], mode, *_type(types[0]), *_type(types[-1]), use, count, address_mask, suspicion, is_counted


def _type(name: str) -> tuple[int, int, int]:
    bits = int(name[1:])
    return bits, as_signed(2**bits - 1), as_signed(2 ** (bits - 1)) if name[0] == "s" else 0
