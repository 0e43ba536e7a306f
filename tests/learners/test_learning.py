import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import lmdpjax as lm
from lmdpjax.arrays import to_host
from lmdpjax.mdp.circular import shifted_action_costs
from tests.problems import NO_NOISE, chain, chain_value, random_problem, star

KEY = jax.random.key(0)
STEPS = [10_000, 50_000, 200_000, 1_000_000]
# Median error in % over 32 seeds, from an independent implementation: reflect, then absorb.
CURVES = {
    ("passive-z", 3e4): ([50, 17, 8.4, 3.5], [68, 43, 26, 11]),
    ("greedy-z", 1e4): ([26, 5.2, 3.1, 2.1], [21, 7.4, 5.0, 3.7]),
    ("q-learning", 1e4): ([72, 19, 3.0, 0.81], [68, 14, 2.8, 0.92]),
    ("greedy-z", np.inf): ([6.7, 0.70, 0.09], [6.3, 1.1, 0.19]),
    ("estimating-z", 1e4): ([26, 5.1, 3.1], [22, 7.4, 5.0]),
}


@pytest.mark.parametrize(("learner", "half_life"), CURVES)
@pytest.mark.optimised
def test_curves_on_the_built_in_world(learner, half_life):
    for walls, expected in zip(("reflect", "absorb"), CURVES[learner, half_life], strict=True):
        steps = STEPS[: len(expected)]
        problem = lm.worlds.burdelis(walls).problem
        noise = NO_NOISE if learner == "estimating-z" else 0  # as in test_blind.py
        runs = lm.sweep(problem, learner, 1, half_life, 32, steps[-1], steps, noise)
        np.testing.assert_allclose(
            100 * runs["error"].median("seed").squeeze(), expected, rtol=0.12
        )


@pytest.mark.parametrize("learner", ["greedy-z", "estimating-z", "explorer"])
def test_learners_are_right_where_z_underflows(learner, bits):
    learned = lm.learn(KEY, chain(30, 40.0), learner, 50_000, schedule=1.0, record=1)
    np.testing.assert_allclose(
        learned.value, chain_value(30, 40), rtol=1e-7 if bits == 64 else 1e-5
    )


@pytest.mark.parametrize("learner", ["passive-z", "q-learning"])
def test_sampling_learners_take_steps_that_cost_more_than_the_range_of_z(learner, float32):
    problem = lm.LMDP.from_edges(
        [1, 2, 3], [0, 1, 2], [900, 2000, 95], terminal=0, cost=[5, 0, 0, 0]
    )
    learned = lm.learn(KEY, problem, learner, 200, schedule=1.0, record=1)
    np.testing.assert_allclose(learned.value, [5, 905, 2905, 3000], rtol=1e-6)


@pytest.mark.parametrize(
    "name", ["passive-z", "greedy-z", "policy-z", "q-learning", "estimating-z", "explorer"]
)
def test_learners_converge_beside_traps_with_edge_costs_final_costs_and_a_temperature(name):
    base = to_host(random_problem(1, temperature=2.0))
    # State 7 may also fall into a closed loop, or onto a terminal of infinite cost.
    problem = lm.LMDP.from_edges(
        np.r_[base.source, 7, 7, 8, 9],
        np.r_[base.target, 8, 10, 9, 8],
        np.r_[base.edge_cost, 0, 0, 0, 0],
        terminal=[0, 1, 10],
        temperature=2.0,
        passive=np.r_[np.where(base.source == 7, 0.8, 1) * base.passive, 0.1, 0.1, 1, 1],
        cost=np.r_[base.cost, 1, 1, np.inf],
    )
    uniform = 1 / np.bincount(problem.source)[problem.source]
    learner = lm.learners.policy_z(uniform) if name == "policy-z" else name
    steps = 500_000 if name in ("passive-z", "policy-z", "q-learning") else 50_000
    learned = lm.learn(KEY, problem, learner, steps, lm.learners.half_life_schedule(0.9, 100))
    assert not np.isnan(learned.error).any()
    np.testing.assert_allclose(learned.value[:8], lm.solve(problem).value[:8], rtol=0.04)


def test_a_policy_that_leaves_out_an_edge_is_refused():
    with pytest.raises(ValueError, match="never takes edge 1, from state 1 to 2"):
        lm.learn(KEY, chain(2, 1.0), lm.learners.policy_z([1, 0, 0.5, 0.5]))


@pytest.mark.parametrize(
    ("learner", "steps"),
    [
        ("passive-z", 400_000),
        ("greedy-z", 20_000),
        ("q-learning", 400_000),
        ("estimating-z", 20_000),
        ("explorer", 20_000),
    ],
)
def test_learners_on_a_graph_with_a_hub(learner, steps):
    schedule = lm.learners.half_life_schedule(1.0, 3000)
    assert lm.learn(KEY, star(20), learner, steps, schedule, record=1).error[0] < 0.06


def test_memory_follows_the_edges_around_a_huge_hub():
    problem = star(100_000)
    for learner in ("passive-z", "greedy-z"):
        value = lm.learn(KEY, problem, learner, 4, schedule=1.0, record=1).value
        assert 1 <= np.count_nonzero(value) <= 4


def test_shifted_actions_cost_their_own_kl_and_the_first_is_optimal():
    problem = random_problem(2, temperature=0.5)
    problem, solution = to_host((problem, lm.solve(problem)))
    found = shifted_action_costs(problem, solution.policy, np.ones(problem.source.size, bool))
    for state in range(2, problem.size):
        row = problem.source == state
        controls = np.array([np.roll(solution.policy[row], shift) for shift in range(row.sum())])
        per_edge = problem.edge_cost[row] + 0.5 * np.log(controls / problem.passive[row])
        np.testing.assert_allclose(
            found[row], problem.cost[state] + (controls * per_edge).sum(axis=1)
        )
        totals = found[row] + controls @ solution.value[problem.target[row]]
        np.testing.assert_allclose([totals[0], totals.min()], solution.value[state])


def test_an_optax_schedule_sets_each_step_s_rate():
    problem = lm.LMDP.from_edges([1], [0], 1.0, terminal=0)
    learned = lm.learn(
        KEY, problem, "passive-z", 3, optax.linear_schedule(0.0, 0.5, 2), [0, 1, 2, 3]
    )
    z = np.exp(-1) + (1 - np.exp(-1)) * np.array([1, 1, 0.75, 0.375])
    np.testing.assert_allclose(learned.error, 1 + np.log(z), rtol=1e-12)
    with pytest.raises(ValueError, match=r"in \[0, 1\], not 1\.5"):
        lm.learn(KEY, problem, schedule=1.5)


def test_episodes_begin_as_the_start_distribution_says():
    problem = lm.LMDP.from_edges([1, 2, 3], [0, 0, 0], 1.0, terminal=0, start=[0, 0.7, 0, 0.3])
    counter = lm.learners.Learner(
        init=lambda model, key: jnp.zeros(model.size),
        step=lambda model, visits, visit: (visits.at[visit.state].add(1), visit.take(0)),
        value=lambda model, visits: visits,
    )
    visits = lm.learn(KEY, problem, counter, 100_000, record=1).value
    np.testing.assert_allclose(visits / 100_000, problem.start, atol=0.005)


def test_a_problem_with_nothing_to_learn_is_refused():
    with pytest.raises(ValueError, match="no start state can reach"):
        lm.learn(KEY, lm.LMDP.from_edges([1], [1], terminal=0))
    with pytest.raises(ValueError, match=r"world\.problem"):
        lm.learn(KEY, lm.worlds.burdelis())
