"""What tuning and `auto` share: they may give each feed to another engine."""

from collections import deque
from collections.abc import Hashable, Sequence

from gpuvision.backends.common.frames import Frames, in_clips
from gpuvision.run.engine import Engine, Opener


class Switching(Engine):
    """An engine that takes over first runs the earlier frames that its history needs.

    Those are kept as they were fed, so a file's frames stay on disk.
    """

    def __init__(self, lookback: float) -> None:
        self.lookback = lookback
        self.name: Hashable = None
        self.earlier: deque[Sequence[Frames]] = deque()
        self.earlier_count = 0

    def engine(self, name: Hashable, opener: Opener) -> Engine:
        """The engine of this name, ready for the next feed."""
        if self.inner is None or name != self.name:
            self.close()
            self.inner = None  # in case the next cannot be opened
            self.inner, self.name = opener(), name
            unneeded = int(max(self.earlier_count - self.lookback, 0))
            for place, frames in enumerate(self.earlier):
                for clips in in_clips(frames, 0 if place else unneeded):
                    self.inner.feed(clips)
        return self.inner

    @property
    def frames_to_switch(self) -> float:
        return min(self.earlier_count, self.lookback)

    def remember(self, frames: Sequence[Frames]) -> None:
        self.earlier.append(frames)
        self.earlier_count += frames[0].count
        while self.earlier and self.earlier_count - self.earlier[0][0].count >= self.lookback:
            self.earlier_count -= self.earlier.popleft()[0].count
