"""The iterative method, which needs no more memory than the edges, and can stay on the device.

A Krylov solver is accurate only in its largest entries, and z spans hundreds of decades. So:

1. Sweep in log form until every state that can reach an end has a rough v.
2. Scale the equation by that estimate, so that its solution is 1 + d with d small. Sweep, and
   rescale, until a sweep changes v by less than 0.3, or by less still if step 3 has failed.
   Stop here if the scaled weights show that the problem is unbounded.
3. Solve for d with `bicgstab`, and rescale. Stop when each state's true residual is a negligible
   share of what a step from it costs, which bounds the relative error of v.
4. Free or negative steps give no such bound. Then stop when d is negligible, and solve for the
   expected length of an episode, to see that it is too short for rounding to hide an error.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from lmdpjax.arrays import AnyArray
from lmdpjax.linear.krylov import MOST_FAILURES, ROUNDINGS, solve_checked
from lmdpjax.linear.operators import Operator
from lmdpjax.linear.segments import excess
from lmdpjax.linear.system import Result, Status, System

TOLERANCE = {"float32": 2e-6, "float64": 1e-10}
ROUGH_LOG_CHANGE, SETTLED_CHANGE = 5.0, 0.3
SWEEPS_A_ROUND, MOST_SHRINKINGS = 12, 4
# A larger correction would bury the small entries, so the system is rescaled first.
LARGEST_SOLVED = 1e3
# Capping what a sweep adds only slows the rise of z towards the answer.
LARGEST_GAIN, LARGEST_CORRECTION, LEAST_SCALED = 30.0, 1e15, 1e-4
RUNNING = -1


class _Round(NamedTuple):
    base: AnyArray  # v = base − log(1 + correction)
    correction: AnyArray
    residual: AnyArray
    sweeps: AnyArray
    settled: AnyArray  # the change in a sweep below which `bicgstab` is tried
    rough: AnyArray  # whether step 2 comes next
    unchecked: AnyArray  # whether step 4 does
    failures: AnyArray
    status: AnyArray


def solve_iterative(system: System, most_sweeps: AnyArray) -> Result:
    """Solves a system of JAX arrays on the device. A failure gives NaN and a status."""
    operator = Operator(system.source, system.target, system.step)
    backend, xp, rows = operator.backend, operator.backend.xp, operator.rows(system.fixed.size)
    # What every final cost shares changes no choice, and would round small steps away.
    ends = system.fixed & xp.isfinite(system.final)
    lowest, highest = (
        system.final.min(where=ends, initial=np.inf),
        system.final.max(where=ends, initial=-np.inf),
    )
    shared = xp.where(ends.any(), xp.clip(0, lowest, highest), 0)
    log_passive = rows.log_softmax(system.log_passive)[1]
    system = system._replace(log_passive=log_passive, final=system.final - shared)

    def sweep(carry: tuple) -> tuple:
        value, _, sweeps = carry
        outcome = system.step + operator.at_target(value)
        swept, _ = rows.soft_minimum(system.log_passive, outcome, precise=False)
        swept = xp.where(system.fixed, value, swept)
        return swept, (value - swept > ROUGH_LOG_CHANGE + 1e-6 * xp.abs(swept)).any(), sweeps + 1

    first = xp.where(system.fixed, system.final, np.inf), np.True_, np.int32(0)
    value, _, sweeps = backend.while_loop(lambda c: c[1] & (c[2] < most_sweeps), sweep, first)
    result = refine(system, operator, value, most_sweeps - sweeps)
    # The host can work out such a policy from differences that v has rounded away.
    swamped = _swamped(result.value) & ~system.fixed
    small = (
        xp.abs(system.step) < rows.spread(xp.abs(result.value)) * 1e3 * np.finfo(value.dtype).eps
    )
    lost = (rows.spread(swamped) & small & (result.policy > 0)).any()
    status = xp.where(lost, np.int32(Status.ILL_CONDITIONED), result.status)
    result = result._replace(value=result.value + shared)
    value, policy, log_policy = (xp.where(lost, np.nan, each) for each in result[:3])
    return Result(value, policy, log_policy, result.residual, status)


def refine(system: System, operator: Operator, value: AnyArray, most_sweeps: AnyArray) -> Result:
    """Steps 2 to 4, from a rough `value`. The operator holds the normalised system's edges."""
    backend, xp, rows = operator.backend, operator.backend.xp, operator.rows(value.size)
    tolerance, rounding = TOLERANCE[value.dtype.name], ROUNDINGS * float(np.finfo(value.dtype).eps)
    live = (value != np.inf) & ~system.fixed
    unknown = live & ~_swamped(value)
    from_live, from_unknown = rows.spread(live), rows.spread(unknown)
    has_reward = (from_live & (system.step < 0)).any()

    def drop(value: AnyArray) -> AnyArray:
        return xp.where(from_live, rows.spread(value) - operator.at_target(value), 0)

    def improve(last: _Round) -> _Round:
        base = last.base - xp.log1p(last.correction)
        gain = xp.minimum(drop(base) - system.step, LARGEST_GAIN - system.log_passive)
        gain = xp.where(from_unknown & (system.log_passive > -np.inf), gain, 0)
        weight = xp.where(from_unknown, xp.exp(gain + system.log_passive), 0)
        scaled = dataclasses.replace(operator, weight=weight)
        right = rows.sum(excess(gain, system.log_passive, xp))

        def sweep() -> _Round:
            limits = LEAST_SCALED - 1, LARGEST_CORRECTION
            new, old = scaled.sweeps(SWEEPS_A_ROUND, 0 * right, right, limits)
            rough = (xp.abs(new - old) > last.settled * (1 + old)) | (new == LARGEST_CORRECTION)
            moved = _Round(base, new, right, last.sweeps + SWEEPS_A_ROUND, *last[4:])
            unbounded = _holds_its_weight(scaled, has_reward & unknown & (new > SETTLED_CHANGE))
            status = xp.where(unbounded, np.int32(Status.UNBOUNDED), last.status)
            return moved._replace(rough=rough.any(), status=status)

        def step_cost(correction: AnyArray) -> AnyArray:
            """The mean fall in v over one step, which is what that step costs."""
            fall = drop(base - xp.log1p(correction)) * operator.at_target(1 + correction)
            return xp.abs(rows.sum(xp.where(weight > 0, weight * fall, 0)) / (1 + correction))

        def solve() -> _Round:
            # One call serves steps 3 and 4, so that `bicgstab` is compiled once.
            found = solve_checked(
                scaled,
                xp.where(last.unchecked, unknown.astype(right.dtype), right),
                xp.where(last.unchecked, 0.5, tolerance / 4 * step_cost(xp.zeros_like(base))),
                most_sweeps - last.sweeps,
                xp.where(last.unchecked, 0.25 / rounding, LARGEST_SOLVED),
            )
            sweeps, correction = last.sweeps + xp.maximum(found.sweeps, 1), found.solution
            short = found.solved & (correction.min() > -1) & (correction.max() < 0.25 / rounding)
            verdict = xp.where(short, np.int32(Status.CONVERGED), np.int32(Status.ILL_CONDITIONED))
            verdict = xp.where(short | (sweeps < most_sweeps), verdict, np.int32(Status.STALLED))

            residual, new = found.residual / (1 + correction), base - xp.log1p(correction)
            cost = step_cost(correction)
            unseen = rounding * xp.abs(correction / (1 + correction))  # in the residual's rounding
            within = (xp.abs(residual) + unseen <= tolerance * cost) | ~unknown
            costly = (cost > rounding * xp.abs(new)) | ~unknown
            negligible = xp.abs(correction) <= tolerance * xp.abs(base) + rounding
            done = found.solved & (within.all() | negligible.all()) & (correction > -0.5).all()
            bounded = done & (within & costly).all() & ~has_reward
            # If the problem were bounded, the one solution would be positive.
            unbounded = found.solved & (correction.min() < -1.5 - 1e-3 * correction.max())
            failure = xp.where(has_reward, np.int32(Status.UNBOUNDED), np.int32(Status.STALLED))
            status = xp.where(unbounded, failure, last.status)
            helped = found.solved | (xp.abs(residual).max() < xp.abs(right).max() / 4)
            stepped = _Round(
                base,
                xp.nan_to_num(correction).clip(LEAST_SCALED - 1, LARGEST_CORRECTION),
                residual,
                sweeps,
                settled=xp.where(helped, last.settled, last.settled / 4),
                rough=~helped,
                unchecked=done,
                failures=last.failures + (~helped).astype(np.int32) * found.failures,
                status=xp.where(bounded, np.int32(Status.CONVERGED), status),
            )
            checked = last._replace(status=verdict)
            return backend.cond(last.unchecked, lambda: checked, lambda: stepped)

        rough = last.rough | (xp.abs(right).max() > 1)
        return backend.cond(rough & ~last.unchecked, sweep, solve)

    def unfinished(last: _Round) -> AnyArray:
        hopeful = (last.sweeps < most_sweeps) & (last.failures < 2 * MOST_FAILURES)
        return (last.status == RUNNING) & hopeful & ~xp.isnan(last.base).any()

    zeros, none, settled = xp.zeros_like(value), np.int32(0), value.dtype.type(SETTLED_CHANGE)
    first = _Round(
        value, zeros, zeros + np.inf, none, settled, np.True_, np.False_, none, none + RUNNING
    )
    last = backend.while_loop(unfinished, improve, first)

    # From the unrounded pair, the policy is as accurate where v is large as where it is small.
    gain = drop(last.base) - system.step + operator.at_target(xp.log1p(last.correction))
    gap, log_policy = rows.log_softmax(xp.where(from_live, gain, 0) + system.log_passive)
    value = last.base - xp.log1p(last.correction)
    residual = xp.where(unknown, xp.abs(last.residual) / xp.maximum(1, xp.abs(value)), 0).max()
    status = xp.where(last.status == RUNNING, np.int32(Status.STALLED), last.status)
    # The states that were left at their rough values must satisfy their equations as they stand.
    unsolved = (live & ~unknown & ~(xp.abs(gap) <= 4 * rounding * xp.abs(value))).any()
    status = xp.where(
        unsolved & (status == Status.CONVERGED.value), np.int32(Status.ILL_CONDITIONED), status
    )
    value, log_policy = (
        xp.where(status == Status.CONVERGED.value, each, np.nan) for each in (value, log_policy)
    )
    return Result(value, xp.exp(log_policy), log_policy, residual, status)


def _holds_its_weight(operator: Operator, rising: AnyArray) -> AnyArray:
    """Whether each of some `rising` states sends a weight of 1 or more to the others among them.

    The spectral radius is then at least 1 (the Collatz–Wielandt bound), so z rises for ever.
    """
    least = 1 - ROUNDINGS * np.finfo(operator.weight.dtype).eps

    def shrink(carry: tuple) -> tuple:
        kept = carry[0] & (operator.times(carry[0].astype(operator.weight.dtype)) >= least)
        return kept, (kept != carry[0]).any(), carry[2] + 1

    kept, changed, _ = operator.backend.while_loop(
        lambda carry: carry[1] & carry[0].any() & (carry[2] < MOST_SHRINKINGS),
        shrink,
        (rising, np.True_, np.int32(0)),
    )
    return kept.any() & ~changed


def _swamped(value: AnyArray) -> AnyArray:
    """Where rounding in v is over 1, so that nothing which sweeps in log form miss can show."""
    return (abs(value) * np.finfo(value.dtype).eps > 1) & (value != np.inf)
