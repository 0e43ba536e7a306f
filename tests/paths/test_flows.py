import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies
from jax.experimental import sparse as jax_sparse
from scipy import sparse

import lmdpjax as lm
from lmdpjax.linear import goal_block
from lmdpjax.linear import goals as engine
from tests.many_goals import by_elimination, rooms, tangle


@pytest.fixture
def shared_only(monkeypatch):
    """Fails a test in which any goal is solved by itself."""
    monkeypatch.setattr(engine, "OneGoal", None)


def check(problem, goals, demand, rtol=1e-9):
    pairs, flow = lm.distances(problem, goals), lm.flows(problem, goals, demand)
    found = [by_elimination(problem, *each) for each in zip(goals, demand, strict=True)]
    value, expected_cost, edges = map(np.array, zip(*found, strict=True))
    np.testing.assert_allclose(pairs.value, value, rtol=rtol, atol=1e-13)
    np.testing.assert_allclose(pairs.expected_cost, expected_cost, rtol=rtol, atol=1e-13)
    np.testing.assert_allclose(flow.edges, edges.sum(axis=0), rtol=1e-7, atol=1e-100)
    assert np.min(flow.edges) >= 0
    served = np.where(np.isfinite(value), demand, 0)
    assert flow.unserved == pytest.approx((demand - served).sum())
    entering = np.bincount(problem.target, flow.edges, problem.size) + served.sum(axis=0)
    ending = np.bincount(goals, served.sum(axis=1), problem.size)
    np.testing.assert_allclose(entering, np.asarray(flow.states) + ending, rtol=1e-7, atol=1e-100)


@pytest.mark.parametrize("cost", [0.001, 0.1, 1, 10, 100, 1e5])
@pytest.mark.parametrize("trips", [1, 60])
def test_every_flow_is_right_however_small(cost, trips, shared_only):
    problem, rng = rooms(cost), np.random.default_rng(trips)
    goals = np.r_[rng.integers(problem.size, size=8), 31, 45]
    demand = np.zeros((goals.size, problem.size))
    demand[rng.integers(goals.size, size=trips), rng.integers(problem.size, size=trips)] = 3
    demand[-2, 0] = 1  # to the door, with nothing but the flow round it beyond
    check(problem, goals, demand)


def test_a_flow_behind_the_goal_survives_cancellation(shared_only):
    # From 0 the goal 1 is near, and 2 is reached only past it or by a dear edge.
    problem = lm.LMDP.from_edges([0, 0, 1, 2], [1, 2, 2, 1], [1, 60, 0.5, 0.5])
    flow = lm.flows(problem, [1, 1, 1], [1, 0, 0])
    np.testing.assert_allclose(flow.edges, 3 * np.array([1, np.exp(-59.5), 0, np.exp(-59.5)]))


@hypothesis.given(strategies.integers(0, 10**6), strategies.sampled_from([0.002, 0.3, 1]))
def test_any_graph(seed, temperature):
    rng = np.random.default_rng(seed)
    problem = tangle(seed, temperature=temperature)
    # A difference of heights makes many costs negative, and no cycle cheaper.
    height = rng.uniform(0, 10, problem.size)
    slope = height[np.asarray(problem.target)] - height[np.asarray(problem.source)]
    barred = np.where(rng.random(slope.size) < 0.1, np.inf, 0)
    problem = problem.replace(edge_cost=np.asarray(problem.edge_cost) + slope + barred)
    check(problem, np.arange(9), rng.random((9, 9)) * (rng.random((9, 9)) < 0.2))


def test_negative_costs_of_any_size_share_the_factors(shared_only):
    problem = rooms(1.0)
    height = 2000 * np.random.default_rng(0).random(problem.size)
    slope = height[np.asarray(problem.target)] - height[np.asarray(problem.source)]
    goals, demand = np.arange(0, problem.size, 5), np.ones(problem.size)
    tilted = problem.replace(edge_cost=slope)
    flat = np.asarray(lm.distances(problem, goals).value) + height[goals, None] - height
    np.testing.assert_allclose(lm.distances(tilted, goals).value, flat, atol=1e-9)
    found = (lm.flows(each, goals, demand).edges for each in (tilted, problem))
    np.testing.assert_allclose(*found, rtol=1e-9)


