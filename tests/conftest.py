import gc
import os
from pathlib import Path

import hypothesis
import jax
import matplotlib
import pytest
import threadpoolctl

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_traceback_in_locations_limit", 0)  # pytest's deep stacks slow compiling
matplotlib.use("Agg")
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")

DATA = Path(os.environ.get("LMDPJAX_DATA", Path(__file__).parents[2] / "shared" / "data"))
IN_CACHE_KEYS = jax.make_user_context()


@pytest.fixture(scope="session", autouse=True)
def frugal_runtime():
    """JAX's caches hold millions of live objects, and idle BLAS threads spin on the other core."""
    gc.set_threshold(200_000, 50, 50)
    threadpoolctl.threadpool_limits(1, "blas")
    yield
    gc.freeze()  # or pytest would walk them all several times on its way out


@pytest.fixture(autouse=True)
def optimisation(request, monkeypatch):
    """Compiling is most of the tests' time, and most run too little for optimising to pay."""
    marked = request.node.get_closest_marker("optimised")
    quick = marked is None and jax.default_backend() == "cpu"  # a GPU does not support it
    jax.config.update("jax_disable_most_optimizations", quick)
    IN_CACHE_KEYS.set_global(quick)  # or `jit` would reuse code from the other setting
    if marked is None:  # one run at a time, so that a sweep shares its loop with `learn`
        monkeypatch.setattr("lmdpjax.sweeps.placement.LANES", 1)
        monkeypatch.setattr("lmdpjax.sweeps.placement.MOST_GROUPS", 1)


@pytest.fixture(scope="session")
def data():
    """The folder of public maps and graphs. Tests that use it are skipped without it."""
    if not DATA.is_dir():
        pytest.skip("the public data is absent")
    return DATA


@pytest.fixture
def float32():
    """JAX's default precision, set for all threads as a user's is."""
    jax.config.update("jax_enable_x64", False)
    yield
    jax.config.update("jax_enable_x64", True)


@pytest.fixture(params=[64, 32])
def bits(request):
    """Runs a test in both precisions."""
    if request.param == 32:
        request.getfixturevalue("float32")
    return request.param


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs the command line in this process, in an empty folder."""
    from typer.testing import CliRunner

    from lmdpjax.cli import app, session

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(session, "_configure_jax", lambda: None)

    def run(*arguments, fails=False):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert (result.exit_code != 0) == fails, result.output
        return result.output

    return run
