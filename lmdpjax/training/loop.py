"""The one loop that runs every learner.

A run is a scan over the steps at which it is scored. Between two of those it works in
blocks: the block's random numbers and learning rates are drawn as vectors, then used step by step.

Several runs advance in the same loop. On the CPU they are a few separate lanes, whose independent
chains of loads the processor overlaps. On an accelerator they are one `vmap`, and each block is a
`scan` of fixed length, which the card runs without waiting for the host.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from lmdpjax.arrays import float_type
from lmdpjax.kernels import wide
from lmdpjax.kernels.draws import uniform, words
from lmdpjax.kernels.fusion import fused
from lmdpjax.kernels.table import lookup, settle
from lmdpjax.model.validation import check_shape
from lmdpjax.training.environment import Randomness
from lmdpjax.training.protocol import Learner, Move, Visit
from lmdpjax.training.running_cost import Episodes, RunningCost
from lmdpjax.training.schedules import Schedule
from lmdpjax.training.task import Setup

BLOCK = 128
# On an accelerator, what is left after the full blocks goes in shorter ones.
FIXED_BLOCKS = (BLOCK, 8, 1)
# The name of the innermost loop in a compiled program.
STEP_LOOP = "learning_steps"
# 2³² / the golden ratio. Multiplying by it spreads any range of words evenly over all of them, so
# the word that chose an episode's last edge can also choose where the next episode starts.
SPREAD = np.uint32(0x9E3779B9)

# Traced once, however many lanes call it.
_traced_once = functools.partial(jax.jit, static_argnums=0, inline=True)


class Run(NamedTuple):
    """The state of a run. What no score asks for is None."""

    memory: Any
    state: Array
    stream: Array  # (2,) the key of its random bits
    schedule: Schedule  # a pytree
    paid: RunningCost | None
    episodes: Episodes | None
    valid: Array | None  # whether every move was one that the problem allows


class _Draws(NamedTuple):
    rate: Array
    bits: Array
    noise: Array | None
    uniforms: Array


def seeds_of(key: Array) -> Array:
    """(5,) random words: two for a run's steps, one for its first state, two for its memory."""
    return jax.random.bits(key, (5,), np.uint32)


def start(learner: Learner, setup: Setup, seeds: Array, schedule: Schedule) -> Run:
    """A run before its first step, from what `seeds_of` gives."""
    memory = learner.init(setup.known, jax.random.wrap_key_data(seeds[3:], impl="threefry2x32"))
    state = setup.environment.starts.draw(seeds[2])
    run = Run(
        memory,
        state,
        seeds[:2],
        schedule,
        RunningCost() if "paid" in setup.scores.names else None,
        Episodes.starting_at(state) if setup.scores.by_episode else None,
        jnp.array(True) if setup.checked else None,
    )
    return jax.tree.map(_strongly_typed, run)


def _strongly_typed(leaf: Any) -> Array:
    """A weak type would come back from the loop as a strong one, and so compile it again."""
    leaf = jnp.asarray(leaf)
    return lax.convert_element_type(leaf, leaf.dtype) if jax.typeof(leaf).weak_type else leaf


def advance(
    learner: Learner, setup: Setup, runs: Run, stops: Array, span: Array, lanes: bool
) -> tuple[Run, dict[str, Array]]:
    """Takes a stack of runs from step span[0] to span[1].

    Returns the runs, and (runs, stops) scores, of which those at stops within the span are valid.
    """

    def each(function: Callable[..., Any], *groups: list) -> list:
        return list(map(function if lanes else jax.vmap(function), *groups, strict=True))

    def gather(group: list) -> Any:
        return _stack(group) if lanes else group[0]

    def segment(index: Array, carry: tuple[list[Run], Array, dict[str, Array]]) -> Any:
        group, now, scores = carry
        until = jnp.minimum(lookup(stops, index), span[1])
        settled = each(settle, steps(setup, group, now, until))
        group, readable = map(list, zip(*settled, strict=True))
        found = gather(each(functools.partial(score, learner, setup), readable))
        return group, until, {name: scores[name].at[index].set(found[name]) for name in scores}

    steps: Callable = functools.partial(_step_lanes if lanes else _step_batch, learner)
    if lanes:  # where the scoring cannot be part of one kernel, the steps still may be
        steps = fused(steps)
    group = [lookup(runs, lane) for lane in range(runs.state.size)] if lanes else [runs]
    blank = dict.fromkeys(score_names(setup), jnp.zeros((stops.size, runs.state.size)))
    first, last = (stops < span[0]).sum(), (stops < span[1]).sum() + 1
    group, _, scores = lax.fori_loop(first, last, segment, (group, span[0], blank))
    return gather(group), jax.tree.map(jnp.transpose, scores)


def _stack(group: list) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *group)


