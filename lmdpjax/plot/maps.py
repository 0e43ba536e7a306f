"""Values, arrows and paths on a map.

The axes are in metres if the map has them, and else in columns and rows. `field` sets that up, and
the functions that draw on its axes take cells either way.
"""

from typing import Any

import numpy as np
from matplotlib import colormaps, patheffects
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_rgba
from matplotlib.image import AxesImage
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D
from numpy.typing import ArrayLike

from lmdpjax import checks
from lmdpjax.maps.grid import Grid
from lmdpjax.model.solution import Solution
from lmdpjax.model.validation import check_shape, state_indices
from lmdpjax.plot import style
from lmdpjax.worlds.world import World

MOST_ARROWS_ACROSS = 40
MARGIN = 5  # cells
OUTLINE = [patheffects.withStroke(linewidth=3.2, foreground="white")]
# Viridis without its darkest part, which could be taken for a wall.
VALUE_COLOURS = ListedColormap(colormaps["viridis"](np.linspace(0.22, 1, 256)))
CELL_COLOURS = {"wall": "black", "unmapped": "0.55", "too close": "0.85", "unreachable": "#F9D5D3"}


def field(
    grid: Grid,
    values: ArrayLike | None = None,
    ax: Axes | None = None,
    label: str | None = None,
    **image: Any,
) -> Axes:
    """A map, with values in colour. Walls are black, and cells with no finite value are pink.

    Args:
        grid: the map.
        values: (rows, cols), as `world.to_grid` gives them. Masked cells have no value.
        ax: where to draw; by default a new figure.
        label: the title of a colour bar. Without it there is no bar and no legend.
        image: passed to `imshow`.

    Returns:
        The axes: x and y in metres if the map has a resolution, and else column and row.
    """
    checks.instance("grid", grid, Grid, "a Grid, such as world.grid")
    if values is not None:
        check_shape("values, as world.to_grid gives them,", np.shape(values), grid.shape)
    ax = style.axes(ax)
    frame = _frame(grid)
    kinds = {"wall": ~grid.free, "unmapped": grid.unmapped, "too close": grid.too_close}
    if values is not None:
        known = np.where(grid.free, np.ma.array(values, float).filled(np.nan), np.nan)
        kinds["unreachable"] = grid.free & ~np.isfinite(known)
    overlay, patches = np.zeros((*grid.shape, 4), np.uint8), []
    for name, cells in kinds.items():
        if cells is not None and cells.any():
            overlay[cells] = np.multiply(to_rgba(CELL_COLOURS[name]), 255)
            patches.append(Patch(facecolor=CELL_COLOURS[name], edgecolor="0.4", label=name))
    # Above the values, so that thin walls still show on a large map.
    ax.imshow(overlay, transform=frame + ax.transData, zorder=0.5)
    if values is not None:
        image = {"cmap": VALUE_COLOURS, "transform": frame + ax.transData, **image}
        shown = ax.imshow(np.ma.masked_invalid(known), **image)
        if label is not None:
            colour_bar(ax, shown, label)
    _set_axes(ax, grid, frame)
    if label is not None and len(patches) > 1:
        _legend(ax, patches)
    return ax


def colour_bar(ax: Axes, image: AxesImage, label: str) -> None:
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)), label=style.literal(label))


def _frame(grid: Grid) -> Affine2D:
    """From (col, row) to the axes' coordinates."""
    if grid.resolution is None:
        return Affine2D()
    first, right, down = grid.to_metres([(0, 0), (0, 1), (1, 0)])
    return Affine2D.from_values(*(right - first), *(down - first), *first)


def _set_axes(ax: Axes, grid: Grid, frame: Affine2D) -> None:
    # Crop to the open space, since a robot's map is mostly unexplored border.
    room = grid.free if grid.too_close is None else grid.free | grid.too_close
    cols, rows = (
        np.clip(np.flatnonzero(room.any(axis))[[0, -1]] + [-MARGIN, MARGIN], 0, size - 1)
        + np.array([-0.5, 0.5])
        for axis, size in enumerate(grid.shape[::-1])
    )
    if grid.resolution is None:
        ax.set(xlim=cols, ylim=rows[::-1], xlabel="column", ylabel="row")
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    else:
        x, y = frame.transform([(col, row) for col in cols for row in rows]).T
        ax.set(xlim=(x.min(), x.max()), ylim=(y.min(), y.max()), xlabel="x (m)", ylabel="y (m)")


def _legend(ax: Axes, patches: list[Patch]) -> None:
    handles = [*ax.get_legend_handles_labels()[0], *patches]
    ax.legend(
        handles=handles,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=len(handles) if len(handles) <= 4 else 3,
        frameon=False,
        fontsize="small",
    )


