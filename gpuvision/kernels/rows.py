"""Room for a frame's rows of a returned table. `rows.cuh` is its twin."""

from gpuvision.translator.intrinsics import Pointer


def claim_rows(count: int, used: Pointer, first_row: Pointer) -> None:
    first_row[0] = used[0]
    used[0] += count
