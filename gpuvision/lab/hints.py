"""What is wrong with an answer, in the exercise's own terms: a number, a set, bits, or Python put in C."""

import difflib
import re
from typing import Any

import numpy as np

# What a NumPy user writes, or what the compiler then says, and how it goes in C.
C_FORMS = {
    r"\bnp\.|\[[^\]\n?]*:[^\]\n]*\]|\.(sum|mean|max|min|astype)\("
    r"|operand types are incompatible|pointer and integer": (
        "A kernel has no NumPy, slices or whole-array arithmetic. Each thread handles one element: "
        "`int x = threadIdx.x; out[x] = in[x] + 1;`"
    ),
    r"\w\[[^][()\n]*,": "C reads `a[y, x]` as `a[x]`. Write `a[width * y + x]`, or `a[y][x]` for a tile.",
    r"\.shape\b|\blen\(": "A pointer does not know its length. Use the number, or an argument that holds it.",
    r"[\w)\]] *// *\w+ *[\]);]": "In C, `//` begins a comment. For whole numbers, `/` drops the fraction.",
    r"\bfor \w+ in\b": (
        "The threads are the loop over the elements: each takes its own, with `int x = threadIdx.x;`.\n"
        "A loop in C, for a thread with several things to do, is `for (int i = 0; i < n; i++) { ... }`."
    ),
    r"(?m)\b(if|elif|else)\b.*: *$|\bif +\w": "A choice in C is `if (x < n) { ... } else { ... }`.",
    r"\b(threadIdx|blockIdx|blockDim)\b(?!\.)": "Name the axis, as in `threadIdx.x` or `blockIdx.x`.",
    r"\b(True|False)\b": "C writes `true` and `false`.",
    r"(?m)(^|;) *# ": "A comment in C begins with `//`.",
    r"return value type|should not return": "A kernel returns nothing. It writes into one of its arrays.",
    r"expected (a )?.{0,8};": "Each statement ends with `;`. Look at the line before the one named, too.",
}
# As NVRTC says it, and as the emulator's clang does.
UNKNOWN_NAME = re.compile(r"""identifier "(\w+)" is undefined|undeclared identifier '(\w+)'""")
CUDA_NAMES = (
    *("threadIdx", "blockIdx", "blockDim", "gridDim", "atomicAdd", "atomicMax"),
    *("__syncthreads", "__syncwarp", "__ballot_sync", "__shared__"),
)
NO_RETURN = "A function gives None if it ends without a `return`."


def c_forms(source: str, compiler_message: str = "") -> list[str]:
    code = re.sub(r"(?m)(^|[;{}]) *//.*", r"\1", source)  # less its comments
    forms = [form for sign, form in C_FORMS.items() if re.search(sign, f"{code}\n{compiler_message}")]
    first_error = compiler_message.partition("error:")[2].partition("\n")[0]  # later ones may follow from it
    if unknown := UNKNOWN_NAME.search(first_error):
        forms += _about_unknown(unknown[1] or unknown[2], code)
    return forms


def _about_unknown(name: str, code: str) -> list[str]:
    declared = re.findall(r"\b(?:int|unsigned|char|short|long|float|double|bool)[\s*]+(?=(\w+))", code)
    if name in declared:
        return [f"`{name}` exists only from the line that gives its type to the `}}` that closes that part."]
    known = {one.lower(): one for one in (*CUDA_NAMES, *declared)}
    if meant := difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.8):
        return [f"There is no `{name}`. Did you mean `{known[meant[0]]}`? Capitals and underscores count."]
    if re.search(rf"\b{name} *=(?!=)", code):
        return [f"A new name needs its type first, as in `int {name} = ...;`."]
    return []


def mistake(yours: Any, expected: Any, tolerance: float = 0.0, bits: bool = False) -> str | None:
    """None if `yours` is right. One wrong number is only too high or too low, to leave the exercise open."""
    if yours is None and expected is not None:
        return f"yours is None. {NO_RETURN}"
    if isinstance(expected, set | frozenset):
        return _set_mistake({yours} if np.isscalar(yours) else set(yours), expected)
    if isinstance(yours, tuple) and np.isscalar(expected):
        return f"yours is {len(yours)} values. Python writes a number with no commas, as in 12_345."
    yours, expected = np.asarray(yours), np.asarray(expected)
    if yours.shape != expected.shape:
        wanted = f"have {expected.shape}" if expected.ndim else "be one value"
        return f"yours has shape {yours.shape}, and it should {wanted}."
    are_numbers = yours.dtype.kind in "biuf" and expected.dtype.kind in "biuf"
    if are_numbers and (tolerance or "f" in (yours.dtype.kind, expected.dtype.kind)):
        is_right = np.isclose(yours, expected, rtol=1e-9, atol=tolerance, equal_nan=True)
    else:
        is_right = yours.astype(object) == expected.astype(object)
    if np.all(is_right):
        return None
    at = np.unravel_index(np.argmin(is_right), yours.shape)
    where = f"at {list(map(int, at))} " if at else ""
    if bits and yours.dtype.kind in "iu":
        return where + _bits_mistake(int(yours[at]), int(expected[at]))
    if at:
        return f"{where}yours has {yours[at]}, and it should have {expected[at]}."
    if are_numbers and expected.dtype != bool and not np.isnan(yours):
        return f"{yours} is too {'high' if yours > expected else 'low'}."
    return f"it is not {yours.item()!r}."


def _set_mistake(yours: set, expected: set | frozenset) -> str | None:
    faults = {"yours lacks": expected - yours, "yours should not have": yours - expected}
    found = [f"{fault} {', '.join(sorted(map(repr, items)))}" for fault, items in faults.items() if items]
    return ", and ".join(found) + "." if found else None


def _bits_mistake(yours: int, expected: int) -> str:
    rows = {"yours": yours, "wanted": expected, "wrong": yours ^ expected}
    drawn = [f"  {name:<8}" + f"{word % 2**32:032b}"[::-1].replace("0", ".") for name, word in rows.items()]
    beyond = ["Yours also has bits set beyond these 32."] if yours >> 32 else []
    return "\n".join(["the bits differ. Bit 0 is on the left.", *drawn, *beyond])
