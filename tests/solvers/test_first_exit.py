import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import lmdpjax as lm
from tests.problems import chain, chain_matrix, chain_value, exact_value, random_problem, star

RTOL = {64: 1e-9, 32: 1e-5}
on_device = jax.jit(lambda problem: lm.solve(problem, "iterative"))
SOLVERS = {
    "direct": lm.solve,
    "direct under jit": jax.jit(lm.solve),
    "ordered": lambda problem: lm.solve(problem, "iterative"),
    "on device": on_device,
}


@pytest.fixture(params=SOLVERS)
def solver(request):
    return SOLVERS[request.param]


@pytest.mark.parametrize(
    ("n", "cost", "expected"),
    [(30, 40, 1220.7944154168), (1000, 1, 1657.2799769461), (50, 1, 82.698245500691)],
)
def test_chains_on_which_z_underflows(n, cost, expected):
    for solver in (lm.solve, SOLVERS["ordered"], on_device):
        np.testing.assert_allclose(solver(chain(n, cost)).value[n], expected, rtol=1e-11)


def test_every_state_of_a_chain_at_every_scale(solver, bits):
    for cost in (1e-3, 0.1, 1, 100, 1e6):
        solution = solver(chain(1000, cost))
        assert solution.converged
        assert solution.value.dtype == f"float{bits}"
        np.testing.assert_allclose(solution.value, chain_value(1000, cost), rtol=RTOL[bits])


@pytest.mark.parametrize("cost", [1e-14, 1e-8, 1e13, 1e30])
def test_extreme_costs(cost):
    expected = chain_value(50, cost) if cost < 1 else (cost + np.log(2)) * np.arange(51)
    for solver in (lm.solve, SOLVERS["ordered"], on_device):
        np.testing.assert_allclose(solver(chain(50, cost)).value, expected, rtol=1e-9)


@given(st.integers(0, 10**6), st.sampled_from([1e-3, 0.1, 1, 100]), st.sampled_from([0.5, 1, 7]))
def test_random_problems_against_mpmath(seed, scale, temperature):
    problem = random_problem(seed, scale=scale, temperature=temperature)
    np.testing.assert_allclose(lm.solve(problem).value, exact_value(problem), rtol=1e-11)


def test_the_policy_is_right_in_float32_where_v_is_large(solver, float32):
    problem = random_problem(0)
    shifted = problem.replace(cost=np.where(problem.terminal, 4096 + np.arange(8), problem.cost))
    value = exact_value(
        problem.replace(cost=np.where(problem.terminal, np.arange(8), problem.cost))
    )
    cost = np.float64(problem.cost)[problem.source] + np.float64(problem.edge_cost)
    expected = np.exp(value[problem.source] - cost - value[problem.target]) * np.float64(
        problem.passive
    )
    np.testing.assert_allclose(solver(shifted).policy, expected, rtol=1e-5)


def test_one_step_of_cost_95_in_float32(float32):
    assert lm.solve(lm.LMDP.from_matrix([[1, 0], [1, 0]], [0, 95], [0])).value[1] == 95


def test_a_probability_too_small_for_float32_still_counts(float32):
    problem = lm.LMDP.from_matrix([[1, 0], [1e-200, 1]], [0, 1], [0])
    expected = 200 * np.log(10) + np.log(np.e - 1)
    np.testing.assert_allclose(lm.solve(problem).value[1], expected, rtol=1e-6)


def test_stopping_early_is_an_error_or_nan():
    with pytest.raises(lm.ConvergenceError, match="did not converge"):
        lm.solve(chain(1000, 1), "iterative", max_iterations=10)
    solution = jax.jit(lambda problem: lm.solve(problem, "iterative", 10))(chain(1000, 1))
    assert not solution.converged
    assert np.isnan(solution.value).all()


@pytest.mark.optimised
def test_zero_costs_and_an_infinite_final_cost(solver):
    problem = lm.LMDP.from_matrix(chain_matrix(1000), np.r_[np.zeros(1000), np.inf], [0, 1000])
    np.testing.assert_allclose(
        np.exp(-solver(problem).value), 1 - np.arange(1001) / 1000, rtol=1e-9
    )


def stay_or_exit(cost):
    return lm.LMDP.from_matrix([[1, 0], [0.5, 0.5]], [0, cost], [0])


def test_negative_costs(solver):
    np.testing.assert_allclose(solver(stay_or_exit(-0.5)).value[1], -1.5461752701, rtol=1e-10)


