import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import sparse as jax_sparse
from scipy import sparse

import lmdpjax as lm
from tests.problems import chain, random_problem

MATRIX = np.array([[9.0, np.nan, -1], [0.5, 0, 0.5], [0.25, 0.25, 0.5]])
CLEAN = np.vstack([np.zeros(3), MATRIX[1:]])
COST = [0, 1, 2]


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        jnp.asarray,
        sparse.csr_matrix,
        sparse.coo_array,
        sparse.lil_array,
        jax.jit(lambda dense: jax_sparse.BCOO.fromdense(dense, nse=12)),
        lambda dense: jax_sparse.BCSR.from_scipy_sparse(sparse.csr_array(dense)),
    ],
)
def test_every_kind_of_matrix_gives_the_same_problem_and_terminal_rows_are_ignored(convert):
    problem = lm.LMDP.from_matrix(convert(MATRIX), COST, terminal=[0])
    assert problem.source.tolist() == [1, 1, 2, 2, 2]
    np.testing.assert_array_equal(problem.to_matrix(), CLEAN)


def test_sparse_forms_hold_the_same_matrix():
    problem = lm.LMDP.from_matrix(MATRIX, COST, terminal=np.array([True, False, False]))
    np.testing.assert_array_equal(problem.to_matrix(sparse=True).toarray(), CLEAN)
    for form in ("bcoo", "bcsr"):
        np.testing.assert_array_equal(problem.to_matrix(sparse=form).todense(), CLEAN)


def test_repeated_successors_add_and_the_input_is_left_alone():
    matrix = sparse.csr_array(([0.25, 0.5, 0.25], [0, 1, 0], [0, 0, 3]), shape=(2, 2))
    problem = lm.LMDP.from_matrix(matrix, 1.0, terminal=0)
    assert problem.passive.tolist() == [0.5, 0.5]
    assert matrix.indices.tolist() == [0, 1, 0]


def test_later_changes_to_the_inputs_do_not_reach_the_problem():
    cost, terminal = np.array([0.0, 1, 2]), np.array([True, False, False])
    problem = lm.LMDP.from_matrix(MATRIX, cost, terminal)
    cost[:], terminal[:] = 7, True
    assert problem.cost.tolist() == COST
    assert problem.terminal.tolist() == [True, False, False]


def test_parallel_and_free_edges_stay_edges():
    problem = lm.LMDP.from_edges([2, 1, 1], [1, 0, 0], [0, 3, 5], terminal=[0])
    assert problem.edge_cost.tolist() == [3, 5, 0]
    expected = -np.log((np.exp(-3) + np.exp(-5)) / 2)
    np.testing.assert_allclose(lm.solve(problem).value, [0, expected, expected], rtol=1e-14)


def test_float32_thirds_are_renormalised():
    problem = lm.LMDP.from_matrix(np.full((3, 3), 1 / 3, np.float32), 1.0)
    np.testing.assert_allclose(problem.passive, 1 / 3, rtol=1e-15)


def test_the_default_start_is_where_a_terminal_can_be_reached():
    problem = lm.LMDP.from_edges([1, 2, 3, 4], [0, 1, 4, 3], terminal=[0])
    assert problem.start.tolist() == [0, 0.5, 0.5, 0, 0]


def rows(*changed):
    return np.array([[1, 0, 0], [0.5, 0, 0.5], changed])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"passive": np.ones((2, 3))}, r"square.*\(2, 3\)"),
        ({"passive": [[1, 0], [1]]}, "real numbers"),
        ({"passive": CLEAN * 1j}, "real numbers"),
        ({"passive": rows(0.3, 0.3, 0.3)}, "row 2 of passive sums to 0.9"),
        ({"passive": rows(0, 0, 0)}, "row 2 of passive sums to 0"),
        ({"passive": rows(1.5, -0.5, 0)}, "from state 2 to 1.*negative"),
        ({"passive": rows(np.nan, 1, 0)}, "from state 2 to 0.*NaN"),
        ({"cost": [0, 1]}, r"cost must have shape \(3,\)"),
        ({"cost": [0, np.nan, 1]}, "NaN at state 1"),
        ({"cost": [0, 1, -np.inf]}, "at state 2"),
        ({"terminal": [3]}, "is 3, but states run from 0 to 2"),
        ({"terminal": [1, 0, 0]}, "mask as bool"),
        ({"terminal": [True]}, "mask"),
        ({"start": [0.2, 0.2, 0.2]}, "start sums to 0.6"),
        ({"start": 5}, "start"),
        ({"temperature": 0}, "temperature"),
        ({"temperature": np.nan}, "temperature"),
    ],
)
def test_bad_input_is_refused_by_its_place(changes, message):
    with pytest.raises(ValueError, match=message):
        lm.LMDP.from_matrix(**{"passive": CLEAN, "cost": COST, "terminal": [0], **changes})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1], [1]), "target must have shape"),
        (([0.5], [1]), "state indices"),
        (([0], [-1]), r"target\[0\] is -1"),
        (([0], [10**12]), "states run from"),
        (([0, 1], [1, 0], [1, np.nan]), "NaN at edge 1"),
        (([], []), "no edges"),
    ],
)
def test_bad_edges_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        lm.LMDP.from_edges(*arguments)


