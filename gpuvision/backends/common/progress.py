"""Saying what is happening during a long wait, and letting Ctrl-C end one."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from typing import TypeVar

Say = Callable[[str], None]
T = TypeVar("T")

PATIENCE_S = 2.0
_lines: list[Say] = []  # those that are open; only the first is on the screen


@contextmanager
def status_line(is_wanted: bool = True, in_logs: bool = True) -> Iterator[Say]:
    """One line that is gone afterwards. It redraws only when told, so never during a timing.

    Whatever opens another meanwhile writes on this one, or if this is not wanted, says nothing either.
    """
    with nullcontext(_lines[0]) if _lines else _new_line(is_wanted, in_logs) as say:
        _lines.append(say)
        try:
            yield say if is_wanted else lambda text: None
        finally:
            _lines.remove(say)


@contextmanager
def compiling(name: str) -> Iterator[None]:
    """Count the seconds on the screen, if there come to be enough to wonder at."""
    began, is_over = time.perf_counter(), threading.Event()

    def count() -> None:
        if not is_over.wait(PATIENCE_S):
            with status_line(in_logs=False) as say:
                while not is_over.is_set():
                    say(f"Compiling {name}: {time.perf_counter() - began:.0f} s")
                    is_over.wait(1)

    counter = threading.Thread(
        target=copy_context().run, args=[count], name="gpuvision-progress", daemon=True
    )
    counter.start()
    try:
        yield
    finally:
        is_over.set()
        counter.join()


def interruptible(work: Callable[[], T]) -> T:
    """A compiler cannot be stopped in mid-call. So it gets a thread, which Ctrl-C leaves behind."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="gpuvision-compiler", daemon=True).start()
    return outcome.result()


@contextmanager
def _new_line(is_wanted: bool, in_logs: bool) -> Iterator[Say]:
    from rich.console import Console

    console = Console(stderr=True)
    if not is_wanted or not (console.is_jupyter or console.is_terminal):
        yield (
            lambda text: console.print(text, highlight=False, markup=False) if is_wanted and in_logs else None
        )
    elif console.is_jupyter:
        from IPython.display import display

        line = display({"text/plain": ""}, raw=True, display_id=True)
        try:
            yield lambda text: line.update({"text/plain": f"{text} …"}, raw=True)
        finally:
            line.update({"text/plain": ""}, raw=True)
    else:
        from rich.live import Live
        from rich.text import Text

        with Live(console=console, auto_refresh=False, transient=True) as live:
            yield lambda text: live.update(Text(f"{text} …"), refresh=True)
