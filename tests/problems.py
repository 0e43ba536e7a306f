"""Small problems, and answers to them that owe nothing to the library."""

import functools

import mpmath
import numpy as np
from scipy import sparse

import lmdpjax as lm

NO_NOISE = 1e-30  # lost in rounding, and shares its compiled loop with real noise
SHARED_SIZE = 31  # that of chain(30, cost): with spare states, a smaller problem shares its loops


def chain_matrix(n):
    """A fair walk on 0…n. State n stays put instead of going up, and row 0 is empty."""
    states = np.arange(1, n + 1)
    places = np.tile(states, 2), np.concatenate([states - 1, np.minimum(states + 1, n)])
    return sparse.csr_array((np.full(2 * n, 0.5), places), shape=(n + 1, n + 1))


def chain(n, cost):
    return lm.LMDP.from_matrix(chain_matrix(n), np.r_[0, np.full(n, cost)], terminal=[0])


@functools.cache
def chain_value(n, cost):
    """z(i) = cosh(θ (n + ½ − i)) / cosh(θ (n + ½)), where cosh θ = exp(cost)."""
    with mpmath.workdps(60):
        theta = mpmath.acosh(mpmath.exp(cost))
        logs = [mpmath.log(mpmath.cosh(theta * (n + 0.5 - i))) for i in range(n + 1)]
        return np.array([float(logs[0] - each) for each in logs])


def star(leaves):
    """A hub, state 0, joined both ways to each leaf. Leaf 1 is the goal."""
    ends, hub = np.arange(1, leaves + 1), np.zeros(leaves, int)
    return lm.LMDP.from_edges(np.r_[hub, ends], np.r_[ends, hub], 1.0, terminal=[1])


def random_problem(seed, size=8, scale=1.0, temperature=1.0, edge_costs=True):
    """Sparse and random, with terminals 0 and 1 and a way from every state to one of them."""
    rng = np.random.default_rng(seed)
    weight = rng.uniform(0.05, 1, (size, size)) * (rng.random((size, size)) < 0.35)
    weight[np.arange(1, size), np.arange(size - 1)] += 0.1
    weight[:2] = 0
    source, target = np.nonzero(weight)
    return lm.LMDP.from_edges(
        source,
        target,
        scale * rng.random(source.size) * edge_costs,
        terminal=[0, 1],
        temperature=temperature,
        passive=weight[source, target] / weight.sum(axis=1)[source],
        cost=scale * rng.uniform(0.1, 1, size),
    )


def exact_value(problem):
    """The first-exit cost-to-go by a dense solve in mpmath. Every state must reach a terminal."""
    source, target = problem.source.tolist(), problem.target.tolist()
    passive, edge_cost = problem.passive.tolist(), problem.edge_cost.tolist()
    cost, temperature = problem.cost.tolist(), float(problem.temperature)
    span = np.abs(cost).sum() + np.abs(edge_cost).sum()
    with mpmath.workdps(60 + int(span / temperature)):
        totals = [mpmath.mpf(0)] * problem.size
        for state, chance in zip(source, passive, strict=True):
            totals[state] += chance
        matrix, right = mpmath.eye(problem.size), mpmath.zeros(problem.size, 1)
        for x, y, chance, extra in zip(source, target, passive, edge_cost, strict=True):
            step = (mpmath.mpf(cost[x]) + extra) / temperature
            matrix[x, y] -= chance / totals[x] * mpmath.exp(-step)
        for state in np.flatnonzero(problem.terminal).tolist():
            right[state] = mpmath.exp(-mpmath.mpf(cost[state]) / temperature)
        return np.array(
            [float(-temperature * mpmath.log(z)) for z in mpmath.lu_solve(matrix, right)]
        )
