"""A solved maze: the densities, and the policy that follows from the adjoint."""

import dataclasses

import jax
import numpy as np
from scipy import special

from lmdpjax import checks
from lmdpjax.arrays import AnyArray, is_traced
from lmdpjax.linear.segments import Segments
from lmdpjax.linear.system import ConvergenceError, Outcome, Status
from lmdpjax.liouville.ends import End
from lmdpjax.liouville.operator import Operator
from lmdpjax.maps.grid import Grid
from lmdpjax.maps.moves import BLOCKED

NO_HEADING = -1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Maze(Outcome):
    """The densities and the policy of a map. From `solve_batch`, every field has two more axes.

    Logs are −inf where the density is 0.

    Attributes:
        log_direct: (rows, cols, headings) the discounted time spent in each state.
        log_adjoint: (rows, cols, headings) the discounted reward to come.
        log_conditional: (rows, cols, headings) their product, scaled to sum to 1.
        log_arrival: () the direct density at the goal, which is the adjoint at the start.
        policy: (rows, cols, headings) the adjoint normalised in each cell, or 0 if it is 0.
        advantage: (rows, cols) the policy's max minus its mean.
        heading: (rows, cols) the most probable; NO_HEADING at the goal and if there is none.
        passable: (rows, cols, headings) whether the cell ahead is free and reaches the goal.
        free: (rows, cols) whether a cell is free.
        start: (2,) its row and column.
        goal: (2,) likewise.
        residual: () the largest error of an equation in log form, over max(1, |log|).
        status: () a `Status`; under jit or vmap it says why the numbers are NaN.
    """

    log_direct: AnyArray
    log_adjoint: AnyArray
    log_conditional: AnyArray
    log_arrival: AnyArray
    policy: AnyArray
    advantage: AnyArray
    # Chosen in float64: rounding could tie the best heading with one that leads nowhere.
    heading: AnyArray
    passable: AnyArray
    free: AnyArray
    start: AnyArray
    goal: AnyArray
    residual: AnyArray
    status: AnyArray

    @property
    def grid(self) -> Grid:
        self.check_single()
        return Grid(np.asarray(self.free))

    def check_single(self) -> None:
        if self.free.ndim != 2:
            raise ValueError("this is a batch of mazes: pick one with batch[i, j]")

    def __getitem__(self, index: int | slice | tuple[int | slice, ...]) -> Maze:
        """Part of a batch."""
        np.empty(self.status.shape)[index]  # JAX would clip an index that is out of range
        if is_traced(self):
            return jax.tree.map(lambda leaf: leaf[index], self)
        return jax.device_put(jax.tree.map(lambda leaf: np.asarray(leaf)[index], self))

    def __repr__(self) -> str:
        return f"Maze(densities of shape {getattr(self.log_direct, 'shape', None)})"


def check_maze(maze: Maze) -> None:
    """Refuses all but one maze. Unless it is traced, its solve must not have failed."""
    checks.instance("maze", maze, Maze, "the result of liouville.solve")
    maze.check_single()
    if not is_traced(maze.status) and not maze.converged:
        status = Status(int(maze.status))
        raise ConvergenceError(f"this maze was not solved: its status is {status.name}", status)


def from_densities(
    operator: Operator,
    ends: tuple[End, End],
    log_direct: np.ndarray,
    log_adjoint: np.ndarray,
    residual: float,
) -> Maze:
    """A maze of NumPy arrays, from the (n,) log densities."""
    start, goal = ends
    cells, headings = operator.ahead.shape
    rows = Segments(np.repeat(np.arange(cells, dtype=np.int32), headings))
    log_total, share = rows.softmax(log_adjoint)
    reaches, share = log_total > -np.inf, share.reshape(cells, headings)
    passable = (operator.ahead != BLOCKED) & reaches[operator.ahead] & reaches[:, None]

    free = operator.medium.grid.free
    heading, advantage = np.full(free.shape, NO_HEADING), np.zeros(free.shape)
    heading[free] = np.where(reaches, np.where(passable, share, -1).argmax(axis=1), NO_HEADING)
    heading[goal.cell] = NO_HEADING
    advantage[free] = rows.max(share.ravel()) - reaches / headings

    log_product = log_direct + log_adjoint
    return Maze(
        log_direct=operator.to_grid(log_direct, -np.inf),
        log_adjoint=operator.to_grid(log_adjoint, -np.inf),
        log_conditional=operator.to_grid(special.log_softmax(log_product), -np.inf),
        log_arrival=np.logaddexp.reduce(log_direct[goal.states] + np.log(goal.shares)),
        policy=operator.to_grid(share, 0),
        advantage=advantage,
        heading=heading,
        passable=operator.to_grid(passable, False),
        free=free,
        start=np.array(start.cell),
        goal=np.array(goal.cell),
        residual=np.float64(residual),
        status=np.int32(Status.CONVERGED),
    )