def _points(ax: Axes, cells: ArrayLike) -> np.ndarray:
    """(k, 2) cells as the (2, k) coordinates of their centres on axes that `field` drew."""
    frame = ax.images[-1].get_transform() - ax.transData
    return frame.transform(np.reshape(np.asarray(cells, float), (-1, 2))[:, ::-1]).T


def arrows(ax: Axes, heading: np.ndarray, colour: str = "white", **more: Any) -> None:
    """(rows, cols, 2) arrows in (row, col) steps of length up to 1, thinned on a large map."""
    cell = np.hypot(*np.diff(_points(ax, [(0, 0), (0, 1)])).ravel())
    shown_cells = max(np.ptp(ax.get_xlim()), np.ptp(ax.get_ylim())) / cell
    every = int(np.ceil(min(shown_cells, max(heading.shape[:2])) / MOST_ARROWS_ACROSS))
    row, col = np.indices(heading.shape[:2])[:, every // 2 :: every, every // 2 :: every]
    shown = np.hypot(*heading[row, col].T).T > 1e-9
    if shown.any():
        cells = np.c_[row[shown], col[shown]]
        tails = _points(ax, cells)
        ax.quiver(
            *tails,
            *(_points(ax, cells + heading[tuple(cells.T)]) - tails),
            facecolor=colour,
            edgecolor="0.15",  # or white would be faint on the lightest cells
            linewidth=0.3,
            angles="xy",
            scale_units="xy",
            scale=1.35 / every,
            units="xy",
            width=0.08 * every * cell,
            pivot="middle",
            **more,
        )


def trail(ax: Axes, cells: ArrayLike, **line: Any) -> None:
    """A path through (k, 2) cells, with a dot at its start. `line` goes to `plot`."""
    x, y = _points(ax, cells)
    line = {"color": style.COLOURS[1], "lw": 1.8, "path_effects": OUTLINE, **line}
    ax.plot(x, y, **line)
    ax.plot(x[:1], y[:1], "o", color=line["color"], mec="white", ms=8, clip_on=False)


def goals(ax: Axes, cells: ArrayLike) -> None:
    """A star on each of (k, 2) cells."""
    x, y = _points(ax, cells)
    ax.plot(x, y, "*", color=style.COLOURS[4], mec="black", mew=0.6, ms=15, clip_on=False)


def cost_to_go(
    world: World,
    solution: Solution,
    path: ArrayLike | None = None,
    ax: Axes | None = None,
    *,
    best: ArrayLike | None = None,
) -> Axes:
    """The cost-to-go of a world in colour, with its policy's mean direction as arrows.

    Args:
        world: a world on a map.
        solution: of `world.problem`.
        path: states to draw as a line, such as those of a rollout.
        ax: where to draw; by default a new figure.
        best: the states of the best path, to draw beside it.

    Returns:
        The axes, as `field` sets them up.

    Example:
        >>> import lmdpjax as lm
        >>> world = lm.worlds.burdelis()
        >>> lm.plot.cost_to_go(world, lm.solve(world.problem)).get_xlabel()
        'column'
    """
    checks.instance("world", world, World, "a World, such as random_walk gives")
    checks.instance("solution", solution, Solution, "the whole result of solve")
    problem, value = world.problem, np.asarray(solution.value)
    source, target = np.asarray(problem.source), np.asarray(problem.target)
    check_shape("this world's solution.value", value.shape, (problem.size,), scalar=False)
    check_shape("this world's solution.policy", solution.policy.shape, source.shape, scalar=False)
    steps = (world.cells[target] - world.cells[source]) * np.asarray(solution.policy)[:, None]
    drift = np.stack([np.bincount(source, part, problem.size) for part in steps.T], axis=1)
    length = np.hypot(*drift.T)[:, None]
    moving = np.isfinite(value) & ~np.asarray(problem.terminal)
    direction = np.where(moving[:, None], drift / np.maximum(length, 1e-6), 0)

    ax = field(world.grid, value[world.states], ax, "cost-to-go")
    arrows(ax, direction[world.states] * world.grid.free[..., None])
    if path is not None:
        beside = {} if best is None else {"label": "sampled path", "color": "#B5179E", "lw": 1.1}
        trail(ax, world.cells[state_indices("path", path, problem.size)], **beside)
    if best is not None:
        trail(ax, world.cells[state_indices("best", best, problem.size)], label="best path")
        legend = ax.get_legend()
        _legend(ax, [] if legend is None else list(legend.get_patches()))
    goals(ax, world.cells[np.asarray(problem.terminal)])
    return ax
