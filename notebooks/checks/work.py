"""A right answer is half of an exercise. The meter shows whether a kernel got it in the way taught."""

import gpuvision as gv
from gpuvision import lab

IN_WORDS = {
    "longest_path": "takes {:,} steps one after another",
    "instructions": "runs {:,} instructions",
    "requests": "makes {:,} requests to global memory",
    "shared_requests": "makes {:,} requests to shared memory",
    "atomics": "makes {:,} atomic updates",
    "busiest_block": "makes {:,} loads and stores in one block",
}


def counted(source, *arguments, **launch):
    with gv.meter() as meter:
        lab.run_cuda(source, *arguments, **launch)
    return meter.kernels[0]


def excess(counts, **limits):
    """A complaint about the first count that is too high. Each limit is (the most allowed, some advice).

    Limits leave room above the worked answer, for other good ways of writing it.
    """
    for name, (most, advice) in limits.items():
        if (count := getattr(counts, name)) > most:
            does, goal = IN_WORDS[name].format(count), f"at most {most:,}" if most else "none"
            return f"your kernel gets the answer, but it {does}. The goal is {goal}.\n{advice}"
    return None
