"""A problem together with the map that its states lie on."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from lmdpjax import checks
from lmdpjax.arrays import float_type, is_traced
from lmdpjax.maps.grid import ByContent, Grid, unmasked
from lmdpjax.model.problem import LMDP
from lmdpjax.model.validation import check_shape, state_indices

HostOrDevice = np.ndarray | Array


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Layout(ByContent):
    """Where a world's states lie on its map, and how the cost of a cell prices its moves."""

    grid: Grid
    cells: np.ndarray  # (n, 2) the (row, col) of each state
    states: np.ndarray  # (rows, cols) the state at rest in each cell; −1 on walls
    by_distance: bool = False  # whether a step costs in proportion to the distance moved
    cut_corners: bool = False
    weight: np.ndarray | None = None  # (rows, cols) what `with_step_cost` multiplies its cost by

    @functools.cached_property
    def _flat_cells(self) -> np.ndarray:
        return np.ravel_multi_index(tuple(self.cells.T), self.grid.shape)

    def costs(
        self,
        step_cost: HostOrDevice,
        source: HostOrDevice,
        target: HostOrDevice,
        terminal: HostOrDevice,
    ) -> tuple[HostOrDevice, HostOrDevice]:
        """The (n,) state costs and (edges,) edge costs of a (rows, cols) step cost."""
        traced = is_traced(step_cost, source, target, terminal)
        xp = jnp if traced else np
        step_cost, source, target = map(xp.asarray, (step_cost, source, target))
        cost = xp.where(xp.asarray(terminal), 0, step_cost.ravel()[self._flat_cells])
        corners_block = not self.cut_corners and (traced or bool(np.isinf(cost).any()))
        edge_cost = xp.zeros(source.shape, cost.dtype)
        if not (self.by_distance or corners_block):
            return cost, edge_cost

        row, col = (xp.asarray(part, np.int32) for part in self.cells.T)
        row_from, row_to, col_from, col_to = row[source], row[target], col[source], col[target]
        vertical, horizontal = row_from != row_to, col_from != col_to
        diagonal = vertical & horizontal
        if self.by_distance:
            rate = xp.where(vertical | horizontal, cost[source], 0)  # staying is free, even at inf
            edge_cost = xp.where(diagonal, rate * 2**0.5, rate)
        if corners_block:
            impassable = xp.isinf(cost)[self.states]
            squeezes = diagonal & (impassable[row_from, col_to] | impassable[row_to, col_from])
            edge_cost = xp.where(squeezes, xp.inf, edge_cost)
        return xp.zeros_like(cost) if self.by_distance else cost, edge_cost


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class World:
    """An LMDP and the cells of its states, as `random_walk` and `inertia` give them.

    It is a pytree whose leaves are the problem's. The map is static and is compared by content,
    so a jitted function compiles once for all worlds on equal maps.
    """

    problem: LMDP
    layout: Layout = dataclasses.field(metadata={"static": True})

    @property
    def grid(self) -> Grid:
        """The map."""
        return self.layout.grid

    @property
    def cells(self) -> np.ndarray:
        """(n, 2): the (row, col) of each state."""
        return self.layout.cells

    @property
    def states(self) -> np.ndarray:
        """(rows, cols): the state at rest in each cell, and −1 on walls."""
        return self.layout.states

    def state(self, cell: ArrayLike) -> int:
        """The state at a (row, col) cell; with inertia, the one at rest there."""
        return int(self.states[self.grid.cell(cell)])

    def to_metres(self, states: ArrayLike) -> np.ndarray:
        """(k,) states, such as a path, as the (k, 2) centres (x, y) of their cells in metres."""
        return self.grid.to_metres(self.cells[state_indices("states", states, len(self.cells))])

    def to_grid(self, per_state: ArrayLike) -> Array:
        """(..., n) values as (..., rows, cols), from the states at rest. Walls are NaN."""
        check_shape("per_state", np.shape(per_state)[-1:], (self.problem.size,), scalar=False)
        xp = jnp if is_traced(per_state) else np
        picked = xp.asarray(unmasked("per_state", per_state), float_type())[..., self.states]
        return jax.device_put(
            xp.where(xp.broadcast_to(self.grid.free, picked.shape), picked, np.nan)
        )

    def from_grid(self, per_cell: ArrayLike) -> Array:
        """(..., rows, cols) values as (..., n): each state gets the value of its cell."""
        check_shape("per_cell", np.shape(per_cell)[-2:], self.grid.shape, scalar=False)
        values: HostOrDevice = (
            jnp.asarray(per_cell) if is_traced(per_cell) else np.ma.array(per_cell)
        )
        return jnp.asarray(unmasked("per_cell", values[..., self.cells[:, 0], self.cells[:, 1]]))

    def with_step_cost(self, step_cost: ArrayLike) -> World:
        """This world with another step cost. It works under `jit`, `vmap` and `grad`.

        Args:
            step_cost: one number, or (rows, cols) with walls ignored. Cells that are masked or
                cost inf are impassable.

        Returns:
            A world with the same states and edges.
        """
        problem = self.problem
        per_cell: HostOrDevice
        if is_traced(step_cost):
            per_cell = jnp.asarray(step_cost, problem.cost.dtype)
            check_shape("step_cost", per_cell.shape, self.grid.shape)
            per_cell = jnp.broadcast_to(per_cell, self.grid.shape)
        else:
            per_cell = cell_costs(self.grid, step_cost)
        if self.layout.weight is not None:
            per_cell = per_cell * self.layout.weight.astype(per_cell.dtype)
        cost, edge_cost = self.layout.costs(
            per_cell, problem.source, problem.target, problem.terminal
        )
        xp = jnp if is_traced(cost, problem.cost) else np
        cost = xp.where(problem.terminal, problem.cost, cost)
        return World(problem.replace(cost=cost, edge_cost=edge_cost), self.layout)

    def __repr__(self) -> str:
        return f"World({self.grid}, {self.problem})"


def goal_cells(grid: Grid, goal: ArrayLike | None) -> np.ndarray:
    """(free cells,) bool: the cells asked for, or else those marked on the map."""
    if goal is None and not grid.goals:
        raise ValueError("the map marks no goal: pass goal=(row, col)")
    marked = np.zeros(grid.shape, bool)
    marked[tuple(grid.cells(grid.goals if goal is None else goal, "goal").T)] = True
    return marked[grid.free]


def start_states(layout: Layout, start: ArrayLike | None) -> np.ndarray | None:
    """The states at the cells asked for, or else at those marked on the map, or else None."""
    cells = layout.grid.cells(layout.grid.starts if start is None else start, "start")
    return layout.states[tuple(cells.T)] if cells.size else None


def cell_costs(grid: Grid, step_cost: ArrayLike) -> np.ndarray:
    """(rows, cols) from one number or such an array. Masked cells cost inf; walls are unchecked."""
    if is_traced(step_cost):
        raise ValueError(
            "under jit, vmap or grad, build the world outside and use world.with_step_cost"
        )
    given: np.ma.MaskedArray = np.ma.array(step_cost)
    check_shape("step_cost", given.shape, grid.shape)
    cost = np.where(given.mask, np.inf, checks.floats("step_cost", given.data))
    cost = np.broadcast_to(cost, grid.shape)
    if (at := checks.first(grid.free & ~(cost > -np.inf))) is not None:
        row, col = divmod(at, grid.shape[1])
        raise ValueError(f"step_cost is {cost[row, col]} at cell ({row}, {col})")
    return cost
