"""Sweeps that are stopped, killed, or spread over devices and processes."""

import errno
import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import xarray

import lmdpjax as lm
from lmdpjax.sweeps import folder, workers
from tests.problems import random_problem

pytestmark = pytest.mark.optimised

PATIENCE = 120
# The command line, saving so often that a short sweep can be killed part of the way through.
EAGER_TO_SAVE = """
from lmdpjax import cli
from lmdpjax.sweeps import folder, workers
folder.SAVE_SECONDS, workers.SLICE_SECONDS = 0, 0.02
cli.main()
"""


def sweep(out=None, **more):
    problem, learners = random_problem(7), ["passive-z", "q-learning"]
    return lm.sweep(
        problem,
        learners,
        [0.4, 1],
        [50, np.inf],
        3,
        100_000,
        7,
        0.1,
        estimates=True,
        out=out,
        **more,
    )


@pytest.fixture
def short_slices(monkeypatch):
    monkeypatch.setattr(workers, "LEAST_SLICE", 1000)
    monkeypatch.setattr(workers, "SLICE_SECONDS", 2e-3)
    monkeypatch.setattr(folder, "SAVE_SECONDS", 0)
    monkeypatch.setattr(folder, "FILE_BYTES", 0)


def interrupt_at(share, seen):
    def progress(done, total):
        seen.append(done)
        if share * total <= done < total:
            raise KeyboardInterrupt

    return progress


def test_ctrl_c_keeps_all_the_work_and_the_sweep_resumes(tmp_path, short_slices):
    reached = 0
    for share in (0.02, 0.3, 0.6):
        seen = []
        with pytest.raises(KeyboardInterrupt):
            sweep(tmp_path, progress=interrupt_at(share, seen))
        assert seen[0] >= reached
        reached = seen[-1]
    with pytest.raises(FileExistsError, match="paid"):
        sweep(tmp_path, paid=True)
    xarray.testing.assert_identical(sweep(tmp_path), sweep())


def test_a_full_disk_leaves_what_was_saved(tmp_path, short_slices, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        sweep(tmp_path, progress=interrupt_at(0.3, []))
    saved = {path: path.read_bytes() for path in (tmp_path / "progress").iterdir()}

    def write_some(file, **arrays):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", write_some)
        with pytest.raises(OSError, match="No space"):
            sweep(tmp_path)
    assert {path: path.read_bytes() for path in (tmp_path / "progress").iterdir()} == saved
    xarray.testing.assert_identical(sweep(tmp_path), sweep())


def test_a_second_writer_is_refused(tmp_path):
    refusals = []

    def intrude(done, total):
        with pytest.raises(BlockingIOError, match="another sweep") as refusal:
            sweep(tmp_path, overwrite=True)
        refusals.append(refusal)

    sweep(tmp_path, progress=intrude)
    assert refusals


class Commands:
    """`lmdpjax sweep` in real processes. 11 runs divide evenly among no number of them."""

    def __init__(self, tmp_path):
        self.folder, self.started = tmp_path, []

    def start(self, out, steps, processes=1, **environment):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        command = "sweep --learner passive-z --rate 1 --half-life 1e4 --seeds 11"
        command += f" --steps {steps} --out {out}"
        cluster = f" --coordinator {address} --processes {processes} --process-id "
        environment = {
            **os.environ,
            "XDG_CACHE_HOME": str(self.folder.parent / "cache"),  # shared between the tests
            "JAX_PLATFORMS": "cpu",
            **environment,
        }
        program = sys.executable, "-c", EAGER_TO_SAVE
        self.started += [
            subprocess.Popen(
                [*program, *(command + (cluster + str(number)) * (processes > 1)).split()],
                cwd=self.folder,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            for number in range(processes)
        ]
        return self.started[-processes:]

    def finish(self, out, *arguments, **keywords):
        for process in self.start(out, *arguments, **keywords):
            output, _ = process.communicate(timeout=PATIENCE)
            assert process.returncode == 0, output
        return xarray.load_dataset(self.folder / out / "runs.nc")


@pytest.fixture
def commands(tmp_path):
    commands = Commands(tmp_path)
    yield commands
    for process in commands.started:
        process.kill()
        process.communicate()


def in_this_process(steps, **more):
    return lm.sweep(lm.worlds.burdelis().problem, "passive-z", 1, 1e4, 11, steps, **more)


def test_two_processes_of_four_devices_agree_with_one_device(commands):
    found = commands.finish("out", 5000, processes=2, JAX_NUM_CPU_DEVICES="4")
    xarray.testing.assert_identical(found, in_this_process(5000))


def test_killing_one_process_ends_the_other_and_one_process_resumes(commands):
    steps = 25_000_000
    survivor, victim = commands.start("out", steps, processes=2)
    deadline = time.monotonic() + PATIENCE
    while not list(commands.folder.glob("out/progress/*.npz")):
        assert time.monotonic() < deadline
        assert survivor.poll() is None
        time.sleep(0.01)
    victim.send_signal(signal.SIGKILL)
    output, _ = survivor.communicate(timeout=PATIENCE)
    assert survivor.returncode == 1
    assert "another process of this sweep has stopped" in output
    assert "Traceback" not in output
    resumed = in_this_process(steps, out=commands.folder / "out")
    xarray.testing.assert_identical(resumed, in_this_process(steps))
