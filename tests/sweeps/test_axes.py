"""Sweeps over problems, noise and a learner's own settings."""

import jax
import numpy as np
import pytest
import xarray

import lmdpjax as lm
from lmdpjax.sweeps import defaults
from lmdpjax.sweeps.axes import vary
from lmdpjax.training.task import Task
from tests.problems import random_problem

PROBLEM = random_problem(7)
SMALL = {"rate": [0.4, 1], "half_life": [50, np.inf], "seeds": 3, "steps": 300, "record": 7}


def room(width, temperature=1.0):
    grid = lm.parse_map(f"{'.' * width}\n" * 4)
    return lm.worlds.random_walk(grid, goal=(0, 0), temperature=temperature)


def test_each_run_equals_the_same_run_in_a_sweep_of_its_own(tmp_path):
    problems = vary(room, width=[7, 8], temperature=[0.5, 1.0])
    learners = {"Q": vary(lm.learners.q_learning, epsilon=[0.1, 0.5]), "Z": "passive-z"}
    own = {"Q": lm.learners.q_learning(0.1), "Z": "passive-z"}
    more = SMALL | {"scores": ["regret", "episodes"], "estimates": True, "record": [0, 10, 150]}
    # The small room's runs begin without padding, and go on with it.
    lm.sweep(
        room(7, 0.5), own, cost_noise=0.2, **more | {"steps": 160}, memories=True, out=tmp_path
    )
    runs = lm.sweep(problems, learners, cost_noise=[0.1, 0.2], **more, out=tmp_path)
    runs = runs.drop_vars("memory")
    grid = "width", "temperature", "cost_noise", "learner", "epsilon", "rate", "half_life", "seed"
    assert runs["regret"].dims == (*grid, "step")
    alone = lm.sweep(room(7, 0.5), own, cost_noise=0.2, **more)
    inside = runs.sel(width=7, temperature=0.5, cost_noise=0.2, epsilon=0.1, drop=True)
    assert inside["value"].isel(state=slice(28, None)).isnull().all()
    xarray.testing.assert_allclose(inside.isel(state=slice(28)), alone, rtol=1e-14, atol=0)
    q, z = (runs["error"].sel(learner=name).diff("epsilon") for name in "QZ")
    assert q.any() and not z.any()


def test_a_learner_that_lacks_an_axis_runs_once():
    learners = {"Q": vary(lm.learners.q_learning, epsilon=[0.1, 0.5]), "Z": "passive-z"}
    totals = []
    lm.sweep(PROBLEM, learners, **SMALL, cost_noise=0.1, progress=lambda _, n: totals.append(n))
    assert totals[-1] == 3 * 12 * 300


def test_a_learner_without_a_rate_runs_once_for_each_seed():
    mine = lm.learners.Learner(
        lambda model, key: jax.random.uniform(key, (model.size,)),
        lambda model, value, visit: (value, visit.take(0)),
        lambda model, value: value,
        uses_rate=False,
    )
    totals = []
    runs = lm.sweep(PROBLEM, {"mine": mine}, **SMALL, progress=lambda _, n: totals.append(n))
    assert totals[-1] == 3 * 300
    assert len(np.unique(runs["error"])) == 3 and not runs["error"].diff("rate").any()
    assert lm.summarize(runs)[["rate", "half_life"]].isna().all(axis=None)


def test_entries_may_have_different_values_on_one_axis_and_any_labels(tmp_path):
    learners = {
        "a": vary(lm.learners.q_learning, epsilon={"low": 0.1, "high": 0.5}),
        "b": vary(lm.learners.q_learning, epsilon={"λ": 0.3}),
    }
    problems = {(1, 2): PROBLEM, "warm": PROBLEM.replace(temperature=2.0)}
    runs = lm.sweep(problems, learners, **SMALL, cost_noise=0.1, out=tmp_path)
    assert runs["problem"].values.tolist() == ["(1, 2)", "warm"]
    ran = runs["error"].notnull().all(["problem", "rate", "half_life", "seed", "step"])
    assert ran.values.tolist() == [[True, True, False], [False, False, True]]
    assert lm.summarize(runs).loc[("warm", "b"), "epsilon"] == "λ"
    xarray.testing.assert_identical(xarray.load_dataset(tmp_path / "runs.nc"), runs)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: vary(room, width=[]), "width is empty"),
        (lambda: vary(room, width=[5, 5]), "twice"),
        (lambda: vary(room, width=[object()]), "dict from labels"),
        (lambda: vary(room, λ=[1]), "ASCII"),
        (lambda: vary(room, width=range(10**9)), "100,000"),
        (lambda: vary(PROBLEM), "a function"),
        (lambda: vary(lambda seed: PROBLEM, seed=[1]), "cannot be called seed"),
        (lambda: vary(lambda learner: PROBLEM, learner=[1]), "'learner' twice"),
        (lambda: vary(lambda width: width, width=[1]), "an LMDP"),
        (lambda: [PROBLEM, PROBLEM], "lm.vary, or a dict"),
        (lambda: {"cheap": PROBLEM.replace(cost=-9.0)}, "problem cheap: .*unbounded"),
    ],
)
def test_bad_axes_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        lm.sweep(make(), "greedy-z")


def test_the_defaults_follow_the_problem():
    def steps(problem):
        return defaults.steps(Task(problem, 0.0, None))

    def corridor(length, step_cost):
        grid = lm.parse_map("G" + "." * length)
        return lm.worlds.random_walk(grid, step_cost=step_cost).problem

    assert steps(lm.worlds.burdelis().problem) == 200_000
    # The states lie 1 to 1000 steps from the goal, whatever a step costs.
    assert steps(corridor(1000, 10.0)) == steps(corridor(1000, 1e4)) == 3_000_000
    assert [defaults.seeds(n) for n in (200_000, 3_000_000, 10**9)] == [32, 8, 1]
    assert defaults.half_lives(200_000, []).tolist() == [1e4, 3e4, 1e5, np.inf]
