from gpuvision import lab


def streams(yours):
    hints = {2: "How long is one frame in flight, from its call to the end of its copy out?"}
    lab.check(yours, 3, hints=hints)


def period_us(yours):
    hints = {2: "The kernel is no longer the busiest worker.", 3: "The host is a worker too."}
    lab.check(yours, 5, hints=hints)


MISTAKES = {
    "streams": [("3", "2", "in flight"), ("3", "4", "too high")],
    "period_us": [("5", "2", "no longer the busiest"), ("5", "3", "host is a worker")],
}
