"""What a plan is made from, and the JSON that this is saved as.

A file holds the decisions behind a plan, not its kernels. Loading applies the same stages again, so a saved
plan suits any later version of gpuvision or of the pipeline, and cannot make either give a wrong answer.
"""

import json
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuvision import workflow
from gpuvision.backends.common.frames import frame_type
from gpuvision.graph.knobs import KNOBS, Knobs
from gpuvision.language.tracing import Slot
from gpuvision.run.parameters import positive

FORMAT, VERSION = "gpuvision plan", 1
TYPES: dict[str, Any] = {"pipeline": str, "frames": list, "backend": str, "stages": list, "parameters": dict}
TYPES |= dict.fromkeys(KNOBS, int | None) | {"deadline_us": int | float | None}
WORDS: dict[Any, str] = {str: "text", list: "a list", dict: "an object", int | float | None: "a number"}


@dataclass(frozen=True)
class PlanSpec:
    """With a pipeline and its parameters, all that is needed to make a program again."""

    frames: tuple[Slot, ...]
    backend: str
    stages: tuple[str, ...]
    knobs: Knobs = field(default_factory=Knobs)
    deadline_us: float | None = None  # what its streams count as late

    @classmethod
    def default(cls, frames: Sequence[Any], backend: str, threads: int | None = None) -> "PlanSpec":
        """`frames` each have one frame's `shape` and `dtype`. No stage may touch the reference."""
        slots = tuple(frame_slot(frame.shape, frame.dtype) for frame in frames)
        stages = ("baseline",) if backend == "reference" else workflow.DEFAULT
        return cls(slots, backend, stages, Knobs(threads))

    def adding(self, *stages: str, **knobs: int | None) -> "PlanSpec":
        stages = tuple(dict.fromkeys(self.stages + stages))
        return replace(self, stages=stages, knobs=replace(self.knobs, **knobs))

    def general(self) -> "PlanSpec":
        """The same, with no parameter frozen."""
        if "specialize" not in self.stages:
            return self
        return replace(self, stages=tuple(stage for stage in self.stages if stage != "specialize"))


def frame_slot(shape: Any, dtype: Any) -> Slot:
    is_pair = isinstance(shape, tuple | list) and len(shape) == 2
    if not is_pair or not all(hasattr(length, "__index__") and length >= 1 for length in shape):
        raise ValueError(
            f"A frame's shape is (height, width), not {shape!r}. Of a stack, pass frames.shape[1:]."
        )
    return Slot.for_frame(tuple(map(operator.index, shape)), frame_type(dtype))


def save_plan(path: Path, pipeline: str, spec: PlanSpec, parameters: Mapping[str, Any]) -> None:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "pipeline": pipeline,
        "frames": [{"shape": slot.shape, "dtype": slot.dtype.name} for slot in spec.frames],
        "backend": spec.backend,
        "stages": spec.stages,
        **asdict(spec.knobs),
        "deadline_us": spec.deadline_us,
        "parameters": {name: _encode(value, name) for name, value in parameters.items()},
    }
    path.write_text(json.dumps(document, indent=1, default=operator.index) + "\n", encoding="utf-8")


def load_plan(path: Path) -> tuple[str, PlanSpec, dict[str, Any]]:
    """The pipeline's name, the plan's spec and the parameters."""
    try:
        document = json.loads(path.read_bytes())
        if _field(document, "format", str) != FORMAT:
            raise ValueError(f"its format is {document['format']!r}")
        if _field(document, "version", int) <= VERSION:
            saved = {key: _field(document, key, kind) for key, kind in TYPES.items()}
            frames = tuple(_read("frames", lambda f: frame_slot(**f), frame) for frame in saved["frames"])
            stages, knobs = tuple(map(str, saved["stages"])), Knobs(**{name: saved[name] for name in KNOBS})
            parameters = {name: _read(name, _decode, value) for name, value in saved["parameters"].items()}
            positive("deadline_us", saved["deadline_us"])
            spec = PlanSpec(frames, saved["backend"], stages, knobs, saved["deadline_us"])
            return saved["pipeline"], spec, parameters
    except ValueError as error:
        raise ValueError(
            f"{path} is not a saved plan: {str(error).rstrip('.')}. Write it again with program.save(path)."
        ) from None
    raise ValueError(f"{path} is a version {document['version']} plan. Upgrade gpuvision to read it.")


def _field(document: Any, key: str, kind: Any) -> Any:
    value = document.get(key) if isinstance(document, dict) else None
    if not isinstance(value, kind) or isinstance(value, bool):
        found = "missing" if value is None else json.dumps(value)
        raise ValueError(f"its {key!r} is {found:.40}, not {WORDS.get(kind, 'a whole number')}")
    return value


def _read(key: str, convert: Callable[[Any], Any], value: Any) -> Any:
    try:
        return convert(value)
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"its {key!r} cannot hold {json.dumps(value):.60}: {error}") from None


def _encode(value: Any, name: str) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        return {"dtype": array.dtype.name, "array": _encode(array.tolist(), name)}
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": repr(value)}  # JSON has no NaN or infinity
    if isinstance(value, list | tuple):
        items = [_encode(item, name) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise TypeError(
        f"Parameter {name} holds a {type(value).__name__}. A plan saves numbers, text and arrays."
    )


def _decode(value: Any) -> Any:
    match value:
        case {"dtype": dtype, "array": items}:
            return np.array(_decode(items), np.dtype(str(dtype)))[()]
        case {"float": text}:
            return float(text)
        case {"tuple": items}:
            return tuple(map(_decode, items))
        case list():
            return list(map(_decode, value))
    return value
