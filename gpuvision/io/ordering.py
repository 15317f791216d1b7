"""The order of numbered files, and which of a folder's files belong to the series."""

import os
import re
from collections import Counter
from collections.abc import Sequence

# A camera numbers the frames before its trigger from -1 down. Whether a dash is a minus depends on the rest.
NUMBER = re.compile(r"(-?[0-9]+(?:\.[0-9]+)?)")
COPY = re.compile(r"( \([0-9]+\)| - copy| copy( [0-9]+)?)+$", re.IGNORECASE)  # as file managers name them


def in_natural_order(names: Sequence[str]) -> list[str]:
    """f1, f2, f10; and Img-2, Img-1, Img0; and t0.05, t0.1, t0.15."""
    pieces = {name: NUMBER.split(name.casefold()) for name in names}  # text, number, text, ...
    numbers = {(at, parts[at - 1], parts[at]) for parts in pieces.values() for at in range(1, len(parts), 2)}
    seen_without_dash = {(at, text) for at, text, number in numbers if number[0] != "-"}
    # A counter after a dot passes through 1.10, which no one writes for a fraction unless all are as long.
    has_counter = {at for at, _, number in numbers if re.search(r"\.[0-9]+0$", number)}

    def key(name: str) -> tuple[list[tuple[str, int, float]], str]:
        parts, found = pieces[name], []
        for at in range(1, len(parts), 2):
            text, number = parts[at - 1 : at + 1]
            may_be_minus = (at, text) in seen_without_dash or text.endswith(("_", " ", "="))
            sign = -1 if number[0] == "-" and may_be_minus else 1
            whole, _, fraction = number.lstrip("-").partition(".")
            rest = int(fraction or 0) if at in has_counter else float(f"0.{fraction}")
            found.append((text, sign * int(whole), sign * rest))
        return [*found, (parts[-1], 0, 0)], name

    return sorted(names, key=key)


def main_series(names: Sequence[str]) -> list[str]:
    """Without copies such as `f2 (1)`; and if most names start alike, without the others, such as `dark1`."""
    stems = {name: os.path.splitext(name)[0] for name in names}
    present = set(stems.values())
    # Windows numbers files that are renamed together as "f (1)", "f (2)", but then there is no "f".
    copies = {name for name, stem in stems.items() if COPY.search(stem) and COPY.sub("", stem) in present}
    starts = {name: NUMBER.split(stems[name].casefold())[0] for name in names if name not in copies}
    start, count = Counter(starts.values()).most_common(1)[0]
    return [name for name in starts if starts[name] == start or 2 * count <= len(starts)]
