import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray

import lmdpjax as lm
from lmdpjax.sweeps import workers
from lmdpjax.sweeps.placement import Placement
from lmdpjax.training.programs import advance_groups
from lmdpjax.training.runner import Runner
from lmdpjax.training.task import Task, padded_alike
from tests.problems import random_problem

PROBLEM = random_problem(7)
SOME = ["passive-z", "greedy-z", "q-learning", "estimating-z"]


def test_the_default_grid_has_constant_rate_1_and_is_labelled():
    runs = lm.sweep(
        PROBLEM, "greedy-z", seeds=[7, 3], steps=500, record=[500, 0, 20], estimates=True
    )
    assert runs["error"].dims == ("learner", "rate", "half_life", "seed", "step")
    assert (runs["seed"].values.tolist(), runs["step"].values.tolist()) == ([7, 3], [0, 20, 500])
    best = runs.sel(learner="greedy-z", rate=1, half_life=np.inf, seed=3)
    np.testing.assert_allclose(best["value"], lm.solve(PROBLEM).value, rtol=1e-9)
    wrong = abs(runs["value"] - runs["exact_value"]).sum("state") / runs["exact_value"].sum()
    np.testing.assert_allclose(runs["error"].sel(step=500), wrong, atol=1e-15)


@pytest.mark.parametrize(
    "learner", [*(pytest.param(name, marks=pytest.mark.optimised) for name in SOME), "explorer"]
)
def test_a_run_is_the_same_alone_as_inside_a_sweep_however_it_is_sliced(learner, monkeypatch):
    monkeypatch.setattr(workers, "LEAST_SLICE", 4 * 37)
    monkeypatch.setattr(workers, "SLICE_SECONDS", 1e-4)
    runs = lm.sweep(
        PROBLEM, learner, [0.4, 1], [50, np.inf], [9, 2, 5], 1000, 7, 0.1, estimates=True
    )
    schedule = lm.learners.half_life_schedule(0.4, 50.0)
    alone = lm.learn(jax.random.key(5), PROBLEM, learner, 1000, schedule, 7, 0.1)
    inside = runs.sel(learner=learner, rate=0.4, half_life=50, seed=5)
    # The same memory is read out by separately compiled code, which may round its last bit.
    np.testing.assert_allclose(inside["value"], alone.value, rtol=1e-15)
    for name, score in alone.scores.items():
        np.testing.assert_array_equal(inside[name], score)


def test_the_accelerator_s_vmap_gives_the_same_runs_as_the_cpu_s_lanes(monkeypatch):
    call = PROBLEM, ["passive-z", "estimating-z", "explorer"], [0.4, 1], [50, np.inf], 3, 300, 7
    call += (0.1,)
    on_cpu = lm.sweep(*call)
    monkeypatch.setattr(
        Placement, "automatic", lambda runs: Placement(jax.local_devices(), lanes=False)
    )
    arguments = Runner.arguments
    monkeypatch.setattr(
        Runner, "arguments", lambda self, *rest: (self.learner, False, *arguments(self, *rest)[2:])
    )
    xarray.testing.assert_allclose(lm.sweep(*call), on_cpu, rtol=1e-10)


@pytest.mark.parametrize("learner", ["estimating-z", "explorer"])
def test_padding_changes_no_run_of_a_blind_learner(learner):
    problems = {"small": random_problem(0, 7), "large": PROBLEM}
    assert [task.capacity for task in padded_alike([*map(Task, problems.values())])] == [8, 8]
    settings = learner, 1, np.inf, 4, 60, 6, 0.1
    together, alone = lm.sweep(problems, *settings), lm.sweep(problems["small"], *settings)
    for score in ("error", "passive_error", "paid"):
        np.testing.assert_allclose(together[score].sel(problem="small"), alone[score], rtol=1e-12)


@pytest.mark.optimised
def test_new_rates_seeds_steps_records_and_settings_do_not_recompile():
    traces, inner = [], lm.learners.q_learning()

    def step(*arguments):
        traces.append(1)
        return inner.step(*arguments)

    def learner(epsilon):
        prepare = lm.learners.q_learning(epsilon).prepare
        return lm.learners.Learner(inner.init, step, inner.value, prepare, draws=2).described(
            f"q({epsilon})"
        )

    lm.sweep(PROBLEM, {"q": learner(0.1)}, 1, 10, 70, 100, 5)
    before, compiled = len(traces), advance_groups._cache_size()
    lm.sweep(PROBLEM, {"q": learner(0.7)}, [0.1, 0.2], [5, np.inf], range(100, 133), 345, 40)
    assert len(traces) == before > 0
    assert advance_groups._cache_size() == compiled  # a new loop can reuse the traced step


