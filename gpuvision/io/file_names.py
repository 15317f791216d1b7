"""What the numbers in files' names say: which files are one series, their order, and which are missing."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import pairwise

import numpy as np

from gpuvision.io.clock import Timing
from gpuvision.io.errors import RecordingError
from gpuvision.io.recording import Options

NUMBER = re.compile(r"(-?[0-9]+(?:[.,][0-9]+)?)")
# What a name loses with its number, which is marked \0: f_2, f@2, f-file2, "f 2" and "f (2)" all follow f.
NUMBERED_PART = re.compile(r"(?<![0-9]) \(\0\)|(?:[_-](?:x|file|part)|[_@.+~]|(?<![0-9]) )?\0")
CLOCK_CARRY = 41  # the least that a time of day or a date jumps by, as from 1259 to 1300
# Ways to read a number, as a key to sort by. A camera numbers the frames before its trigger from -1 down.
NUMBERINGS: dict[str, Callable[[str], list]] = {
    "counter": lambda number: list(map(int, number.lstrip("-").replace(",", ".").split("."))),
    "decimal": lambda number: [abs(_value(number))],
    "signed": lambda number: [_value(number)],
    "thousands": lambda number: [int(re.sub("[-.,]", "", number))],
}

Key = list[tuple[str, list]]  # a name, as each piece of text and the number that follows it


def _value(number: str) -> Decimal:
    return Decimal(number.replace(",", "."))


def find_series(names: Collection[str]) -> dict[str, list[str]]:
    """Names that differ in one number alone, by a pattern with # for that number, and the name without it."""
    series: dict[str, list[str]] = defaultdict(list)
    for name in names:
        for number in NUMBER.finditer(name):
            before, after = name[: number.start()], name[number.end() :]
            members = series[f"{before}#{after}"]
            if not members and (unnumbered := NUMBERED_PART.sub("", f"{before}\0{after}")) in names:
                members.append(unnumbered)
            members.append(name)
    return series


def in_order(names: Sequence[str], numbering: str | None) -> dict[str, Key]:
    """f1, f2, f10, each as it was read. Without a `numbering`, every way to read them must give one order."""
    # Each name's pieces are text, a number, text, and so on. A place is a number's index and the text before.
    pieces = {name: NUMBER.split(f" {os.path.splitext(name)[0]}".casefold()) for name in names}
    numbers_at = defaultdict(set)
    for parts in pieces.values():
        for at in range(1, len(parts), 2):
            numbers_at[at, parts[at - 1]].add(parts[at])
    last_to_vary = max((at for (at, _), numbers in numbers_at.items() if len(numbers) > 1), default=0)
    possible = {
        (at, text): [numbering] if numbering else _possible_numberings(text, numbers, at == last_to_vary)
        for (at, text), numbers in numbers_at.items()
    }

    def key(name: str, preferred: str) -> Key:
        parts, found = pieces[name], []
        for at in range(1, len(parts), 2):
            ways = possible[at, parts[at - 1]]
            found.append((parts[at - 1], NUMBERINGS[preferred if preferred in ways else ways[0]](parts[at])))
        return [*found, (parts[-1], [])]

    in_doubt = sorted({way for ways in possible.values() if len(ways) > 1 for way in ways}) or ["counter"]
    keys = {way: {name: key(name, way) for name in sorted(names)} for way in in_doubt}
    (way, order), *others = [(way, sorted(keys[way], key=keys[way].__getitem__)) for way in in_doubt]
    for other_way, other in others:
        if clashes := [at for at, name in enumerate(order) if name != other[at]]:
            shown = slice(clashes[0], clashes[0] + 3)
            raise RecordingError(
                f"The names can be put in two orders: as {way!r} numbers, {', '.join(order[shown])}; or as "
                f"{other_way!r} ones, {', '.join(other[shown])}. Choose with gv.open(path, numbering=...)."
            )
    return {name: keys[way][name] for name in order}


def _possible_numberings(text_before: str, numbers: set[str], is_frame_number: bool) -> list[str]:
    dashed = [number for number in numbers if number.startswith("-")]
    plain = [number for number in numbers if not number.startswith("-")]
    # A count that goes through the trigger has a 0, padded like the rest. frame1 beside frame-001 is a stray.
    padding = max((len(number) - 1 for number in dashed if re.match("-0[0-9]", number)), default=0)
    passes_zero = any(_value(number) == 0 for number in plain) and min(map(len, plain)) >= padding
    if dashed and (passes_zero or text_before.endswith(("_", " ", "="))):
        return ["signed"]
    # Nobody writes a fraction as 1.10 beside 1.9, or a count as 1.05 beside 1.1.
    fractions = [parts[1] for number in numbers if len(parts := number.replace(",", ".").split(".")) > 1]
    ends_in_zero = any(re.search("[0-9]0$", digits) for digits in fractions)
    starts_with_zero = any(re.match("0[0-9]", digits) for digits in fractions)
    ways = ["counter", "decimal"]
    if ends_in_zero != starts_with_zero or not fractions:
        ways = ["decimal" if starts_with_zero else "counter"]
    is_grouped = all(re.fullmatch("-?[0-9]{1,3}|-?[1-9][0-9]{0,2}[.,][0-9]{3}", number) for number in numbers)
    if is_grouped and 0 < len(fractions) < len(numbers):  # 999, and then 1,000
        ways.append("thousands")
    # A count from 0 or 1 follows a hyphen.
    if dashed and (plain or (is_frame_number and max(map(_value, dashed)) < -1)):
        ways.append("signed")
    return ways


def timing_by_names(timing: Timing, keys: list[Key], options: Options, are_stacks: bool) -> Timing:
    """Add what the names of these files, in order, show of the camera's count."""
    varying = _varying_numbers(keys)
    rising = [column for column in varying if all(earlier < later for earlier, later in pairwise(column))]
    if not rising:
        return replace(timing, count_doubt="no one number counts its files") if varying else timing
    column = min(rising, key=lambda column: column[-1] - column[0])  # a count, rather than a time beside it
    steps = [later - earlier for earlier, later in pairwise(column)]
    is_even = len(set(steps)) == 1
    can_be_count = not are_stacks and all(number % 1 == 0 and abs(number) < 2**62 for number in column)
    # Whether 0, 50, 100 are the camera's count matters only once there is a rate to go with them.
    if can_be_count and (not is_even or steps[0] == 1 or options.fps or options.spacing):
        timing = timing.counted_by(np.array(column, np.int64))
    if is_even or (can_be_count and 2 * steps.count(1) >= len(steps) and max(steps) < CLOCK_CARRY):
        return timing
    jump = steps.index(max(steps))
    return replace(timing, count_doubt=f"its files' numbers jump from {column[jump]} to {column[jump + 1]}")


def _varying_numbers(keys: list[Key]) -> list[tuple]:
    """Each number that changes from name to name. Names that differ in words have none."""
    rows = [[number for _, numbers in key for number in numbers] for key in keys]
    if len(keys) > 2 and len(keys[0]) < len(keys[1]):  # run is number 0 of run_1, run_2
        rows[0] = [number - (number != following) for number, following in zip(*rows[1:3], strict=False)]
        keys = [keys[1], *keys[1:]]
    if len({(*(text for text, _ in key), len(row)) for key, row in zip(keys, rows, strict=True)}) > 1:
        return []
    return [column for column in zip(*rows, strict=True) if len(set(column)) > 1]
