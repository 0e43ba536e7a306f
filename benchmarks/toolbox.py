"""The other criteria, composition, inverse control and classical MDPs, beside NumPy and SciPy."""

from functools import partial

import jax
import numpy as np
from scipy import optimize, sparse
from scipy.sparse import csgraph, linalg
from scipy.special import logsumexp

import lmdpjax as lm
from benchmarks.harness import Trial, moving_ai, transposed_factors

GOALS = {"maze-32-32-2": (31, 31), "den312d": (78, 62), "Berlin_0_256": (255, 255)}
SMALL, MEDIUM, LARGE = GOALS
HORIZON, DISCOUNT, RISK = 100, 0.99, 0.5


def walk(name, step_cost=1.0):
    return lm.worlds.random_walk(moving_ai(name), GOALS[name], step_cost).problem


def connected_walk(name, low, high, ends):
    """A random walk with random costs on the map's largest region, with these terminals."""
    grid = moving_ai(name)
    world = lm.worlds.random_walk(grid, GOALS[name])
    free = np.isfinite(world.to_grid(lm.solve(world.problem).value))
    moves = lm.worlds.random_walk(np.asarray(free), GOALS[name]).problem.to_matrix(sparse=True)
    links = ((moves + moves.T + sparse.eye_array(moves.shape[0])) > 0).tocoo()
    cost = np.random.default_rng(0).uniform(low, high, moves.shape[0])
    return lm.LMDP.from_edges(links.row, links.col, terminal=ends, cost=cost)


class Plain:
    """A problem as a SciPy user would hold it. Terminals loop, so that no row is empty."""

    def __init__(self, problem):
        self.terminal, self.cost = np.asarray(problem.terminal), np.asarray(problem.cost)
        loops = sparse.diags_array(1.0 * self.terminal)
        self.passive = (problem.to_matrix(sparse=True) + loops).tocsr()
        self.first, self.degree = self.passive.indptr[:-1], np.diff(self.passive.indptr)
        self.logs, self.size = np.log(self.passive.data), problem.size

    def backup(self, value):
        """B[v], and the greedy policy."""
        logit = self.logs - value[self.passive.indices]
        top = np.maximum.reduceat(logit, self.first)
        weight = np.exp(logit - np.repeat(top, self.degree))
        total = np.add.reduceat(weight, self.first)
        ahead = np.where(self.terminal, 0, top + np.log(total))
        return self.cost - ahead, lambda: self.matrix(weight / np.repeat(total, self.degree))

    def matrix(self, per_edge):
        live = per_edge * np.repeat(~self.terminal, self.degree)
        return sparse.csr_array((live, self.passive.indices, self.passive.indptr))


def factorise(matrix, diagonal=1.0):
    """A solver for diagonal · I − matrix."""
    return partial(transposed_factors(matrix, diagonal).solve, trans="T")


def same_values(ours, **peers):
    for value in peers.values():
        np.testing.assert_allclose(ours.value, value, rtol=1e-8, atol=1e-8)


def finite_horizon(name, step_cost):
    problem = walk(name, step_cost)
    plain = Plain(problem)

    def sweeps(backup):
        value = np.zeros((HORIZON + 1, plain.size))
        for time in reversed(range(HORIZON)):
            value[time] = backup(value[time + 1])
        return value

    def in_z(later):
        return plain.cost - np.log(plain.passive @ np.exp(-later))

    peers = {"log sweeps": partial(sweeps, lambda later: plain.backup(later)[0])}
    if HORIZON * step_cost < 700:  # beyond that z underflows
        peers["z products"] = partial(sweeps, in_z)
    return Trial(lambda: lm.solve_finite_horizon(problem, HORIZON), peers, same_values)


def discounted(name):
    problem = walk(name)
    plain = Plain(problem)

    def newton():
        value = np.zeros(plain.size)
        while True:
            ahead, policy = plain.backup(DISCOUNT * value)
            if np.abs(ahead - value).max() < 1e-10:
                return value
            value = value + factorise(DISCOUNT * policy())(ahead - value)

    def sweeps():
        last, value = np.inf, np.zeros(plain.size)
        while np.abs(value - last).max() > 1e-10:
            ahead = np.log(plain.passive @ np.exp(-DISCOUNT * value))
            last, value = value, plain.cost - np.where(plain.terminal, 0, ahead)
        return value

    peers = {"policy iteration": newton, "z products": sweeps}
    return Trial(lambda: lm.solve_discounted(problem, DISCOUNT), peers, same_values)


