"""A run's parameter values, and all that follows from them alone, packed for the kernels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuvision.backends import reference
from gpuvision.graph.nodes import Graph


class Settings:
    def __init__(self, graph: Graph, parameters: Mapping[str, Any]) -> None:
        self.contents = {buffer: np.array(parameters[name], buffer.dtype) for name, buffer in graph.parameters.items()}
        for node in graph.setup_nodes:
            reference.run_node(node, self.contents)

        self.packed = np.zeros(graph.settings.stride, np.uint8)
        for buffer, offset in graph.settings.offsets.items():
            array = self.contents[buffer] if buffer.values is None else buffer.values
            place = self.packed[offset : offset + buffer.nbytes].view(buffer.dtype).reshape(buffer.shape)
            place[tuple(map(slice, array.shape))] = array
