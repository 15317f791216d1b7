"""From a cached file to its regions: the rate beside frames in memory, other readers, and two threads."""

import os
import tempfile
from functools import partial
from pathlib import Path

import av
import cv2
import h5py
import imagecodecs
import numpy as np
import tifffile

import gpuvision as gv
from benchmarks.harness import NIST, RECORDINGS, compare, melt_pools, on_one_core, race, report
from benchmarks.page import duration, ratio, row
from benchmarks.recordings import large_frames
from gpuvision.io.cine_levels import LINEAR_LEVELS
from tests.cameras import write_cine, write_mraw

COUNT, ENCODED_COUNT = 480, 96  # frames: 250 MB is far more than a processor's cache holds
LEVEL = 1024
COLUMNS = ("File", "A frame", "Beside", "Theirs", "Ratio", "Target", "Two cores (target 1.7×)")


@gv.pipeline
def regions(frame, level=LEVEL):
    found = gv.regions(frame > level)
    return {"area": found.area, "x": found.x, "y": found.y}


def real_frames():
    """512×512, with 12 bits."""
    paths = sorted(RECORDINGS.glob("meltpool-cmu/*.png"))
    return np.stack([gv.open(path)[0] >> 4 for path in paths]) if paths else large_frames(8)


def npy(path, frames):
    np.save(path, frames)


def hdf5(path, frames, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("frames", data=frames, **options)


def camera(write, bits):
    def written(path, frames):
        stored = LINEAR_LEVELS.searchsorted(frames[:8]).astype(np.uint16) if bits == 10 else frames[:8]
        write(path, stored, bits, count=len(frames))

    return written


def appended(path, frames):
    with tifffile.TiffWriter(path) as file:
        for frame in frames:
            file.write(frame, contiguous=False)


def folder(ending, write):
    def written(path, frames):
        path.mkdir()
        for number, frame in enumerate(frames):
            write(str(path / f"f{number:04}{ending}"), frame)

    return written


def video(codec, pixel_format):
    def written(path, frames):
        with av.open(path, "w") as file:
            stream = file.add_stream(codec, rate=30, width=512, height=512, pix_fmt=pixel_format)
            for frame in frames:
                file.mux(
                    stream.encode(av.VideoFrame.from_ndarray(frame, "gray").reformat(format=pixel_format))
                )
            file.mux(stream.encode())

    return written


# Each file's name, its writer, and the share of the rate in memory that it should reach
UNCOMPRESSED = {
    "`.npy`": ("a.npy", npy, 0.8),
    "Contiguous TIFF": ("a.tif", tifffile.imwrite, 0.8),
    "16-bit `.cine`": ("a.cine", camera(write_cine, 16), 0.5),
    "Packed 12-bit `.cine`": ("a.cine", camera(write_cine, 12), 0.5),
    "Packed 12-bit `.mraw`": ("a.mraw", camera(write_mraw, 12), 0.5),
    "Packed 10-bit `.cine`": ("a.cine", camera(write_cine, 10), 0.35),
    "HDF5": ("a.h5", hdf5, 0.45),
    "HDF5, a chunk a frame": ("a.h5", partial(hdf5, chunks=(1, 512, 512)), 0.45),
    "TIFF, appended page by page": ("a.tif", appended, 0.4),
}


def opencv_loop(path):
    for file in sorted(path.iterdir()):
        mask = cv2.compare(cv2.imread(str(file), cv2.IMREAD_UNCHANGED), LEVEL, cv2.CMP_GT)
        cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)


def each_file(decode):
    def read(path):
        for file in sorted(path.iterdir()):
            decode(file)

    return read


def opencv_video(path):
    capture = cv2.VideoCapture(str(path))
    while (frame := capture.read()[1]) is not None:
        cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)


STACK_READERS = {
    "tifffile": lambda path: tifffile.imread(path, maxworkers=1),
    "OpenCV": lambda path: cv2.imreadmulti(str(path), flags=cv2.IMREAD_UNCHANGED),
    "imagecodecs": lambda path: imagecodecs.tiff_decode(path.read_bytes(), index=None),
}
IMAGE_READERS = {"OpenCV": each_file(lambda file: cv2.imread(str(file), cv2.IMREAD_UNCHANGED))}
# Each file's name, its writer, its bits, and other readers of it
ENCODED = {
    "Deflate TIFF": ("a.tif", partial(tifffile.imwrite, compression="zlib"), 16, STACK_READERS),
    "LZW TIFF": ("a.tif", lambda path, frames: cv2.imwritemulti(str(path), list(frames)), 16, STACK_READERS),
    "Folder of LZW TIFFs": ("shots", folder(".tif", cv2.imwrite), 16, IMAGE_READERS),
    "Folder of PNGs": ("shots", folder(".png", cv2.imwrite), 16, IMAGE_READERS),
    "Folder of BMPs": ("shots", folder(".bmp", cv2.imwrite), 8, IMAGE_READERS),
    "H.264 video": ("a.mp4", video("libx264", "yuv420p"), 8, {"OpenCV": opencv_video}),
    "Motion JPEG video": ("a.avi", video("mjpeg", "yuvj420p"), 8, {"OpenCV": opencv_video}),
}


