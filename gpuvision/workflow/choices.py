"""What a stage may know besides the plan."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Choices:
    parameters: Mapping[str, Any] = field(default_factory=dict)  # the values that `specialize` freezes
    threads: int | None = None  # by default, one for each core
    batch: int | None = None  # by default, as many frames as pay

    def __post_init__(self) -> None:
        for name, number in (("threads", self.threads), ("batch", self.batch)):
            if number is not None and not (hasattr(number, "__index__") and number >= 1):
                raise ValueError(
                    f"{name} is a whole number from 1 up, or None for the default, not {number!r}."
                )
