"""Every criterion's derivatives against finite differences, by both methods."""

import concurrent.futures
import dataclasses
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lmdpjax as lm
from lmdpjax.linear import factor
from tests.mdp.examples import random_arrays
from tests.problems import random_problem

FIELDS = ("cost", "edge_cost", "passive", "temperature")


def endless():
    """A cycle with chords, a state that only leads into it, and one that leads nowhere."""
    rng = np.random.default_rng(0)
    source = np.r_[np.arange(6), np.arange(6), 6, 6, 6]
    target = np.r_[np.arange(1, 7) % 6, rng.integers(6, size=6), 0, 6, 7]
    return lm.LMDP.from_edges(source, target, rng.random(15), cost=[1, 2, 3, 1, 2, 0.5, 9, 1])


def assert_matches_differences(function, fields, rtol=2e-6):
    """Eager differences, beside the jitted gradient of a random projection of the results."""
    rng = np.random.default_rng(0)
    weights = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), function(fields))

    def loss(fields):
        pairs = zip(jax.tree.leaves(function(fields)), jax.tree.leaves(weights), strict=True)
        return sum(jnp.vdot(jnp.where(jnp.isinf(leaf), 0, leaf), weight) for leaf, weight in pairs)

    gradient = jax.jit(jax.grad(loss))(fields)
    for name, at in fields.items():
        direction = rng.normal(size=np.shape(at))
        if name in ("passive", "policy"):  # stays within the rounding that rows are allowed
            direction *= np.asarray(at)
        up, down = (loss({**fields, name: at + step * direction}) for step in (1e-5, -1e-5))
        expected = (up - down) / 2e-5
        np.testing.assert_allclose(
            np.vdot(gradient[name], direction), expected, rtol, 1e-8, err_msg=name
        )


def fields_of(problem, **more):
    return {name: np.asarray(getattr(problem, name)) for name in FIELDS} | more


def changed(problem, fields):
    return problem.replace(**{name: fields[name] for name in FIELDS})


def numbers(solution):
    return solution.value, solution.policy, solution.log_policy


@pytest.mark.parametrize("method", ["direct", "iterative"])
def test_discounted(method):
    problem = endless()
    assert_matches_differences(
        lambda f: numbers(lm.solve_discounted(changed(problem, f), f["discount"], method)),
        fields_of(problem, discount=0.9),
    )


@pytest.mark.parametrize(
    ("problem", "method"),
    [(endless, "direct"), (endless, "iterative"), (lambda: random_problem(1), "direct")],
)
def test_average_cost(problem, method):
    problem = problem()

    def solved(fields):
        solution = lm.solve_average_cost(changed(problem, fields), method)
        return solution.gain, numbers(solution)

    assert_matches_differences(solved, fields_of(problem))


@pytest.mark.parametrize(
    ("risk", "method"), [(-1.0, "iterative"), (1.0, "direct"), (1.2, "direct")]
)
def test_risk_sensitive(risk, method):
    problem = random_problem(1, scale=0.3)
    assert_matches_differences(
        lambda f: numbers(lm.solve_risk_sensitive(changed(problem, f), f["risk"], method)),
        fields_of(problem, risk=risk),
    )


def test_weights_that_are_not_normalised():
    base = random_problem(1, scale=3)
    problem = lm.LMDP.from_edges(
        base.source,
        base.target,
        base.edge_cost,
        base.terminal,
        passive=0.7,
        cost=base.cost,
        normalise=False,
    )
    assert_matches_differences(lambda f: numbers(lm.solve(changed(problem, f))), fields_of(problem))


def test_policies_and_their_values_and_visits():
    problem = random_problem(1)

    def results(fields):
        posed = changed(problem, fields)
        visits = lm.expected_visits(posed, lm.solve(posed))
        greedy = lm.policy_from_value(posed, fields["value"])
        return lm.policy_value(posed, fields["policy"]), greedy, visits.states, visits.edges

    value = np.random.default_rng(1).random(8)
    policy = np.asarray(lm.policy_from_value(problem, -value))
    assert_matches_differences(results, fields_of(problem, policy=policy, value=value))


