"""The output folder, and the commands that write to one."""

import errno
import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import xarray

from lmdpjax import files
from lmdpjax.cli import cache
from lmdpjax.files import OutputFolder

SAVED = Path(__file__).parent / "saved_v1"
ROOM = SAVED / "room.txt"


def write(path, name, text, overwrite=False):
    with OutputFolder(path, overwrite) as folder, folder.writing(name) as draft:
        draft.write_text(text)


def test_ours_is_replaced_an_edited_file_on_request_and_a_foreign_one_never(tmp_path):
    write(tmp_path, "a", "first")
    write(tmp_path, "a", "second")
    (tmp_path / "a").write_text("edited")
    (tmp_path / "b").write_text("foreign")
    with pytest.raises(FileExistsError, match="has changed"):
        write(tmp_path, "a", "third")
    with pytest.raises(FileExistsError, match="did not write"):
        write(tmp_path, "b", "ours", overwrite=True)
    with OutputFolder(tmp_path, overwrite=True) as folder:
        folder.remove(["a", "b"])
    assert [(tmp_path / name).read_text() for name in "ab"] == ["edited", "foreign"]
    write(tmp_path, "a", "third", overwrite=True)
    assert (tmp_path / "a").read_text() == "third"


def test_a_kill_between_the_record_and_the_file_leaves_the_file_ours(tmp_path, monkeypatch):
    write(tmp_path, "a", "first")
    replace = Path.replace

    def die(draft, target):
        if target.name == "a":
            raise KeyboardInterrupt
        return replace(draft, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", die)
        write(tmp_path, "a", "second")
    with OutputFolder(tmp_path) as folder:
        assert (folder.status("a"), (tmp_path / "a").read_text()) == ("ours", "first")


@pytest.mark.parametrize("failure", [None, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_there_is_one_writer_with_or_without_flock(tmp_path, monkeypatch, failure):
    def unsupported(*arguments):
        raise OSError(failure, os.strerror(failure))

    if failure:
        monkeypatch.setattr(fcntl, "flock", unsupported)
    with OutputFolder(tmp_path), pytest.raises(BlockingIOError, match="delete") as refusal:
        write(tmp_path, "a", "second writer")
    write(tmp_path, "a", "later")
    if failure:  # a job on another host was killed
        lock = Path(str(refusal.value).partition("delete ")[2])
        lock.write_text("1\nanother-host\n")
        with pytest.raises(BlockingIOError, match=lock.name):
            write(tmp_path, "a", "locked out")
        lock.unlink()
        write(tmp_path, "a", "after deleting the lock")


def test_a_command_is_refused_while_another_writes_and_a_failure_leaves_no_folder(cli):
    with OutputFolder("results"):
        assert "is writing to results" in cli("solve", ROOM, fails=True)
    cli("solve", ROOM, "--step-cost", -3, fails=True)
    assert not Path("results").exists()


def test_overwriting_removes_only_our_own_outdated_figures(cli):
    cli("solve", ROOM, "--format", "svg")
    Path("results/cost_to_go.pdf").write_text("mine")
    assert "did not write" in cli("solve", ROOM, "--format", "pdf", "--overwrite", fails=True)
    cli("solve", ROOM, "--step-cost", 2, "--overwrite")
    assert Path("results/cost_to_go.pdf").read_text() == "mine"
    assert not Path("results/cost_to_go.svg").exists()


def test_plot_keeps_an_edited_table_unless_told_to_overwrite(cli):
    shutil.copytree(SAVED / "finished32", "old")
    cli("plot", "old")
    Path("old/summary.csv").write_text("edited")
    assert "Kept, as you may have edited them: summary.csv" in cli("plot", "old")
    assert Path("old/summary.csv").read_text() == "edited"
    cli("plot", "old", "--overwrite")
    assert Path("old/summary.csv").read_text().startswith("learner")


@pytest.mark.parametrize(
    ("command", "data", "figure"),
    [("solve", "solution.nc", "cost_to_go.png"), ("liouville", "liouville.nc", "policy.png")],
)
def test_version_1_results_open_and_are_known_to_the_same_command(cli, command, data, figure):
    shutil.copytree(SAVED / command, "results")
    Path("results", figure).write_text("unrecorded, so perhaps edited")
    old = files.load(Path("results", data))
    assert "other results" in cli(command, ROOM, "--goal", "0,3", fails=True)
    assert f"edited them: {figure}" in cli(command, ROOM)
    new = files.load(Path("results", data))
    exact = [name for name in old if "path" not in name]  # a release may change the draws
    xarray.testing.assert_allclose(new[exact], old[exact], rtol=1e-8)
    cli(command, ROOM, "--overwrite")
    assert Path("results", figure).read_bytes().startswith(b"\x89PNG")


def test_the_cache_is_trimmed_to_its_most_recent_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 25)
    for used, name in enumerate(["notes.txt", "c-cache", "a-cache", "b-cache"]):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (used, used))
    cache.trim(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a-cache", "b-cache", "notes.txt"]


def test_a_truncated_cache_entry_is_written_again_in_silence(tmp_path):
    program = """
import pathlib, sys, jax
from lmdpjax.cli.cache import use_cache
use_cache()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.jit(jax.numpy.sin)(1.0)
(entry,) = pathlib.Path(sys.argv[1]).rglob("*sin*-cache")
entry.write_bytes(entry.read_bytes()[:20])
jax.clear_caches()
jax.jit(jax.numpy.sin)(1.0)
assert entry.stat().st_size > 20
"""
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    command = sys.executable, "-c", program, tmp_path
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert "cache" not in result.stderr
