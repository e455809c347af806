"""The plot of one score over a study: a column for each method, and a point for each case."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from napari_segscope.study.evaluation.results import Key, Results, rows_of
from napari_segscope.study.reports import paper_style

# Blue and orange differ under every common colour blindness.
_MEASURED_COLOUR = "#648fff"
_FILLED_IN_COLOUR = "#fe6100"
# Columns are one unit apart. The points spread this far to each side, and the mean is beside them.
_SPREAD = 0.2
_MEAN_OFFSET = 0.32
_GOLDEN_RATIO = (5**0.5 - 1) / 2
# A method's name is wrapped at this many characters.
_NAME_WIDTH = 14


def points_of(results: Results, key: Key) -> pd.DataFrame:
    """Return the scores of one metric and class, with the position `x` of each point."""
    points = rows_of(results.scores, [key])
    column = pd.factorize(points["method"])[0]
    # Multiples of the golden ratio spread evenly, and put a case at one place in every column.
    place = (0.5 + pd.factorize(points["case"])[0] * _GOLDEN_RATIO) % 1
    return points.assign(x=column + _SPREAD * (2 * place - 1))


def draw_scores(axes: Axes, results: Results, key: Key, *, upright_names: bool = True) -> None:
    """Draw every case, and each method's mean with its interval."""
    points = points_of(results, key)
    is_filled_in = points["rule"].isin(["missing", "empty"])
    measured = points[~is_filled_in]
    filled_in = points[is_filled_in]
    axes.scatter(measured["x"], measured["value"], 14, _MEASURED_COLOUR, alpha=0.7, linewidths=0)
    if len(filled_in):
        axes.scatter(
            filled_in["x"],
            filled_in["value"],
            s=18,
            color=_FILLED_IN_COLOUR,
            marker="x",
            linewidths=1,
            label="Missing or empty",
        )
    summary = rows_of(results.summary, [key])
    columns = np.arange(len(summary))
    ink = axes.yaxis.label.get_color()
    axes.vlines(columns + _MEAN_OFFSET, summary["low"], summary["high"], color=ink, linewidth=1.2)
    axes.plot(columns + _MEAN_OFFSET, summary["mean"], "D", ms=4, c=ink, label="Mean, 95% interval")
    if upright_names:
        axes.set_xticks(columns, [_wrapped(name) for name in summary["method"]])
    else:
        axes.set_xticks(columns, [name[-2 * _NAME_WIDTH :] for name in summary["method"]])
        axes.tick_params("x", labelrotation=90)
    axes.set_xlim(-0.5, len(summary) - 0.4)
    axes.set_ylabel(textwrap.fill(results.title(key), 2 * _NAME_WIDTH + 6))
    axes.legend(
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=2,
        frameon=False,
        fontsize="small",
        columnspacing=0.8,
        handletextpad=0.1,
    )


def _wrapped(name: str) -> str:
    """Break a folder's name into lines, at its underscores and slashes where it has any."""
    breakable = name.replace("_", "_ ").replace("/", "/ ")
    return textwrap.fill(breakable, _NAME_WIDTH).replace("_ ", "_").replace("/ ", "/")


def score_figure(results: Results, key: Key) -> Figure:
    """Make a figure that is at least as wide as one column of a journal."""
    n_methods = len(results.cases[0].methods)
    with paper_style():
        figure = Figure((max(3.5, 0.8 + 1.05 * n_methods), 3.2), layout="constrained")
        draw_scores(figure.add_subplot(), results, key)
    return figure
