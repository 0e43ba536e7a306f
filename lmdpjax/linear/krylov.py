"""BiCGSTAB for (I − A) x = b with A ≥ 0, checked against the true residual of each state.

`bicgstab` stops on a norm of the residual, which hides the states whose numbers are small. So it is
restarted on just the entries of the residual that are still too large. It can also break down or
diverge where A mostly carries values one way. Whenever it fails to halve those entries, the same
work goes into plain sweeps x ← b + A x, which always converge. It then tries again with twice the
`patience`, the number of sweeps' work that one attempt may take.
"""

import math
from typing import NamedTuple

import numpy as np

from lmdpjax.arrays import AnyArray
from lmdpjax.linear.operators import Operator
from lmdpjax.linear.threads import serial_blas

FIRST_PATIENCE = 200  # in sweeps
ROUNDINGS = 16
# Give up after MOST_FAILURES attempts that each change the residual by a share under FROZEN.
MOST_FAILURES, FROZEN = 2, 1e-7


class Attempt(NamedTuple):
    solution: AnyArray
    residual: AnyArray
    limit: AnyArray  # that each entry of the residual must meet
    sweeps: AnyArray  # the work charged so far
    patience: AnyArray
    failures: AnyArray

    @property
    def unmet(self) -> AnyArray:
        """The residual, but 0 where it is within its limit."""
        return self.residual * (abs(self.residual) > self.limit).astype(self.residual.dtype)

    @property
    def solved(self) -> AnyArray:
        return (abs(self.residual) <= self.limit).all()


@np.errstate(all="ignore")
def solve_checked(
    operator: Operator,
    right: AnyArray,
    allowed: AnyArray,
    most_sweeps: AnyArray,
    largest: AnyArray = math.inf,
) -> Attempt:
    """Iterates until each entry of the residual is within `allowed`, or within its own rounding.

    It gives up after `most_sweeps`, or once an entry of the solution is over `largest`.
    """
    backend, xp = operator.backend, operator.backend.xp
    rounding = ROUNDINGS * float(np.finfo(right.dtype).eps)

    def apply(vector: AnyArray) -> AnyArray:
        return vector - operator.times(vector)

    def improve(last: Attempt) -> Attempt:
        steps, unmet = xp.minimum(last.patience, most_sweeps - last.sweeps), last.unmet
        scale = xp.abs(unmet).max()

        def moved_to(solution: AnyArray) -> tuple[Attempt, AnyArray]:
            limit = xp.maximum(allowed, rounding * operator.magnitude(solution))
            new = Attempt(solution, right - apply(solution), limit, last.sweeps + steps, *last[4:])
            # The limit grows with the solution, so a diverged one could meet it. Judge progress by
            # the residual itself.
            remains = xp.where(unmet == 0, new.unmet, new.residual)
            return new, xp.linalg.norm(remains / scale) / xp.linalg.norm(unmet / scale)

        needed = xp.where(last.limit > 0, last.limit / xp.abs(unmet), np.inf).min()
        tolerance = xp.where(needed < 1, xp.maximum(needed / 16, rounding), rounding**0.5)
        change = backend.bicgstab(
            apply, operator.precondition, unmet / scale, tolerance, steps // 2
        )
        tried, left = moved_to(last.solution + scale * change)

        def swept() -> tuple[Attempt, AnyArray]:
            return moved_to(operator.sweeps(steps, last.solution, right)[0])

        patience = xp.where(left < 1e-3, last.patience, 2 * last.patience)
        new, left = backend.cond(left < 0.5, lambda: (tried, left), swept)
        failed = xp.abs(new.unmet - unmet).max() < FROZEN * scale
        return new._replace(patience=patience, failures=last.failures + failed.astype(np.int32))

    def unfinished(last: Attempt) -> AnyArray:
        hopeful = (last.sweeps < most_sweeps) & (last.failures < MOST_FAILURES)
        finite = xp.isfinite(last.residual).all()
        return ~last.solved & hopeful & finite & (xp.abs(last.solution).max() < largest)

    zeros, counts = xp.zeros_like(right), map(np.int32, (0, FIRST_PATIENCE, 0))
    with serial_blas:
        return backend.while_loop(
            unfinished, improve, Attempt(zeros, right, allowed + zeros, *counts)
        )
