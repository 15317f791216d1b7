"""From a Basler camera to saved events: the frames round each moment that a large bright thing appears.

    python examples/camera_event.py events             # pylon's camera emulator, playing a simulated spark
    python examples/camera_event.py events BaslerUsb   # or BaslerGigE: the first such camera, as it is set up

It needs `pip install pypylon`. For another maker's library, replace `open_camera` and `grab`.
"""

import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import imageio.v3 as iio
import numpy as np
from pypylon import pylon

import gpuvision as gv

EMULATOR = "BaslerCamEmu"
GIGE_IDS = 65535  # a GigE camera's ids go from 1 to this and round again. A USB camera's have 64 bits
SLACK = 1000  # frames that may come before an event is noticed


@gv.pipeline
def brightest(frame, level=128):
    spark = gv.regions(frame > level).largest()
    return {"area": spark.area, "x": spark.x, "y": spark.y}


def open_camera(device_class):
    """Only this class of device is looked for, so the emulator sends nothing to the network."""
    os.environ.setdefault("PYLON_CAMEMU", "1")  # how many emulated cameras there are
    transport = pylon.TlFactory.GetInstance().CreateTl(device_class)
    if not transport or not (devices := transport.EnumerateDevices()):
        raise SystemExit(f"There is no camera of the class {device_class}.")
    camera = pylon.InstantCamera(transport.CreateDevice(devices[0]))
    camera.Open()
    return camera


def grab(camera, count):
    """Each frame's image, id and time in seconds. A failed frame leaves a gap in the ids: a drop."""
    ticks_a_second = camera.GevTimestampTickFrequency.GetValueOrDefault(10**9)
    camera.StartGrabbingMax(count)
    while camera.IsGrabbing():
        with camera.RetrieveResult(5000) as frame:
            if frame.GrabSucceeded():  # the emulator has no clock, and stamps every frame 0
                yield frame.Array, frame.BlockID, frame.TimeStamp / ticks_a_second or None


def record_events(camera, folder, count, least_area=50, before=20, after=20):
    """Watch `count` frames, and write a file for each event. Returns the stream's report."""
    dtype = "uint8" if camera.PixelFormat.Value == "Mono8" else "uint16"
    program = brightest.compile((camera.Height.Value, camera.Width.Value), dtype)
    id_period = GIGE_IDS if camera.GetDeviceInfo().GetDeviceClass() == "BaslerGigE" else None
    folder.mkdir(parents=True, exist_ok=True)
    waiting, writes, was_large = [], [], False

    def notice(rows):
        nonlocal was_large
        for frame_id, area in zip(rows["frame_id"], rows["area"], strict=True):
            if area >= least_area and not was_large:
                waiting.append(frame_id)
            was_large = area >= least_area
            if waiting and frame_id >= waiting[0] + after:
                save(waiting.pop(0))

    def save(event):
        try:
            clip = live.clip(event - before, event + after + 1)
        except ValueError as error:  # it was noticed too late, which is no reason to miss the next one
            print(f"LOST the event at frame {event}. {error}", file=sys.stderr)
        else:  # copied now, and written while the camera runs
            writes.append(disk.submit(write, folder / f"event-{event}.npz", clip))

    with ThreadPoolExecutor(1) as disk:
        with program.stream(keep=before + after + SLACK, id_period=id_period, drop=True) as live:
            for image, frame_id, time_s in grab(camera, count):
                live.push(image, frame_id, time_s)
                notice(live.poll())
        notice(live.poll())
        for event in waiting:  # the camera stopped before these ended
            save(event)
    for done in writes:
        print(done.result())
    return live.report()


def write(path, clip):
    with path.open("xb") as file:  # ids start again with each run, so never replace an earlier event
        np.savez(file, **clip)
    return f"Saved {len(clip['frames'])} frames in {path}"


def simulate(camera, folder, sparks_at=(60,), count=150):
    """Have the emulator play noise, with a spark that crosses it for five frames. Returns the frames."""
    frames = np.random.default_rng(0).integers(0, 40, (count, 64, 96), np.uint8)
    for first in sparks_at:
        for step, frame in enumerate(frames[first : first + 5]):
            frame[20:30, 10 + 15 * step : 20 + 15 * step] = 250
    for number, frame in enumerate(frames):
        iio.imwrite(Path(folder, f"{number:06}.png"), frame)
    camera.Height.Value, camera.Width.Value = frames.shape[1:]
    camera.TestImageSelector.Value, camera.ImageFileMode.Value = "Off", "On"
    camera.ImageFilename.Value = str(folder)
    return frames


if __name__ == "__main__":
    device_class = sys.argv[2] if sys.argv[2:] else EMULATOR
    camera = open_camera(device_class)
    with tempfile.TemporaryDirectory() as pictures:
        count = len(simulate(camera, pictures)) if device_class == EMULATOR else 10_000
        print(record_events(camera, Path(sys.argv[1] if sys.argv[1:] else "events"), count))
    camera.Close()
