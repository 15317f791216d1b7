"""SURF on the boat photographs, beside mahotas' SURF and OpenCV's SIFT; and what profiling it costs."""

import cv2
import mahotas.features.surf
import numpy as np

import gpuvision as gv
from benchmarks.harness import ONE_THREAD, RECORDINGS, compare, race, report
from gpuvision.apps import surf
from tests.test_surf import corner_error

BOAT = RECORDINGS / "boat"


def run():
    if not BOAT.is_dir():
        return print("surf: skipped, since the boat photographs are not here")
    image = gv.open(BOAT / "img1.pgm")[0]
    for view in (2, 3):
        found = surf.homography(image, gv.open(BOAT / f"img{view}.pgm")[0])
        error = corner_error(found, np.loadtxt(BOAT / f"H1to{view}p"), image.shape)
        report(
            f"Mean corner error of the homography, view 1 to {view}", "", error, 3, at_most=True, unit=" px"
        )

    count = len(surf.detect(image))
    report("Keypoints in view 1", "", count, 1000, unit="")
    # The same octaves, layers and sampling as ours, and its strongest points up to the same number.
    options = {"nr_octaves": 4, "nr_scales": 4, "initial_step_size": 2, "threshold": 0.1, "max_points": count}
    for step in (2, 1):
        options["initial_step_size"] = step
        if (theirs := len(mahotas.features.surf.surf(image, **options))) >= 0.95 * count:
            break
    sift = cv2.SIFT_create(count)

    def profiled():
        with gv.profile():
            surf.features.run(image[None], **ONE_THREAD)

    times = race(
        {
            "gpuvision": lambda: surf.features.run(image[None], **ONE_THREAD),
            "profiled": profiled,
            f"mahotas ({theirs:,} points)": lambda: mahotas.features.surf.surf(image, **options),
            "OpenCV's SIFT": lambda: sift.detectAndCompute(image, None),
        },
        rounds=10,
    )
    compare("Finding and describing them", times, 1, f"mahotas ({theirs:,} points)", 4)
    compare("Finding and describing them", times, 1, "OpenCV's SIFT")
    report(
        "Time under `gv.profile()`, over the time without",
        "",
        times["profiled"] / times["gpuvision"],
        1.05,
        at_most=True,
    )
