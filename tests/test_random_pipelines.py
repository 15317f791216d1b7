"""Random pipelines give NumPy's answer, and exactly the reference's at every stage on every back end.

GPUVISION_SEEDS=500 looks harder.
"""

import inspect
import os
import sys

import pytest

import gpuvision as gv
from gpuvision import workflow
from gpuvision.graph import plan
from gpuvision.language.values import IMPLEMENTED
from gpuvision.lower import sizes
from tests import random_steps
from tests.conftest import skip_without
from tests.random_pipelines import HANDS, Builder, assert_steps_match_numpy, hand, random_case
from tests.support import assert_same

SEEDS = range(int(os.environ.get("GPUVISION_SEEDS", HANDS)))
STAGES = list(workflow.STAGES)
BACK_ENDS = ["cpu", "emulator", "cuda"]

# These say what a value is, or take a GPU's own library. They compute nothing that NumPy could check.
NOT_COMPUTED = {"call(cupy=)", "Value.dtype", "Value.origin", "Table.column_names"}
# The compiler's own, though other files of it use them.
INTERNAL = {"Value.of", "Value.read", "Value.settled", "Value.stored", "Value.varies_in_loop"}
REFUSED = {"Value.__rlshift__", "Value.__rrshift__"}
PYTHONS_OWN = {"__init__", "__repr__", "__setattr__", "__delattr__", "__hash__"}


@pytest.mark.parametrize("first", SEEDS)
def test_every_step_against_plain_numpy(first):
    for seed in range(4 * first, 4 * first + 4):
        assert_steps_match_numpy(seed, steps=hand(seed))
        assert_steps_match_numpy(500 + seed)


@pytest.mark.parametrize("backend", BACK_ENDS)
@pytest.mark.parametrize("seed", SEEDS)
class TestCompiled:
    def test_every_step_against_plain_numpy_with_a_last_short_batch(self, seed, backend, request):
        if (
            backend == "emulator"
        ):  # behind the stand-in for CuPy, so that a GPU's first check meets every op too
            backend = request.getfixturevalue("stand_in") and "cuda"
        assert_steps_match_numpy(seed, skip_without(backend), {"batch": 4}, steps=hand(seed))

    def test_one_stage(self, seed, backend):
        (pipeline, frames, parameters), stage = random_case(seed), STAGES[seed % len(STAGES)]
        program = pipeline.compile(
            frames.shape[1:], frames.dtype, backend=skip_without(backend), stage=stage, **parameters
        )
        assert_same(program.run(frames), pipeline.run(frames, backend="reference", **parameters))


@pytest.mark.parametrize("seed", SEEDS[::8])
def test_each_step_against_plain_numpy_on_a_megapixel(seed):
    kinds = [random_steps.STEPS[kind] for kind in ("image", "mask", "number", "regions")]
    steps = [kind[(seed // 8 + 1) * 5 % len(kind)] for kind in kinds]
    assert_steps_match_numpy(3000 + seed, "cpu", shapes=[(1030, 1021)], count=1, steps=steps)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_frames_that_count_as_large(seed, compiled_backend, monkeypatch):
    """Lowering the thresholds makes small frames, which are quick to check, take the paths of large ones."""
    for name, module in list(sys.modules.items()):  # each that imports it has a copy
        if name.startswith("gpuvision.") and "BLOCK_ELEMENTS" in vars(module):
            monkeypatch.setattr(module, "BLOCK_ELEMENTS", 100)
    monkeypatch.setattr(sizes, "SMALL", 50)
    assert plan.BLOCK_ELEMENTS == 100
    pipeline, frames, parameters = random_case(2000 + seed, [(70, 161)])
    expected = pipeline.run(frames[:2], backend="reference", **parameters)
    program = pipeline.compile(
        (70, 161), frames.dtype, backend=compiled_backend, threads=3, tile=300, batch=2, **parameters
    )
    assert_same(program.run(frames[:2]), expected)


def public_names():
    """Each op and method, by its title: what holds it, its name there, and the thing itself."""
    found = {
        name: (gv, name, thing)
        for name, thing in vars(gv).items()
        if (inspect.isfunction(thing) or thing is gv.Between) and ".language." in thing.__module__
    }
    for kind in (gv.Value, gv.Table, gv.Row):
        for name, thing in vars(kind).items():
            function = _function_of(thing)
            is_public = not name.startswith("_") or (name.endswith("__") and name not in PYTHONS_OWN)
            if is_public and function and function.__annotations__.get("return") != "NoReturn":
                found[f"{kind.__name__}.{name}"] = kind, name, thing
    return {title: each for title, each in found.items() if title not in INTERNAL | REFUSED}


def _function_of(thing):
    function = getattr(thing, "fget", None) or getattr(thing, "func", thing)
    return function if inspect.isfunction(function) else None


def test_the_steps_reach_every_public_name_and_option(monkeypatch):
    """It watches the very pipelines that every back end runs. A new name needs a step in random_steps.py."""
    wanted, reached = set(), set()

    def watched(title, function):
        signature = inspect.signature(function)
        options = [each.name for each in signature.parameters.values() if each.default is not each.empty]
        wanted.update([title, *(f"{title}({option}=)" for option in options)])

        def watching(*values, **named):
            caller = sys._getframe(1)
            if caller.f_globals is vars(random_steps) and _is_being_checked(caller):
                given = signature.bind(*values, **named).arguments
                reached.update([title, *(f"{title}({option}=)" for option in given)])
            return function(*values, **named)

        if function in IMPLEMENTED:  # it looks itself up there
            monkeypatch.setitem(IMPLEMENTED, watching, IMPLEMENTED[function])
        return watching

    for title, (holder, name, thing) in public_names().items():
        watching = watched(title, thing if callable(thing) else _function_of(thing))
        monkeypatch.setattr(holder, name, watching if callable(thing) else property(watching))
    for seed in range(HANDS):
        pipeline, frames, parameters = random_case(seed, checks=[], steps=hand(seed))
        pipeline.compile(frames.shape[1:], frames.dtype, backend="reference", **parameters)
    assert wanted > NOT_COMPUTED
    assert sorted(wanted - reached - NOT_COMPUTED) == []


def _is_being_checked(caller):
    while caller and caller.f_code is not Builder.check.__code__:
        caller = caller.f_back
    return caller is not None
