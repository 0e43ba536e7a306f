import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import xlogy

import lmdpjax as lm
from lmdpjax.arrays import to_host
from lmdpjax.learners import estimating_z
from tests.problems import NO_NOISE, SHARED_SIZE, chain, random_problem

KEY = jax.random.key(0)
BLIND = ["estimating-z", "explorer"]


def final(runs, score="error"):
    return runs[score].isel(step=-1).squeeze().values


@pytest.mark.parametrize(("noise", "worst"), [(NO_NOISE, 0.005), (0.01, 0.02), (0.1, 0.02)])
@pytest.mark.optimised
def test_estimating_z_is_stable_at_constant_rate_1(noise, worst, bits):
    problem = lm.worlds.burdelis().problem
    runs = lm.sweep(problem, "estimating-z", 1, np.inf, 8, 200_000, [1e4, 5e4, 2e5], noise)
    assert final(runs).max() < worst
    assert (runs["error"].diff("step") < 0).all()
    assert final(runs, "passive_error").max() < 0.03 + noise


@pytest.mark.parametrize("noise", [NO_NOISE, 0.1])
def test_the_explorer_is_within_1_percent_by_4500_steps(noise):
    for walls in ("reflect", "absorb"):
        problem = lm.worlds.burdelis(walls).problem
        runs = lm.sweep(problem, "explorer", 1, np.inf, 16, 6000, [4500, 6000], noise)
        assert runs["error"].sel(step=4500).median() < 0.01
        assert (final(runs, "identified") == 1).all()
        assert final(runs, "cost_error").max() <= max(noise, 1e-12)


def test_the_explorer_plans_a_long_corridor_as_fast_as_it_measures_it():
    """Σ v is far above the number of edges, so raising v from 0 would take many more steps."""
    cost = np.random.default_rng(0).uniform(0.2, 3, (2, 150))
    problem = lm.worlds.random_walk(np.ones((2, 150), bool), (0, 0), cost).problem
    edges = problem.source.size
    learned = lm.learn(KEY, problem, "explorer", 2 * edges, record=1)
    assert learned.error[0] < 0.01


def fork(cost):
    """One choice between three terminals, with p = 0.7, 0.2 and 0.1."""
    passive, cost = [0.7, 0.2, 0.1], [0, 0, 0, cost]
    return lm.LMDP.from_edges([3] * 3, [0, 1, 2], terminal=[0, 1, 2], passive=passive, cost=cost)


def restless(key, state, greedy, allowed):
    return greedy + jax.random.uniform(key, greedy.shape)


@pytest.mark.parametrize("method", ["least-squares", "published", "projection", "explorer"])
def test_a_state_counts_as_identified_only_if_its_p_is_right(method, float32):
    learner = method if method == "explorer" else estimating_z(method, restless)

    def identified(cost, noise, steps):
        learned = lm.learn(KEY, fork(cost), learner, steps, 1.0, 1, noise)
        error = np.abs(learned.model.passive - fork(cost).passive).max()
        assert error < 0.05 or not learned.identified[3]
        return learned.identified[3]

    assert not identified(1e7, NO_NOISE, 300)  # float32 rounds such a cost to a whole number
    assert not any(identified(1.0, 1.0, steps) for steps in (3, 6, 12, 30))
    assert identified(1.0, NO_NOISE, 300) == (method != "projection")


def simulator_of(problem):
    """The problem as a black box, written without the library's environment."""
    problem = to_host(problem)
    slot = np.arange(problem.source.size) - np.searchsorted(problem.source, problem.source)
    target, price = np.zeros((2, problem.size, slot.max() + 1))
    target[problem.source, slot] = problem.target
    price[problem.source, slot] = problem.edge_cost - problem.temperature * np.log(problem.passive)
    target, price, cost = jnp.asarray(target, int), jnp.asarray(price), jnp.asarray(problem.cost)
    temperature = float(problem.temperature)

    def simulator(key, state, control):
        next_state = target[state, jax.random.categorical(key, jnp.log(control))]
        paid = cost[state] + (control * price[state] + temperature * xlogy(control, control)).sum()
        return next_state, paid, cost[next_state]

    return simulator


