"""A matrix A ≥ 0 on a list of edges, as the iterative methods use it.

Those methods are written once. An operator brings the arrays and the control flow that they run
on: JAX's on the device, or NumPy's and Python's on the host.
"""

import dataclasses
import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import sparse
from scipy.sparse import linalg
lazy from jax.scipy.sparse.linalg import bicgstab

from lmdpjax.arrays import AnyArray
from lmdpjax.linear.segments import DeviceSegments, Reductions, Segments, take
from lmdpjax.linear.threads import ThreadedMatrix

Linear = Callable[[AnyArray], AnyArray]
Limits = tuple[float, float]


class Backend(NamedTuple):
    xp: ModuleType
    while_loop: Callable[..., Any]
    cond: Callable[..., Any]
    bicgstab: Callable[[Linear, Linear, AnyArray, AnyArray, AnyArray], AnyArray]

    def repeat[Carry](self, times: AnyArray, step: Callable[[Carry], Carry], carry: Carry) -> Carry:
        counted = self.while_loop(
            lambda pair: pair[0] < times,
            lambda pair: (pair[0] + 1, step(pair[1])),
            (np.int32(0), carry),
        )
        return counted[1]


def _device_bicgstab(
    apply: Linear, precondition: Linear, right: jax.Array, tolerance: jax.Array, steps: jax.Array
) -> jax.Array:
    return bicgstab(apply, right, tol=tolerance, maxiter=steps, M=precondition)[0]


def _host_bicgstab(
    apply: Linear, precondition: Linear, right: np.ndarray, tolerance: float, steps: int
) -> np.ndarray:
    matrix, inverse = (
        linalg.LinearOperator((right.size,) * 2, each, dtype=float)
        for each in (apply, precondition)
    )
    return linalg.bicgstab(matrix, right, rtol=tolerance, maxiter=max(steps, 1), M=inverse)[0]


def _host_while[Carry](
    go_on: Callable[[Carry], bool], step: Callable[[Carry], Carry], carry: Carry
) -> Carry:
    while go_on(carry):
        carry = step(carry)
    return carry


DEVICE = Backend(jnp, lax.while_loop, lax.cond, _device_bicgstab)
HOST = Backend(np, _host_while, lambda test, yes, no: yes() if test else no(), _host_bicgstab)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Operator:
    """A on the device. Its sweeps update all states at once, as an accelerator wants."""

    backend: ClassVar[Backend] = DEVICE
    source: AnyArray
    target: AnyArray
    weight: AnyArray

    def rows(self, size: int) -> Reductions:
        return DeviceSegments(self.source, size)

    def at_target(self, per_state: AnyArray) -> AnyArray:
        return take(per_state, self.target)

    def times(self, vector: AnyArray) -> AnyArray:
        return self.rows(vector.size).sum(self.weight * self.at_target(vector))

    def magnitude(self, vector: AnyArray) -> AnyArray:
        """The size of the terms in each entry of (I − A) · vector, which sets its rounding."""
        return abs(vector) + self.times(abs(vector))

    def precondition(self, vector: AnyArray) -> AnyArray:
        return vector

    def sweep(self, vector: AnyArray, right: AnyArray) -> AnyArray:
        return right + self.times(vector)

    def sweeps(
        self, count: AnyArray, vector: AnyArray, right: AnyArray, limits: Limits | None = None
    ) -> tuple[AnyArray, AnyArray]:
        """The vector after `count` sweeps, each clipped to any `limits`; and the one before."""

        def once(pair: tuple) -> tuple:
            swept = self.sweep(pair[0], right)
            return swept if limits is None else swept.clip(*limits), pair[0]

        return self.backend.repeat(count, once, (vector, vector))


@dataclasses.dataclass(frozen=True)
class HostOperator(Operator):
    """A, or its transpose, in NumPy arrays whose edges are sorted by source."""

    backend: ClassVar[Backend] = HOST
    offsets: np.ndarray  # (n + 1,) where each state's edges begin
    transposed: bool = False

    @classmethod
    def of(cls, matrix: sparse.csr_array, transposed: bool = False) -> HostOperator:
        return cls(None, matrix.indices, matrix.data, matrix.indptr, transposed)

    @functools.cached_property
    def _matrix(self) -> sparse.csc_array | ThreadedMatrix:
        size = self.offsets.size - 1
        matrix = sparse.csr_array((self.weight, self.target, self.offsets), (size, size))
        return matrix.T if self.transposed else ThreadedMatrix(matrix)

    def rows(self, size: int) -> Reductions:
        return Segments(self.source, size)

    def times(self, vector: np.ndarray) -> np.ndarray:
        return self._matrix @ vector
