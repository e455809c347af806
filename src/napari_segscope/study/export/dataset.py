"""Choosing what goes into a data set, and writing it whole or not at all."""

import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from napari_segscope import catalog
from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.text import error_message
from napari_segscope.study.batch.records import Records
from napari_segscope.study.batch.state import InputState
from napari_segscope.study.export.neutral_names import neutral_names, write_key
from napari_segscope.study.export.nnunet import NnUNet
from napari_segscope.study.export.outlines import GeoJson, ImageJ
from napari_segscope.study.export.pairs import Pairs
from napari_segscope.study.export.writer import Writer
from napari_segscope.study.review import Review
from napari_segscope.study.review.items import Item, on_image
from napari_segscope.study.staging import staged

Layout = Literal["pairs", "nnunet", "geojson", "imagej"]
LAYOUTS: dict[str, type[Writer]] = {
    "pairs": Pairs,
    "nnunet": NnUNet,
    "geojson": GeoJson,
    "imagej": ImageJ,
}


@dataclass
class Exported:
    """What went into a data set, and what did not."""

    names: list[str] = field(default_factory=list)
    """Of the inputs, as the study's tables have them."""
    left_out: Counter[str] = field(default_factory=Counter)
    """How many, for each reason."""
    faults: dict[str, str] = field(default_factory=dict)
    """Why each input is left out that could not be read, or has lost the image of its labels."""
    notes: list[str] = field(default_factory=list)

    def leave_out(self, item: Item, reason: str, fault: str = "") -> None:
        """Count an input that is left out. A `fault` is one that the user would not expect."""
        self.left_out[reason] += 1
        if fault:
            self.faults[item.name] = fault

    @property
    def sentence(self) -> str:
        """How it went."""
        return " ".join([f"Exported {len(self.names)}.", *_left_out(self), *self.notes])


def export(
    review: Review,
    layout: Layout,
    out: str | os.PathLike[str],
    *,
    accepted_only: bool = False,
    keep_names: bool = False,
) -> Exported:
    """Write the labels that are on disk as a data set, without those of rejected inputs.

    Parameters
    ----------
    review
        The images and their labels.
    layout
        "pairs" for StarDist and Cellpose, "nnunet", "geojson" for QuPath, or "imagej".
    out
        A new or empty folder, so that no input of an earlier export is left in it.
    accepted_only
        Also leave out what is flagged or not yet reviewed.
    keep_names
        Name the files as the study's tables do, although those names may hold a patient's folder.

    Returns
    -------
    Exported
        The names of what was written, and the reasons for the rest.
    """
    kind = catalog.lookup(LAYOUTS, layout, "a layout")
    folder = Path(out).expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise SegscopeError(f"{folder} is not empty; export to a new folder.")
    if any(folder.is_relative_to(each.resolve()) for each in (*review.images, review.folder)):
        raise SegscopeError(
            f"{folder} is inside the study, where its files would pass for images or labels; "
            "export to a folder beside it."
        )
    review.refresh()
    done = Exported()
    records = Records(review.folder)
    every = list(review.items.values())
    items = [each for each in every if _is_wanted(each, each.state, accepted_only, done)]
    names = {name: name for name in review.items} if keep_names else neutral_names(every)
    with staged(folder, review.folder) as draft:
        writer = kind(draft, items)
        for index, item in enumerate(items):
            with progress.one_of(item.name, index, len(items)):
                try:
                    image = item.read_image(records)
                    stored = item.read_labels(records, image)
                    # The verdict must hold for the very files that were read.
                    if stored.scan is None or not _is_wanted(
                        item, stored.state, accepted_only, done
                    ):
                        continue
                    labels = on_image(stored.scan, image.scan)
                except SegscopeError as error:
                    done.leave_out(item, "unreadable", error_message(error))
                    continue
                writer.add(names[item.name], image.scan, labels)
                done.names.append(item.name)
        if not done.names:
            reasons = [*_left_out(done), *list(done.faults.values())[:1]]
            raise SegscopeError(" ".join(["There is nothing to export.", *reasons]))
        done.notes = writer.finish()
        if any(names[name] != name for name in done.names):
            key = write_key(review.folder, folder, {name: names[name] for name in done.names})
            done.notes.append(f"The key to its names is {key.name}, in the labels' folder.")
    return done


def _is_wanted(item: Item, state: InputState, accepted_only: bool, done: Exported) -> bool:
    """Whether an input goes into the data set. If not, the reason is noted in `done`."""
    status = state.verdict.status
    if status == "rejected":
        done.leave_out(item, "rejected")
    elif item.doubt:
        done.leave_out(item, "unreadable", item.doubt)
    elif accepted_only and status != "accepted" and state.problem != "changed":
        done.leave_out(item, "not accepted")
    elif state.problem == "failed":
        done.leave_out(item, "failed")
    elif not item.has_labels:
        done.leave_out(item, "without labels")
    elif state.problem is not None:
        done.leave_out(item, f"with a {state.problem} image", " ".join(state.warnings))
    else:
        return True
    return False


def _left_out(done: Exported) -> list[str]:
    """A sentence, if anything was."""
    listed = ", ".join(f"{count} {reason}" for reason, count in done.left_out.items())
    return [f"Left out {listed}."] if listed else []
