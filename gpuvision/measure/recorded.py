"""GPU timings that `make gpu` recorded, for machines that have no GPU. They are always shown as recorded."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

FORMAT, VERSION = "gpuvision timings", 1

_PACKAGE = Path(__file__).parents[1]
FOLDER = _PACKAGE / "timings" if (_PACKAGE / "timings").is_dir() else _PACKAGE.parent / "data" / "timings"


@dataclass(frozen=True)
class RecordedRun:
    device: str
    date: str
    ladders: Mapping[str, Mapping[str, Any]]  # by name, each as `Ladder.to_dict` gives it
    figures: Mapping[str, float]  # other measurements, whose names end in their unit

    def is_stale(self, ladder: str, stage: str, kernel_hash: str) -> bool:
        """Whether a stage's kernel is no longer the one that was timed."""
        timed = [rung["costs"] for rung in self.ladders[ladder]["stages"] if rung["name"] == stage]
        return not any(costs and costs["kernel_hash"] == kernel_hash for costs in timed)

    def save(self, path: str | PathLike[str]) -> None:
        document = {"format": FORMAT, "version": VERSION, **vars(self)}
        Path(path).write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")


def recorded_runs(folder: str | PathLike[str] = FOLDER) -> list[RecordedRun]:
    runs = []
    for path in sorted(Path(folder).glob("*.json")):
        document = json.loads(path.read_bytes())
        if document.get("format") != FORMAT or document["version"] > VERSION:
            raise ValueError(f"{path} is not a file of timings that this version reads. Upgrade gpuvision.")
        runs.append(RecordedRun(*(document[name] for name in ("device", "date", "ladders", "figures"))))
    return runs
