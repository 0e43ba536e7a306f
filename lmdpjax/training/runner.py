"""Starting, advancing and saving a stack of one learner's runs on one task."""

import functools
import hashlib
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from lmdpjax.arrays import float_type, rounded
from lmdpjax.files import fingerprint
from lmdpjax.kernels import wide
from lmdpjax.kernels.clients import for_loops, unshared
from lmdpjax.kernels.devices import host_cpu
from lmdpjax.kernels.fusion import quick_jit
from lmdpjax.kernels.inspection import Program
from lmdpjax.training import loop, programs
from lmdpjax.training.fast_path import inspect_once
from lmdpjax.training.loop import Run
from lmdpjax.training.policy_loss import PolicyLoss
from lmdpjax.training.protocol import Learner
from lmdpjax.training.schedules import Schedule, check_half_life, half_life_schedule
from lmdpjax.training.scores import Scores
from lmdpjax.training.task import Setup, Task

# Of the leaves of a run, and of its draws. Runs saved under another version cannot go on.
STATE_VERSION = 1
# A CPU loop has room for a multiple of this many scores, so that most values of `record` share it.
STOPS_ROOM = 128


class Runner:
    """Runs one learner on one task, scoring at the steps `stops`.

    The runs that it hands out are opaque: they may be padded, and hold z in plain floats. Those
    give the same bits as wide ones, which take over if z leaves their range.
    """

    def __init__(self, task: Task, learner: Learner, scores: Scores, stops: np.ndarray) -> None:
        self._unpadded = task.with_capacity(task.problem.size)
        self.task = task if learner.paddable and not scores.custom else self._unpadded
        self.learner, self.stops = learner, np.asarray(stops, np.int32)
        self._padded_stops = np.pad(self.stops, (0, -self.stops.size % STOPS_ROOM), "edge")
        self.setup = self.task.setup(learner, scores)
        self.policy_loss = PolicyLoss(task) if "policy_loss" in scores.names else None
        self.score_names = loop.score_names(self.setup)
        self.score_names += [] if self.policy_loss is None else ["policy_loss"]
        self._plain = wide.narrowed(self.setup) if self._suits_plain_floats() else None
        self._placed: dict[tuple[bool, jax.Device], Setup] = {}

    @property
    def bytes_each(self) -> int:
        """The memory of one run, with its scores and its block of draws."""
        leaves = jax.tree.leaves(self._shapes(self.setup))
        numbers = len(self.score_names) * self.stops.size + (4 + self.learner.draws) * loop.BLOCK
        return sum(leaf.size * leaf.dtype.itemsize for leaf in leaves) + 8 * numbers

    @functools.cached_property
    def leaf_shapes(self) -> list[jax.ShapeDtypeStruct]:
        """Those of one run in what `to_leaves` gives."""
        run = jax.eval_shape(_keys_as_data, self._shapes(self._unpadded_setup))
        return [jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype) for leaf in jax.tree.leaves(run)]

    def schedule_span(self, first: int) -> tuple[np.int32, np.int32]:
        """The counts at which a typical state reads its schedule, in a run from step `first`."""
        if self.learner.by_visits:
            return np.int32(0), np.int32(max(1, self.stops[-1] // self.task.live_states))
        return np.int32(first), self.stops[-1]

    def checked_memory(self, memory: Any) -> Any:
        """`memory` in the caller's precision. It must have the shapes of this learner's own."""
        like = self._shapes(self.setup).memory
        given = [(path, np.shape(leaf)) for path, leaf in jax.tree.leaves_with_path(memory)]
        if given != [(path, each.shape[1:]) for path, each in jax.tree.leaves_with_path(like)]:
            raise ValueError(
                "memory must come from the same learner, on a problem of the same shape"
            )
        return jax.tree.map(
            lambda leaf, each: leaf if _is_key(leaf) else jnp.asarray(leaf, each.dtype),
            memory,
            like,
        )

    def start(
        self, rate: np.ndarray, half_life: np.ndarray, seed: np.ndarray, device: jax.Device
    ) -> Run:
        """A stack of runs before their first step, from (runs,) settings."""
        if self.learner.uses_rate:
            check_half_life(rate, half_life, self.schedule_span(0)[1])
        schedules = half_life_schedule(rounded(rate), rounded(half_life))
        setup = self._on(for_loops(device), plain=self._plain is not None)
        numbers = jax.device_put(rounded(seed), for_loops(device))
        seeds = quick_jit(programs.seeds_of_numbers, device.platform)(numbers)
        return _start_on(device.platform)(self.learner, setup, seeds, schedules)

    def start_one(self, key: Array, schedule: Schedule, memory: Any, device: jax.Device) -> Run:
        """A stack of one run, which begins with `memory` unless that is None."""
        setup = self._on(for_loops(device), plain=self._plain is not None and memory is None)
        seeds = quick_jit(loop.seeds_of, device.platform)(jax.device_put(key, for_loops(device)))
        runs = _start_on(device.platform)(self.learner, setup, *_stack_of_one((seeds, schedule)))
        if memory is None:
            return runs
        return self._place(runs._replace(memory=_stack_of_one(memory)), device)

    def advance(
        self, runs: Run, count: int, now: int, until: int, device: jax.Device, together: int
    ) -> tuple[Run, dict[str, np.ndarray]]:
        """Takes the first `count` runs from step `now` to `until`, `together` at a time.

        Returns the runs and their (runs, stops) scores, which are valid from `now` to `until`.
        """
        if self.policy_loss is None:
            return self._advance(runs, count, now, until, device, together)
        # Pausing at each stop keeps just one estimate of each run in memory.
        shape = runs.state.size, self.stops.size
        scores = {name: np.full(shape, np.nan, float_type()) for name in self.score_names}
        for stop in np.flatnonzero((now <= self.stops) & (self.stops <= until)):
            runs, found = self._advance(runs, count, now, self.stops[stop], device, together)
            now = self.stops[stop]
            for name, score in found.items():
                scores[name][:, stop] = score[:, stop]
            loss = self.policy_loss(self.values(runs, device)[:count])
            with np.errstate(over="ignore"):  # a policy can cost more than float32 holds
                scores["policy_loss"][:count, stop] = loss
        if now < until:
            runs, _ = self._advance(runs, count, now, until, device, together)
        return runs, scores

    def values(self, runs: Run, device: jax.Device) -> np.ndarray:
        """(runs, n): the estimated cost-to-go."""
        values = programs.values(
            self.learner, self._on(for_loops(device), wide.is_narrowed(runs)), runs
        )
        return np.asarray(values)[:, : self.task.problem.size]

    def to_leaves(self, runs: Run) -> list[np.ndarray]:
        """A stack of runs as arrays to save, which no padding or choice of floats shows in."""
        leaves = jax.tree.leaves(wide.widened(_on_host(runs)))
        return [
            leaf[_corner(like.shape)] for leaf, like in zip(leaves, self.leaf_shapes, strict=True)
        ]

    def from_leaves(self, leaves: list[np.ndarray], device: jax.Device) -> Run:
        """The stack of runs that `to_leaves` was given."""
        like = self._shapes(self.setup)
        if len(leaves) < len(jax.tree.leaves(like)):  # format version 1 could save plain floats
            plain = jax.tree.structure(wide.without_exponents(like))
            leaves = jax.tree.leaves(wide.widened(jax.tree.unflatten(plain, leaves)))
        if self.task.capacity > self.task.problem.size:
            saved, ones = leaves, np.ones(len(leaves[0]), int)
            fresh = self.start(1.0 * ones, np.inf * ones, ones, device)
            leaves = list(map(np.array, jax.tree.leaves(wide.widened(_on_host(fresh)))))
            for whole, part in zip(leaves, saved, strict=True):
                whole[_corner(part.shape[1:])] = part
        runs = jax.tree.unflatten(jax.tree.structure(like), leaves)
        return self._place(jax.tree.map(_typed_like, like, runs), device)

    def memory(self, runs: Run) -> Any:
        """The memory of the first run, on the default device."""
        first = jax.tree.map(lambda leaf: leaf[0], wide.widened(_on_host(runs.memory)))
        return jax.device_put(jax.tree.map(_typed_like, self._shapes(self.setup).memory, first))

    def traced(self) -> jax.stages.Traced:
        """A run with all that the learner, the simulator and the user's scores compute."""
        stops = np.arange(2, dtype=np.int32)
        return programs.whole_run.trace(
            self.learner, self._unpadded_setup, jax.random.key(0), stops
        )

    def digest(self) -> str:
        """A digest of the operations and constants of `traced`. It cannot see into callbacks."""
        traced = self.traced()
        with jax.default_device(host_cpu()):  # a callback can only be lowered for its own device
            text = traced.lower(lowering_platforms=("cpu",)).as_text()
        text = re.sub(r"@\w+", "@", text)  # the names of inner functions vary from run to run
        constants = fingerprint(_on_host((self._unpadded_setup.known, traced.jaxpr.consts)))
        return hashlib.sha256((text + constants).encode()).hexdigest()

    def compiled(self, runs: Run, device: jax.Device, together: int) -> Program:
        """The program that advances such runs."""
        arguments = self.arguments(runs, 1, 0, 1, for_loops(device), together)
        return Program(programs.advance_groups.lower(*arguments).compile(), loop.STEP_LOOP)

    def _advance(
        self, runs: Run, count: int, now: int, until: int, device: jax.Device, together: int
    ) -> tuple[Run, dict[str, np.ndarray]]:
        home, rest = for_loops(device), (count, now, until)
        if device.platform != "cpu" or self._is_all_one_kernel(runs, device, together):
            return self._advance_on(runs, *rest, home, together)
        with unshared(device) as own:
            later, scores = self._advance_on(jax.device_put(runs, own), *rest, own, together)
        return jax.device_put(later, home), scores

    def _is_all_one_kernel(self, runs: Run, device: jax.Device, together: int) -> bool:
        case = self.task.capacity, self.task.rows.width, self.task.simulator, self.setup.scores
        compiled = functools.partial(self.compiled, runs, device, together)
        return inspect_once(self.learner, case, compiled, warn=self.setup.checked)

    def _advance_on(
        self, runs: Run, count: int, now: int, until: int, place: jax.Device, together: int
    ) -> tuple[Run, dict[str, np.ndarray]]:
        rest = count, now, until, place, together
        later, scores, in_range = programs.advance_groups(*self.arguments(runs, *rest))
        if not np.asarray(in_range):
            runs = jax.device_put(runs._replace(memory=wide.widened(runs.memory)), place)
            later, scores, _ = programs.advance_groups(*self.arguments(runs, *rest))
        names = loop.score_names(self.setup)
        return later, {name: np.asarray(scores[name])[:, : self.stops.size] for name in names}

    def arguments(
        self, runs: Run, count: int, now: int, until: int, place: jax.Device, together: int
    ) -> tuple:
        """Those of `advance_groups`, for runs that are on the device `place`."""
        setup, span = self._on(place, wide.is_narrowed(runs)), np.array([now, until], np.int32)
        lanes = place.platform == "cpu"
        stops = self._padded_stops if lanes else self.stops
        return self.learner, lanes, together, setup, runs, stops, span, np.int32(count)

    def _suits_plain_floats(self) -> bool:
        """Whether z is likely to stay in their range, since leaving it means compiling again."""
        task, problem = self.task, self.task.problem
        if (
            not self.learner.plain_floats
            or task.cost_noise
            or task.simulator
            or self.setup.scores.custom
        ):
            return False
        # v grows by about a step's cost on each visit, and no further than the answer.
        finite = task.exact_value[np.isfinite(task.exact_value)]
        reach = np.abs(problem.cost[problem.source] + problem.edge_cost).mean()
        reach = min(np.abs(finite).max(), reach * self.stops[-1] / task.live_states)
        return bool(reach / problem.temperature < -np.log(wide.least_plain(float_type())))

    def _on(self, place: jax.Device, plain: bool) -> Setup:
        if (plain, place) not in self._placed:
            setup = self._plain if plain else self.setup
            self._placed[plain, place] = jax.device_put(setup, place)
        return self._placed[plain, place]

    def _place(self, runs: Run, device: jax.Device) -> Run:
        """Runs in wide floats on a device, and in plain ones if they fit."""
        plain = None if self._plain is None else wide.narrowed(runs.memory)
        return jax.device_put(
            runs if plain is None else runs._replace(memory=plain), for_loops(device)
        )

    def _shapes(self, setup: Setup) -> Run:
        """A stack of one run, as shapes and types."""
        one = np.ones(1, float_type())
        return _start_on("cpu").eval_shape(
            self.learner, setup, np.ones((1, 5), np.uint32), half_life_schedule(one, one)
        )

    @functools.cached_property
    def _unpadded_setup(self) -> Setup:
        if self.task.capacity == self.task.problem.size:
            return self.setup
        return self._unpadded.setup(self.learner, self.setup.scores)


def _start_on(platform: str) -> Any:
    return quick_jit(programs.start, platform, static=(0,))


def _corner(shape: tuple[int, ...]) -> tuple[slice, ...]:
    """In each run of a stack, the leading block of that shape."""
    return slice(None), *map(slice, shape)


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _on_host(tree: Any) -> Any:
    return jax.tree.map(np.asarray, _keys_as_data(tree))


def _stack_of_one(tree: Any) -> Any:
    return jax.tree.map(lambda like, leaf: _typed_like(like, leaf[None]), tree, _on_host(tree))


def _keys_as_data(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, tree)


def _typed_like(like: Any, leaf: Any) -> Any:
    return jax.random.wrap_key_data(leaf, dtype=like.dtype) if _is_key(like) else leaf
