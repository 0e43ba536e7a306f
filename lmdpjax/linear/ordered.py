"""The iterative method on the CPU, with sweeps that follow the most probable paths outwards.

Dijkstra's search orders the states. In that order a Gauss–Seidel sweep carries z along every edge
that leads downhill, and on its way back along every edge that leads uphill. The sweeps that are
needed then follow how often a typical path turns uphill, and not how long it is. The same pair of
sweeps is the preconditioner of `bicgstab`.

A large system is solved by one compiled program. For a small one, compiling that would take far
longer than running it, so NumPy does all but the sweeps and `bicgstab`.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lmdpjax.arrays import to_host
from lmdpjax.kernels.devices import host_cpu
from lmdpjax.kernels.fusion import fused
from lmdpjax.linear.iterative import refine
from lmdpjax.linear.operators import DEVICE, HOST, Backend, HostOperator, Limits, Operator
from lmdpjax.linear.potential import Bounded
from lmdpjax.linear.system import Result, System

MOST_SMALL = 40_000  # states and edges
# Small systems are padded to a power of 2 states, from this many, so that most share their code.
LEAST_STATES, LEAST_DEGREE = 2048, 4


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Ordered(Operator):
    """First the `downhill` edges, by ascending source, and then the rest, by descending source."""

    downhill: Array
    count: Array  # of edges; the others are padding

    def precondition(self, vector: Array) -> Array:
        """A symmetric Gauss–Seidel sweep."""
        return _each_edge(_add, self, _each_edge(_add, self, vector, uphill=False), uphill=True)

    def sweep(self, vector: Array, right: Array) -> Array:
        return vector + self.precondition(right - vector + self.times(vector))


_sweeps = jax.jit(_Ordered.sweeps)


@jax.jit
def _bicgstab(edges: _Ordered, right: Array, tolerance: Array, steps: Array) -> Array:
    def apply(vector: Array) -> Array:
        return vector - edges.times(vector)

    return DEVICE.bicgstab(apply, edges.precondition, right, tolerance, steps)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Small(HostOperator):
    """A in NumPy arrays, which leaves its sweeps and `bicgstab` to compiled code."""

    edges: np.ndarray  # in the order of a sweep
    downhill: int

    @property
    def backend(self) -> Backend:  # type: ignore[override]
        def bicgstab(
            _a: object, _m: object, right: np.ndarray, tol: float, steps: int
        ) -> np.ndarray:
            found = _bicgstab(self._ordered, self._padded(right), np.float64(tol), np.int32(steps))
            return np.asarray(found)[: right.size]

        return HOST._replace(bicgstab=bicgstab)

    def sweeps(
        self, count: int, vector: np.ndarray, right: np.ndarray, limits: Limits | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        padded = self._padded(vector), self._padded(right)
        new, old = _sweeps(self._ordered, np.int32(count), *padded, limits or (-np.inf, np.inf))
        return np.asarray(new)[: vector.size], np.asarray(old)[: vector.size]

    @property
    def _states(self) -> int:
        return max(LEAST_STATES, 1 << (self.offsets.size - 1).bit_length())

    @functools.cached_property
    def _ordered(self) -> _Ordered:
        length = max(LEAST_DEGREE * self._states, 1 << self.edges.size.bit_length())
        per_edge = self.source.astype(np.int32), self.target.astype(np.int32), self.weight
        padded = [self._padded(each.take(self.edges), length) for each in per_edge]
        counts = np.int32(self.downhill), np.int32(self.edges.size)
        return _Ordered(*jax.device_put([*padded, *counts]))

    def _padded(self, values: np.ndarray, length: int | None = None) -> np.ndarray:
        return np.concatenate(
            [values, np.zeros((length or self._states) - values.size, values.dtype)]
        )


def _add(own: Array, weight: Array, far: Array) -> Array:
    return own + weight * far


def _each_edge(
    combine: Callable[[Array, Array, Array], Array], edges: _Ordered, totals: Array, uphill: bool
) -> Array:
    """Folds the downhill edges, or the uphill ones, into their sources' `totals` one at a time."""

    def loop(edges: _Ordered, totals: Array) -> Array:
        def read(array: Array, index: Array) -> Array:
            return lax.dynamic_index_in_dim(array, index, 0, False, allow_negative_indices=False)

        def fold(edge: Array, totals: Array) -> Array:
            source, target = (
                read(ends, edge).astype(np.uint32) for ends in (edges.source, edges.target)
            )
            total = combine(read(totals, source), read(edges.weight, edge), read(totals, target))
            return lax.dynamic_update_index_in_dim(
                totals, total, source, 0, allow_negative_indices=False
            )

        ends = (edges.downhill, edges.count) if uphill else (0, edges.downhill)
        first, last = (jnp.asarray(end, np.uint32) for end in ends)
        return lax.fori_loop(first, last, fold, totals)

    return fused(loop)(edges, totals)