def as_if_from_disk(path):
    """Put it on the disk and out of the cache. The first run then caches it, as it would a camera's file."""
    if path.is_file() and hasattr(os, "posix_fadvise"):
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(work, name, write, frames, peers, target, only_reads=False):
    """The file is opened anew for each run. With `only_reads`, the peers do no more, so neither do we."""
    with tempfile.TemporaryDirectory(prefix="gpuvision-benchmark-") as scratch:
        write(path := Path(scratch) / name, frames)
        as_if_from_disk(path)
        level = LEVEL if frames.itemsize == 2 else LEVEL >> 4

        def find(source, threads):
            return regions.run(source, level=level, backend="cpu", threads=threads)

        def read():
            for _ in gv.open(path):
                pass

        if not only_reads:
            assert np.array_equal(
                find(gv.open(path), 2)["area"].values, find(gv.open(path)[:], 1)["area"].values
            )
        theirs = {peer: partial(rival, path) for peer, rival in peers.items()}
        theirs = theirs or {"memory": partial(find, gv.open(path)[:], 1)}
        alone = {1: lambda: find(gv.open(path), 1)} | theirs | ({"read": read} if only_reads else {})
        # A video's decoder would use a second core by itself.
        alone = {name: on_one_core()(rival) for name, rival in alone.items()}
        times = race(alone | {2: lambda: find(gv.open(path), 2)})
    peer, own = min(theirs, key=times.get), times["read" if only_reads else 1]
    figures = duration(own / len(frames)), peer, duration(times[peer] / len(frames))
    work += ", only reading" * only_reads
    row(
        COLUMNS,
        work,
        *figures,
        ratio(times[peer] / own, target),
        f"{target:g}×",
        ratio(times[1] / times[2], 1.7),
    )


def opening(scratch):
    paths = {"contiguous": scratch / "a.tif", "appended": scratch / "b.tif"}
    tifffile.imwrite(paths["contiguous"], melt_pools(240))
    appended(paths["appended"], melt_pools(240))
    for kind, path in (paths | ({"deflate": NIST} if NIST.exists() else {})).items():
        whole = partial(tifffile.imread, path, key=range(240) if kind == "appended" else None, maxworkers=1)
        times = race({"gpuvision": partial(gv.open, path), "tifffile, reading it all": whole}, rounds=20)
        compare(f"Opening a TIFF of 240 pages, {kind}", times, 1, "tifffile, reading it all", 1)


def statistics(scratch):
    np.save(path := scratch / "a.npy", np.resize(real_frames(), (COUNT, 512, 512)))
    as_if_from_disk(path)
    frames, piece = gv.open(path), np.empty(2**22, np.uint8)

    def read():
        with open(path, "rb", buffering=0) as file:
            while file.readinto(piece):
                pass

    names = ("sum", "mean", "std", "min", "max", "median")
    times = race(
        {name: partial(getattr(np, name), frames, axis=0) for name in names} | {"read": read}, rounds=3
    )
    for name in names:
        figures = f"{duration(times[name] / COUNT)} against {duration(times['read'] / COUNT)}"
        report(f"A recording's `{name}`, in readings of its file", figures, times[name] / times["read"])


def run(only=""):
    frames = np.resize(real_frames(), (COUNT, 512, 512))
    for work, (name, write, target) in UNCOMPRESSED.items():
        if only in work:
            measure(work, name, write, frames, {}, target)
    if only in (work := "Folder of TIFFs"):
        loop = {"`cv2.imread` and `findContours`": opencv_loop}
        measure(work, "shots", folder(".tif", tifffile.imwrite), frames, loop, 1.5)
    for work, (name, write, bits, peers) in ENCODED.items():
        some = frames[:ENCODED_COUNT] if bits == 16 else (frames >> 4).astype(np.uint8)
        if only in work:
            measure(work, name, write, some, peers, 1, only_reads=True)
    for part in (opening, statistics):
        if only in part.__name__:
            with tempfile.TemporaryDirectory(prefix="gpuvision-benchmark-") as scratch:
                part(Path(scratch))
