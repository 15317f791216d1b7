"""The names, types and shapes of a source's variables. PTX has none, so a fault asks clang for them."""

import re
from typing import NamedTuple

from gpuvision.backends.cuda.emulator import clang
from gpuvision.errors import BackendUnavailable, KernelFault

TYPE = r'((?:\[\d+ x )*)(%"[^"]*"|[%\w.]+)'  # as in [4 x [8 x float]]
SCALAR_BYTES = {"i8": 1, "i16": 2, "i32": 4, "i64": 8, "float": 4, "double": 8, "ptr": 8}


class Layout(NamedTuple):
    """A declaration: `float tile[4][8]` has items of 4 bytes and the shape (4, 8). A pointer's is (0,)."""

    name: str
    item_bytes: int
    shape: tuple[int, ...]


class Layouts:
    def __init__(self, source: str) -> None:
        try:
            self._code = clang.intermediate_code(source, "limited")
        except (BackendUnavailable, KernelFault):  # the PTX was NVRTC's. Faults then count in bytes
            self._code = ""
        # The debug information: numbered entries, whose fields may refer to other entries.
        self._entries = {
            number: dict(re.findall(r'(\w+): "?([^,")]*)', fields))
            for number, fields in re.findall(r"^(!\d+) = (?:distinct )?!DI(.*)", self._code, re.MULTILINE)
        }
        self.variables = {}  # by symbol
        for symbol, axes, item, rest in re.findall(
            rf"\n@(\w+) = .*?(?:global|constant) {TYPE}(.*)", self._code
        ):
            described = re.search(r"!dbg (!\d+)", rest)
            name = self._entries[self._entries[described[1]]["var"]]["name"] if described else symbol
            self.variables[symbol] = self._layout(name, axes, item)
        local = re.findall(rf"%([A-Za-z_]\w*)\S* = alloca {TYPE}", self._code)
        self.arrays = [*self.variables.values(), *(self._layout(*found) for found in local if found[1])]

    def _layout(self, name: str, axes: str, item: str) -> Layout:
        struct = item.strip('%"').partition(".")[2]
        sizes = (
            int(e["size"]) // 8 for e in self._entries.values() if e.get("name") == struct and "size" in e
        )
        return Layout(
            name, SCALAR_BYTES.get(item) or next(sizes, 1), tuple(map(int, re.findall(r"\d+", axes)))
        )

    def parameters(self, symbol: str) -> list[Layout]:
        """A kernel's, each taken as a pointer."""
        function = re.search(rf"\ndefine .*@{symbol}\(.*!dbg (!\d+)", self._code)
        entries = (
            e for e in self._entries.values() if function and e.get("scope") == function[1] and "arg" in e
        )
        layouts = []
        for entry in sorted(entries, key=lambda one: int(one["arg"])):
            kind = self._entries[entry["type"]]
            while kind.get("tag") == "DW_TAG_pointer_type" or ("size" not in kind and "baseType" in kind):
                kind = self._entries.get(kind["baseType"], {})
            layouts.append(Layout(entry.get("name", ""), int(kind.get("size", 8)) // 8, (0,)))
        return layouts
