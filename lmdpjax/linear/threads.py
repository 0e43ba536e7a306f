"""Spreading NumPy and SciPy jobs over the cores, with threads: both release the GIL."""

import concurrent.futures
import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterable

import numpy as np
import threadpoolctl
from scipy import sparse

from lmdpjax.arrays import usable_cores

MOST_EDGES_AT_ONCE = 20_000_000
LEAST_SHARE = 250_000  # the fewest entries of a matrix that are worth a thread of their own


def in_threads[Item, Found](
    function: Callable[[Item], Found], items: Iterable[Item], edges_each: int
) -> list[Found]:
    """`map` on all cores, or on fewer for jobs so large that memory matters more."""
    items = list(items)
    threads = min(usable_cores(), len(items), MOST_EDGES_AT_ONCE // max(edges_each, 1))
    if threads <= 1:
        return list(map(function, items))
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


class _SerialBlas:
    """A context in which BLAS keeps to the thread that calls it.

    Its own threads spin between calls, and would take the cores from ours. The setting holds for
    the whole process, so the last thread to leave restores it.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._restore = threading.Lock(), 0, contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._inside == 0:
                self._restore.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if self._inside == 0:
                self._restore.close()


_thread_pools = functools.cache(threadpoolctl.ThreadpoolController)
serial_blas = _SerialBlas()


class ThreadedMatrix:
    """A sparse matrix whose products with vectors are split by rows over the cores."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        parts = int(np.clip(matrix.nnz // LEAST_SHARE, 1, usable_cores()))
        self._parts = [matrix]
        if parts > 1:
            cuts = np.searchsorted(matrix.indptr, np.arange(1, parts) * (matrix.nnz // parts))
            limits = [0, *cuts, matrix.shape[0]]
            self._parts = [_rows(matrix, *pair) for pair in itertools.pairwise(limits)]
            self._pool = concurrent.futures.ThreadPoolExecutor(parts - 1)

    def __matmul__(self, vector: np.ndarray) -> np.ndarray:
        others = [self._pool.submit(part.dot, vector) for part in self._parts[1:]]
        first = self._parts[0] @ vector
        return np.concatenate([first, *(part.result() for part in others)]) if others else first


def _rows(matrix: sparse.csr_array, first: int, last: int) -> sparse.csr_array:
    """matrix[first:last], sharing its entries, which SciPy's slicing and constructor would copy."""
    part, offsets = (
        sparse.csr_array((last - first, matrix.shape[1])),
        matrix.indptr[first : last + 1],
    )
    entries = slice(offsets[0], offsets[-1])
    part.data, part.indices, part.indptr = (
        matrix.data[entries],
        matrix.indices[entries],
        offsets - offsets[0],
    )
    return part
