"""The arenas of one batch, or of one ring, as a GPU's kernels and the host each see them."""

import numpy as np

from gpuvision.backends.common.calls import frame_stride
from gpuvision.backends.common.rows import RowRoom
from gpuvision.backends.cuda.interface import Device, DeviceMemory, HostMemory
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.plan import SCRATCH_BYTES
from gpuvision.lower.builder import MOST_GROWTH
from gpuvision.lower.crops import is_read_once
from gpuvision.lower.launches import SLOT, Arena, Launch, Lowered

Key = Buffer | str


class Arenas:
    """What the host reads or writes has a copy in `host`.

    A resident kernel uses that, across the bus. A Jetson has no bus, but does not cache the host's memory. So
    its kernels use that only for what they touch once.
    """

    def __init__(self, device: Device, lowered: Lowered, frames: int, blocks: int) -> None:
        self.device, self.lowered = device, lowered
        # The counts of tables that can grow lie among the results, and every later thread reads them.
        self.writes_in_place = lowered.is_resident or (device.shares_host_memory and not lowered.rooms)
        self.frames_in_place = {
            frame
            for frame in lowered.plan.graph.frames
            if device.shares_host_memory and is_read_once(lowered, frame)
        }
        self.host: dict[Key, HostMemory] = {}
        self.on_device: dict[Key, DeviceMemory] = {
            "scratch": device.allocate(blocks * lowered.stride("scratch")),
            "intermediates": device.allocate(frames * lowered.stride("intermediates")),
        }
        self.records = self.allocate("results", frames * lowered.stride("results")).reshape(frames, -1)
        self.fields = {buffer: self._field(buffer) for buffer in lowered.arenas["results"].layout.offsets}
        self.fields |= {table.count: self.fields[table.rows] for table in lowered.tables}
        self.rows = RowRoom(lowered, frames, self.allocate)
        self._resize_tables(1)

    def _resize_tables(self, growth: int) -> None:
        """Where a crowded batch's would be too large, its frames use them in shifts."""
        lowered, frames = self.lowered, len(self.records)
        self.growth, nbytes = growth, growth * lowered.stride("tables")
        must_stay_whole = lowered.is_resident or lowered.plan.graph.calls
        self.frames_a_shift = frames if must_stay_whole else min(max(SCRATCH_BYTES // nbytes, 1), frames)
        self.on_device["tables"] = self.device.allocate(self.frames_a_shift * nbytes)
        self.rows.tell(lowered.growth, growth)
        if self.frames_a_shift < frames:  # for the header, which needs the number of each shift's first frame
            self.frame_numbers = self.device.allocate_host(8 * frames)

    def grow_if_short(self, slots: slice) -> bool:
        """Make room if one of a batch's tables overflowed. Then the batch has to run again."""
        for count, room in self.lowered.rooms.items():  # in order, since nothing runs after an overflow
            if (rows := int(self._field(count)[slots].max())) > room * self.growth:
                self._resize_tables(min(-(-2 * rows // room), MOST_GROWTH))
                return True
        self.rows.grow(lacking := self.rows.lacking(self.fields, slots))
        return bool(lacking)

    def allocate(self, key: Key, nbytes: int) -> np.ndarray:
        self.host[key] = host = self.device.allocate_host(nbytes)
        is_frame = key in self.lowered.plan.graph.frames
        is_direct = key in self.frames_in_place if is_frame else self.writes_in_place and key != "header"
        self.on_device[key] = host if is_direct else self.device.allocate(nbytes)
        return host.array

    def upward(self, key: Key) -> tuple[int, int]:
        """The target and source of a copy to the device."""
        return self.on_device[key].address, self.host[key].address

    def downward(self, key: Key) -> tuple[int, int]:
        return self.host[key].address, self.on_device[key].address

    def place(self, buffer: Buffer) -> tuple[int, int]:
        """Its address on the device, and the bytes from one frame's values to the next's."""
        arena = self.lowered.places[buffer]
        return self.on_device[arena.key].address + arena.layout.offsets[buffer], frame_stride(arena)

    def arguments(self, launch: Launch, first_slot: int = 0) -> list[np.generic]:
        def skipped(arena: Arena) -> int:
            return first_slot * arena.stride if arena.index is SLOT and arena.name != "tables" else 0

        return [
            np.uint64(self.on_device[arena.key].address + skipped(arena))
            for arena in launch.arguments
            if arena.key in self.on_device
        ]

    def _field(self, buffer: Buffer) -> np.ndarray:
        at = self.lowered.arenas["results"].layout.offsets[buffer]
        return self.records[:, at : at + buffer.nbytes].view(buffer.dtype).reshape(-1, *buffer.shape)