@pytest.mark.parametrize("cost", [-np.log(2), -1, -50, -5000])
def test_unbounded_problems_say_so(cost):
    with pytest.raises(ValueError, match="unbounded"):
        lm.solve(stay_or_exit(cost))
    assert not jax.jit(lm.solve)(stay_or_exit(cost)).converged
    with pytest.raises(lm.UnboundedError, match="unbounded"):
        lm.solve(stay_or_exit(cost - 0.1), "iterative", 100)
    # On the device, the first sweeps never settle beside a very large reward.
    expected = lm.Status.UNBOUNDED if cost > -5 else lm.Status.STALLED
    assert on_device(stay_or_exit(cost - 0.1)).status == expected


def test_large_rewards_along_a_path_are_not_unbounded():
    states = np.arange(1, 501)
    problem = lm.LMDP.from_edges(
        np.r_[states, states], np.r_[states - 1, states], np.repeat([-900, 1], 500), [0]
    )
    each = -900 + np.log(2 - np.exp(-1))
    np.testing.assert_allclose(lm.solve(problem).value, each * np.arange(501), rtol=1e-12)


def test_several_terminals():
    problem = lm.LMDP.from_edges([2, 2], [0, 1], terminal=[0, 1], cost=[0, 2, 1])
    np.testing.assert_allclose(lm.solve(problem).value, [0, 2, 1.5662191695], rtol=1e-10)


def beside_a_closed_loop():
    matrix = sparse.block_diag([chain_matrix(5), [[0, 1], [1, 0]]])
    return lm.LMDP.from_matrix(matrix, np.r_[0, np.ones(5), 0, 0], [0])


def test_no_way_out(solver):
    solution = solver(beside_a_closed_loop())
    np.testing.assert_allclose(solution.value, np.r_[chain_value(5, 1), np.inf, np.inf], rtol=1e-10)
    assert solution.policy[-2:].tolist() == [1, 1]
    assert np.isfinite(solution.policy).all()


def test_a_first_exit_needs_a_terminal():
    with pytest.raises(ValueError, match="terminal"):
        lm.solve(lm.LMDP.from_matrix([[1.0]], 1.0))


def test_long_chains_and_huge_stars_stay_sparse():
    np.testing.assert_allclose(lm.solve(chain(200_000, 1)).value[-1], 331490.716353, rtol=1e-11)
    hub = -np.log(np.exp(-1) / 1e5 / (1 - 0.99999 * np.exp(-2)))
    for method in ("auto", "direct"):
        np.testing.assert_allclose(
            lm.solve(star(100_000), method).value[:3], [hub, 0, hub + 1], rtol=1e-9
        )


@pytest.mark.parametrize(
    ("name", "start", "goal", "values", "cut_off"),
    [
        ("maze-32-32-2", (1, 1), (31, 31), (254.2302891, 27.9688023), 0),
        ("den312d", (2, 5), (78, 62), (218.0124328, 24.0395475), 0),
        ("brc202d", (1, 404), (472, 476), (1042.8945009, 104.7276718), 0),
        ("Berlin_0_256", (0, 0), (255, 255), (714.4136724, 70.3858582), 2167),
        ("maze512-1-0", (1, 1), (511, 511), (10262.4236248, 1030.1715582), 0),
        ("Boston_0_512", (0, 0), (511, 511), (1413.4311694, 140.1236868), 453),
    ],
)
def test_real_maps(data, name, start, goal, values, cut_off):
    grid = lm.read_map(data / "movingai" / f"{name}.map")
    for cost, expected in zip((1, 0.01), values, strict=True):
        world = lm.worlds.random_walk(grid, goal, cost)
        value = np.asarray(lm.solve(world.problem).value)
        assert not world.problem.fills_in
        assert round(value[world.state(start)], 7) == expected
        assert np.isinf(value).sum() == cut_off


def test_graphs_that_fill_in_are_iterated_and_all_methods_agree():
    rng = np.random.default_rng(0)
    source = np.repeat(np.arange(1600), 4)
    problem = lm.LMDP.from_edges(source, rng.integers(1600, size=6400), rng.random(6400), [0])
    assert problem.fills_in
    direct = lm.solve(problem, "direct")
    for solution in (lm.solve(problem), jax.jit(lm.solve)(problem)):
        np.testing.assert_allclose(solution.value, direct.value, rtol=1e-9)
        np.testing.assert_allclose(solution.policy, direct.policy, rtol=1e-8)


