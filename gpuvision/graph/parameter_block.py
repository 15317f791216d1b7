"""A run's parameter values, and all that follows from them alone, packed for the kernels."""

from collections.abc import Mapping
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
        self.values = {name: self.contents[buffer] for name, buffer in graph.parameters.items()}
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
