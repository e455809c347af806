"""The three plots of the Inspect widget."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.colors import hsv_to_rgb, rgb_to_hsv
from matplotlib.ticker import MaxNLocator

from napari_segscope.study.inspection import Profile, Quality


@dataclass(frozen=True)
class Legend:
    """The names of the classes, and their colours in the layer."""

    names: Mapping[int, str]
    colours: Mapping[int, Any]

    def name(self, label: int) -> str:
        """Return the class's name, or else a name made from its label."""
        return self.names.get(label) or (f"Label {label}" if label else "Background")

    def colour(self, label: int) -> Any:
        """Return the class's hue at a brightness that shows in both themes, or else grey."""
        if label not in self.colours:
            return "grey"
        hue, saturation, _ = rgb_to_hsv(self.colours[label][:3])
        return hsv_to_rgb((hue, saturation, 0.8))


class Position(NamedTuple):
    """The place that is in view along a profile."""

    unit: str
    """What one step of the profile is called: "Slice" or "Frame"."""
    number: int


def draw_histogram(axes: Axes, quality: Quality, legend: Legend) -> None:
    """Draw the image's histogram, with a normal distribution for each class."""
    total = quality.counts.sum(axis=0)
    axes.stairs(total, quality.edges, fill=True, color="grey", alpha=0.45)
    values = np.linspace(quality.edges[0], quality.edges[-1], 400)
    lines = [
        axes.plot(values, density, color=legend.colour(label), linewidth=1.8)[0]
        for label, density in zip(quality.classes, quality.normal_curves(values), strict=True)
    ]
    names = [legend.name(label)[:16] for label in quality.classes]
    axes.legend(
        lines, names, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1),
        handlelength=1, columnspacing=1, borderaxespad=0,
    )  # fmt: skip
    axes.set(xlabel="Brightness", ylabel="Pixels", yticks=[], ylim=(0, None))


def draw_areas(
    axes: Axes, profile: Profile, legend: Legend, position: Position, pixel: tuple[float, str]
) -> None:
    """Draw each class's area in each slice. `pixel` is the area of one pixel and its unit."""
    for label, areas in profile.areas.items():
        axes.plot(areas * pixel[0], color=legend.colour(label))
    axes.set(ylabel=f"Area ({pixel[1]})", ylim=(0, None))
    _mark_slice(axes, profile, position)


def draw_dice(
    axes: Axes, profile: Profile, legend: Legend, position: Position, labels_of: Mapping[int, int]
) -> None:
    """Draw each class's Dice score in each slice, and their mean.

    `labels_of` maps the ids of the reference back to the labels that were paired with them.
    """
    for scored, dice in profile.dice.items():
        axes.plot(dice, color=legend.colour(labels_of.get(scored, scored)), linewidth=1)
    axes.plot(profile.mean_dice, color=rcParams["text.color"], label="Mean")
    axes.legend(loc="lower center")
    # The end slices have few pixels and erratic scores, so the axis limit leaves them out.
    lowest = np.nanmin([1, *profile.mean_dice[profile.worst_first()]])
    axes.set(ylabel="Dice", ylim=(lowest - 0.05, 1.01))
    _mark_slice(axes, profile, position)


def _mark_slice(axes: Axes, profile: Profile, position: Position) -> None:
    axes.axvline(position.number, color=rcParams["text.color"], linewidth=0.8, linestyle=":")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.set(xlabel=position.unit, xlim=(-0.5, len(profile.extent) - 0.5))
