"""A run's parameter values, and all that follows from them alone, packed for the kernels."""

import pickle
from collections.abc import Hashable, Mapping
from types import FunctionType
from typing import Any

import numpy as np

from gpuvision.graph import evaluation
from gpuvision.graph.buffers import aligned_bytes
from gpuvision.graph.nodes import Graph


class ParameterBlock:
    def __init__(
        self, graph: Graph, parameters: Mapping[str, Any], last: "ParameterBlock | None" = None
    ) -> None:
        """What follows only from values that are the same as in `last` is not worked out again."""
        self.contents = {
            buffer: np.array(parameters[name], buffer.dtype) for name, buffer in graph.parameters.items()
        }
        changed = {
            b for b, now in self.contents.items() if last and now.tobytes() != last.contents[b].tobytes()
        }
        for node in graph.setup_nodes:
            if last and changed.isdisjoint(node.inputs):
                self.contents |= {output: last.contents[output] for output in node.outputs}
            else:
                evaluation.run_node(node, self.contents)
                changed.update(node.outputs)

        self.packed = aligned_bytes(graph.parameter_layout.stride, np.zeros)
        for buffer, offset in graph.parameter_layout.offsets.items():
            array = self.contents[buffer] if buffer.values is None else buffer.values
            place = self.packed[offset : offset + buffer.nbytes].view(buffer.dtype).reshape(buffer.shape)
            place[tuple(map(slice, array.shape))] = array


def fingerprint(value: Any) -> Hashable:
    """Equal only for values that trace alike: 1, 1.0 and True differ, and an array counts by its contents."""
    kind: Any = type(value)
    if kind is int or kind is FunctionType:  # the usual cases, and this runs on every call
        return value
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, list | tuple):
        return kind, *map(fingerprint, value)
    if isinstance(value, dict):
        return dict, *map(fingerprint, value.items())
    if isinstance(value, float):
        return kind, repr(value)
    if isinstance(value, Hashable):
        return kind, value
    try:
        return kind, pickle.dumps(value)
    except (pickle.PicklingError, TypeError, AttributeError):
        return kind, id(value)
