"""`lm.solve` beside SciPy's `splu` at its best settings, both from a SciPy matrix."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import numpy as np
from scipy import sparse

import lmdpjax as lm
from benchmarks.harness import Trial, moving_ai, transposed_factors
from lmdpjax import LMDP, solve

MAPS = ["brc202d", "Berlin_0_256", "Boston_0_512", "maze512-1-0", "maze512-32-0", "Paris_0_1024"]


def factorise(passive, gain):
    """Of I − diag(gain) P, transposed."""
    return transposed_factors(sparse.diags_array(gain) @ passive)


def desirability(passive, cost, goal):
    """Solves (I − diag(exp(−q)) P) z = b, where the goal's row says z = 1."""
    gain, right = np.exp(-cost), np.zeros(cost.size)
    gain[goal], right[goal] = 0, 1
    factors = factorise(passive, gain)
    return factors.solve(right, "T"), factors


@np.errstate(divide="ignore", invalid="ignore")
def script(passive, cost, goal):
    return -np.log(desirability(passive, cost, goal)[0])


def error_bound(problem, value):
    """A bound on the relative error of v at every state, from its residual in extended precision.

    To first order v is exact for costs that are off by the residual. So its relative error is at
    most the largest ratio of a state's residual to the cost of a step from it.
    """
    source, target = np.asarray(problem.source), np.asarray(problem.target)
    value, cost = np.asarray(value, np.longdouble), np.asarray(problem.cost)
    live = np.isfinite(value[source])
    assert np.isinf(value[target[~live]]).all()
    source, target, passive = source[live], target[live], np.asarray(problem.passive)[live]
    first = np.flatnonzero(np.diff(source, prepend=-1))
    drop = value[source] - value[target]
    terms = passive * np.exp(drop - cost[source])
    step_cost = np.add.reduceat(terms * drop, first)
    return float(np.max(np.abs(np.log(np.add.reduceat(terms, first))) / step_cost))


def certified(problem, solution):
    bound = error_bound(problem, solution.value)
    assert bound < 1e-9, bound
    return f"error ≤ {bound:.0e}"


def on_map(name, step_cost):
    grid = moving_ai(name)
    world = lm.worlds.random_walk(grid, grid.last_cell(), step_cost)
    passive, cost = world.problem.to_matrix(sparse=True), np.array(world.problem.cost)
    goal, problem = world.state(grid.last_cell()), world.problem

    def check(ours, splu):
        finite = np.isfinite(ours.value)
        lost = ~np.isclose(splu, ours.value, rtol=1e-6)
        return f"{certified(problem, ours)}; SciPy loses {lost[finite].mean():.0%}"

    return Trial(
        lambda: solve(LMDP.from_matrix(passive, cost, [goal])),
        {"splu": partial(script, passive, cost, goal)},
        check,
    )


def agree(ours, **peers):
    for values in peers.values():
        np.testing.assert_allclose(
            np.asarray(ours.value)[: len(values)], values, rtol=1e-8, atol=1e-12
        )


def many_goals():
    problem = lm.worlds.random_walk(moving_ai("Berlin_0_256"), [], 0.1).problem
    goals = np.random.default_rng(0).choice(problem.size, 64, replace=False)
    passive, cost = problem.to_matrix(sparse=True), np.array(problem.cost)

    @np.errstate(divide="ignore")
    def shared_factors():
        factors, right = factorise(passive, np.exp(-cost)), np.zeros((goals.size, cost.size))
        right[np.arange(goals.size), goals] = 1
        with ThreadPoolExecutor(2) as pool:
            halves = pool.map(lambda half: factors.solve(half.T, "T").T, np.split(right, 2))
        z = np.vstack(list(halves))
        return -np.log(z / z[np.arange(goals.size), goals][:, None])

    ours = partial(lm.solve_goals, problem, goals, policies=False)
    return Trial(ours, {"splu": shared_factors}, agree)


def many_costs():
    problem = lm.worlds.burdelis().problem
    costs = np.random.default_rng(0).uniform(0.5, 2, (1000, problem.size)) * np.asarray(
        problem.cost
    )
    passive, goals = problem.to_matrix(sparse=True), np.flatnonzero(problem.terminal)
    batched = jax.jit(jax.vmap(lambda cost: lm.solve(problem.replace(cost=cost))))

    def loop():
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(lambda cost: script(passive, cost, goals), costs))

    return Trial(partial(batched, costs), {"splu on two threads": loop}, agree)


def gradient(name):
    """At a step cost at which the peer's z stays in range."""
    grid = moving_ai(name)
    world = lm.worlds.random_walk(grid, grid.last_cell(), 0.002 if "maze" in name else 0.05)
    problem, goal = world.problem, world.state(grid.last_cell())
    passive, cost = problem.to_matrix(sparse=True), np.array(problem.cost)
    start = int(np.flatnonzero(problem.start)[0])

    def two_solves():
        z, factors = desirability(passive, cost, goal)
        return -np.log(z[start]), z * factors.solve((np.arange(z.size) == start) / z[start])

    def check(ours, splu):
        np.testing.assert_allclose(ours[0], splu[0], rtol=1e-10)
        np.testing.assert_allclose(ours[1], splu[1], rtol=1e-8, atol=1e-14)

    both = jax.value_and_grad(lambda cost: lm.solve(problem.replace(cost=cost)).value[start])
    return Trial(partial(jax.jit(both), problem.cost), {"splu": two_solves}, check)


def large(build, traced=False):
    problem = build()
    return Trial(
        partial(jax.jit(solve) if traced else solve, problem), check=partial(certified, problem)
    )


def open_map(side):
    return lm.worlds.random_walk(np.ones((side, side), bool), (side - 1, side - 1)).problem


def from_pairs(source, target, size):
    return lm.LMDP.from_edges(source, target, terminal=[0], cost=np.r_[0, np.ones(size - 1)])


def cube(side):
    line = sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(side, side))
    links = (sparse.kronsum(sparse.kronsum(line, line), line) + sparse.eye_array(side**3)).tocoo()
    return from_pairs(links.row, links.col, side**3)


def random_graph(size):
    return from_pairs(
        np.repeat(np.arange(size), 10),
        np.random.default_rng(0).integers(size, size=10 * size),
        size,
    )


CASES = {
    **{
        f"{name}, step cost {cost}": partial(on_map, name, cost)
        for name in MAPS
        for cost in (0.01, 1, 10)
    },
    "den312d (2,445 states), step cost 1": partial(on_map, "den312d", 1),
    "64 goals on Berlin_0_256, step cost 0.1": many_goals,
    "1,000 cost vectors, built-in world": many_costs,
    **{f"value and gradient, {name}": partial(gradient, name) for name in ("den312d", *MAPS[:4])},
    "open 380 x 380 map": partial(large, partial(open_map, 380)),
    "open 1200 x 1200 map": partial(large, partial(open_map, 1200)),
    "46 x 46 x 46 grid": partial(large, partial(cube, 46)),
    "100 x 100 x 100 grid": partial(large, partial(cube, 100)),
    "100 x 100 x 100 grid, under jit": partial(large, partial(cube, 100), traced=True),
    "random graph, 100,000 states": partial(large, partial(random_graph, 10**5)),
    "random graph, 1,000,000 states": partial(large, partial(random_graph, 10**6)),
    "random graph, 1,000,000 states, under jit": partial(large, partial(random_graph, 10**6), True),
}
