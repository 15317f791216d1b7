"""A graph's identity: what it computes, whichever trace or process made it."""

import hashlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from gpuvision.graph.buffers import Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Graph


def graph_hash(graph: Graph) -> str:
    """Equal for graphs that differ only in the names of their buffers and the numbers of their loops.

    Buffers, expressions and loops are numbered in the order in which they are met. Every other field counts,
    so a new kind of node needs no change here.
    """
    met: list[Any] = [graph]
    numbers: dict[Expr | Buffer, int] = {}
    loops: dict[int, int] = {}

    def described(value: Any) -> Any:
        if isinstance(value, Expr | Buffer):
            if value not in numbers:
                numbers[value] = len(met)
                met.append(value)  # described later, since a long formula would overflow the stack
            return f"#{numbers[value]}"
        if isinstance(value, tuple | list):
            return [described(item) for item in value]
        if isinstance(value, Mapping):
            return described(list(value.items()))
        if isinstance(value, np.ndarray):
            return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, np.dtype):
            return value.str
        return fields_of(value) if is_dataclass(value) else value

    def fields_of(item: Any) -> Any:
        own = {field.name: getattr(item, field.name) for field in fields(item) if field.compare}
        if isinstance(item, Buffer):
            del own["name"]
        if isinstance(item, Expr):
            del own["loops"]  # they follow from its indices
            if item.op == "index" and item.loop >= 0:  # a negative number is an axis, which does count
                own["attribute"] = loops.setdefault(item.loop, len(loops))
        return type(item).__name__, described(list(own.values()))

    return hashlib.sha256(repr([fields_of(item) for item in met]).encode()).hexdigest()[:20]
