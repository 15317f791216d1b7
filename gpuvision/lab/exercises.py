"""Exercises that check themselves. A wrong answer prints a hint and raises nothing, so Run All goes on."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from gpuvision.errors import BackendUnavailable, KernelFault
from gpuvision.lab.cuda import run_cuda
from gpuvision.lab.hints import NO_RETURN, c_forms, mistake

CORRECT, NOT_YET = "✓ Correct.", "✗ Not yet"
CANNOT_RUN = "This check cannot run on this machine, so your answer has not been judged."
YOUR_TURN = "Your turn: replace the ... above, and run both cells again."
POISON = 0xCD  # each byte of an output, before a kernel that has to write all of it
Judge = Callable[[], str | None]  # asked once the answer is right: a complaint about how it was reached


def check(
    yours: Any,
    expected: Any,
    *,
    tolerance: float = 0.0,
    bits: bool = False,
    hints: Mapping[Any, str] | None = None,
    judge: Judge | None = None,
) -> None:
    """Say whether an answer is right. `...` is no answer yet, and a function is called for its answer.

    `bits` shows 32-bit words as rows of bits. `hints` has a sentence for each likely wrong answer.
    Once the answer is right, `judge` may return a complaint about the work done.

    Example: `lab.check(budget_us, 50, hints={0.05: "That is in milliseconds."})`
    """
    answer = yours if callable(yours) else lambda: yours
    check_function(answer, lambda: expected, [()], tolerance=tolerance, bits=bits, hints=hints, judge=judge)


def check_function(yours: Callable, reference: Callable, cases: Iterable[tuple], **how: Any) -> None:
    """Call both functions with each case's arguments, and compare them, with the options of `check`.

    Example: `lab.check_function(budget_us, lambda fps: 1e6 / fps, [(30,), (20_000,)])`
    """
    hints, judge = how.pop("hints", None) or {}, how.pop("judge", None)
    expectations = [(case, reference(*case)) for case in cases]
    try:
        for case, expected in expectations:
            answer = yours(*case)
            parts = answer if isinstance(answer, list | tuple) else [answer]
            if any(part is ... for part in parts):
                return print(YOUR_TURN)
            if found := mistake(answer, expected, **how):
                given = f"given {', '.join(map(repr, case))}, " if case else ""
                advice = [hint for wrong, hint in hints.items() if not mistake(answer, wrong, **how)]
                return print(f"{NOT_YET}: {given}{found}", *advice, sep="\n")
        complaint = judge() if judge else None
        print(f"{NOT_YET}: {complaint}" if complaint else CORRECT)
    except BackendUnavailable as cause:
        print(CANNOT_RUN, cause)
    except Exception as error:
        if "ellipsis" in str(error).lower():
            return print(YOUR_TURN)
        advice = [NO_RETURN] if re.search(r"\bNoneType\b|\bnot None\b", str(error)) else []
        print(f"{NOT_YET}: {type(error).__name__}: {error}", *advice, sep="\n")


def check_kernel(
    source: str,
    reference: Callable[..., np.ndarray],
    cases: Mapping[str, tuple],
    *,
    output_at: int | None = None,
    zeroed: bool = False,
    judge: Judge | None = None,
    hints: Mapping[str, str] | None = None,
    tolerance: float = 0.0,
    bits: bool = False,
    **launch: Any,
) -> None:
    """Run a kernel on each named case's inputs, with `run_cuda`'s options, and compare it with `reference`.

    The output is the last argument, or number `output_at`. The kernel has to write all of it, unless it is
    `zeroed` for a kernel that adds. Once every answer is right, `judge` may return one more complaint.
    `hints` has, for some words of a fault, a sentence to show in place of the emulator's general advice.

    Example: `lab.check_kernel(source, np.greater, {"a ramp": (ramp, 80)}, threads=len(ramp))`
    """

    def run(inputs: tuple, output: np.ndarray) -> str:
        arguments = [np.copy(given) if isinstance(given, np.ndarray) else given for given in inputs]
        arguments.insert(len(inputs) if output_at is None else output_at, output)
        return run_cuda(source, *arguments, **launch)

    if not isinstance(source, str):
        return print(YOUR_TURN if source is ... else f"{NOT_YET}: a kernel is text, in triple quotes.")
    try:
        for name, inputs in cases.items():
            expected = np.asarray(reference(*inputs))
            output, poisoned = (np.zeros(expected.shape, expected.dtype) for _ in range(2))
            device = run(inputs, output)
            found = mistake(output, expected, tolerance, bits)
            if not zeroed:
                poisoned.reshape(-1).view(np.uint8).fill(POISON)
                run(inputs, poisoned)
                found = _unwritten(output, poisoned, tolerance) or found
            if found:
                found = f"with {name}, {found}" if name else found
                break
        print(f"Ran on: {device}")
        found = found or (judge() if judge else None)
        print("\n".join([f"{NOT_YET}: {found}", *c_forms(source)]) if found else CORRECT)
    except BackendUnavailable as cause:
        print(CANNOT_RUN, cause)
    except (KernelFault, ValueError) as fault:  # a source with no kernel is a ValueError
        explanation, _, places = str(fault).partition("\n")
        forms = c_forms(source, places if "did not compile" in explanation else "")
        what, *advice = re.split(r"(?<=\.) ", explanation)
        advice = [hint for words, hint in (hints or {}).items() if words in what] or advice
        print(f"{NOT_YET}.", *forms, what, *advice, *places.splitlines(), sep="\n")


def check_cuda(source: str, *inputs: Any, expected: np.ndarray, **options: Any) -> None:
    """`check_kernel` on one input. The kernel's last argument is its output, which starts as zeros.

    Example: `lab.check_cuda(source, row, 80, expected=row > 80, threads=len(row))`
    """
    check_kernel(source, lambda *_: expected, {"": inputs}, zeroed=True, **options)


def _unwritten(from_zeros: np.ndarray, from_poison: np.ndarray, tolerance: float) -> str | None:
    """An element that a kernel writes comes out the same, whatever was there before."""
    is_stale = ~np.isclose(from_zeros, from_poison, atol=tolerance, equal_nan=True)
    if not is_stale.any():
        return None
    return (
        f"your kernel never sets {is_stale.sum():,} of the output's {is_stale.size:,} elements, "
        f"the first at {np.argwhere(is_stale)[0].tolist()}.\n"
        "GPU memory starts with whatever was there before, so even a 0 has to be stored."
    )
