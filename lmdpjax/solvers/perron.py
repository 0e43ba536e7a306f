"""A first guess at the average-cost value, by Noda's inverse iteration on z.

The least B[v] − v of any v is a lower bound on the gain. With that bound as the shift, the scaled
matrix is substochastic (its rows sum to at most 1), so each solve with it is accurate in every
entry of z, and brings z closer to the principal eigenvector. A solve costs far less than a Newton
step's factorisation. Some power iterations come first, since they cost less again, and give a
better first shift.
"""

import numpy as np
from scipy import sparse

from lmdpjax.linear.bellman import Bellman
from lmdpjax.linear.factor import Factorisation
from lmdpjax.linear.markov import factorise_chain
from lmdpjax.linear.newton import LEAST_REPEATED
from lmdpjax.linear.poisson import Classes

WIDEST_GAP = 5.0  # in temperatures; if most residuals are larger, z would converge too slowly
SWEEPS, SHIFTS, SOLVES = 60, 8, 24
DAMPING = 0.1  # keeps a periodic chain from oscillating, and z in range
ACCURACY = 1e-4  # in v; from there Newton's method needs one factorisation
LEAST_LEAK, LEAST_SCALED = 1e-10, 1e-250
SLOW = 0.8  # refactorise with a new shift if a solve leaves over this share of the last change in v


def perron_guess(bellman: Bellman, classes: Classes) -> np.ndarray:
    """(n,) values with least 0 in each class, which the rows of `bellman` must not leave."""
    value = np.zeros(bellman.size)
    repeated = bellman.step.size > LEAST_REPEATED
    for shifts in range(1 + SHIFTS):
        gap, policy = bellman.backup(value, precise=False)
        log_kept = (classes.least(gap) - gap - LEAST_LEAK)[bellman.states]
        if np.median(log_kept) < -WIDEST_GAP:
            break
        weights = bellman.matrix(policy * bellman.rows.spread(np.exp(log_kept)), whole=repeated)
        if shifts == 0:
            scaled, change = _power_iterations(weights), np.inf
        else:
            leak = bellman.per_state(-np.expm1(log_kept), elsewhere=1.0)
            scaled, change = _inverse_iterations(factorise_chain(weights, leak, repeated), classes)
        value -= np.log(scaled)
        value -= classes.least(value)
        if change < ACCURACY:
            break
    return value


def _power_iterations(weights: sparse.csr_array) -> np.ndarray:
    scaled = np.ones(weights.shape[0])
    for _ in range(SWEEPS):
        scaled = weights @ scaled + DAMPING * scaled
    return scaled


def _inverse_iterations(factors: Factorisation, classes: Classes) -> tuple[np.ndarray, float]:
    """The scaled z, and the last change in v."""
    scaled, change = np.ones(classes.label.size), np.inf
    for solves in range(SOLVES):
        last, scaled = scaled, factors.solve(scaled)
        scaled /= -classes.least(-scaled)
        before, change = change, np.ptp(np.log(scaled / last))
        slow = solves >= SOLVES // 3 and change > SLOW * before
        if change < ACCURACY or slow or scaled.min() < LEAST_SCALED:
            break
    return scaled, change
