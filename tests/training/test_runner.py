"""What must not change a run: padding, plain floats, lanes, and being saved."""

import dataclasses
import functools
import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lmdpjax as lm
from lmdpjax.kernels import wide
from lmdpjax.kernels.clients import for_loops, unshared
from lmdpjax.kernels.devices import devices_for
from lmdpjax.learners import SlowLearnerWarning, Table
from lmdpjax.learners.names import BY_NAME, as_learner
from lmdpjax.training.programs import advance_groups
from lmdpjax.training.runner import Runner
from lmdpjax.training.scores import Scores
from lmdpjax.training.task import Task, padded_alike
from tests.problems import chain, chain_value, star

CPU = jax.devices("cpu")[0]
STOPS = np.array([150, 3000])


def runner_of(task, learner, scores=None):
    return Runner(task, as_learner(learner), Scores.of(scores), STOPS)


def started(runner, rate=0.7):
    return runner.start(np.array([rate]), np.array([np.inf]), np.array([3]), CPU)


def finish(runner, runs, now=0):
    """The last leaves, values and scores."""
    runs, scores = runner.advance(runs, 1, now, STOPS[-1], CPU, 1)
    last = [score[:, -1] for score in scores.values()]
    return [*runner.to_leaves(runs), runner.values(runs, CPU), *last]