def average_cost(name):
    problem = connected_walk(name, 0, 1, None)
    plain = Plain(problem)
    weighted = (sparse.diags_array(np.exp(-plain.cost)) @ plain.passive).tocsr()

    def arpack():
        (root,), vector = linalg.eigs(weighted, 1, v0=np.ones(plain.size))
        with np.errstate(divide="ignore"):
            value = -np.log(np.abs(vector[:, 0]))
        return -np.log(root.real), value - value.min()

    def inverse_iteration():
        """ARPACK's eigenvalue, then solves that also get the small entries of its vector right."""
        gain, value = arpack()
        solve = factorise(weighted, np.exp(-gain) * (1 + 1e-9))
        z = 1.0 * (value == 0)
        for _ in range(3):
            z = solve(z)
        return gain, np.log(z.max()) - np.log(z)

    def check(ours, eigs, **peers):
        for gain, value in peers.values():
            np.testing.assert_allclose([ours.gain, eigs[0]], gain, rtol=1e-10)
            np.testing.assert_allclose(ours.value, value, atol=1e-8)
        return f"eigs alone gets {np.mean(np.abs(eigs[1] - ours.value) < 1e-6):.0%} of v right"

    peers = {"eigs": arpack, "eigs and splu": inverse_iteration}
    return Trial(lambda: lm.solve_average_cost(problem), peers, check)


def risk_sensitive(name):
    problem = walk(name, 0.1)
    plain = Plain(problem)

    def splu():
        weight = plain.passive.data * np.repeat(np.exp((RISK - 1) * plain.cost), plain.degree)
        with np.errstate(divide="ignore"):
            return np.log(factorise(plain.matrix(weight))(1.0 * plain.terminal)) / (RISK - 1)

    return Trial(lambda: lm.solve_risk_sensitive(problem, RISK), {"splu": splu}, same_values)


def composition(name):
    grid = moving_ai(name)
    problem = lm.worlds.random_walk(grid, [GOALS[name], tuple(np.argwhere(grid.free)[0])]).problem

    def task(final):
        cost = np.array(problem.cost)
        cost[np.asarray(problem.terminal)] = final
        return problem.replace(cost=cost)

    finals, weights = np.array([[0.0, 50.0], [80.0, 0.0]]), np.array([0.3, 0.7])
    solved = [lm.solve(task(final)) for final in finals]
    mixed = task(-np.log(weights @ np.exp(-finals)))
    values, policies = (np.array([getattr(s, f) for s in solved]) for f in ("value", "policy"))
    source = np.asarray(problem.source)

    def numpy():
        with np.errstate(all="ignore"):
            logs = np.log(weights)[:, None] - values
            total = logsumexp(logs, axis=0)
            shares = np.nan_to_num(np.exp(logs - total), nan=0.5)
        policy = sum(share[source] * each for share, each in zip(shares, policies, strict=True))
        return lm.Solution(-total, policy, None, 0.0, lm.Status.CONVERGED)

    def check(ours, **peers):
        for theirs in peers.values():
            np.testing.assert_allclose(ours.value, theirs.value, rtol=0, atol=1e-9)
            np.testing.assert_allclose(ours.policy, theirs.policy, rtol=0, atol=1e-9)

    peers = {"a fresh solve": lambda: lm.solve(mixed), "numpy": numpy}
    return Trial(lambda: lm.compose(problem, solved, weights), peers, check)


def likeliest(name):
    problem = walk(name)
    policy = lm.solve(problem).policy
    source, target, chance, terminal = jax.device_get(
        (problem.source, problem.target, policy, problem.terminal)
    )

    def dijkstra():
        graph = sparse.csr_array((np.abs(np.log(chance)), (source, target)), (problem.size,) * 2)
        distance, before = csgraph.dijkstra(graph, indices=0, return_predecessors=True)
        path = [terminal.argmax()]
        while path[-1] != 0:
            path.append(before[path[-1]])
        return -distance[path[0]], path[::-1]

    def check(ours, dijkstra):
        np.testing.assert_allclose(ours.log_probability, dijkstra[0], rtol=1e-10)

    return Trial(lambda: lm.most_likely_path(problem, policy, 0), {"dijkstra": dijkstra}, check)


