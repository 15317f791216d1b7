import numpy as np

from gpuvision import lab


def slots_needed(yours):
    hints = {200_000: "10 ms is 0.010 seconds.", 2000: "10 ms is 0.010 seconds."}
    lab.check(yours, 200, tolerance=1, hints=hints)  # one more, for the frame in hand, is as good


def alarms(watch, frames):
    ids = np.flatnonzero(~frames.truth["laser_on"])
    positions = frozenset((ids % 10).tolist())
    hints = {positions: 'Those are places in one poll\'s rows. The ids are in rows["frame_id"].'}
    lab.check(lambda: [int(frame_id) for frame_id in watch()], set(ids.tolist()), hints=hints)


MISTAKES = {
    "slots_needed": [("0.010", "10", "0.010 seconds")],
    "alarms": [
        ('rows["frame_id"][rows["area"] == 0]', 'np.flatnonzero(rows["area"] == 0)', "places in one poll"),
        ("== 0", "< 0", "lacks"),
    ],
}
