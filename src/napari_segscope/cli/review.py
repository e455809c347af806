"""The commands `segscope review` and `segscope export`."""

from pathlib import Path
from typing import Annotated

import pandas as pd
from cyclopts import Parameter

from napari_segscope.cli.batch import JoinChannels
from napari_segscope.cli.demo import can_open_window
from napari_segscope.cli.options import Flag
from napari_segscope.cli.terminal import errors, output, print_table, progress_bar
from napari_segscope.study import export as exporting
from napari_segscope.study.batch.state import PROBLEMS
from napari_segscope.study.review import Review
from napari_segscope.study.review.review import read_first_labels_recipe

Images = Annotated[list[Path], Parameter(help="Images, or folders of them.")]
Labels = Annotated[
    Path, Parameter(help="The labels' folder: a batch's, another program's or a new one.")
]
# Without a window, the terminal lists this many of the most unusual inputs.
_MOST_SHOWN = 10


def review(
    images: Images,
    /,
    *,
    labels: Labels,
    recipe: Path | None = None,
    join_channels: JoinChannels = None,
    window: bool = True,
) -> int:
    """Correct and accept a folder's labels in napari or, with no display, write its tables.

    Parameters
    ----------
    recipe
        A recipe or a model, to make first labels for images that have none.
    window
        Open napari, if there is a display.
    """
    with progress_bar():
        study = Review(
            images, labels, read_first_labels_recipe(recipe), join_channels=join_channels
        )
    if window and can_open_window():
        from napari_segscope.widgets.review.widget import show

        show(study, recipe)
        return 0
    with progress_bar():
        summary = study.survey()
    disputes = study.disputes()
    if disputes:
        remarks = [each.remark for each in disputes.values()]
        ranked = pd.DataFrame({"input": list(disputes), "agreement": remarks})
        shown = ["input", "status"]
    else:
        ranked = summary.ranking()[["input", "unusual"]]
        shown = ["input", "why", "status"]
    print_table(ranked.head(_MOST_SHOWN).merge(summary.subjects[shown].fillna("")))
    faults = {
        name: " ".join(item.warnings)
        for name, item in study.items.items()
        if item.status in PROBLEMS
    }
    _print_faults(faults)
    output.print(f"{study.progress} The tables and the report are in {labels}.")
    return 1 if faults else 0


def export(
    images: Images,
    /,
    *,
    labels: Labels,
    layout: exporting.Layout,
    out: Path,
    accepted_only: Flag = False,
    join_channels: JoinChannels = None,
    keep_names: Flag = False,
) -> int:
    """Write images and labels as a data set, without the rejected ones.

    Parameters
    ----------
    layout
        pairs for StarDist and Cellpose, nnunet, geojson for QuPath, or imagej for ROIs.
    out
        A new or empty folder.
    accepted_only
        Also leave out what is flagged or not yet reviewed.
    keep_names
        Name the files as the tables do, although those names may hold a patient's folder.
    """
    with progress_bar():
        study = Review(images, labels, join_channels=join_channels)
        done = exporting.export(
            study, layout, out, accepted_only=accepted_only, keep_names=keep_names
        )
    _print_faults(done.faults)
    output.print(f"{done.sentence} The data set is in {out}.")
    return 1 if done.faults else 0


def _print_faults(faults: dict[str, str]) -> None:
    for name, fault in faults.items():
        errors.print(f"{name}: {fault}")
