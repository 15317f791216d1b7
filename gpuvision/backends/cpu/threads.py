"""A runner's threads, which share out a list of tasks."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from gpuvision.backends.common import events

Task = TypeVar("Task")


class Threads:
    """`count` includes the calling thread, which works too."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._pools: dict[int, ThreadPoolExecutor] = {}  # by process, since a fork copies no thread

    def share_out(self, do: Callable[[Task], None], tasks: Sequence[Task]) -> None:
        """Each thread takes the next task until none is left. An error is the earliest failing task's."""
        queue, errors = iter(enumerate(tasks)), dict[int, BaseException]()

        def work() -> None:
            number = -1
            try:
                while not errors and (taken := next(queue, None)):
                    number = taken[0]
                    do(taken[1])
            except BaseException as error:  # after this or Ctrl-C, the others stop at the end of their task
                errors[number] = error
                if not isinstance(error, Exception):
                    raise

        if (pool := self._pools.get(os.getpid())) is None:
            pool = self._pools[os.getpid()] = ThreadPoolExecutor(max(self.count - 1, 1), "gpuvision")
        try:
            helpers = [pool.submit(work) for _ in range(min(self.count, len(tasks)) - 1)]
        except KeyboardInterrupt as error:  # a thread that was just starting would never be told to stop
            errors[-1] = error
            self._pools.pop(os.getpid(), pool).shutdown(wait=False)
            raise
        work()
        for helper in (helper for helper in helpers if not helper.cancel()):
            (events.noting("wait", "for other threads", helper.result) if events.log else helper.result)()
        if errors:
            raise errors[min(errors)]
