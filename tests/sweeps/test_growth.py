"""Saved sweeps that grow, and those of format version 1."""

import json
import shutil
import threading
import time
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray

import lmdpjax as lm
from lmdpjax import files
from lmdpjax.sweeps import folder, plan, state, workers
from lmdpjax.sweeps.memories import memory_of
from lmdpjax.training.runner import Runner
from tests.problems import random_problem

SAVED = Path(__file__).parents[1] / "saved_v1"
PROBLEM = random_problem(7)
FIRST = {
    "problem": PROBLEM,
    "learners": ["passive-z"],
    "rate": [0.4, 1],
    "half_life": [50, np.inf],
    "seeds": 3,
    "steps": 700,
    "record": [0, 1, 10, 100, 200, 300, 700],
    "cost_noise": 0.1,
    "estimates": True,
    "memories": True,
}
GROWN = FIRST | {
    "problem": {"warm": PROBLEM.replace(temperature=2.0), "first": PROBLEM},
    "learners": ["q-learning", "passive-z"],
    "rate": [1, 0.7, 0.4],
    "seeds": [5, 2, 1, 0],
    "cost_noise": [0.2, 0.1],
}


def counted(**call):
    """A sweep's results, and the steps that it took."""
    steps, leave = [0], workers.Workers.__exit__

    def count(self, *error):
        leave(self, *error)
        steps.append(self.steps_done)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workers.Workers, "__exit__", count)
        return lm.sweep(**call), sum(steps)


def contents(path, pattern="[!.]*"):
    return {file: file.read_bytes() for file in path.rglob(pattern) if file.is_file()}


@pytest.mark.optimised
def test_a_grown_sweep_equals_a_fresh_one_and_runs_only_what_is_missing(tmp_path):
    first = lm.sweep(**FIRST, out=tmp_path)
    grown, steps = counted(**GROWN, out=tmp_path)
    xarray.testing.assert_identical(grown, lm.sweep(**GROWN))
    xarray.testing.assert_identical(xarray.load_dataset(tmp_path / "runs.nc"), grown)
    assert steps == (8 * 24 - 12) * 700

    before = contents(tmp_path)
    again, steps = counted(**FIRST, out=tmp_path)
    xarray.testing.assert_equal(again.drop_vars("memory"), first.drop_vars("memory"))
    assert (steps, contents(tmp_path)) == (0, before)


def test_more_steps_go_on_from_the_memories_and_left_out_settings_come_from_the_folder(tmp_path):
    lm.sweep(**FIRST | {"steps": 300, "record": FIRST["record"][:-1]}, out=tmp_path)
    longer, steps = counted(problem=PROBLEM, steps=700, record=FIRST["record"], out=tmp_path)
    xarray.testing.assert_identical(longer, lm.sweep(**FIRST))
    assert steps == 12 * 400
    said = []
    xarray.testing.assert_identical(lm.sweep(PROBLEM, out=tmp_path, announce=said.append), longer)
    assert said[0].startswith("As saved: 700 steps; 3 seeds")


def test_a_count_of_records_keeps_the_saved_steps(tmp_path):
    saved = lm.sweep(**FIRST | {"record": 6}, out=tmp_path)["step"].values.tolist()
    for _ in range(2):
        longer = lm.sweep(**FIRST | {"record": 6, "steps": 1400}, out=tmp_path)
        assert longer["step"].values.tolist() == [*saved, 1400]


