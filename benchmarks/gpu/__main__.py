"""Runs each step in a process of its own, because a kernel's fault ruins the process that it happens in."""

import argparse
import datetime
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gpuvision as gv
from benchmarks.gpu.steps import STEPS
from gpuvision.backends import runners
from gpuvision.measure import recorded
from gpuvision.measure.hardware import hardware

TOTAL_S = 570
SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck")


def attempt(name, command, limit_s):
    print(f"== {name}", flush=True)
    try:
        status = subprocess.run(command, timeout=max(limit_s, 1), check=False).returncode
    except subprocess.TimeoutExpired:
        print(f"{name} was stopped after {limit_s:.0f} s")
        return False
    return status == 0


def commands(names, backend, folder):
    """(name, command, seconds allowed) for each step."""

    def step(name):
        return [sys.executable, "-m", "benchmarks.gpu.steps", name, backend, str(folder / f"{name}.json")]

    for name in names:
        if name == "nsight" and backend == "cuda" and not shutil.which("ncu"):
            print("== nsight: skipped, since it needs ncu", flush=True)
        elif name != "sanitizer":
            yield name, step(name), STEPS[name].limit_s
        elif backend == "cuda" and shutil.which("compute-sanitizer"):
            for tool in SANITIZER_TOOLS:
                sanitizer = ["compute-sanitizer", "--error-exitcode", "1", "--tool", tool]
                yield f"{name}: {tool}", [*sanitizer, *step(name)], STEPS[name].limit_s
        else:
            print("== sanitizer: skipped, since compute-sanitizer is not here or there is no GPU", flush=True)


def record(folder, device, out):
    parts = [json.loads(path.read_bytes()) for path in sorted(folder.glob("*.json"))]
    ladders, figures = (
        {k: v for part in parts for k, v in part[kind].items()} for kind in ("ladders", "figures")
    )
    if ladders or figures:
        path = out / f"{'-'.join(re.findall('[a-z0-9]+', device.lower()))}.json"
        out.mkdir(parents=True, exist_ok=True)
        recorded.RecordedRun(device, datetime.date.today().isoformat(), ladders, figures).save(path)
        print(f"wrote {path}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"some of {', '.join(STEPS)}; by default all")
    parser.add_argument("--backend", choices=("cuda", "emulator"), default="cuda", help="emulator rehearses")
    parser.add_argument("--out", type=Path, default=recorded.FOLDER)
    options = parser.parse_args(arguments)
    if unknown := set(options.steps) - set(STEPS):
        parser.error(f"there is no step {', '.join(unknown)}")
    try:
        device = hardware(runners.resolve(options.backend))
    except gv.BackendUnavailable as cause:
        sys.exit(f"{cause} To rehearse without one: python -m benchmarks.gpu --backend emulator")

    ends_at, passed = time.monotonic() + TOTAL_S, {}
    with tempfile.TemporaryDirectory() as folder:
        for name, command, limit_s in commands(options.steps or STEPS, options.backend, Path(folder)):
            passed[name] = attempt(name, command, min(limit_s, ends_at - time.monotonic()))
        if options.backend == "cuda":
            record(Path(folder), device, options.out)
    print(
        "\n".join(
            [f"== on {device}", *(f"{'passed' if ok else 'FAILED'}  {name}" for name, ok in passed.items())]
        )
    )
    return 0 if all(passed.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