@np.errstate(all="ignore")
def solve_ordered(bounded: Bounded, most_sweeps: int) -> Result:
    """Solves a system of NumPy arrays, in float64 whatever the caller's precision."""
    system, rows, potential = bounded
    order = np.argsort(np.where(system.fixed, -np.inf, potential))
    rank = np.empty(order.size, np.int32)
    rank[order] = np.arange(order.size)
    row_of_state = np.full(order.size, -1)
    row_of_state[rows.states] = np.arange(rows.states.size)
    edges = rows.edges_of(row_of_state[order][row_of_state[order] >= 0])
    source, target = rank.take(system.source.take(edges)), rank.take(system.target.take(edges))
    downhill = target < source
    split = np.concatenate([np.flatnonzero(downhill), np.flatnonzero(~downhill)[::-1]])
    edges, downhill_count = edges.take(split), int(np.count_nonzero(downhill))
    if edges.size + order.size <= MOST_SMALL:
        matrix = system.source, system.target, system.step, rows.offsets(order.size)
        with _on_cpu_in_float64():
            return refine(
                system,
                _Small(*matrix, edges=edges, downhill=downhill_count),
                potential,
                most_sweeps,
            )

    # Padding lets graphs of like size share compiled code. Spare edges leave a spare state.
    states = int(_rounded_up(order.size + 1))
    spare_states = states - order.size
    spare_edges = math.ceil(states * _rounded_up(edges.size / order.size)) - edges.size

    def per_edge(values: np.ndarray, fill: float) -> np.ndarray:
        return np.pad(values, (0, spare_edges), constant_values=fill)

    def per_state(values: np.ndarray, fill: float) -> np.ndarray:
        return np.pad(values[order], (0, spare_states), constant_values=fill)

    ranked = System(
        per_edge(source.take(split), order.size),
        per_edge(target.take(split), order.size),
        per_edge(system.log_passive.take(edges), 0),
        per_edge(system.step.take(edges), 0),
        per_state(system.fixed, True),
        per_state(system.final, np.inf),
    )
    with _on_cpu_in_float64():
        counts = np.array([downhill_count, edges.size, most_sweeps], np.int32)
        result = to_host(_solve(ranked, per_state(potential, np.inf), *counts))
    log_policy = np.empty(edges.size)
    log_policy[edges] = result.log_policy[: edges.size]
    return Result(result.value[rank], np.exp(log_policy), log_policy, *result[3:])


@contextlib.contextmanager
def _on_cpu_in_float64() -> Iterator[None]:
    with jax.enable_x64(True), jax.default_device(host_cpu()):
        yield


def _rounded_up(number: float) -> float:
    """To four binary digits, so at most an eighth larger."""
    mantissa, power = math.frexp(number)
    return math.ldexp(math.ceil(16 * mantissa), power - 4)


@jax.jit
def _solve(
    system: System, potential: Array, downhill: Array, count: Array, most_sweeps: Array
) -> Result:
    def soft_minimum(own: Array, length: Array, far: Array) -> Array:
        return -jnp.logaddexp(-own, -length - far)

    length = jnp.where(system.fixed[system.source], jnp.inf, system.step - system.log_passive)
    edges = _Ordered(system.source, system.target, length, downhill, count)
    value = _each_edge(
        soft_minimum, edges, jnp.where(system.fixed, system.final, jnp.inf), uphill=False
    )
    result = refine(system, edges, jnp.minimum(value, potential), most_sweeps - 1)
    return result._replace(policy=None)
