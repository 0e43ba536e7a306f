"""`learn`: its memory, its schedules, simulators, and what it refuses."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import lmdpjax as lm
from lmdpjax.arrays import to_host
from lmdpjax.learners import half_life_schedule, passive_z, q_learning
from tests.problems import SHARED_SIZE, chain, exact_value, random_problem

KEY = jax.random.key(0)
PROBLEM = random_problem(3)
# Every episode is the one step from 1 to 0, so z(1) depends on the rates alone.
ONE_STEP = lm.LMDP.from_edges([1], [0], 1.0, terminal=0)


def test_a_run_goes_on_from_its_memory_and_along_its_schedule():
    def learn(steps, **more):
        return lm.learn(KEY, ONE_STEP, "passive-z", steps, half_life_schedule(0.1, 5), 1, **more)

    first = learn(10)
    more = learn(20, memory=first.memory, steps_before=10)
    left = np.cumprod(1 - 0.1 / (1 + np.arange(30) / 5))[[9, 29]]
    z = np.exp(-1) + (1 - np.exp(-1)) * left
    np.testing.assert_allclose([first.value[1], more.value[1]], -np.log(z), rtol=1e-13)
    assert more.step.tolist() == [30]
    for learner, problem in [("q-learning", ONE_STEP), ("passive-z", PROBLEM)]:
        with pytest.raises(ValueError, match="memory must come from the same learner"):
            lm.learn(KEY, problem, learner, memory=first.memory)


@pytest.mark.parametrize(("learner", "half_life"), [("greedy-z", np.inf), ("passive-z", 60 * 6)])
def test_the_default_schedule_suits_the_learner_and_the_size(learner, half_life):
    default, given = (
        lm.learn(KEY, PROBLEM, learner, 300, schedule, record=2)
        for schedule in (None, half_life_schedule(1, half_life))
    )
    np.testing.assert_array_equal(default.error, given.error)


@pytest.mark.parametrize("learner", [passive_z(by_visits=True), q_learning(by_visits=True)])
def test_rates_by_visit_count_follow_each_state_s_own_visits(learner):
    rare = lm.LMDP.from_edges([1, 2], [0, 0], 1.0, terminal=0, start=[0, 0.99, 0.01])
    learned = lm.learn(KEY, rare, learner, 1000, half_life_schedule(0.1, 2), record=1)
    visits = np.asarray(learned.memory[1].arrays).ravel()
    assert visits.sum() == 1000
    assert 0 < visits[2] < 30
    left = np.cumprod(1 - 0.1 / (1 + np.arange(1000) / 2))[visits[1:] - 1]
    z = np.exp(-1) + (1 - np.exp(-1)) * left
    expected = -np.log(z) if learner.description.startswith("passive") else 1 - left
    np.testing.assert_allclose(learned.value[1:], expected, rtol=1e-11)


@pytest.mark.optimised
@pytest.mark.parametrize("controlled", [True, False])
def test_passive_z_learns_a_simulator_s_problem_and_not_the_one_given(controlled):
    truth = to_host(random_problem(4, temperature=0.5))
    slot = np.arange(truth.source.size) - np.searchsorted(truth.source, truth.source)
    rows = np.zeros((3, truth.size, slot.max() + 1))
    rows[:, truth.source, slot] = truth.target, truth.passive, truth.edge_cost
    target, passive, edge_cost, cost = map(
        jnp.asarray, (rows[0].astype(int), *rows[1:], truth.cost)
    )

    def follow(state, edge, control_cost):
        paid = cost[state] + edge_cost[state, edge] + control_cost
        return target[state, edge], paid, cost[target[state, edge]]

    def obeying(key, state, control):
        return follow(state, control.argmax(), -0.5 * jnp.log(passive[state, control.argmax()]))

    def drifting(key, state):
        return follow(state, jax.random.categorical(key, jnp.log(passive[state])), 0)

    even = 1 / np.bincount(truth.source)[truth.source]
    decoy = random_problem(4, temperature=0.5).replace(cost=3.0, edge_cost=0.0, passive=even)
    simulator, schedule = obeying if controlled else drifting, half_life_schedule(0.5, 100)
    learned = lm.learn(KEY, decoy, "passive-z", 3_000_000, schedule, 1, simulator=simulator)
    np.testing.assert_allclose(learned.value[2:], exact_value(truth)[2:], rtol=0.02)
    if not controlled:
        with pytest.raises(ValueError, match="takes no control"):
            lm.learn(KEY, decoy, "estimating-z", 10, simulator=simulator)


# It gives its memory, a control and a slot, to `act` in even steps and to `take` in odd ones.
OBEDIENT = lm.learners.Learner(
    init=lambda model, key: (jnp.array([0.5, 0.5]), jnp.array(0)),
    step=lambda model, memory, visit: (
        memory,
        jax.lax.cond(
            visit.step % 2 == 0, lambda: visit.act(memory[0]), lambda: visit.take(memory[1])
        ),
    ),
    value=lambda model, memory: model.first_value,
)
IMPOSSIBLE = [
    ([np.nan, 1], 0),
    ([2, 3], 0),
    ([0, 0], 0),
    ([1.5, -0.5], 0),
    ([0.5, 0.5], 0),  # state 2 has one edge
    ([1, 0], 2),
    ([1, 0], -1),
]


def obey(control, slot):
    uneven = lm.LMDP.from_edges([1, 1, 2], [0, 2, 1], 1.0, terminal=0)
    memory = jnp.asarray(control, float), jnp.asarray(slot)
    return lm.learn(KEY, uneven, OBEDIENT, 200, record=1, memory=memory, paid=True)


def test_impossible_moves_are_refused_and_under_vmap_give_nan():
    for control, slot in IMPOSSIBLE:
        with pytest.raises(ValueError, match="impossible move"):
            obey(control, slot)
    controls, slots = map(np.array, zip(([1, 0], 0), *IMPOSSIBLE, strict=True))
    learned = jax.vmap(obey)(controls, slots)
    np.testing.assert_allclose(learned.scores["paid"][0], obey([1, 0], 0).scores["paid"])
    assert learned.converged.tolist() == [True] + [False] * len(IMPOSSIBLE)
    for found in (learned.value, learned.error, learned.scores["paid"]):
        assert np.isnan(found[1:]).all()


def last_error(rate, key=KEY):
    return lm.learn(key, PROBLEM, "greedy-z", 300, rate, record=2).error[-1]


def test_traced_keys_and_rates_give_the_eager_runs_or_if_invalid_nan():
    keys, rates = jax.random.split(KEY, 5), np.array([0.02, 0.01, -0.5, 1.5, np.nan])
    found = jax.jit(jax.vmap(lambda rate, key: last_error(lambda step: rate, key)))(rates, keys)
    expected = [last_error(0.02, keys[0]), last_error(0.01, keys[1]), np.nan, np.nan, np.nan]
    np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.optimised
def test_jit_may_close_over_a_large_problem():
    problem = lm.worlds.burdelis().problem

    def value(key):
        return lm.learn(key, problem, steps=500, record=1).value

    np.testing.assert_allclose(jax.jit(value)(KEY), value(KEY), rtol=1e-12)


@pytest.mark.parametrize("derivative", [jax.grad, jax.jacfwd, lambda f: jax.grad(jax.jit(f))])
def test_a_derivative_is_refused(derivative):
    with pytest.raises(ValueError, match="learn has no derivative"):
        derivative(last_error)(0.5)


def test_a_rate_that_is_wrong_at_a_single_step_is_refused():
    with pytest.raises(ValueError, match="but is 2 at step 1234567"):
        lm.learn(
            KEY, PROBLEM, "greedy-z", 5_000_000, lambda step: jnp.where(step == 1_234_567, 2, 1)
        )


def test_rates_that_float32_would_round_away_are_refused(float32):
    for schedule in (1e-6, optax.constant_schedule(1e-6), half_life_schedule(1e-4, 1000)):
        with pytest.raises(ValueError, match="float32 rounds updates away"):
            lm.learn(KEY, chain(3, 1.0), "greedy-z", 5_000_000, schedule)
    with jax.numpy_dtype_promotion("standard"):
        to_zero = optax.cosine_decay_schedule(1.0, 999)
        assert lm.learn(KEY, chain(3, 1.0), "greedy-z", 999, to_zero, 1).error < 1e-6


@pytest.mark.parametrize("name", ["policy-z", "greedy-z", "q-learning", "estimating-z", "explorer"])
def test_a_goal_set_later_on_unnormalised_weights_is_learned(name):
    around = np.arange(5)
    edges = np.tile(around, 2), np.r_[around - 1, around + 1] % 5
    ring = functools.partial(lm.LMDP.from_edges, *edges, normalise=False, size=SHARED_SIZE)
    problem = ring(2.0, passive=1.0).with_goal(2)
    learner = lm.learners.policy_z(np.full(10, 0.5)) if name == "policy-z" else name
    learned = lm.learn(KEY, problem, learner, 200_000, record=1)
    # Next to the goal z = g (1 + far), and beyond that far = g (z + far).
    gain = np.exp(-2)
    near = gain / (1 - gain**2 / (1 - gain))
    expected = -np.log([near * gain / (1 - gain), near, 1, near, near * gain / (1 - gain)])
    np.testing.assert_allclose(learned.value[:5], expected, rtol=0.03)
    if learned.model is not None:
        np.testing.assert_allclose(lm.solve(learned.model).value[:5], expected)
        weights = np.random.default_rng(0).uniform(0.2, 2, 10)
        uneven = ring(passive=weights, cost=2).with_goal(2)
        learned, exact = lm.learn(KEY, uneven, learner, 3000, record=1), lm.solve(uneven).value
        for value in (learned.value, lm.solve(learned.model).value):
            np.testing.assert_allclose(value[:5], exact[:5], atol=0.02)