@pytest.mark.parametrize("cost", [0, 1e-30, 1e-14, -1e-14])
def test_without_costs_the_distance_is_the_hitting_time(cost, shared_only):
    # Two rings apart. A fair walk on a ring of n takes d (n − d) steps to move by d.
    state = np.arange(40)
    ahead, behind = (state // 20 * 20 + (state + step) % 20 for step in (1, -1))
    problem = lm.LMDP.from_edges(np.tile(state, 2), np.r_[ahead, behind], cost=cost)
    apart, same = np.abs(state[:, None] - state), state[:, None] // 20 == state // 20
    steps, pairs = apart * (20 - apart), lm.distances(problem, state)
    for distance in (pairs.value, pairs.expected_cost):
        np.testing.assert_allclose(distance, np.where(same, cost * steps, np.inf), rtol=1e-9)
    np.testing.assert_allclose(lm.flows(problem, state, np.ones(40)).states, steps[same].sum() / 40)


def test_each_goal_may_be_bounded_where_the_whole_is_not(shared_only):
    state = np.arange(4)
    ring = lm.LMDP.from_edges(np.tile(state, 2), np.r_[state + 1, state - 1] % 4, cost=-0.2)
    check(ring, state, np.eye(4)[::-1])


def test_an_unbounded_problem_names_its_cycle():
    problem = lm.LMDP.from_edges(
        [0, 1, 2, 2, 3, 4], [1, 2, 1, 3, 4, 0], [1, 0, 0, 1, 1, 1], passive=1.5, normalise=False
    )
    with pytest.raises(lm.UnboundedError, match=r"1\D+2|2\D+1"):
        lm.distances(problem, [0, 3, 4])
    traced = jax.jit(lm.flows)(problem, np.array([0, 3, 4]), np.ones(5))
    assert traced.status == lm.Status.UNBOUNDED and np.isnan(traced.edges).all()


def test_dense_factors_are_never_made(monkeypatch):
    problem, goals = tangle(0, 1600, 6400), [3, 4, 5]
    assert problem.fills_in
    direct = lm.solve_goals(problem, goals, "direct", policies=False)
    monkeypatch.setattr(goal_block, "factorise_chain", None)
    monkeypatch.setattr("lmdpjax.linear.goals.SharedFactors", None)
    pairs, flow = lm.distances(problem, goals), lm.flows(problem, goals, np.ones(1600))
    np.testing.assert_allclose(pairs.value, direct.value, rtol=1e-9)
    paid = np.asarray(pairs.expected_cost)
    assert flow.edges @ problem.edge_cost == pytest.approx(paid[np.isfinite(paid)].sum(), 1e-9)


def test_results_do_not_depend_on_the_cores(monkeypatch):
    problem, found, reports = rooms(20.0), [], []
    goals = np.arange(200) % problem.size
    for cores in (1, 3):
        monkeypatch.setattr(engine, "usable_cores", lambda cores=cores: cores)
        show = lambda *report: reports.append(report)  # noqa: E731
        found.append(lm.flows(problem, goals, np.ones(problem.size), progress=show).edges)
    np.testing.assert_array_equal(*found)
    assert reports == 2 * [(min(done, 200), 200) for done in range(32, 225, 32)]


def test_every_form_of_demand_means_the_same(bits):
    problem, goals = tangle(1), np.arange(5)
    origins, weights = np.random.default_rng(0).random(9), np.arange(5.0)
    paid = np.asarray(lm.distances(problem, goals).expected_cost)
    table = np.outer(weights, origins) * np.exp(-0.3 * paid)
    expected = lm.flows(problem, goals, origins, goal_weights=weights, decay=0.3).edges
    padded = jax.jit(lambda dense: jax_sparse.BCOO.fromdense(dense, nse=50))(table)
    found = [lm.flows(problem, goals, each) for each in (table, sparse.csc_array(table), padded)]
    for flow in [*found, jax.jit(lm.flows)(problem, goals, padded)]:
        assert flow.edges.dtype == f"float{bits}"
        np.testing.assert_allclose(flow.edges, expected, rtol=1e-12 if bits == 64 else 1e-5)


@jax.jit
def both_derivatives(problem, point, change, weight):
    def outputs(edge_cost, cost, log_passive, temperature, demand, weights, decay):
        changed = problem.replace(
            edge_cost=edge_cost, cost=cost, log_passive=log_passive, temperature=temperature
        )
        pairs = lm.distances(changed, range(len(demand)), [0, 3, 3, 8])
        flow = lm.flows(changed, range(len(demand)), demand, goal_weights=weights, decay=decay)
        parts = pairs.value, pairs.expected_cost, flow.edges, flow.states, flow.unserved
        joined = jnp.concatenate([part.ravel() for part in parts])
        return jnp.where(jnp.isinf(joined), 0, joined)

    return *jax.jvp(outputs, point, change), jax.vjp(outputs, *point)[1](weight)


@pytest.mark.parametrize(
    ("goals", "temperature", "options"),
    [(9, 0.7, {}), (9, 0.002, {}), (2, 0.7, {"passive": 0.6, "normalise": False})],
    ids=["shared", "extended range", "one by one"],
)
def test_derivatives_match_finite_differences(goals, temperature, options):
    problem, rng = tangle(2, temperature=temperature, **options), np.random.default_rng(0)
    # Costs that tie, so that the cold problem has choices too.
    point = [np.ceil(problem.edge_cost), np.zeros(9), problem.log_passive, temperature]
    point = list(map(np.array, [*point, rng.random((goals, 9)), rng.random(goals), 0.2]))
    weight, step = rng.normal(size=8 * goals + 40), 1e-5 * temperature
    for moved in range(len(point)):
        change = [rng.normal(size=x.shape) * np.float64(at == moved) for at, x in enumerate(point)]
        _, tangent, pulled = both_derivatives(problem, point, change, weight)
        up, down = (
            both_derivatives(problem, shifted, change, weight)[0]
            for shifted in (
                [x + h * d for x, d in zip(point, change, strict=True)] for h in (step, -step)
            )
        )
        np.testing.assert_allclose(tangent, (up - down) / (2 * step), rtol=1e-5, atol=1e-5)
        assert np.sum(pulled[moved] * change[moved]) == pytest.approx(
            float(weight @ tangent), 1e-8, 1e-9
        )


def test_jacobians_batch_and_second_derivatives_are_refused():
    problem, goals = tangle(1), np.arange(4)
    demand = sparse.random_array((4, 9), density=0.5, rng=0)

    def traffic(edge_cost):
        return lm.flows(problem.replace(edge_cost=edge_cost), goals, demand).edges

    forward, reverse = (each(traffic)(problem.edge_cost) for each in (jax.jacfwd, jax.jacrev))
    np.testing.assert_allclose(forward, reverse, atol=1e-12)
    np.testing.assert_allclose(forward, forward.T, atol=1e-12)
    costs = np.outer([1, 2, np.nan], problem.edge_cost)
    batch = jax.vmap(traffic)(costs)
    np.testing.assert_allclose(batch[1], traffic(costs[1]), rtol=1e-12)
    assert np.isnan(batch[2]).all()
    with pytest.raises(ValueError, match="first derivatives only"):
        jax.hessian(traffic)(problem.edge_cost)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: lm.flows(p, [0, 1], np.ones((9, 2))), "a row for each goal"),
        (lambda p: lm.flows(p, [0], -np.eye(9)[[4]]), r"demand\[0, 4\] is -1"),
        (lambda p: lm.flows(p, [0], sparse.csr_array([[np.nan] * 9])), r"demand\[0, 0\] is nan"),
        (lambda p: lm.flows(p, [0], np.ones(9), goal_weights=[np.inf]), "goal_weights"),
        (lambda p: lm.flows(p, [0], np.ones(9), decay=-1), "decay"),
        (lambda p: lm.distances(p, [9]), r"goals\[0\] is 9"),
        (lambda p: lm.distances(p, [0], [-1]), r"origins\[0\] is -1"),
        (lambda p: lm.distances(p.with_goal(2), [0]), "state 2 is terminal"),
        (lambda p: lm.distances(p, [0] * 40_000, [0] * 40_000), "over the limit"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(tangle(1))
