"""How one case is timed."""

import dataclasses
import gc
import os
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path

import jax
from scipy import sparse
from scipy.sparse.linalg import splu

import lmdpjax as lm

DATA = Path(os.environ.get("LMDPJAX_DATA", Path(__file__).parents[2] / "shared" / "data"))
REPEATS = 5
PATIENCE = 3.0  # seconds after which a function is not repeated again
# SuperLU's best settings for an M-matrix.
TUNED = {
    "permc_spec": "MMD_AT_PLUS_A",
    "diag_pivot_thresh": 0,
    "relax": 1,
    "panel_size": 1,
    "options": {"SymmetricMode": True},
}


@dataclasses.dataclass
class Trial:
    """Our call and its peers."""

    ours: Callable
    peers: dict[str, Callable] = dataclasses.field(default_factory=dict)
    # From our result and each peer's: raises if they disagree, and may return a remark.
    check: Callable = lambda ours, **peers: None
    # For a peer too slow to do the whole job: the share that it does. Its time is scaled up.
    shares: dict[str, float] = dataclasses.field(default_factory=dict)
    own_process: bool = True  # whether our call runs here, so that its memory is measured


def transposed_factors(matrix, diagonal=1.0):
    """Of diagonal · I − matrix. SuperLU is handed the transpose, which needs no conversion."""
    return splu((diagonal * sparse.eye_array(matrix.shape[0], format="csr") - matrix).T, **TUNED)


def moving_ai(name):
    return lm.read_map(DATA / "movingai" / f"{name}.map")


def timed(function):
    began = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - began, result


def best(function, spent=0.0):
    times = []
    while not times or (len(times) < REPEATS and spent + sum(times) < PATIENCE):
        times.append(timed(function)[0])
    return min(times)


def measure(trial):
    gc.collect()  # or the first call would pay for the garbage of the imports
    first, result = timed(trial.ours)
    warm = best(trial.ours, first)
    kilobyte = 1024 if sys.platform == "darwin" else 1
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / kilobyte / 1024
    results, peers = {}, {}
    for name, peer in trial.peers.items():
        once, results[name] = timed(peer)
        peers[name] = min(once, best(peer, once)) / trial.shares.get(name, 1)
    remark = trial.check(result, **results)
    return {
        "first": first,
        "warm": warm,
        "peak": peak * trial.own_process,
        "peers": peers,
        "remark": remark or "",
    }
