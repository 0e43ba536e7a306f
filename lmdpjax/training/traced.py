"""One run as part of the caller's own `jit` or `vmap`, where nothing can be checked beforehand."""

from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import get_opaque_trace_state
from jax.tree_util import Partial

from lmdpjax.training import loop
from lmdpjax.training.loop import Run
from lmdpjax.training.runner import Runner
from lmdpjax.training.schedules import survey


def under_transformation() -> bool:
    """Whether the caller is inside `jit`, `vmap` or `grad`. Any closure may then hold a tracer."""
    state = get_opaque_trace_state()
    with jax.core.eval_context():
        return state != get_opaque_trace_state()


def traced_run(
    runner: Runner, key: Array, schedule: Partial, memory: Any, first: int
) -> tuple[Any, Array, dict[str, Array], Array]:
    """The last memory, its value, the scores, and whether the rates and moves were valid."""
    learner, setup, stops = runner.learner, runner.setup, runner.stops
    lanes = jax.default_backend() == "cpu"

    def to_stop(runs: Run, span: Array) -> tuple[Run, dict[str, Array]]:
        runs, scores = loop.advance(learner, setup, runs, span[1:], span, lanes)
        value = loop.estimate(learner, setup, jax.tree.map(lambda leaf: leaf[0], runs))
        scores = {name: score[0, 0] for name, score in scores.items()}
        assert runner.policy_loss is not None
        return runs, scores | {"policy_loss": runner.policy_loss.traced(value)}

    def whole() -> tuple[Any, Array, dict[str, Array], Array]:
        run = loop.start(learner, setup, loop.seeds_of(key), schedule)
        run = run if memory is None else run._replace(memory=memory)
        runs, edges = (
            jax.tree.map(lambda leaf: jnp.stack([leaf]), run),
            np.r_[first, stops].astype(np.int32),
        )
        if runner.policy_loss is None:
            runs, scores = loop.advance(
                learner, setup, runs, jnp.asarray(stops), jnp.asarray(edges[[0, -1]]), lanes
            )
            scores = {name: score[0] for name, score in scores.items()}
        else:
            runs, scores = lax.scan(to_stop, runs, np.c_[edges[:-1], edges[1:]])
        run = jax.tree.map(lambda leaf: leaf[0], runs)
        wrong, _, too_small = survey(schedule, *runner.schedule_span(first))
        valid = (wrong == runner.schedule_span(first)[1]) & ~(too_small & learner.uses_rate)
        valid &= True if run.valid is None else run.valid
        found = loop.estimate(learner, setup, run), scores
        return run.memory, *jax.tree.map(lambda each: jnp.where(valid, each, jnp.nan), found), valid

    return _closed(whole, one_by_one=lanes)


def _closed(function: Callable[[], Any], one_by_one: bool) -> Any:
    """`function()`, with all that it closes over as arguments, and with no derivative in them."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()

    def call(*closed_over: Array) -> list[Array]:
        return jax.core.eval_jaxpr(traced.jaxpr, closed_over)

    def refuse(*_: object) -> NoReturn:
        raise ValueError(
            "learn has no derivative: its random moves depend on what it has learned. Compare "
            "nearby settings over many seeds with sweep, or differentiate solve instead"
        )

    # Lanes cannot be batched, and one after another they are faster than a batch would be.
    guarded = jax.custom_jvp(jax.custom_batching.sequential_vmap(call) if one_by_one else call)
    guarded.defjvp(refuse)
    return jax.tree.unflatten(jax.tree.structure(shapes), jax.jit(guarded)(*traced.consts))
