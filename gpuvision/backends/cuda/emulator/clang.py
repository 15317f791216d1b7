"""Compiles CUDA to PTX that still has the source's bugs, with the clang inside the `ziglang` wheel.

An optimiser deletes bugs: it drops a store that races, or the read of a variable that nothing wrote. So clang
only inlines, and puts local variables in registers. Between its two halves, we edit its intermediate code
(LLVM IR) to pin every access in place, and to plant a `check` instruction wherever C++ has a rule to break.
"""

import functools
import importlib.metadata
import importlib.util
import itertools
import math
import re
import shutil
import subprocess
from pathlib import Path

from gpuvision.backends.common import cache
from gpuvision.errors import BackendUnavailable, KernelFault

VERSION = "0.17.1"  # as in pyproject.toml. `-cc1` and the IR's text may change in any release
BUILTINS = Path(__file__).with_name("builtins.cuh")
COMMON = "-cc1 -triple nvptx64-nvidia-cuda -target-feature +ptx83 -ffp-contract=off -Wno-everything -o -"
FRONT_END = """-x cuda -fcuda-is-device -target-cpu sm_75 -std=c++17 -fdeclspec -nostdsysteminc -nobuiltininc
    -O0 -disable-O0-optnone -fno-jump-tables -fno-finite-loops -emit-llvm -Werror=return-mismatch
    -Werror=uninitialized -Wno-sometimes-uninitialized -Wno-uninitialized-const-reference
    -Wno-uninitialized-const-pointer -fsanitize=array-bounds,return -fsanitize-trap=array-bounds,return"""
BACK_END = "-x ir -target-cpu sm_90 -O1 -disable-llvm-passes -S"  # sm_90 is the first with 16-byte atomics

# The back end may not drop, merge or move an atomic access, yet it still keeps such a variable in a register.
# So plain accesses pass through it as atomic ones.
PINNED = 'syncscope("block") monotonic'
SCALAR = r"(?:i8|i16|i32|i64|i128|float|double|ptr)"
WIDE_ATOMIC = re.compile(
    r"\{\s*\.reg \.b128 [^;]*;\s*mov\.b128 \w+, (?P<stored>[^;]*);[^[]*\.(?P<op>cas|exch)\.b128 dst, "
    r"(?P<address>\[.*?\])[^;]*;\s*mov\.b128 (?P<loaded>\{.*?\}), dst;\s*\}"
)
FIXES = {
    "initialization is not supported for __shared__": "Let threads write it, and then call __syncthreads().",
    "is uninitialized when used": "A variable starts as garbage. Give it a value, as in `int total = 0;`.",
}
LONGEST_COPY = 256  # a longer one fills a local array, and is left to the back end
CHECKS = {"add nsw": "add", "sub nsw": "sub", "mul nsw": "mul", "shl": "shift", "lshr": "shift"}
CHECKS |= {"ashr": "shift", "sdiv": "div", "srem": "div", "udiv": "div", "urem": "div"}
TRAPS = {"11": "check.return;", "18": "check.constant_index;"}  # by the sanitizer's number


@functools.cache
def require() -> str:
    """The path of the program."""
    package = importlib.util.find_spec("ziglang")
    if not (package and package.origin) or importlib.metadata.version("ziglang") != VERSION:
        raise BackendUnavailable(
            f"The emulator needs ziglang {VERSION}, which holds its compiler. "
            'Run pip install "gpuvision[emulator]", or choose backend="cpu".'
        )
    return shutil.which("zig", path=Path(package.origin).parent) or str(Path(package.origin).with_name("zig"))


def compile_ptx(source: str) -> str:
    def build(folder: Path) -> None:
        code = _without_unused_functions(intermediate_code(source, "line-directives-only"))
        code = re.sub(r' "target-(?:cpu|features)"="[^"]*"', "", code)
        ptx = _run(BACK_END, _with_checks(_with_pinned_accesses(code)))
        (folder / "kernel.ptx").write_bytes(_unpinned(ptx).encode())

    name = cache.digest(source, BUILTINS.read_text("utf-8"), Path(__file__).read_text("utf-8"))
    return (cache.entry("emulator", name, build) / "kernel.ptx").read_text("utf-8")


def intermediate_code(source: str, debug_information: str) -> str:
    source += "\n#pragma clang attribute pop\n"  # builtins.cuh pushed it
    return _run(f"{FRONT_END} -debug-info-kind={debug_information}", source, "-include", str(BUILTINS))


def _run(flags: str, text: str, *more: str) -> str:
    command = [require(), *COMMON.split(), *flags.split(), *more, "-"]
    finished = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", errors="replace")
    if finished.returncode:
        log = finished.stderr.replace("<stdin>", "kernel.cu") or f"clang ended with {finished.returncode}."
        fixes = "".join(fix for sign, fix in FIXES.items() if sign in log)
        raise KernelFault(f"The kernel did not compile for the emulator:\n{log}{fixes}")
    return finished.stdout