def assert_same_bits(left, right):
    for one, other in zip(left, right, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


@pytest.mark.optimised
def test_a_run_goes_on_the_same_with_padding_which_shares_the_compiled_loop():
    learner = "greedy-z"  # tests/sweeps pads the others
    uneven = [chain(n, 0.3).replace(start=np.arange(n + 1) / (n * (n + 1) / 2)) for n in (40, 70)]
    alone = runner_of(Task(uneven[0]), learner, "regret")
    padded, larger = (
        runner_of(task, learner, "regret") for task in padded_alike([*map(Task, uneven)])
    )
    halfway, _ = padded.advance(started(padded), 1, 0, 777, CPU, 1)
    saved, expected = padded.to_leaves(halfway), finish(alone, started(alone))
    for runner in (alone, padded):
        assert_same_bits(finish(runner, runner.from_leaves(saved, CPU), 777), expected)
    compiled = advance_groups._cache_size()
    finish(larger, started(larger))
    assert advance_groups._cache_size() == compiled


def test_only_problems_of_similar_size_and_equal_width_are_padded_alike():
    problems = [chain(9, 1.0), chain(99, 1.0), chain(59, 1.0), chain(7, 1.0), star(3), star(90)]
    capacities = [task.capacity for task in padded_alike([*map(Task, problems)])]
    assert capacities == [10, 100, 100, 10, 4, 91]


@pytest.mark.optimised
@pytest.mark.parametrize("learner", ["passive-z", "greedy-z"])
def test_plain_floats_give_the_bits_of_wide_ones(learner, bits):
    task, plain = Task(chain(40, 0.3)), as_learner(learner)
    runners = [
        runner_of(task, each)
        for each in (plain, dataclasses.replace(plain, plain_floats=False).described(learner))
    ]
    assert [wide.is_narrowed(started(runner)) for runner in runners] == [True, False]
    assert_same_bits(*(finish(runner, started(runner)) for runner in runners))


@pytest.mark.optimised
def test_wide_floats_take_over_when_z_leaves_the_range():
    runner = runner_of(Task(chain(40, 8.0)), "passive-z")
    runs = started(runner, rate=1.0)
    assert wide.is_narrowed(runs)
    widened = jax.tree.map(jnp.asarray, wide.widened(jax.device_get(runs)))
    assert_same_bits(
        finish(runner, runs), finish(runner, jax.device_put(widened, runs.state.device))
    )
    # At rate 1 each estimate is the cost of one sampled path, a whole number of steps.
    value = finish(runner, runs)[-2]
    assert value.max() > max(750, chain_value(40, 8).max())
    np.testing.assert_allclose(value / 8, np.round(value / 8), atol=1e-9)


@pytest.mark.optimised
def test_the_accelerator_s_blocks_give_the_same_run_as_the_cpu_s_lanes():
    runner = runner_of(Task(chain(40, 0.3)), "greedy-z")
    learner, _, *rest = runner.arguments(started(runner), 1, 0, STOPS[-1], for_loops(CPU), 1)
    batched, in_lanes = (advance_groups(learner, lanes, *rest) for lanes in (False, True))
    np.testing.assert_array_equal(batched[0].state, in_lanes[0].state)
    np.testing.assert_allclose(batched[1]["error"], in_lanes[1]["error"], rtol=1e-13)


@functools.cache
def open_map(side):
    return Task(lm.worlds.random_walk(np.ones((side, side), bool), (0, 0), neighbours=4).problem)


@pytest.mark.parametrize(
    ("name", "side"), [*((name, 200) for name in BY_NAME), ("greedy-z", 8), ("estimating-z", 8)]
)
def test_every_built_in_learner_compiles_to_one_kernel_that_copies_no_table(name, side):
    runner = runner_of(open_map(side), name)
    program = runner.compiled(started(runner), CPU, 1)
    assert program.is_one_kernel() and program.is_all_one_kernel()
    assert program.copies(least=side**2) == []


def test_a_batch_of_several_groups_starts_with_its_kernel():
    """Copies before it would be shared with the client's thread, which may then run it too."""
    runner = runner_of(Task(chain(40, 0.3)), "passive-z", "regret")
    runs = runner.start(np.ones(4), np.full(4, np.inf), np.arange(4), CPU)
    lowered = advance_groups.lower(*runner.arguments(runs, 4, 0, 1, for_loops(CPU), 2))
    entry = lowered.compile().as_text().partition("\nENTRY")[2]
    assert re.search(r" (call|copy|fusion|while)\(", entry)[1] == "call"


def counting(total=jnp.sum):
    def step(model, memory, visit):
        (z, visits), here = memory, visit.state
        weights = model.gain(here) * z[model.successors(here)]
        change = (total(weights) - z[here]) / (1 + visits[here])
        memory = z.set(here, z[here] + change), visits.set(here, visits[here] + 1)
        return memory, visit.act(weights / weights.sum())

    return lm.learners.Learner(
        lambda model, key: (Table.of(jnp.ones(model.size)), Table.of(jnp.zeros(model.size))),
        step,
        lambda model, memory: -jnp.log(memory[0].arrays),
    )


def test_a_user_s_learner_is_told_only_if_it_misses_the_fast_path():
    task, sorting = Task(chain(999, 0.01)), counting(lambda row: jnp.sort(row).sum())
    with warnings.catch_warnings(action="error"):
        fast = runner_of(task, counting())
        expected = finish(fast, started(fast))
    with pytest.warns(SlowLearnerWarning, match="its step sorts"):
        slow = runner_of(task, sorting)
        found = finish(slow, started(slow))
    np.testing.assert_allclose(found[-2], expected[-2], rtol=1e-12)


def test_a_slow_program_runs_on_a_client_that_no_other_thread_has():
    def step(model, key, visit):
        return jax.random.fold_in(key, 1), visit.take(0)

    keyed = lm.learners.Learner(
        lambda model, key: key, step, lambda model, key: jax.random.normal(key, (model.size,))
    )
    runner = runner_of(Task(chain(9, 1.0)), keyed, {"median": lambda _, value: jnp.median(value)})
    with unshared(CPU) as first:
        found = finish(runner, started(runner))
    assert first is for_loops(CPU) and len({place for _, place in runner._placed}) == 2
    assert found[-1] == np.median(found[-3])


def test_a_learner_that_copies_an_array_on_each_step_is_told():
    def step(model, memory, visit):
        return (memory[0].at[visit.state].add(1), memory[0]), visit.take(0)

    copying = lm.learners.Learner(
        lambda model, key: (jnp.zeros(model.size),) * 2, step, lambda model, memory: memory[1]
    )
    with pytest.warns(SlowLearnerWarning, match=r"copies a whole f64\[1000\]"):
        runner = runner_of(Task(chain(999, 0.01)), copying)
        finish(runner, started(runner))


def test_only_an_unmodified_built_in_learner_has_a_description():
    assert lm.learners.q_learning(0.5).description == "q-learning(0.5)"
    assert lm.learners.q_learning(0.5000001).description == "q-learning(0.5000001)"
    assert dataclasses.replace(lm.learners.greedy_z(), step=counting().step).description is None


def test_small_work_stays_on_the_cpu_unless_the_user_chose_a_device(monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda backend="card": [backend])
    assert (devices_for(1), devices_for(100_000)) == (["cpu"], ["card"])
    with jax.default_device(CPU):
        assert devices_for(100_000) == [CPU]
