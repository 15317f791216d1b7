"""Write files as cameras do, with none of the readers' code. `count` repeats the frames up to that many."""

import os
import struct
from itertools import cycle, islice

import numpy as np

TRIGGER = 1_700_000_000 << 32


def packed(frame, bits):
    """Each pixel's lowest bits, end to end, highest first."""
    every_bit = np.unpackbits(frame.astype(">u2").view(np.uint8)).reshape(-1, 16)
    return np.packbits(every_bit[:, -bits:]).tobytes()


def write_images(file, images, count, notes=()):
    """Black frames are left as holes, so that a very long file needs little room."""
    blanks = [not any(image) for image in images]
    before = cycle(notes or [b""])
    for image, is_blank in islice(cycle(zip(images, blanks, strict=True)), count):
        file.write(next(before))
        if is_blank:
            file.seek(len(image), os.SEEK_CUR)
        else:
            file.write(image)
    file.truncate()


def write_cine(
    path,
    frames,
    bits=16,
    *,
    count=None,
    flip_h=False,
    flip_v=False,
    version=1,
    setup_length=10_392,
    notes=(8,),
):
    """At 20,000 frames a second, from 1 ms before the trigger. `notes` are the lengths of the annotations."""
    count = len(frames) if count is None else count
    height, width = frames.shape[1:3]
    if bits in (10, 12):
        images = [packed(frame, bits) for frame in frames]
    else:
        rows = [frame[::-1].reshape(height, -1).view(np.uint8) for frame in frames]
        images = [np.pad(row, ((0, 0), (0, -row.shape[1] % 4))).tobytes() for row in rows]
    size = len(images[0])

    setup = bytearray(max(setup_length, 1000))
    struct.pack_into("<H", setup, 0, 20_000)
    struct.pack_into("<2sH", setup, 140, b"ST", setup_length)
    struct.pack_into("<IIII", setup, 756, flip_h, flip_v, 0, 20_000)
    struct.pack_into("<I", setup, 800, 749)
    struct.pack_into("<I", setup, 896, min(bits, 12))
    times = TRIGGER + np.round((np.arange(count) / 20_000 - 0.001) * 2**32).astype("<i8")
    blocks = struct.pack("<IHH", 8 + 4 * count, 1003, 1) + bytes(4 * count)
    blocks += struct.pack("<IHH", 8 + 8 * count, 1002, 0) + times.tobytes()

    table_at = 84 + setup_length + len(blocks)
    entry = np.dtype("<i8" if version else "<u4")
    lengths = np.resize(notes, count) + size
    table = table_at + count * entry.itemsize + np.cumsum(lengths) - lengths
    bit_count, packing = {10: (16, 256), 12: (16, 1024)}.get(bits, (bits, 0))
    with open(path, "wb") as file:
        file.write(struct.pack("<2sHHHiIiI", b"CI", 44, 0, version, 0, count, -20, count))
        file.write(struct.pack("<IIIQ", 44, 84, table_at, TRIGGER))
        file.write(struct.pack("<IiiHHII16x", 40, width, height, 1, bit_count, packing, size))
        file.write(setup[:setup_length] + blocks + table.astype(entry).tobytes())
        write_images(file, images, count, [struct.pack(f"<I{note - 8}xI", note, size) for note in notes])
    return path


def write_mraw(path, frames, bits=16, *, count=None, header=".cih"):
    """At 20,000 frames a second, every second frame from 20 before the trigger. Returns the header's path."""
    count = len(frames) if count is None else count
    _, height, width = frames.shape
    images = [packed(frame, 12) if bits == 12 else frame.tobytes() for frame in frames]
    with open(path, "wb") as file:
        write_images(file, images, count)
    lines = f"""#Camera Information Header
Record Rate(fps) : 20000
Total Frame : {count}
Start Frame : -20
Save Step : 2
Image Width : {width}
Image Height : {height}
Color Type : Mono
Color Bit : {bits}
File Format : MRaw
EffectiveBit Depth : 12
EffectiveBit Side : Lower
Comment Text : Schweißnaht: 3
"""
    xml = f"""<?xml version="1.0" encoding="utf-8"?>
<cih>
<fileInfo><date>2024/1/1</date></fileInfo><deviceInfo><deviceName>Nova</deviceName></deviceInfo>
<basicInfo><comment>Schweißnaht</comment></basicInfo>
<imageFileInfo><fileFormat>Mraw</fileFormat></imageFileInfo>
<imageDataInfo><resolution><width>{width}</width><height>{height}</height></resolution>
<colorInfo><type>Mono</type><bit>{bits}</bit></colorInfo>
<effectiveBit><depth>12</depth><side>Lower</side></effectiveBit></imageDataInfo>
<frameInfo><recordedFrame>{count}</recordedFrame><totalFrame>{count}</totalFrame>
<startFrame>-20</startFrame><skipFrame>2</skipFrame></frameInfo>
<recordInfo><recordRate>20000</recordRate><shutterSpeed>50000</shutterSpeed></recordInfo>
</cih>
"""
    binary = b"\0CIHX\xff\xfe\n"
    content = binary + xml.encode() + binary if header.lower() == ".cihx" else lines.encode()
    path.with_suffix(header).write_bytes(content)
    return path.with_suffix(header)


def write_seq(path, frames, *, version=5):
    """At 50 frames a second, and in version 5 a further 7 µs between frames."""
    count, height, width = frames.shape[:3]
    size = frames[0].nbytes
    block = size + 24
    bits = 8 * size // (height * width)
    kind = 100 if frames.ndim == 3 else 200
    header = struct.pack("<I24xii512x", 0xFEED, version, 1024)
    header += struct.pack("<9Id", width, height, bits, min(bits, 12), size, kind, count, 0, block, 50)
    with open(path, "wb") as file:
        file.write(header.ljust(8192 if version >= 5 else 1024, b"\0"))
        for number, frame in enumerate(frames):
            seconds, milliseconds = divmod(990 + 20 * number, 1000)
            time = struct.pack("<IHH", 1_700_000_000 + seconds, milliseconds, 7 * number)
            file.write((frame.tobytes() + time).ljust(block, b"\0"))
    return path
