"""Between a problem's edges and square matrices, dense or sparse."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import sparse as jax_sparse
from numpy.typing import ArrayLike
from scipy import sparse

from lmdpjax import checks
from lmdpjax.arrays import is_traced, rounded
from lmdpjax.model import validation

type Matrix = ArrayLike | sparse.sparray | jax_sparse.BCOO | jax_sparse.BCSR
MAX_DENSE_STATES = 30_000


def edges_of(passive: Any) -> tuple[int, validation.Edges]:
    """The number of states, and an edge for each stored entry. Repeated entries add."""
    if isinstance(passive, jax_sparse.BCSR):
        passive = passive.to_bcoo()
    if isinstance(passive, jax_sparse.BCOO):
        passive = passive.update_layout(n_batch=0, n_dense=0)
    elif not sparse.issparse(passive):
        passive = checks.floats("passive", passive)
    shape = passive.shape
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] == 0:
        raise ValueError(f"passive must be a square matrix of one state or more, not shape {shape}")
    validation.check_size(shape[0], passive.nnz if sparse.issparse(passive) else 0)
    if isinstance(passive, jax_sparse.BCOO):
        index = np.asarray(passive.indices)
        stored = (index < shape[0]).all(axis=1)  # JAX pads with indices that are out of range
        passive = sparse.coo_array((np.asarray(passive.data)[stored], index[stored].T), shape)
    matrix = sparse.csr_array(passive)
    data = checks.floats("passive", matrix.data)
    matrix = sparse.csr_array((data, matrix.indices.copy(), matrix.indptr.copy()), shape)
    matrix.sum_duplicates()
    source = np.repeat(np.arange(shape[0], dtype=np.int32), np.diff(matrix.indptr))
    return shape[0], validation.Edges(source, matrix.indices, matrix.data, np.zeros(matrix.nnz))


def to_matrix(
    source: jax.Array, target: jax.Array, per_edge: ArrayLike, size: int, form: bool | str
) -> Matrix:
    """See `LMDP.to_matrix`."""
    checks.choice("sparse", form, (False, True, "bcoo", "bcsr"))
    checks.unmasked("per_edge", per_edge)
    validation.check_shape("per_edge", np.shape(per_edge), source.shape, scalar=False)
    if not form:
        if size > MAX_DENSE_STATES:
            raise ValueError(f"{size:,} states are too many for a dense matrix: pass sparse=True")
        return _dense(source, target, per_edge, size)
    places = np.asarray(source), np.asarray(target)
    matrix = sparse.csr_array((np.asarray(per_edge), places), (size, size))
    if form is True:
        return matrix
    return (jax_sparse.BCOO if form == "bcoo" else jax_sparse.BCSR).from_scipy_sparse(matrix)


def _dense(source: jax.Array, target: jax.Array, per_edge: ArrayLike, size: int) -> jax.Array:
    if is_traced(source, target, per_edge):
        entries = jnp.asarray(per_edge)
        return jnp.zeros((size, size), entries.dtype).at[source, target].add(entries)
    dense = np.zeros((size, size), rounded(per_edge).dtype)
    np.add.at(dense, (np.asarray(source), np.asarray(target)), rounded(per_edge))
    return jax.device_put(dense)
