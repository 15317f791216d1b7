"""A kernel's printf. The kernel leaves its values in local memory, and the host formats them."""

import re
from collections.abc import Callable

import numpy as np

CONVERSION = re.compile(r"%([-+ #0]*)(\d+|\*)?(?:\.(\d*|\*))?(hh|h|ll|l|z|j|t)?([diuoxXcspfFeEgGaA%])")

Read = Callable[[int], np.ndarray]  # gives the bytes from an address to the end of their array


def text_at(read: Read, address: int) -> str:
    return read(address).tobytes().partition(b"\0")[0].decode(errors="replace")


def formatted(read: Read, format_at: int, values_at: int) -> str:
    def take(size: int) -> bytes:
        nonlocal values_at
        values_at += -values_at % size + size  # each is aligned to its size
        read(values_at - 1)  # it must all be there
        return read(values_at - size)[:size].tobytes()

    def whole(size: int, is_signed: bool, kept: int = 8) -> int:
        return int.from_bytes(take(size)[:kept], "little", signed=is_signed)

    def convert(found: re.Match[str]) -> str:
        flags, width, precision, length, kind = found.groups()
        width, precision = (whole(4, True) if one == "*" else one for one in (width or "", precision))
        style = f"%{flags}{width}" + ("" if precision is None else f".{precision}")
        if kind == "%":
            return "%"
        if kind in "sp":
            address = whole(8, False)
            return f"{style}s" % (f"{address:#x}" if kind == "p" else text_at(read, address))
        if kind in "fFeEgGaA":
            value = float(np.frombuffer(take(8))[0])
            return f"{style}s" % value.hex() if kind in "aA" else f"{style}{kind}" % value
        kept = 1 if kind == "c" or length == "hh" else 2 if length == "h" else 8
        return f"{style}{kind}" % whole(8 if length and kept == 8 else 4, kind in "di", kept)

    return CONVERSION.sub(convert, text_at(read, format_at))
