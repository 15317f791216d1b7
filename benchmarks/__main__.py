"""`python -m benchmarks [name ...]` runs the named benchmarks, or all, and prints the docs' tables."""

import argparse
import importlib
import os
import time

from benchmarks import page, widths

NAMES = ("jobs", "files", "operations", "regions", "shapes", "examples", "filters", "pyramids", "matching")
NAMES += ("tracks", "motion", "calls", "compiling", "live", "pores", "surf", "workflow", "scaling", "tuning")
NAMES += ("recordings", "cluster", "widgets", "cuda", "meter", "emulator")
WITH_OPTIONS = ("jobs", "operations", "cuda")


def parse():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(NAMES))
    parser.add_argument("--write", action="store_true", help="put the tables into docs/performance.md")
    group = parser.add_argument_group(", ".join(WITH_OPTIONS))
    group.add_argument("--only", nargs="+", default=[], help="rows, such as: exp median,3,uint16,1024")
    group.add_argument("--width", choices=widths.available(), help="by default, all for operations")
    group.add_argument("--check", action="store_true", help="only compile, and compare the answers")
    group.add_argument("--cpu-time", action="store_true", help="count processor time, on a busy machine")
    options = parser.parse_args()
    options.names = options.names or NAMES
    if unknown := [name for name in options.names if name not in NAMES]:
        parser.error(f"There is no benchmark {unknown[0]!r}. Choose from {', '.join(NAMES)}.")
    if options.only or options.width or options.check or options.cpu_time:
        if options.write:
            parser.error(
                "--write takes whole tables as the page describes them, so it goes with no other option."
            )
        if not set(options.names) <= set(WITH_OPTIONS):
            parser.error(f"Those options are only for {', '.join(WITH_OPTIONS)}.")
    return options


def main():
    options = parse()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # before NumPy loads, so that a peer has one thread too
    from benchmarks.harness import NIST
    from gpuvision.measure.hardware import processor

    print(f"{processor()}; {'NIST' if NIST.exists() else 'simulated'} melt-pool frames")
    for name in sorted(options.names, key="compiling".__ne__):  # it goes first, while nothing is compiled
        print(f"\n## {name}", flush=True)
        began, run = time.perf_counter(), importlib.import_module(f"benchmarks.{name}").run
        run(options) if name in WITH_OPTIONS else run()
        tables = page.take()
        if options.write:
            page.write(name, tables)
        print(f"\n{name} took {time.perf_counter() - began:.0f} s.", flush=True)


if __name__ == "__main__":
    main()
