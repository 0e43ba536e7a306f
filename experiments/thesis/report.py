"""Where the reproduction's figures and claims go."""

import contextlib

import numpy as np
from matplotlib.figure import Figure

import lmdpjax as lm

WALLS = {"reflect": "reflexive walls", "absorb": "absorptive walls"}
STEPS = 200_000
RECORDS = 101
GREEDY_HALF_LIFE, PASSIVE_HALF_LIFE = 1e4, 3e4


class Report:
    def __init__(self, folder, seeds):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.seeds, self.claims = folder, seeds, []

    @contextlib.contextmanager
    def figure(self, number, columns=1, height=3.6):
        figure = Figure(figsize=(max(4.8, min(4.8 * columns, 9.6)), height), layout="constrained")
        yield figure.subplots(1, columns)
        figure.savefig(self.folder / f"figure_{number}.png", dpi=150, bbox_inches="tight")

    def sweep(self, walls, learners, half_life, steps=STEPS):
        problem = lm.worlds.burdelis(walls).problem
        return lm.sweep(problem, learners, 1, half_life, self.seeds, steps, evenly(steps))

    def claim(self, section, text, measured, holds):
        self.claims.append(f"| {section} | {text} | {measured} | {'yes' if holds else '**no**'} |")

    def table(self):
        head = "| section | the thesis says | we measure (reflexive / absorptive) | holds |"
        return "\n".join([head, "|---|---|---|---|", *self.claims])


def evenly(steps):
    return np.linspace(0, steps, RECORDS).astype(int)


def draw(ax, curves, title, label, log=True):
    """Named curves over linear steps, as the thesis draws them."""
    for number, (name, curve) in enumerate(curves.items()):
        ax.plot(curve["step"], curve, ("-", "--", ":")[number % 3], label=name)
    ax.set(title=title, xlabel="steps", ylabel=label, yscale="log" if log else "linear")
    ax.ticklabel_format(axis="x", scilimits=(0, 3), useMathText=True)
    ax.margins(x=0)
    ax.grid(color="0.9")
    ax.spines[["top", "right"]].set_visible(False)
    if len(curves) > 1:
        ax.legend(frameon=False, fontsize="small")


def mean(runs, score="error"):
    return runs[score].mean("seed").squeeze()


def percent(fractions):
    return " / ".join(f"{round(float(f'{100 * each:.2g}'), 3):g}%" for each in fractions)