@pytest.mark.parametrize("learner", BLIND)
def test_results_depend_on_p_and_q_only_through_what_is_observed(learner):
    truth = random_problem(4, temperature=0.5)
    decoy = truth.replace(
        cost=3.0, edge_cost=0.0, passive=1 / np.bincount(truth.source)[truth.source]
    )
    simulator = simulator_of(truth)
    told, misled = (
        lm.learn(KEY, problem, learner, 3000, 1.0, record=1, simulator=simulator)
        for problem in (truth, decoy)
    )
    np.testing.assert_array_equal(told.value, misled.value)
    np.testing.assert_array_equal(told.scores["paid"], misled.scores["paid"])
    exact = lm.solve(truth).value
    np.testing.assert_allclose(misled.value, exact, rtol=0.01)
    np.testing.assert_allclose(lm.solve(misled.model).value, exact, rtol=0.01)


def test_a_blind_learner_is_handed_only_the_support():
    def prepare(support):
        assert set(vars(support)) == {"rows", "targets", "temperature", "count", "taken"}
        return support

    def step(support, memory, visit):
        assert visit.bits is None
        assert visit.noise is None
        move = visit.act(jnp.array([0.25, 0.75]))
        return jnp.stack([move.cost, move.price]), move

    probe = lm.learners.Learner(
        lambda *_: jnp.zeros(2), step, lambda _, seen: seen, prepare, blind=True
    )
    cost, price = lm.learn(KEY, chain(1, 3.0), probe, 1).value
    np.testing.assert_allclose(cost, 3 + 0.25 * np.log(0.5) + 0.75 * np.log(1.5))
    np.testing.assert_allclose(price, 3 + np.log(2))
    with pytest.raises(ValueError, match="a simulator is for blind learners"):
        lm.learn(KEY, chain(1, 3.0), "greedy-z", simulator=simulator_of(chain(1, 3.0)))


@pytest.mark.parametrize("kind", ["function", "fixed", "published"])
def test_an_exploring_policy_identifies_the_model(kind):
    problem = random_problem(5, edge_costs=False)
    policy = 1 / np.bincount(problem.source)[problem.source] if kind == "fixed" else restless
    learner = estimating_z("published" if kind == "published" else "least-squares", policy)
    learned = lm.learn(KEY, problem, learner, 20_000, 1.0, record=1)
    assert learned.scores["identified"][0] == 1
    np.testing.assert_allclose(learned.model.passive, problem.passive, rtol=1e-5)
    np.testing.assert_allclose(learned.model.cost, problem.cost, rtol=1e-5)
    assert learned.error[0] < 1e-6


def test_controls_that_never_vary_never_count_as_identifying():
    learner = estimating_z(policy=lambda key, state, greedy, allowed: jnp.ones_like(greedy))
    assert lm.learn(KEY, chain(3, 1.0), learner, 5000, record=1).scores["identified"][0] == 0


@pytest.mark.parametrize("learner", ["greedy-z", "passive-z", "estimating-z"])
def test_the_cost_paid_is_that_of_the_policy_followed(learner, float32):
    """Every episode is one step from state 2, so a step costs the policy's total from there."""
    problem = lm.LMDP.from_edges(
        [2, 2], [0, 1], terminal=[0, 1], cost=np.resize([0, 2, 1], SHARED_SIZE)
    )
    paid = lm.learn(KEY, problem, learner, 10**6, 1.0, record=1, paid=True).scores["paid"][0]
    np.testing.assert_allclose(paid / 1e6, 2 if learner == "passive-z" else 1.5662191695, rtol=2e-3)


def test_cost_noise_has_the_size_asked_for():
    def step(support, sums, visit):
        move = visit.take(0)
        return sums + jnp.stack([move.cost, (move.cost - 1) ** 2]), move

    meter = lm.learners.Learner(lambda *_: jnp.zeros(2), step, lambda _, sums: sums, blind=True)
    problem = lm.LMDP.from_edges([1], [0], 1.0, terminal=0)
    sums = lm.learn(KEY, problem, meter, 100_000, record=1, cost_noise=0.5).value
    np.testing.assert_allclose(sums / 100_000, [1, 0.25], atol=0.006)
