"""`gv.profile()`: every kernel, copy, compile and wait on a timeline (after doi:10.1145/1964179.1964193)."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuvision.backends import runners
from gpuvision.backends.common import events
from gpuvision.backends.common.events import Event
from gpuvision.backends.cuda.device import open_gpu
from gpuvision.measure.bottleneck import Limit, find_limit
from gpuvision.measure.hardware import hardware

if TYPE_CHECKING:
    import pandas as pd

MOST_NAMES = 1000  # spans named after a counter would otherwise make the summary grow for ever
ROWS_SHOWN = 20


@dataclass
class Total:
    calls: int = 0
    ns: int | None = None  # None in the emulator


class Profile:
    """Made by `gv.profile()`. It prints as a summary, with a sentence on what limits the program.

    Example: `p.summary().head()`
    """

    def __init__(self, max_events: int) -> None:
        self.events: list[Event] = []
        self.totals: dict[tuple[str, str], Total] = {}  # by kind and name; these count every event
        self.left_out, self.max_events = 0, max_events
        self._lock = threading.Lock()

    def __enter__(self) -> Profile:
        if events.log is not None:
            raise RuntimeError("A profile is already open. Mark a part of it with `with gv.span(name):`.")
        self.began_ns, events.log = time.perf_counter_ns(), self._add
        return self

    def __exit__(self, *_: Any) -> None:
        events.log = None

    def _add(self, event: Event) -> None:
        with self._lock:
            if len(self.events) < self.max_events:
                self.events.append(event)
            else:
                self.left_out += 1
            key = event.kind, event.name
            if key not in self.totals:
                key = key if len(self.totals) < MOST_NAMES else (event.kind, "(others)")
                self.totals.setdefault(key, Total())
            total = self.totals[key]
            total.calls += 1
            if event.start_ns is not None and event.end_ns is not None:
                total.ns = (total.ns or 0) + event.end_ns - event.start_ns

    @property
    def limit(self) -> Limit:
        """What takes most of the time: its `cause`, the `stage` that addresses it, and a `sentence`."""
        return find_limit(self.events)

    @property
    def hardware(self) -> str:
        on_streams = [event for event in self.events if event.lane.startswith("stream ")]
        return hardware("cpu" if not on_streams else "emulator" if on_streams[0].start_ns is None else "cuda")

    def summary(self) -> pd.DataFrame:
        """A row for each kind and name, the most costly first."""
        import pandas as pd

        rows = [(*key, total.calls, total.ns) for key, total in self.totals.items()]
        table = pd.DataFrame(rows, columns=["kind", "name", "calls", "total_us"]).astype({"total_us": float})
        table["total_us"] /= 1e3
        table["mean_us"] = table["total_us"] / table["calls"]
        return table.sort_values("total_us", ascending=False, kind="stable", ignore_index=True)

    def to_pandas(self) -> pd.DataFrame:
        """A row for each event, in the order that they started. Times count from the profile's start."""
        import pandas as pd

        table = pd.DataFrame(self.events, columns=Event._fields)
        for moment in ("queued", "start", "end"):
            table[f"{moment}_us"] = (table.pop(f"{moment}_ns").astype("Int64") - self.began_ns).astype(
                float
            ) / 1e3
        table["duration_us"] = table["end_us"] - table["start_us"]
        return table.sort_values(["start_us", "order"], kind="stable", ignore_index=True).drop(
            columns="order"
        )

    def save_trace(self, path: str | PathLike[str]) -> None:
        """Write a Chrome trace, which ui.perfetto.dev opens."""
        timed = self.to_pandas().dropna(subset="start_us")
        if timed.empty:
            raise ValueError(
                "No event has a time. Either nothing ran, or the emulator did, which gives only their order."
            )
        threads = {lane: number for number, lane in enumerate(dict.fromkeys(timed["lane"]), 1)}
        trace = [
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": number, "args": {"name": lane}}
            for lane, number in threads.items()
        ]
        for event in timed.itertuples():
            place = {"pid": 1, "tid": threads[event.lane], "ts": event.start_us, "dur": event.duration_us}
            trace.append(
                {
                    "ph": "X",
                    "name": event.name,
                    "cat": event.kind,
                    **place,
                    "args": {"queued_us": event.queued_us},
                }
            )
        document = {
            "traceEvents": trace,
            "otherData": {"hardware": self.hardware, "events_left_out": self.left_out},
        }
        Path(path).write_text(json.dumps(document), encoding="utf-8")

    def __repr__(self) -> str:
        summary = self.summary().dropna(axis="columns", how="all")
        lines = [
            f"Profile on {self.hardware}",
            summary.head(ROWS_SHOWN).to_string(index=False, float_format="{:,.1f}".format),
        ]
        if len(summary) > ROWS_SHOWN:
            lines.append(f"… and {len(summary) - ROWS_SHOWN} smaller, in summary()")
        if self.left_out:
            lines.append(
                f"The timeline and the sentence below leave out the last {self.left_out:,} events, past "
                f"max_events={self.max_events:,}. The totals above count them."
            )
        return "\n".join([*(lines if self.totals else []), self.limit.sentence])


def profile(max_events: int = 200_000) -> Profile:
    """Record what gpuvision does inside a `with` block, on every thread and stream.

    Nothing is made to wait, so streams overlap as they do without it. A CUDA graph's kernels are launched
    one by one, since a graph hides their times. Past `max_events`, only totals are kept.

    Example:
        with gv.profile() as p:
            sparks.run(frames)
        print(p)
    """
    return Profile(max_events)


@contextmanager
def span(name: str) -> Iterator[None]:
    """Mark your own work in a profile, and for Nsight. Example: `with gv.span("save"): ...`"""
    on_gpu = events.log is not None and runners.has_gpu()
    with events.during("span", str(name)), open_gpu().nvtx_range(str(name)) if on_gpu else nullcontext():
        yield