@pytest.mark.filterwarnings("ignore:this learner misses the fast path")
@pytest.mark.parametrize("operation", [jnp.sum, lambda row: jnp.sort(row).sum()])
def test_a_learner_from_outside_works_whatever_operations_it_uses(operation):
    def step(model, z, visit):
        weights = model.passive(visit.state) * jnp.exp(-model.cost(visit.state))
        weights *= z[model.successors(visit.state)]
        total = operation(weights)
        return z.at[visit.state].add(visit.rate * (total - z[visit.state])), visit.act(
            weights / total
        )

    mine = lm.learners.Learner(
        lambda model, key: jnp.exp(-model.first_value), step, lambda _, z: -jnp.log(z)
    )
    runs = lm.sweep(PROBLEM, {"mine": mine, "ours": "greedy-z"}, 0.5, 100, 3, 200, 4)
    np.testing.assert_allclose(runs["error"][0], runs["error"][1], rtol=1e-7)


def test_progress_ends_at_the_total():
    reports = []
    lm.sweep(PROBLEM, "greedy-z", 1, 10, 5, 100, 3, progress=lambda *both: reports.append(both))
    assert reports[-1] == (500, 500)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"learners": ["greedy"]}, "'greedy-z'.*not 'greedy'"),
        ({"learners": [lm.learners.greedy_z()]}, "names"),
        ({"learners": []}, "learners is empty"),
        ({"rate": [1.5]}, r"rate must be in \(0, 1\]"),
        ({"rate": [1, 1.0]}, "twice"),
        ({"half_life": np.nan}, "half_life"),
        ({"seeds": 0}, "seeds"),
        ({"seeds": [-1]}, "seed"),
        ({"steps": 2.5}, "whole"),
        ({"cost_noise": -1}, "cost_noise"),
        ({"seeds": 10**6}, "limit"),
    ],
)
def test_bad_settings_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        lm.sweep(PROBLEM, **changes)


def small_sweep(out, **changes):
    settings = {
        "learners": "greedy-z",
        "rate": 1,
        "half_life": 10,
        "seeds": 5,
        "steps": 100,
        "record": 3,
    }
    return lm.sweep(**{"problem": PROBLEM, **settings, **changes}, out=out)


def test_saved_results_open_with_plain_xarray_and_are_not_computed_again(tmp_path, monkeypatch):
    runs = small_sweep(tmp_path)
    saved = xarray.load_dataset(tmp_path / "runs.nc")
    xarray.testing.assert_identical(saved, runs)
    assert (saved.attrs["format_version"], saved.attrs["jax_version"]) == (2, jax.__version__)
    assert json.loads(saved.attrs["settings"])["steps"] == 100
    np.testing.assert_array_equal(saved["start"], PROBLEM.start)
    assert not (tmp_path / "progress").exists()
    monkeypatch.delattr(workers.Workers, "wait")
    xarray.testing.assert_identical(small_sweep(tmp_path), runs)


@pytest.mark.parametrize(
    "changes",
    [
        {"steps": 101},
        {"problem": PROBLEM.replace(temperature=2.0)},
        {"learners": {"greedy-z": "passive-z"}},
    ],
)
def test_a_folder_with_other_results_is_refused_unless_asked(tmp_path, changes):
    small_sweep(tmp_path)
    before = (tmp_path / "runs.nc").read_bytes()
    with pytest.raises(FileExistsError, match=f"differ in: {next(iter(changes))}"):
        small_sweep(tmp_path, **changes)
    assert (tmp_path / "runs.nc").read_bytes() == before
    small_sweep(tmp_path, **changes, overwrite=True)
    assert (tmp_path / "runs.nc").read_bytes() != before


def test_a_changed_learner_of_the_user_s_is_not_taken_for_the_saved_one(tmp_path):
    def mine(amount):
        def step(model, value, visit):
            return value + amount, visit.take(0)

        return {
            "mine": lm.learners.Learner(
                lambda model, key: model.first_value, step, lambda _, value: value
            )
        }

    small_sweep(tmp_path, learners=mine(0.5))
    small_sweep(tmp_path, learners=mine(0.5))
    with pytest.raises(FileExistsError, match="learners"):
        small_sweep(tmp_path, learners=mine(0.25))


def test_a_built_in_learner_with_a_part_replaced_is_another_learner(tmp_path):
    small_sweep(tmp_path)
    ours = lm.learners.greedy_z()
    mine = dataclasses.replace(ours, value=lambda known, z: 2 * ours.value(known, z))
    with pytest.raises(FileExistsError, match="learners"):
        small_sweep(tmp_path, learners={"greedy-z": mine})


def test_a_changed_callback_is_another_learner(tmp_path):
    def mine(factor):
        def value(model, value):
            return jax.pure_callback(
                lambda array: np.multiply(array, factor), value, value, vmap_method="expand_dims"
            )

        return {"mine": lm.learners.Learner(first_value, stand_still, value)}

    def first_value(model, key):
        return model.first_value

    def stand_still(model, value, visit):
        return value, visit.take(0)

    small_sweep(tmp_path, learners=mine(2.0))
    small_sweep(tmp_path, learners=mine(2.0))
    with pytest.raises(FileExistsError, match="learners"):
        small_sweep(tmp_path, learners=mine(3.0))
