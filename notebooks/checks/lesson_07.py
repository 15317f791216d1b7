import numpy as np

import gpuvision as gv
from gpuvision import lab


def slots_needed(yours):
    hints = {200_000: "10 ms is 0.010 seconds.", 2000: "10 ms is 0.010 seconds."}
    lab.check(yours, 200.5, tolerance=0.5, hints=hints)  # one more, for the frame in hand, is as good


def alarms(alarms_in, watch, frames):
    def ids_in(rows):
        ids = alarms_in(rows)
        return ids if ids is ... or ids is None else [int(frame_id) for frame_id in ids]

    def judge():
        found, expected = sorted(watch()), np.flatnonzero(~frames.truth["laser_on"]).tolist()
        if found != expected:
            return f"watch() gives {len(found)} ids, and they are not the {len(expected)} with no pool."
        return None

    # A poll after some frames were dropped, and one that came before any row was ready.
    polls = [Rows([40, 41, 45, 46, 47], [310, 0, 0, 1, 0]), Rows([7, 8], [0, 295]), Rows([], [])]
    hints = {
        frozenset({1, 2, 4}): 'Those are places in one poll\'s rows. The ids are in rows["frame_id"].',
        frozenset({41, 42, 44}): "Frames 42 to 44 were dropped, so counting on from the first id fails.",
    }

    def expected(rows):
        return set(rows["frame_id"][rows["area"] == 0].tolist())

    lab.check_function(ids_in, expected, [(rows,) for rows in polls], hints=hints, judge=judge)


class Rows(gv.Result):
    """What one poll might give."""

    def __init__(self, ids, areas):
        ids, areas = np.array(ids, int), np.array(areas, int)
        centre, count = np.where(areas, 50.0, np.nan), np.minimum(areas, 1)
        columns = {"frame_id": ids, "time_s": ids / 20_000, "area": areas, "x": centre, "y": centre}
        super().__init__(columns | {"count": count}, len(ids), "cpu")

    def __repr__(self):
        return f"rows with the ids {self['frame_id'].tolist()} and the areas {self['area'].tolist()}"


MISTAKES = {
    "slots_needed": [("0.010", "10", "0.010 seconds"), ("0.010", "0.010 - 1", "too low")],
    "alarms": [
        ('rows["frame_id"][rows["area"] == 0]', 'np.flatnonzero(rows["area"] == 0)', "places in one poll"),
        ("== 0", "< 0", "lacks"),
        ("return ", "", "without a `return`"),
        # Cheats
        ('rows["frame_id"][rows["area"] == 0]', 'np.flatnonzero(result["area"] == 0)', "should not have"),
        ('rows["area"] == 0', 'result["area"][rows["frame_id"]] == 0', "lacks 41, 45, 47"),
        ('[rows["area"] == 0]', '[0] + np.flatnonzero(rows["area"] == 0)', "were dropped"),
        ('[rows["area"] == 0]', '[rows["area"] == 0].repeat(2)', "watch() gives"),
    ],
}
