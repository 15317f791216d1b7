"""The tuner. Its decisions are tested on made-up times, so nothing here depends on the machine."""

import itertools
import json
import math
import random
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import gpuvision as gv
from gpuvision.backends import runners
from gpuvision.backends.common import cache
from gpuvision.measure.tuner import Tuning, hill_climb, random_search
from gpuvision.measure.tuner.space import Space
from gpuvision.measure.tuner.tuning import BUDGET, STRATEGIES
from gpuvision.run import tuned as tuned_engine
from tests.conftest import ROOT
from tests.support import assert_same, random_frames, sparks

KNOBS = {"batch": [1, 2, 4, 8, 16, 32], "tile": [1, 2, 4, 8, 16, 32]}
DEFAULT = {"batch": 4, "tile": 4}
FRAMES = random_frames(0, 9, (12, 20))


def bowl(knobs):
    return 1 + 0.1 * (math.log2(knobs["batch"] / 16) ** 2 + math.log2(knobs["tile"] / 2) ** 2)


def tuned(
    cost, *, calls=BUDGET, noise=0.0, lengths=(100,), fixed=0, strategy="hill_climb", seed=0, path=None
):
    tuning, rng, total = Tuning(KNOBS, DEFAULT, strategy, path), random.Random(seed), 0
    for _ in range(calls):
        frames = rng.choice(lengths)
        knobs = tuning.propose(frames)
        total += cost(knobs)
        tuning.record(knobs, frames, (fixed + frames * cost(knobs)) * rng.lognormvariate(0, noise))
    return tuning, total


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_it_finds_the_best_and_stops_after_80_trials(strategy):
    tuning, _ = tuned(bowl, calls=200, noise=0.01, strategy=strategy)
    assert len(tuning.trials) == 80 and tuning.is_done
    assert tuning.propose(5) == tuning.best == {"batch": 16, "tile": 2}


def test_the_climber_gets_there_sooner_and_restarts_past_a_false_summit():
    def steps_to_the_best(propose, cost):
        space, scores = Space(KNOBS), {}
        best = min(space.points, key=lambda point: cost(space.named(point)))
        while best not in scores:
            point = propose(space, (4, 4), scores, random.Random(0))
            scores[point] = cost(space.named(point))
        return len(scores)

    assert steps_to_the_best(hill_climb.propose, bowl) < steps_to_the_best(random_search.propose, bowl)
    assert (
        steps_to_the_best(hill_climb.propose, lambda k: 0.5 if k == {"batch": 1, "tile": 32} else bowl(k))
        <= 36
    )


@pytest.mark.parametrize("seed", range(5))
def test_noise_alone_does_not_move_it_off_the_default(seed):
    assert tuned(lambda knobs: 1, noise=0.1, seed=seed)[0].best == DEFAULT


@pytest.mark.parametrize("seed", range(5))
def test_calls_of_different_lengths_compare_fairly(seed):
    options = {"lengths": (3, 40, 50, 2000), "fixed": 20, "noise": 0.01, "seed": seed}
    assert tuned(lambda knobs: 1, **options)[0].best == DEFAULT
    assert bowl(tuned(bowl, **options)[0].best) <= 1.2


def test_exploring_costs_little_even_where_everything_else_is_far_slower():
    assert tuned(lambda knobs: 1 if knobs == DEFAULT else 6, calls=1000)[1] < 1030


def test_a_later_process_carries_on(tmp_path):
    tuned(bowl, calls=30, path=tmp_path / "state.json")
    assert tuned(bowl, calls=50, path=tmp_path / "state.json")[0].trials == tuned(bowl)[0].trials


def test_version_1_state_opens_and_other_files_do_no_harm(tmp_path):
    path = tmp_path / "state.json"
    shutil.copy(ROOT / "tests" / "stored" / "tuning-v1.json", path)
    assert Tuning(KNOBS, DEFAULT, "hill_climb", path).scores[1] == 0.5
    for damaged in ("", "[1]", '{"version": 1, "format": "gpuvision tuning", "trials": [{"knobs": 3}]}'):
        path.write_text(damaged)
        with pytest.warns(UserWarning, match="damaged, so the search starts again"):
            assert len(tuned(bowl, calls=2, path=path)[0].trials) == 2
    path.write_text('{"version": 2}')
    tuned(bowl, calls=2, path=path)
    assert json.loads(path.read_text()) == {"version": 2}


