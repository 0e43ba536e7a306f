"""Compiling a whole inner loop as one CPU kernel.

XLA's CPU runtime dispatches each operation of a loop body by itself, at some 500 ns a learning
step. An experimental attribute makes it emit a call as one function instead. XLA declines a call
that it cannot emit so, such as one that sorts or uses a library. Results are the same either way.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata

ONE_KERNEL = "xla_cpu_small_call"
# XLA vectorises only the loops that split evenly over its threads: mostly, multiples of this.
EVEN = 96
# Where the processor has 512-bit vectors, they halve the cost of random numbers. Do not add
# xla_cpu_copy_insertion_use_region_analysis: it has been seen to drop copies that are needed.
LOOP_OPTIONS = {"xla_cpu_prefer_vector_width": 512}


@functools.cache
def quick_jit(function: Callable[..., Any], platform: str, static: tuple[int, ...] = ()) -> Any:
    """`jit` for code that runs briefly, where unrolling and vectorising cost more than they save.

    Only for a CPU is it optimised less: XLA's GPU backend supports no level below 2.
    """
    options = {"xla_backend_optimization_level": 1} if platform == "cpu" else None
    return jax.jit(function, static_argnums=static, compiler_options=options)


def computed_once[Tree](results: Tree) -> Tree:
    """The same pytree. Without this XLA may repeat its computation for each use of it."""
    return jax.lax.optimization_barrier(results)


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` as one kernel, if it can be one. Not for use under `vmap`."""

    def call(*arguments: Any) -> Any:
        results = jax.jit(function)(*arguments)
        results = set_xla_metadata(results, **{ONE_KERNEL: "true"}, inlineable="false")
        return jax.lax.optimization_barrier(results)

    return call