def test_second_derivatives():
    problem, direction = endless(), np.random.default_rng(0).normal(size=8)
    slope = jax.grad(lambda cost: lm.solve_discounted(problem.replace(cost=cost), 0.9).value[0])
    along = jax.jit(lambda cost: jax.jvp(slope, (cost,), (direction,)))
    up, down = (along(problem.cost + step * direction)[0] for step in (1e-5, -1e-5))
    np.testing.assert_allclose(along(problem.cost)[1], (up - down) / 2e-5, 1e-6, 1e-9)


@pytest.mark.parametrize(
    ("solve", "method"),
    [(lm.mdp.value_iteration, "iterative"), (lm.mdp.policy_iteration, "direct")],
)
def test_mdps(solve, method):
    transition, cost = random_arrays(3)
    mdp = lm.mdp.MDP.from_arrays(transition, cost, [0])

    def results(fields):
        posed = mdp.replace(cost=fields["cost"], discount=fields["discount"])
        return solve(posed, method=method).value, lm.mdp.policy_value(posed, fields["policy"])

    assert_matches_differences(
        results, {"cost": cost, "discount": 0.8, "policy": np.full((4, 3), 1 / 3)}
    )


def test_mdp_transition_probabilities():
    transition, cost = random_arrays(3)
    mdp = lm.mdp.MDP.from_arrays(transition, cost, discount=0.8)
    direction = np.random.default_rng(0).normal(size=mdp.pair.size)

    def total(logs):
        return lm.mdp.policy_iteration(dataclasses.replace(mdp, log_probability=logs)).value.sum()

    def moved(step):
        weight = np.exp(mdp.log_probability + step * direction)
        return total(np.log(weight / np.bincount(mdp.pair, weight)[mdp.pair]))

    slope = jax.grad(total)(mdp.log_probability) @ direction
    np.testing.assert_allclose(slope, (moved(1e-5) - moved(-1e-5)) / 2e-5, rtol=1e-6)


def test_a_gradient_factorises_once_and_a_graph_is_analysed_once(monkeypatch):
    problem, calls = lm.worlds.random_walk(np.ones((9, 13), bool), (0, 0)).problem, []
    for module, name in ((factor, "FrontalFactors"), (factor, "analyse")):
        real = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *a, real=real, name=name: calls.append(name) or real(*a)
        )
    slope = jax.jit(jax.grad(lambda cost: lm.solve(problem.replace(cost=cost)).value.sum()))
    for scale in (1, 2, 3):
        slope(scale * problem.cost).block_until_ready()
    assert calls == ["analyse", *["FrontalFactors"] * 3]

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        found = list(pool.map(slope, [scale * problem.cost for scale in range(1, 13)]))
    for scale, gradient in enumerate(found, start=1):
        posed = problem.replace(cost=scale * problem.cost)
        visits = lm.expected_visits(posed, lm.solve(posed), np.ones(117, bool))
        np.testing.assert_allclose(gradient, 117 * np.asarray(visits.states), rtol=1e-10)


THREADS = """
import concurrent.futures, os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import jax, numpy as np, lmdpjax as lm
with jax.enable_x64(True):  # for this thread alone, while the input is still being computed
    problem = lm.worlds.random_walk(np.ones((150, 150), bool), (0, 0)).problem
    assert jax.jit(lambda c: lm.solve(problem.replace(cost=c)))(problem.cost * 2).converged
problem = lm.worlds.random_walk(np.ones((150, 150), bool), (0, 0)).problem
slope = jax.jit(jax.grad(lambda c: lm.solve(problem.replace(cost=c)).value[-1]))
with concurrent.futures.ThreadPoolExecutor(3) as pool:
    found = list(pool.map(lambda k: float(slope(problem.cost * k)[0]), range(1, 13)))
np.testing.assert_allclose(found, 1, rtol=1e-5)
"""


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="cores cannot be chosen here")
@pytest.mark.parametrize("cores", [1, 2])
def test_jitted_gradients_return_from_three_threads(cores):
    subprocess.run([sys.executable, "-c", THREADS, str(cores)], check=True, timeout=200)