def _without_unused_functions(code: str) -> str:
    """Their calls have been inlined, so compiling them would only take time."""

    def if_used(found: re.Match[str]) -> str:
        is_used = "ptx_kernel" in found[1] or len(re.findall(rf"{re.escape(found[2])}\b", code)) > 1
        return found[0] if is_used else ""

    return re.sub(r"^define ([^@]*)(@\w+)\(.*\n(?:[^}].*\n|\n)*\}", if_used, code, flags=re.MULTILINE)


def _with_pinned_accesses(code: str) -> str:
    numbers = itertools.count()
    code = re.sub(r"(?m)^(@\S+ = [a-z_ ]*)constant ", r"\1global ", code)  # pinning one would crash clang

    def in_pieces(found: re.Match[str]) -> str:
        """A GPU copies a struct in pieces as wide as its alignment allows."""
        size, place, lines = int(found["size"]), found["place"], []
        piece = math.gcd(int(found["target_align"]), int(found["source_align"]), size, 16)
        for offset in range(0, size, piece):
            name = f"%copy.{next(numbers)}"
            lines += [
                f"  {name}.from = getelementptr i8, ptr {found['source']}, i64 {offset}",
                f"  {name}.to = getelementptr i8, ptr {found['target']}, i64 {offset}",
                f"  {name} = load i{8 * piece}, ptr {name}.from, align {piece}{place}",
                f"  store i{8 * piece} {name}, ptr {name}.to, align {piece}{place}",
            ]
        return "\n".join(lines) if size <= LONGEST_COPY else found[0]

    code = re.sub(
        r"  call void @llvm\.memcpy\.p0\.p0\.i64\(ptr align (?P<target_align>\d+) (?P<target>.*), "
        r"ptr align (?P<source_align>\d+) (?P<source>.*), i64 (?P<size>\d+), i1 false\)(?P<place>.*)",
        in_pieces,
        code,
    )

    def pinned(found: re.Match[str]) -> str:
        use, kind, operands, alignment = found.groups()
        size = int(kind[1:]) // 8 if kind[0] == "i" else 4 if kind == "float" else 8
        is_packed = int(alignment) < size  # an atomic must be aligned
        return found[0] if is_packed else f" {use} atomic {kind}{operands} {PINNED}, align {alignment}"

    return re.sub(rf" (load|store) ({SCALAR})\b(.*), align (\d+)", pinned, code)


def _unpinned(ptx: str) -> str:
    def plain(found: re.Match[str]) -> str:
        if found["op"] == "cas":
            return f"ld.v2.b64 {found['loaded']}, {found['address']};"
        return f"st.v2.b64 {found['address']}, {found['stored']};"

    return re.sub(r"\b(ld|st)\.relaxed\.cta", r"\1", WIDE_ATOMIC.sub(plain, ptx))


def _with_checks(code: str) -> str:
    def arithmetic(found: re.Match[str]) -> str:
        op, bits, a, b, place = found.groups()
        check = CHECKS[op]
        if (
            check in ("shift", "div")
            and b.isdigit()
            and 0 < int(b) < (int(bits) if check == "shift" else 2**63)
        ):
            return found[0]  # it cannot fail
        form = f"check.{check}.{'u' if op[0] == 'u' else 's'}{bits}"
        return f"{_instruction(form, int(bits), [a, b], place)}\n{found[0]}"

    def index(found: re.Match[str]) -> str:
        comparison, value, length, place, onward = found.groups()
        limit = int(length) + (comparison == "ule")  # an address may be that of the end
        return f"{_instruction('check.index.u64', 64, [value, str(limit), length], place)}\n  br {onward}"

    place = r"((?:, !dbg !\d+)?)"
    code = re.sub(rf"  %\S+ = ({'|'.join(CHECKS)}) i(32|64) (\S+), ([^\s,]+){place}", arithmetic, code)
    code = re.sub(
        rf"  %\S+ = icmp (ul.) i64 (\S+), (\d+){place}.*\n  br i1 \S+ (label [^,]+), label %trap.*",
        index,
        code,
    )
    trap = r"call void @llvm\.ubsantrap\(i8 (\d+)\)"
    return re.sub(trap, lambda found: f'call void asm sideeffect "{TRAPS[found[1]]}", ""()', code)


def _instruction(form: str, bits: int, operands: list[str], place: str) -> str:
    """IR that the back end prints as this instruction, with no idea of what it means."""
    values = list(dict.fromkeys(one for one in operands if not one.lstrip("-").isdigit()))
    text = ", ".join(f"${values.index(one)}" if one in values else one for one in operands)
    kinds = ",".join(("r" if bits == 32 else "l") * len(values))
    arguments = ", ".join(f"i{bits} {value}" for value in values)
    return f'  call void asm sideeffect "{form} {text};", "{kinds}"({arguments}){place}'
