"""Logs of (state, control, cost): reading a user's, and making the thesis's."""

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from scipy import sparse, special

from lmdpjax import checks
from lmdpjax.arrays import to_device, to_host
from lmdpjax.linear.graph import row_offsets
from lmdpjax.model.problem import LMDP, check_problem
from lmdpjax.model.validation import ROW_SUM_TOLERANCE, state_indices

MOST_EDGES = 2000  # of one state, whose system is dense
MOST_PROBED = 100_000_000  # probabilities in all the probes


def degrees(problem: LMDP) -> np.ndarray:
    """(n,): how many edges each state has to identify. A terminal state has none."""
    degree = np.bincount(np.asarray(problem.source), minlength=problem.size)
    degree[np.asarray(problem.terminal)] = 0
    if degree.max() > MOST_EDGES:
        raise ValueError(
            f"state {degree.argmax()} has {degree.max():,} edges; "
            f"the limit for identification is {MOST_EDGES:,}"
        )
    return degree


def probes(problem: LMDP) -> tuple[np.ndarray, sparse.csr_array]:
    """The thesis's probes: for each edge, a control that gives it twice the weight of the others.

    Args:
        problem: only its graph and terminals are looked at.

    Returns:
        The (records,) states, and their sparse controls, to be read with `columns="edges"`.
    """
    return probing_log(problem, repeats=1, with_uniform=False)


def probing_log(
    problem: LMDP, repeats: int, with_uniform: bool
) -> tuple[np.ndarray, sparse.csr_array]:
    """`probes` and, if asked, the uniform control of each state; all `repeats` times."""
    check_problem(problem)
    degree = degrees(problem)
    count = degree + with_uniform * (degree > 0)
    if not count.any():
        raise ValueError("the problem has no edges to probe")
    if (entries := repeats * int(count @ degree)) > MOST_PROBED:
        raise ValueError(
            f"the probes would hold {entries:,} probabilities; the limit is {MOST_PROBED:,}"
        )
    state = np.repeat(np.arange(problem.size, dtype=np.int32), count)
    favourite = np.arange(state.size) - row_offsets(state, problem.size)[state]
    state, favourite = np.tile(state, repeats), np.tile(favourite, repeats)
    offsets = np.append(0, np.cumsum(degree[state]))
    record = np.repeat(np.arange(state.size), degree[state])
    slot = np.arange(record.size) - offsets[record]
    # A probe doubles the weight of its `favourite` slot. The uniform control's is past the last
    # edge, so it doubles none.
    total = degree[state] + (favourite < degree[state])
    weight = (1 + (slot == favourite[record])) / total[record]
    return state, sparse.csr_array((weight, slot, offsets), (state.size, degree.max()))


def measure(
    problem: LMDP,
    state: ArrayLike,
    control: ArrayLike | sparse.sparray,
    cost_noise: float = 0.0,
    key: Array | None = None,
    *,
    costs: str = "total",
    columns: str | None = None,
) -> Array:
    """The costs that a known problem charges for some controls.

    Args:
        problem: the true problem.
        state, control, costs, columns: as in `from_log`.
        cost_noise: the standard deviation of Gaussian noise on each cost.
        key: a random key, which noise needs.

    Returns:
        The (records,) costs.
    """
    checks.choice("costs", costs, ("total", "action"))
    cost = exact_costs(problem, *read_controls(problem, state, control, columns), costs)
    if checks.number("cost_noise", cost_noise, "[0, inf)"):
        if key is None:
            raise ValueError("noisy costs need a random key")
        cost += cost_noise * np.asarray(jax.random.normal(key, cost.shape))
    return to_device(cost)


def exact_costs(
    problem: LMDP, state: np.ndarray, control: sparse.coo_array, costs: str
) -> np.ndarray:
    """`measure` in float64, for checked controls."""
    problem = to_host(problem)
    edge = row_offsets(problem.source, problem.size)[state[control.row]] + control.col
    price = (problem.edge_cost - problem.temperature * problem.log_passive)[edge]
    cost = np.bincount(control.row, control.data * price, state.size)
    cost -= problem.temperature * entropy(control)
    return cost + problem.cost[state] if costs == "total" else cost


def entropy(control: sparse.coo_array) -> np.ndarray:
    """(records,): the entropy of each control, in nats."""
    return np.bincount(control.row, special.entr(control.data), control.shape[0])


def read_controls(
    problem: LMDP, state: ArrayLike, control: ArrayLike | sparse.sparray, columns: str | None
) -> tuple[np.ndarray, sparse.coo_array]:
    """The checked states, and their controls as (records, slots) entries that sum to 1."""
    check_problem(problem)
    checks.choice("columns", columns, (None, "states", "edges"))
    state, degree = state_indices("state", state, problem.size), degrees(problem)
    given: sparse.sparray = (
        control if sparse.issparse(control) else checks.floats("control", control)
    )
    fits = {"states": problem.size, "edges": int(degree.max())}
    kinds = [
        kind for kind in fits if given.shape == (state.size, fits[kind]) and columns in (None, kind)
    ]
    if not kinds:
        raise ValueError(
            f"control must have a row for each of the {state.size:,} records, and a column for "
            f"each of the {fits['states']:,} next states or {fits['edges']} edges, "
            f"not shape {given.shape}"
        )
    if len(kinds) > 1 and not np.isin(degree, (0, problem.size)).all():
        raise ValueError(
            'the columns of control may be next states or edges: pass columns="states" or "edges"'
        )
    rows = sparse.csr_array(given, dtype=np.float64, copy=True)  # COO would sort all its entries
    rows.sum_duplicates()
    rows.eliminate_zeros()
    entries = rows.tocoo()
    record, column, chance = entries.row, entries.col, entries.data
    if (at := checks.first(~(chance > 0))) is not None:
        raise ValueError(f"the control of record {record[at]} has the probability {chance[at]:g}")
    total = np.bincount(record, chance, state.size)
    if (at := checks.first(np.abs(total - 1) > ROW_SUM_TOLERANCE)) is not None:
        raise ValueError(f"the control of record {at} sums to {total[at]:.6g}, not 1")
    slot = column if kinds[0] == "edges" else _slots(problem, state[record], column)
    if (at := checks.first(slot >= degree[state[record]])) is not None:
        raise ValueError(
            f"the control of record {record[at]} gives weight to column {column[at]}, "
            f"but state {state[record[at]]} has no such edge"
        )
    return state, sparse.coo_array(
        (chance / total[record], (record, slot)), (state.size, fits["edges"])
    )


def _slots(problem: LMDP, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Which of its source's edges leads to each target; MOST_EDGES where none does."""
    edge_source = np.asarray(problem.source, np.int64)
    keys = edge_source * problem.size + np.asarray(problem.target)
    order = np.argsort(keys, kind="stable")
    if (np.diff(keys[order]) == 0).any():
        raise ValueError('the problem has parallel edges, so controls need columns="edges"')
    wanted = source.astype(np.int64) * problem.size + target
    edge = order[np.searchsorted(keys, wanted, sorter=order).clip(max=keys.size - 1)]
    return np.where(
        keys[edge] == wanted, edge - row_offsets(edge_source, problem.size)[source], MOST_EDGES
    )