@pytest.mark.optimised
def test_a_kill_at_any_write_while_it_grows_loses_nothing(tmp_path, monkeypatch):
    larger = FIRST | {"seeds": 4, "steps": 700}
    start = FIRST | {"steps": 300, "record": FIRST["record"][:-1]}
    first, fresh = lm.sweep(**start, out=tmp_path / "out"), lm.sweep(**larger)
    snapshots = {}  # by their contents, since most saves repeat the one before

    def snapshot(change):
        def after(path, *arguments, **keywords):
            result = change(path, *arguments, **keywords)
            seen = frozenset(contents(tmp_path / "out", "*").items())
            if seen not in snapshots and not (
                change.__name__ == "unlink" and path.suffix == ".tmp"
            ):
                snapshots[seen] = shutil.copytree(tmp_path / "out", tmp_path / str(len(snapshots)))
            return result

        return after

    def advance(*arguments, advance=Runner.advance, turn=threading.Lock()):  # noqa: B008
        with turn:  # or the runs could all finish before the first save
            time.sleep(0.1)
            return advance(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Runner, "advance", advance)
        patch.setattr(workers, "LEAST_SLICE", 1000)
        patch.setattr(workers, "SLICE_SECONDS", 1e-3)
        patch.setattr(folder, "SAVE_SECONDS", 0)
        patch.setattr(folder, "MOST_TIME_SAVING", 1)
        patch.setattr(Path, "replace", snapshot(Path.replace))
        patch.setattr(Path, "unlink", snapshot(Path.unlink))
        lm.sweep(**larger, out=tmp_path / "out")
    left = []
    for killed in snapshots.values():
        on_disk = files.load(killed / "runs.nc")
        assert on_disk.identical(first) or on_disk.identical(fresh)
        resumed, steps = counted(**larger, out=killed)
        xarray.testing.assert_identical(resumed, fresh)
        assert not list(killed.glob("progress/*"))
        left.append(steps)
    assert left == sorted(left, reverse=True) and len(set(left)) > 2
    assert (left[0], left[-1]) == (12 * 400 + 4 * 700, 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seeds": [1, 2, 3]}, "differ in: seeds"),
        ({"rate": [0.5, 1]}, "differ in: rate"),
        ({"cost_noise": [0.0, 0.2]}, "differ in: cost_noise"),
        ({"scores": "regret"}, "differ in: scores"),
        ({"record": [0, 1, 10, 100, 200, 400, 700]}, "differ in: record"),
        ({"steps": 800}, "memories=True"),
    ],
)
def test_a_call_that_would_lose_runs_is_refused(tmp_path, changes, message):
    lm.sweep(**FIRST | {"memories": False}, out=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match=message):
        lm.sweep(**FIRST | {"memories": False} | changes, out=tmp_path)
    assert contents(tmp_path) == before


def test_results_that_were_edited_are_returned_but_not_replaced(tmp_path):
    lm.sweep(**FIRST, out=tmp_path).assign(mine=1).to_netcdf(tmp_path / "runs.nc", engine="scipy")
    assert "mine" in lm.sweep(**FIRST, out=tmp_path)
    with pytest.raises(FileExistsError, match="has changed"):
        lm.sweep(**FIRST | {"seeds": 4}, out=tmp_path)


def test_memories_that_no_longer_fit_are_kept_and_not_continued(tmp_path, monkeypatch):
    runs = lm.sweep(**FIRST, out=tmp_path)
    monkeypatch.setattr(state.StateFormat, "fits", lambda *_: False)
    with pytest.raises(ValueError, match="cannot go on"):
        lm.sweep(PROBLEM, steps=800, out=tmp_path)
    xarray.testing.assert_identical(lm.sweep(PROBLEM, out=tmp_path), runs)


def test_the_memory_of_a_run_is_the_one_that_learn_returns():
    runs = lm.sweep(**GROWN).sel(problem="first", cost_noise=0.1, learner="passive-z")
    memories = memory_of(runs.sel(rate=0.4, half_life=50), PROBLEM, "passive-z")
    schedule = lm.learners.half_life_schedule(0.4, 50.0)
    alone = lm.learn(jax.random.key(2), PROBLEM, "passive-z", 700, schedule, 7, 0.1)
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a[1], b), memories, alone.memory)
    with pytest.raises(ValueError, match="not all of these runs"):
        memory_of(runs, GROWN["problem"]["warm"], "passive-z")


def version_1_call(**changes):
    """The call in saved_v1/make.py."""
    blind = ["estimating-z", "explorer"] if jax.config.jax_enable_x64 else []
    return {
        "problem": lm.worlds.random_walk(lm.read_map(SAVED / "room.txt")).problem,
        "learners": ["greedy-z", "passive-z", "q-learning", *blind],
        "rate": 0.5,
        "half_life": [100, np.inf],
        "seeds": 4,
        "steps": 400,
        "record": 4,
        "cost_noise": 0.1,
        "estimates": True,
    } | changes


