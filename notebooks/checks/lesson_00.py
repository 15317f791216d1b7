import numpy as np

from gpuvision import lab


def frames_off(yours, result):
    count = np.count_nonzero(result["area"])
    lab.check(yours, result.frames - count, hints={count: "That is how many frames do have a pool."})


def core_area(yours, find_pool, frames, hot):
    core, whole = (find_pool.run(frames[:1], **level)["area"][0] for level in ({"level": hot}, {}))
    lab.check(yours, core, hints={whole: "That is the whole pool. Pass level=hot to run."})


MISTAKES = {
    "frames_off": [("== 0", "> 0", "do have a pool"), (".sum()", "", "one value")],
    "core_area": [(", level=hot", "", "whole pool"), ("[0]", "", "one value")],
}
