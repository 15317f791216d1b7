"""Write files as cameras do, with none of the readers' code. `count` repeats the frames up to that many."""

import json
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
    periods=None,
    cfa=0,
):
    """At 20,000 frames a second, from 1 ms before the trigger.

    `notes` are the lengths of the annotations, and `periods` each frame's time, in those of the camera.
    """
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
    struct.pack_into("<I", setup, 808, cfa)
    struct.pack_into("<I", setup, 896, min(bits, 12))
    periods = np.arange(count) if periods is None else np.asarray(periods)
    times = TRIGGER + np.round((periods / 20_000 - 0.001) * 2**32).astype("<i8")
    blocks = struct.pack("<IHH", 8 + 4 * count, 1003, 1) + bytes(4 * count)
    blocks += struct.pack("<IHH", 8 + 8 * count, 1002, 0) + times.tobytes()

    table_at = 84 + setup_length + len(blocks)
    entry = np.dtype("<i8" if version else "<u4")
    lengths = np.resize(notes, count) + size
    table = table_at + count * entry.itemsize + np.cumsum(lengths) - lengths
    bit_count, packing = {10: (16, 256), 12: (16, 1024)}.get(bits, (bits, 0))
    with open(path, "wb") as file:
        file.write(struct.pack("<2sHHHiIiI", b"CI", 44, 2 * bool(cfa), version, 0, count, -20, count))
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


def write_palette_avi(path, frames, *, palette=range(256), count=None):
    """Uncompressed and 8 bits deep, at a playback rate of 30. The width is a multiple of 4."""

    def chunk(tag, body):
        return tag + struct.pack("<I", len(body)) + body

    count = len(frames) if count is None else count
    _, height, width = frames.shape
    size = height * width
    main = chunk(b"avih", struct.pack("<10I16x", 33333, 0, 0, 16, count, 0, 1, size, width, height))
    stream = b"vidsDIB " + struct.pack("<12x5IiI4H", 1, 30, 0, count, size, -1, 0, 0, 0, width, height)
    bitmap = struct.pack("<IiiHHII8xII", 40, width, height, 1, 8, 0, size, 256, 0)
    bitmap += b"".join(bytes([level, level, level, 0]) for level in palette)
    headers = b"hdrl" + main + chunk(b"LIST", b"strl" + chunk(b"strh", stream) + chunk(b"strf", bitmap))
    images = b"".join(chunk(b"00db", frame[::-1].tobytes()) for frame in islice(cycle(frames), count))
    index = b"".join(b"00db" + struct.pack("<III", 16, 4 + n * (size + 8), size) for n in range(count))
    body = chunk(b"LIST", headers) + chunk(b"LIST", b"movi" + images) + chunk(b"idx1", index)
    path.write_bytes(chunk(b"RIFF", b"AVI " + body))
    return path


def write_tiff_pages(file, frames, bits=16, note=None, elapsed_ms=None):
    """Append a header and then the pixels for each frame. Returns where the two start, for each."""
    places = []
    for number, frame in enumerate(frames):
        height, width = frame.shape
        pixels = frame.tobytes() if bits == 16 else b"".join(packed(row, bits) for row in frame)
        header = file.tell()
        start = header + 162  # Micro-Manager's headers have 13 entries
        end = start + len(pixels)
        numbers = {256: width, 257: height, 258: bits, 259: 1, 262: 1, 273: start, 274: 1, 277: 1}
        numbers |= {278: height, 279: len(pixels), 284: 1, 296: 1}
        entries = [struct.pack("<HHII", tag, 4, 1, value) for tag, value in numbers.items()]
        text = json.dumps({"ElapsedTime-ms": elapsed_ms[number]} if elapsed_ms else {"a": 1}).encode() + b"\0"
        entries.append(struct.pack("<HHII", note or 305, 2, len(text), end))
        following = end + len(text) if number + 1 < len(frames) else 0
        file.write(struct.pack("<H", 13) + b"".join(entries) + struct.pack("<I", following))
        file.write(pixels + text)
        places.append((header, start))
    return places


def write_packed_tiff(path, frames, bits):
    with open(path, "wb") as file:
        file.write(b"II*\0\x08\0\0\0")
        write_tiff_pages(file, frames, bits)
    return path


MICRO_MANAGER_TAG = 51123


def write_mmstack(path, frames, places):
    """Micro-Manager's stack. A place is a frame's channel, slice, time and position."""
    summary = json.dumps({"MicroManagerVersion": "2.0", "Frames": 1}).encode().ljust(64)
    with open(path, "wb") as file:
        file.seek(40 + len(summary))
        pages = write_tiff_pages(file, frames, note=MICRO_MANAGER_TAG)
        index_at = file.tell()
        rows = [(*place, header) for place, (header, _) in zip(places, pages, strict=False)]
        file.write(struct.pack("<II", 3453623, len(rows)) + np.array(rows, "<u4").tobytes())
        file.write(struct.pack("<II", 347834724, 2) + b"{}")
        file.seek(0)
        offsets = (pages[0][0], 54773648, index_at, 483765892, index_at + 8 + 20 * len(rows), 0, 0)
        file.write(b"II*\0" + struct.pack("<9I", *offsets, 2355492, len(summary)) + summary)
    return path


def write_ndtiff(path, frames, places, elapsed_ms=None):
    """One file of an NDTiff, version 3, and its lines of the index. A place has a value for each axis."""
    with open(path, "wb") as file:
        file.write(b"II*\0" + struct.pack("<6I", 30, 483729, 3, 0, 2355492, 2) + b"{}")
        pages = write_tiff_pages(file, frames, note=MICRO_MANAGER_TAG, elapsed_ms=elapsed_ms)
    with open(path.with_name("NDTiff.index"), "ab") as index:
        for frame, place, (_, start) in zip(frames, places, pages, strict=True):
            for text in (json.dumps(place).encode(), path.name.encode()):
                index.write(struct.pack("<I", len(text)) + text)
            index.write(struct.pack("<8I", start, *frame.shape[::-1], 1, 0, start + frame.nbytes, 7, 0))
    return path