def test_a_finished_version_1_sweep_is_returned_untouched(tmp_path, bits):
    out = shutil.copytree(SAVED / f"finished{bits}", tmp_path / "out")
    before, saved = contents(out), xarray.load_dataset(out / "runs.nc")
    xarray.testing.assert_identical(lm.sweep(**version_1_call(), out=out), saved)
    xarray.testing.assert_identical(lm.sweep(version_1_call()["problem"], out=out), saved)
    assert contents(out) == before
    assert lm.summarize(saved).index.tolist() == version_1_call()["learners"]


def test_version_1_sweeps_grow_and_resume(tmp_path, bits, recwarn):
    saved = xarray.load_dataset(SAVED / f"finished{bits}" / "runs.nc")
    fresh, all_steps = counted(**version_1_call(seeds=5))
    out = shutil.copytree(SAVED / f"finished{bits}", tmp_path / "finished")
    grown = lm.sweep(**version_1_call(seeds=5), out=out)
    xarray.testing.assert_equal(
        grown.sel(seed=range(4))[["error", "value"]], saved[["error", "value"]]
    )
    xarray.testing.assert_equal(grown.sel(seed=4), fresh.sel(seed=4))

    # Of each learner's runs at half-life 100, seeds 0 and 1 are done and 2 and 3 at step 150.
    out = shutil.copytree(SAVED / f"interrupted{bits}", tmp_path / "interrupted")
    resumed, steps = counted(**version_1_call(seeds=5), out=out)
    done = {"half_life": 100, "seed": [0, 1]}
    xarray.testing.assert_equal(resumed["error"].sel(done), saved["error"].sel(done))
    rest = {"seed": [2, 3, 4]}
    xarray.testing.assert_allclose(resumed.sel(rest), fresh.sel(rest), rtol=1e-4, atol=1e-5)
    assert steps <= all_steps - saved.sizes["learner"] * 2 * 400 - 3 * 2 * 150
    assert not (out / "progress").exists()
    changed = [each for each in recwarn if "estimating-z and explorer changed" in str(each.message)]
    assert len(changed) == (2 if bits == 64 else 0)


@pytest.mark.parametrize("text", ["", '{"format_version": 1, "sett', "{}"])
def test_a_damaged_label_is_named_and_overwrite_gets_past_it(tmp_path, text):
    out = shutil.copytree(SAVED / "interrupted64", tmp_path / "out")
    (out / "progress" / "settings.json").write_text(text)
    (out / "progress" / "done-notes.npz").write_text("mine")
    with pytest.raises(FileExistsError, match=r"settings\.json is damaged"):
        lm.sweep(**FIRST, out=out)
    lm.sweep(**FIRST, out=out, overwrite=True)
    assert [path.name for path in (out / "progress").iterdir()] == ["done-notes.npz"]


def test_someone_else_s_progress_folder_is_kept(tmp_path):
    (tmp_path / "progress").mkdir()
    (tmp_path / "progress" / "settings.json").write_text(json.dumps({"theme": "dark"}))
    with pytest.raises(FileExistsError, match="did not write it"):
        lm.sweep(**FIRST, out=tmp_path, overwrite=True)


def test_your_own_score_is_saved_and_must_be_passed_again(tmp_path):
    call = FIRST | {"scores": {"mean": lambda memory, value: value.mean()}, "out": tmp_path}
    runs = lm.sweep(**call)
    np.testing.assert_allclose(runs["mean"].sel(step=700), runs["value"].mean("state"))
    assert counted(**call | {"seeds": 4})[1] == 4 * 700
    with pytest.raises(ValueError, match="pass them again"):
        lm.sweep(**FIRST, out=tmp_path)


def test_a_list_that_version_1_saved_as_a_digest_is_taken_from_the_call():
    label = json.loads((SAVED / "interrupted64" / "progress" / "settings.json").read_text())
    text = json.dumps(json.loads(label["settings"]) | {"seeds": files.fingerprint(np.arange(300))})
    assert plan.Plan.from_json(text, {"seeds": np.arange(300)}).settings.seeds.size == 300
    with pytest.raises(plan.UnknownListError, match="seeds"):
        plan.Plan.from_json(text, {"seeds": np.arange(301)})