class TestTuningWhileWorking:
    @pytest.fixture(autouse=True)
    def fresh_state(self, monkeypatch, tmp_path):
        folder = cache.folder
        monkeypatch.setattr(cache, "folder", lambda name: tmp_path if name == "tuning" else folder(name))

    def compile(self, shape=(12, 20)):
        return sparks.compile(shape, "uint8", backend="cpu", threads=2, tune=True)

    def test_each_call_is_a_trial_and_no_frame_is_read_twice(self, monkeypatch):
        monkeypatch.setattr(tuned_engine, "time", SimpleNamespace(perf_counter=itertools.count().__next__))

        class Counted(list):
            read = 0

            def __getitem__(self, key):
                Counted.read += len(found := super().__getitem__(key)) * isinstance(key, slice)
                return found

        program, expected = self.compile(), sparks.run(FRAMES, backend="reference")
        for _ in range(12):
            assert_same(program.run(Counted(FRAMES)), expected)
        assert Counted.read == 12 * len(FRAMES)
        assert (
            len(program.tuning.trials) == 12
            and len({str(trial.knobs) for trial in program.tuning.trials}) > 3
        )
        assert self.compile().tuning.trials == program.tuning.trials
        assert self.compile((12, 21)).tuning.trials == []

    def test_compiling_is_no_part_of_a_trial(self, monkeypatch):
        clock, build = [0.0], runners.build

        def slow_build(*arguments):
            clock[0] += 100
            return build(*arguments)

        program = gv.pipeline(sparks.function).compile((12, 20), "uint8", backend="cpu", threads=2, tune=True)
        monkeypatch.setattr(runners, "build", slow_build)
        monkeypatch.setattr(
            tuned_engine.time, "perf_counter", lambda: clock.__setitem__(0, clock[0] + 1e-3) or clock[0]
        )
        for level in (60, 60, 60, 60.5):
            program.run(FRAMES, level=level)
        assert clock[0] > 100 and max(trial.seconds for trial in program.tuning.trials) < 1

    def test_a_candidate_that_cannot_launch_is_dropped_and_the_call_succeeds(self, monkeypatch):
        program, build = (
            gv.pipeline(sparks.function).compile((12, 20), "uint8", backend="cpu", threads=2, tune=True),
            runners.build,
        )
        monkeypatch.setattr(
            runners, "build", lambda plan, backend: build(plan, backend) if plan.lanes == 2 else 1 / 0
        )
        for _ in range(BUDGET):
            assert program.run(FRAMES)["count"][1] == 0
        dropped = [str(trial.knobs) for trial in program.tuning.trials if trial.knobs["threads"] == 1]
        assert len(set(dropped)) == len(dropped) > 0 and program.tuning.best["threads"] == 2
        assert self.compile().tuning.trials == program.tuning.trials

    def test_another_function_of_the_same_name_has_its_own_state(self):
        functions = [lambda frame: {"it": frame.max()}, lambda frame: {"it": frame.min()}]
        assert (
            len(
                {
                    gv.pipeline(f).compile((2, 2), "uint8", backend="cpu", tune=True).tuning.path
                    for f in functions
                }
            )
            == 2
        )

    def test_the_emulator_is_refused(self, emulator):
        with pytest.raises(ValueError, match="compares times"):
            sparks.compile((12, 20), "uint8", backend=emulator, tune=True)


@pytest.mark.parametrize("block", [64, 512])
def test_the_block_changes_the_kernel_and_not_the_answer(emulator, block):
    program = sparks.compile((12, 20), "uint8", backend=emulator, block=block)
    assert f"__launch_bounds__({block})" in program.source
    assert_same(program.run(FRAMES), sparks.run(FRAMES, backend="reference"))


def test_the_strip_changes_the_code_and_not_the_answer():
    smooth, frames = (
        gv.pipeline(lambda frame: {"image": gv.box(gv.box(frame), 5)}),
        random_frames(0, 1, (130, 100)),
    )
    narrow, wide = (smooth.compile((130, 100), "uint8", backend="cpu", tile=tile) for tile in (100, 10**6))
    assert narrow.source != wide.source
    for program in (narrow, wide):
        np.testing.assert_array_equal(
            program.run(frames)["image"], smooth.run(frames, backend="reference")["image"]
        )
