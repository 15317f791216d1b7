"""Modelled times on four GPUs, beside one measured CPU thread. `benchmarks/model.py` has the model.

With `--only`, such as `--only shapes,2048 median,3,uint16`, each kernel's limits are printed too.
"""

import math
import statistics
import sys
from functools import partial

from benchmarks import model, operations, page
from benchmarks.cuda import applications, in_order
from benchmarks.harness import ONE_THREAD, best_times, clock_for
from benchmarks.operations.rows import frames_of

LEAST, MEAN = 1, 10  # on a T4, over one CPU thread
LABEL = "Every GPU time is from a model, and not a measurement. The CPU's are measured, on one thread."


def cpu_seconds(pipeline, recordings, parameters, options):
    first = recordings[0]
    program = pipeline.compile(first.shape[1:], first.dtype, **ONE_THREAD, **parameters).held()
    run, clock = {"CPU": partial(program.run, *recordings)}, clock_for(options)
    is_slow = best_times(run, 2, 1, clock)["CPU"] > 0.05
    return best_times(run, 1 if is_slow else 5, 1, clock)["CPU"] / len(first)


def gpu_time(pipeline, recordings, parameters, gpu, options):
    """What runs in order, such as `gv.link`, is left to the CPU, as `backend="cuda"` leaves it."""
    first = recordings[0]
    program = pipeline.compile(first.shape[1:], first.dtype, backend="emulator", **parameters).held()
    time = model.modelled(program.first_half() if program.plan.halves else program, recordings, gpu)
    if options.only:
        print(time, flush=True)
    return time


def chosen_applications(only):
    """`shapes,1024` is one size, `shapes,target` the size with a target, and a GPU's name picks that one."""
    wanted = [each.split(",") for each in only]
    for word, application in applications.everything():
        for name, *rest in wanted or [[application.name]]:
            gpus = [gpu for gpu in model.MODELLED if gpu.name.split()[-1] in rest]
            if name == application.name and len(rest) == len(gpus) + (word in rest):
                yield application, gpus or model.MODELLED


def report_applications(options):
    ratios = []
    for application, gpus in chosen_applications(options.only):
        frames = application.frames()
        given = application.pipeline, [frames] * application.inputs, application.parameters(frames)
        times = [gpu_time(*given, gpu, options) for gpu in gpus]
        cpu, targets = cpu_seconds(*given, options), application.targets_us
        ratios.append(cpu / times[0].seconds)
        cells = [
            page.bold_if(page.duration(t.seconds), 1e6 * t.seconds > targets.get(t.gpu.name, math.inf))
            for t in times
        ]
        names = [f"Model: {gpu.name}" for gpu in gpus]
        page.row(
            ("Work", "Frame", "CPU, measured", *names, f"Model: upload to a {gpus[0].name}", "Target"),
            f"`{application.name}`",
            "×".join(map(str, frames.shape[1:])),
            page.duration(cpu),
            *cells,
            page.duration(times[0].upload_seconds),
            ", ".join(f"{us:,} µs on a {name}" for name, us in targets.items()),
        )
    return ratios


def operation_times(options):
    """By operation and case: the CPU's seconds, and the T4's model."""
    times = {}
    for op, row, dtype, side in operations.chosen_rows(options.only):
        frames = frames_of(dtype, side, max(operations.MOST_FRAMES[side], 2 * row.history))
        given = operations.as_pipeline(row), [row.prepare(frames) if row.prepare else frames], {}
        t4, cpu = gpu_time(*given, model.T4, options), cpu_seconds(*given, options)
        case = ", ".join(filter(None, [row.case, dtype, f"{side}²"]))
        times.setdefault(op, {})[case] = cpu, t4
        figures, ratio = f"{page.duration(t4.seconds)} against {page.duration(cpu)}", cpu / t4.seconds
        print(f"{f'{op}, {case}':<56}{figures:<28}{ratio:7.2f}×" + "  MISSED" * (ratio < LEAST), flush=True)
    return times


def report_means(name, ratios):
    columns = ("One CPU thread's time over a modelled T4's", "Rows", f"Geometric mean (target {MEAN}×)")
    slower, mean = sum(ratio < LEAST for ratio in ratios), statistics.geometric_mean(ratios)
    cells = len(ratios), page.ratio(mean, MEAN), page.bold_if(slower, slower)
    page.row((*columns, "Rows that are slower (target 0)"), name, *cells)


def report_operations(times):
    every = [pair for cases in times.values() for pair in cases.values()]
    report_means("Operations", [cpu / t4.seconds for cpu, t4 in every])
    report_means("The same, held to its DRAM's rate", [cpu / t4.seconds_with_dram for cpu, t4 in every])
    report_means(
        "The same, held to its upload's rate",
        [cpu / max(t4.seconds_with_dram, t4.upload_seconds) for cpu, t4 in every],
    )
    for op, cases in times.items():
        ratios = {case: cpu / t4.seconds for case, (cpu, t4) in cases.items()}
        worst, mean = min(ratios, key=ratios.get), statistics.geometric_mean(ratios.values())
        cells = len(cases), page.ratio(mean), f"{page.ratio(ratios[worst], LEAST)} ({worst})"
        page.row(("Operation", "Rows", "Model of a T4: mean", "Worst"), f"`{op}`", *cells)


def run(options):
    for each in options.only:
        if not any(chosen_applications([each])) and not any(operations.chosen_rows([each])):
            sys.exit(f"No row is called {each!r}. Give a name, then words of its rows: shapes,1024,H100")
    print(LABEL)
    ratios, times = report_applications(options), operation_times(options)
    if not options.only:
        in_order.report_live()
        in_order.report_linking()
        report_means("Applications and examples", ratios)
        report_operations(times)
