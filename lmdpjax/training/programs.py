"""The compiled programs of a `Runner`. Each is compiled once for a learner and a shape."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from lmdpjax.kernels import wide
from lmdpjax.kernels.fusion import LOOP_OPTIONS, fused
from lmdpjax.training import loop
from lmdpjax.training.loop import Run
from lmdpjax.training.protocol import Learner
from lmdpjax.training.schedules import Schedule, half_life_schedule
from lmdpjax.training.task import Setup


def seeds_of_numbers(numbers: Array) -> Array:
    """For `quick_jit`. It is apart from `start`, so that all learners and problems share it."""
    return jax.vmap(lambda number: loop.seeds_of(jax.random.key(number)))(numbers)


def start(learner: Learner, setup: Setup, seeds: Array, schedules: Schedule) -> Run:
    """For `quick_jit`."""
    return jax.vmap(functools.partial(loop.start, learner, setup))(seeds, schedules)


@functools.partial(jax.jit, static_argnums=(0, 1, 2), compiler_options=LOOP_OPTIONS)
def advance_groups(
    learner: Learner,
    lanes: bool,
    together: int,
    setup: Setup,
    runs: Run,
    stops: Array,
    span: Array,
    count: Array,
) -> tuple[Run, dict[str, Array], Array]:
    """`loop.advance` for the first `count` runs, `together` at a time.

    Runs in later groups come back as zeros. Also returns whether the plain floats that stand in
    for wide ones stayed in range.
    """

    def all_groups(setup: Setup, runs: Run, stops: Array, span: Array, count: Array) -> tuple:
        def group(number: Array, later: tuple[Run, dict[str, Array]]) -> tuple:
            first = number * together
            part = jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, first, together), runs)
            put = functools.partial(lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
            return jax.tree.map(put, later, loop.advance(learner, setup, part, stops, span, lanes))

        if together == runs.state.size:
            return loop.advance(learner, setup, runs, stops, span, lanes)
        # Updating `runs` in place would start with copies, which XLA hands to other threads.
        scores = dict.fromkeys(loop.score_names(setup), jnp.zeros((runs.state.size, stops.size)))
        blank = jax.tree.map(jnp.zeros_like, runs), scores
        return lax.fori_loop(jnp.int32(0), -(-count // together), group, blank)

    runs, scores = (fused(all_groups) if lanes else all_groups)(setup, runs, stops, span, count)
    return runs, scores, wide.stayed_in_range(runs.memory)


@functools.partial(jax.jit, static_argnums=0)
def values(learner: Learner, setup: Setup, runs: Run) -> Array:
    return jax.vmap(functools.partial(loop.estimate, learner, setup))(runs)


@functools.partial(jax.jit, static_argnums=0)
def whole_run(learner: Learner, setup: Setup, key: Array, stops: Array) -> tuple[Run, dict]:
    run = loop.start(learner, setup, loop.seeds_of(key), half_life_schedule())
    runs = jax.tree.map(lambda leaf: jnp.stack([leaf]), run)
    return loop.advance(learner, setup, runs, stops, stops, lanes=True)