def inverse(name):
    problem = connected_walk(name, 0.02, 0.1, [0])
    source, target = np.asarray(problem.source), np.asarray(problem.target)
    counts = np.random.default_rng(0).poisson(1e4 * np.asarray(lm.solve(problem).policy))
    passive = problem.to_matrix(sparse=True)[1:]
    visits, arrivals = np.bincount(source, counts)[1:], np.bincount(target, counts)
    constant = counts @ np.log(np.asarray(problem.passive))

    def loss(value):
        z = np.exp(-value)
        total = passive @ z
        return arrivals @ value + visits @ np.log(total), arrivals - z * (visits / total @ passive)

    def lbfgs():
        options = {"ftol": 1e-15, "maxiter": 10**5, "maxfun": 10**5}
        return optimize.minimize(
            loss, np.zeros(problem.size), jac=True, method="L-BFGS-B", options=options
        )

    def check(ours, lbfgs):
        np.testing.assert_allclose(ours.log_likelihood, constant - lbfgs.fun, rtol=1e-9)
        np.testing.assert_allclose(ours.value - ours.value[0], lbfgs.x - lbfgs.x[0], atol=0.01)

    return Trial(lambda: lm.infer_costs(problem, source, target, counts), {"lbfgs": lbfgs}, check)


def slippery(name):
    """Four moves, each going astray to either side one time in ten."""
    free = np.pad(moving_ai(name).free, 1)
    cells = np.argwhere(free)
    number, states = np.cumsum(free).reshape(free.shape) - 1, np.arange(len(cells))
    moves = []
    for step in ((-1, 0), (0, 1), (1, 0), (0, -1)):
        ahead = tuple((cells + step).T)
        target = np.where(free[ahead], number[ahead], states)
        moves.append(
            sparse.csr_array((1.0 * (states < states[-1]), (states, target)), (len(cells),) * 2)
        )
    transition = [0.8 * moves[a] + 0.1 * (moves[a - 1] + moves[a - 3]) for a in range(4)]
    cost = np.random.default_rng(0).uniform(0.9, 1.1, (len(cells), 4))
    cost[-1] = 0
    mdp = lm.mdp.MDP.from_arrays(transition, cost, [len(cells) - 1], discount=DISCOUNT)
    return mdp, sparse.vstack(transition, format="csr"), cost.T.ravel()


def value_iteration(name):
    mdp, matrix, cost = slippery(name)

    def scipy():
        last, value = np.inf, np.zeros(mdp.size)
        while np.abs(value - last).max() > 1e-10 * (1 - DISCOUNT) / DISCOUNT * np.abs(value).max():
            last, value = value, (cost + DISCOUNT * (matrix @ value)).reshape(4, -1).min(axis=0)
        return value

    return Trial(lambda: lm.mdp.value_iteration(mdp), {"scipy": scipy}, same_values)


def policy_iteration(name):
    mdp, matrix, cost = slippery(name)
    states = np.arange(mdp.size)

    def scipy():
        rows = states
        while True:
            value = factorise(DISCOUNT * matrix[rows])(cost[rows])
            options = (cost + DISCOUNT * (matrix @ value)).reshape(4, -1)
            if (value - options.min(axis=0)).max() < 1e-10:
                return value
            rows = options.argmin(axis=0) * mdp.size + states

    return Trial(lambda: lm.mdp.policy_iteration(mdp), {"scipy": scipy}, same_values)


CASES = {
    f"{label}, {name}": partial(case, name)
    for label, case, large in [
        (f"finite horizon {HORIZON}, step cost 1", partial(finite_horizon, step_cost=1), LARGE),
        (f"finite horizon {HORIZON}, step cost 10", partial(finite_horizon, step_cost=10), LARGE),
        (f"discounted by {DISCOUNT}", discounted, LARGE),
        ("average cost", average_cost, LARGE),
        ("risk-sensitive", risk_sensitive, LARGE),
        ("composition of 2 tasks", composition, LARGE),
        ("most likely path", likeliest, LARGE),
        ("inverse control", inverse, MEDIUM),
        ("MDP value iteration", value_iteration, LARGE),
        ("MDP policy iteration", policy_iteration, LARGE),
    ]
    for name in (SMALL, large)
}