def _step_lanes(
    learner: Learner, setup: Setup, group: list[Run], now: Array, until: Array
) -> list[Run]:
    keys, schedules = _stack([(run.stream, run.schedule) for run in group])

    def block(index: Array, group: list[Run]) -> list[Run]:
        first = now + index * BLOCK
        draws = jax.vmap(functools.partial(_draw, learner, setup, first, BLOCK))(keys, schedules)

        def step(offset: Array, group: list[Run]) -> list[Run]:
            number = first + offset.astype(np.int32)
            return [
                _step(learner, setup, number, run, lookup(draws, (lane, offset)))
                for lane, run in enumerate(group)
            ]

        length = jnp.minimum(until - first, BLOCK).astype(np.uint32)
        with jax.named_scope(STEP_LOOP):
            return lax.fori_loop(jnp.uint32(0), length, step, group)

    return lax.fori_loop(jnp.int32(0), -((now - until) // BLOCK), block, group)


def _step_batch(
    learner: Learner, setup: Setup, group: list[Run], now: Array, until: Array
) -> list[Run]:
    def block(length: int, carry: tuple[Array, Run]) -> tuple[Array, Run]:
        first, runs = carry
        draw = functools.partial(_draw, learner, setup, first, length)
        draws = jax.vmap(draw, out_axes=1)(runs.stream, runs.schedule)

        def step(runs: Run, drawn: tuple[Array, _Draws]) -> tuple[Run, None]:
            number, draws = drawn
            return jax.vmap(functools.partial(_step, learner, setup, number))(runs, draws), None

        numbers = first + jnp.arange(length, dtype=np.int32)
        with jax.named_scope(STEP_LOOP):
            return first + length, lax.scan(step, runs, (numbers, draws))[0]

    def fits(length: int, carry: tuple[Array, Run]) -> Array:
        return until - carry[0] >= length

    carry = now, group[0]
    for length in FIXED_BLOCKS:
        carry = lax.while_loop(
            functools.partial(fits, length), functools.partial(block, length), carry
        )
    return [carry[1]]


def _rate(schedule: Schedule, count: Array) -> Array:
    return jnp.asarray(schedule(count), float_type())


def _draw(
    learner: Learner, setup: Setup, first: Array, length: int, key: Array, schedule: Schedule
) -> _Draws:
    # Counted in 32 bits, which vector instructions can convert to floats.
    steps = (first + jnp.arange(length, dtype=np.int32)).astype(int)
    rate = jax.vmap(functools.partial(_rate, schedule))(steps)
    noise = setup.environment.cost_noise
    if noise is not None:
        noise *= ndtri(uniform(words(key, 1, steps) | 0x100))  # never of 0
    purposes = np.arange(2, 2 + learner.draws, dtype=np.uint32)
    uniforms = jax.vmap(lambda purpose: uniform(words(key, purpose, steps)))(purposes)
    return _Draws(rate, words(key, 0, steps), noise, uniforms.T)


@_traced_once
def _step(learner: Learner, setup: Setup, step: Array, run: Run, draw: _Draws) -> Run:
    environment = setup.environment

    def key(use: int) -> Array:  # compiled away unless it is used
        base = jax.random.wrap_key_data(run.stream ^ np.uint32(use), impl="threefry2x32")
        return jax.random.fold_in(base, step)

    here = run.state, Randomness(draw.bits, draw.noise, key(1))
    visit = Visit(
        state=run.state,
        step=step,
        rate=draw.rate,
        key=key(2),
        uniforms=draw.uniforms,
        rate_at=functools.partial(_rate, run.schedule),
        act=functools.partial(environment.act, *here),
        take=functools.partial(environment.take, *here),
        drift=functools.partial(environment.drift, *here) if environment.drifts else None,
        simulated=environment.simulator is not None,
        bits=None if learner.blind else draw.bits,
        noise=None if learner.blind else draw.noise,
    )
    result: Any = learner.step(setup.known, run.memory, visit)
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Move)):
        raise ValueError(
            "a learner's step must return (memory, move), with the move of visit.act or visit.take"
        )
    memory, move = result
    state = jnp.where(move.done, environment.starts.draw(draw.bits * SPREAD), move.next_state)
    return _account(setup, run, move, state)._replace(memory=memory, state=state)


def _account(setup: Setup, run: Run, move: Move, state: Array) -> Run:
    """The run with a move entered in its tallies."""
    temperature, final = (
        setup.environment.support.temperature,
        jnp.where(move.done, move.final_cost, 0),
    )
    price, chance = setup.environment.charge(run.state, move)
    if run.paid is not None:
        paid = run.paid.add(price + jnp.where(jnp.isfinite(final), final, 0), chance, temperature)
        run = run._replace(paid=paid)
    if run.episodes is not None:
        cost = price + temperature * wide.log(chance) + final
        run = run._replace(episodes=run.episodes.add(cost, move.done, state, setup.error.exact))
    return run if run.valid is None else run._replace(valid=run.valid & move.valid)


def estimate(learner: Learner, setup: Setup, run: Run) -> Array:
    """(n,): a run's cost-to-go; NaN once it has made an impossible move."""
    value = learner.value(setup.known, run.memory)
    check_shape("a learner's value", value.shape, setup.error.exact.shape, scalar=False)
    return value if run.valid is None else jnp.where(run.valid, value, jnp.nan)


@_traced_once
def score(learner: Learner, setup: Setup, run: Run) -> dict[str, Array]:
    """How good a run's estimates are now, and what it has paid."""
    support, value = setup.environment.support, estimate(learner, setup, run)
    scores = {"error": setup.error.error(value), **setup.scores.of_memory(run.memory, value)}
    if learner.estimate is not None and setup.model_errors is not None:
        scores |= setup.model_errors.scores(support, learner.estimate(setup.known, run.memory))
    if run.paid is not None:
        scores["paid"] = run.paid.total(support.temperature)
    if run.episodes is not None:
        scores["regret"] = jnp.asarray(run.episodes.regret.total)
        scores["episodes"] = run.episodes.finished.astype(float_type())
        scores["episode_cost"] = run.episodes.recent_cost()
    if run.valid is not None:
        scores = {name: jnp.where(run.valid, each, jnp.nan) for name, each in scores.items()}
    return {name: scores[name] for name in score_names(setup)}


def score_names(setup: Setup) -> list[str]:
    """The keys of what `score` returns: all but the policy's loss, which needs the host."""
    of_model = [] if setup.model_errors is None else ["passive_error", "cost_error", "identified"]
    return ["error", *of_model, *(name for name in setup.scores.names if name != "policy_loss")]