def test_replace_checks_what_it_can():
    problem = chain(3, 1.0)
    for changes, message in [
        ({"cost": [1, 2]}, "shape"),
        ({"cost": np.nan}, "NaN"),
        ({"passive": 0.4}, "row 1 of passive sums to 0.8"),
        ({"temperature": -1}, "temperature"),
        ({"source": [0]}, "a field to replace"),
    ]:
        with pytest.raises(ValueError, match=message):
            problem.replace(**changes)
    with pytest.raises(ValueError, match="shape"):
        jax.jit(lambda cost: problem.replace(cost=cost))(jnp.ones(2))


def test_policy_cost_is_state_plus_edge_plus_kl():
    problem = lm.LMDP.from_edges([1, 1], [0, 1], [2, 4], terminal=0, temperature=3, cost=[5, 1])
    kl = 0.75 * np.log(1.5) + 0.25 * np.log(0.5)
    np.testing.assert_allclose(lm.policy_cost(problem, jnp.array([0.75, 0.25])), [5, 3.5 + 3 * kl])
    np.testing.assert_allclose(lm.policy_cost(problem, jnp.array([1.0, 0]))[1], 3 + 3 * np.log(2))


def test_optimal_rollouts_cost_the_value_and_passive_ones_cost_more():
    problem = random_problem(0, temperature=0.7)
    solution, keys = lm.solve(problem), jax.random.split(jax.random.key(0), 20_000)
    best, passive = (
        jax.vmap(lambda key, policy=policy: lm.rollout(key, problem, policy, 7, 200))(keys)
        for policy in (solution.policy, None)
    )
    assert best.finished.all()
    error = 4 * best.total_cost.std() / np.sqrt(len(keys))
    assert abs(best.total_cost.mean() - solution.value[7]) < error
    assert passive.total_cost.mean() > solution.value[7] + error
    first_moves = np.bincount(best.states[:, 1], minlength=8) / len(keys)
    np.testing.assert_allclose(first_moves, problem.to_matrix(solution.policy)[7], atol=0.015)


def test_rollouts_begin_as_the_start_distribution_says():
    start = np.array([0, 0, 0.5, 0, 0.1, 0, 0, 0.4])
    problem, keys = (
        random_problem(0).replace(start=start),
        jax.random.split(jax.random.key(0), 4000),
    )
    first = jax.vmap(lambda key: lm.rollout(key, problem, steps=1).states[0])(keys)
    np.testing.assert_allclose(np.bincount(first) / 4000, start, rtol=0.15)


def test_a_rollout_stops_at_a_terminal_or_a_dead_end():
    problem = lm.LMDP.from_edges([2, 1, 3], [1, 0, 4], 1.0, terminal=0, cost=[7, 0, 0, 0, 0])
    done, stuck = (lm.rollout(jax.random.key(0), problem, start=start, steps=4) for start in (2, 3))
    assert done.states.tolist() == [2, 1, 0, 0, 0]
    assert (done.costs.tolist(), done.length, done.total_cost) == ([1, 1, 0, 0], 2, 9)
    assert (stuck.finished, stuck.total_cost) == (False, np.inf)
    with pytest.raises(ValueError, match="row 1 of policy"):
        lm.rollout(jax.random.key(0), problem, [0.5, 1, 1])


def test_per_edge_arrays_go_to_and_from_the_callers_order():
    source, passive = [2, 1, 0, 1, 1], [1, 0.5, 1, 0, 0.5]
    problem = lm.LMDP.from_edges(
        source, [1, 0, 1, 1, 2], [10, 11, 12, 13, 14], [0], passive=passive
    )
    assert (
        problem.edge_cost.tolist()
        == problem.from_listed([10, 11, 12, 13, 14]).tolist()
        == [11, 14, 10]
    )
    np.testing.assert_array_equal(
        problem.to_listed(problem.edge_cost, np.nan), [10, 11, np.nan, np.nan, 14]
    )
    assert jax.jit(lm.LMDP.to_listed)(problem, jnp.ones((2, 3))).tolist() == [[1, 1, 0, 0, 1]] * 2


def test_with_goal_is_the_problem_built_with_that_terminal():
    world = lm.worlds.random_walk(np.ones((3, 4), bool), [])
    found = jax.vmap(lambda goal: lm.solve(world.problem.with_goal(goal)))(jnp.array([0, 7]))
    for value, cell in zip(found.value, [(0, 0), (1, 3)], strict=True):
        built = lm.worlds.random_walk(world.grid, cell).problem
        np.testing.assert_allclose(value, lm.solve(built).value, rtol=1e-13)
        np.testing.assert_array_equal(world.problem.with_goal(world.state(cell)).start, built.start)


def test_weights_count_as_given_at_any_temperature():
    problem = lm.LMDP.from_edges([1, 1], [0, 0], [2, 3], [0], passive=1.0, normalise=False)
    for temperature in (1, 4):
        posed = problem.replace(temperature=temperature)
        expected = -temperature * np.logaddexp(-2 / temperature, -3 / temperature)
        solution = lm.solve(posed)
        values = (
            solution.value,
            lm.policy_value(posed, solution.policy),
            lm.solve_finite_horizon(posed, 1).value[0],
        )
        np.testing.assert_allclose(values, [[0, expected]] * 3, rtol=1e-13)


def test_the_optimal_policy_is_greedy_for_its_value_and_costs_it():
    problem = random_problem(3, scale=300)
    solution = lm.solve(problem)
    np.testing.assert_allclose(
        lm.policy_from_value(problem, solution.value), solution.policy, 1e-10
    )
    np.testing.assert_allclose(lm.policy_value(problem, solution.policy), solution.value, 1e-12)
    cold = lm.solve(problem.replace(temperature=0.01))
    assert (cold.policy == 0).any() and np.isfinite(cold.log_policy).all()