def test_vmap_matches_a_loop_and_a_failure_stays_in_its_row():
    problem = random_problem(0)
    costs = np.random.default_rng(0).uniform(0, 300, (2, 3, 8))
    costs[0, 1], costs[1, 2, 4] = -50, np.nan
    found = jax.vmap(jax.vmap(lambda cost: lm.solve(problem.replace(cost=cost))))(costs)
    assert found.converged.tolist() == [[True, False, True], [True, True, False]]
    assert np.isnan(found.value[0, 1]).all()
    for index in zip(*np.nonzero(found.converged), strict=True):
        alone = lm.solve(problem.replace(cost=costs[index]))
        np.testing.assert_allclose(found.value[index], alone.value, rtol=1e-12)
        np.testing.assert_allclose(found.policy[index], alone.policy, rtol=1e-10)


@pytest.mark.parametrize("method", ["direct", "iterative"])
def test_gradients_match_finite_differences_where_v_is_over_1000(method):
    problem = random_problem(1, temperature=0.8)
    problem = problem.replace(cost=np.where(problem.terminal, 1500.0, 0) + problem.cost)
    rng = np.random.default_rng(0)
    fields = {
        name: getattr(problem, name) for name in ("cost", "edge_cost", "passive", "temperature")
    }
    on_value, on_policy = rng.normal(size=8), rng.normal(size=problem.source.size)

    def loss(fields):
        solution = lm.solve(problem.replace(**fields), method)
        return solution.value @ on_value + solution.policy @ on_policy

    loss_and_gradient = jax.jit(jax.value_and_grad(loss))
    _, gradient = loss_and_gradient(fields)
    for name, at in fields.items():
        direction = rng.normal(size=at.shape)
        up, down = (
            loss_and_gradient({**fields, name: at + step * direction})[0] for step in (2e-5, -2e-5)
        )
        np.testing.assert_allclose(
            jnp.vdot(gradient[name], direction), (up - down) / 4e-5, rtol=1e-6
        )


def test_gradients_are_finite_beside_states_with_no_way_out():
    matrix = sparse.block_diag([chain_matrix(5), [[0, 1], [1, 0]]]).toarray()
    matrix[5] = [0, 0, 0, 0, 0.5, 0.2, 0.3, 0]
    problem = lm.LMDP.from_matrix(matrix, np.r_[0, np.ones(6), np.inf], [0])

    def loss(fields):
        solution = lm.solve(problem.replace(**fields))
        return solution.value[:6].sum() + (solution.policy**2).sum()

    gradient = jax.grad(loss)(
        {name: getattr(problem, name) for name in ("cost", "edge_cost", "passive", "temperature")}
    )
    assert all(np.isfinite(each).all() for each in gradient.values())
    assert gradient["cost"][0] == pytest.approx(6)
    assert gradient["cost"][6:].tolist() == [0, 0]


def test_visits_and_the_jacobian_are_the_fundamental_matrix():
    problem = random_problem(2)
    solution = lm.solve(problem)
    fundamental = np.linalg.inv(np.eye(8) - problem.to_matrix(solution.policy))
    visits = lm.expected_visits(problem, solution)
    np.testing.assert_allclose(visits.states, problem.start @ fundamental, rtol=1e-12)
    np.testing.assert_allclose(
        problem.to_matrix(visits.edges).sum(axis=0) + problem.start, visits.states
    )
    np.testing.assert_allclose(
        lm.expected_visits(problem, solution, 7).states, fundamental[7], atol=1e-14
    )

    def value(cost):
        return lm.solve(problem.replace(cost=cost)).value

    for jacobian in (jax.jacrev, jax.jacfwd):
        np.testing.assert_allclose(jacobian(value)(problem.cost), fundamental, atol=1e-13)
    batched = jax.vmap(jax.grad(lambda cost: value(cost)[7]))(
        jnp.stack([problem.cost + 1, problem.cost])
    )
    np.testing.assert_allclose(batched[1], fundamental[7], atol=1e-13)


def test_a_free_drift_away_from_the_goal_is_solved_or_refused_but_never_wrong():
    def against_the_drift(n):
        states = np.arange(1, n + 1)
        targets = np.r_[states - 1, np.minimum(states + 1, n)]
        return lm.LMDP.from_edges(
            np.r_[states, states], targets, 0, [0], passive=np.repeat([0.1, 0.9], n)
        )

    np.testing.assert_allclose(lm.solve(against_the_drift(12)).value, 0, atol=1e-14)
    for n in (20, 40, 100):
        with pytest.raises(lm.ConvergenceError):
            lm.solve(against_the_drift(n))
