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
    """The inputs that went into a data set, and the reasons why the others did not."""

    names: list[str] = field(default_factory=list)
    """The names of the exported inputs, as they appear in the study's tables."""
    left_out: Counter[str] = field(default_factory=Counter)
    """The number of inputs that were left out, for each reason."""
    faults: dict[str, str] = field(default_factory=dict)
    """The error of each input that could not be read, or whose image is missing or changed."""
    notes: list[str] = field(default_factory=list)

    def leave_out(self, item: Item, reason: str, fault: str = "") -> None:
        """Count an input that is left out. Pass `fault` if the user would not expect the reason."""
        self.left_out[reason] += 1
        if fault:
            self.faults[item.name] = fault

    @property
    def sentence(self) -> str:
        """A summary for the user."""
        return " ".join([f"Exported {len(self.names)}.", *_left_out_sentences(self), *self.notes])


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
        The names of the exported inputs, and the reasons why the others were left out.
    """
    writer_class = catalog.lookup(LAYOUTS, layout, "a layout")
    folder = Path(out).expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise SegscopeError(f"{folder} is not empty; export to a new folder.")
    if any(folder.is_relative_to(each.resolve()) for each in (*review.images, review.folder)):
        raise SegscopeError(
            f"{folder} is inside the study, where its files would pass for images or labels; "
            "export to a folder beside it."
        )
    review.refresh()
    exported = Exported()
    records = Records(review.folder)
    all_items = list(review.items.values())
    items = [each for each in all_items if _is_wanted(each, each.state, accepted_only, exported)]
    names = {name: name for name in review.items} if keep_names else neutral_names(all_items)
    with staged(folder, review.folder) as draft:
        writer = writer_class(draft, items)
        for index, item in enumerate(items):
            with progress.one_of(item.name, index, len(items)):
                try:
                    image = item.read_image(records)
                    stored = item.read_labels(records, image)
                    # The state is checked again, because it must be valid for the files that were
                    # just read.
                    if stored.scan is None:
                        continue
                    if not _is_wanted(item, stored.state, accepted_only, exported):
                        continue
                    labels = on_image(stored.scan, image.scan)
                except SegscopeError as error:
                    exported.leave_out(item, "unreadable", error_message(error))
                    continue
                writer.add(names[item.name], image.scan, labels)
                exported.names.append(item.name)
        if not exported.names:
            reasons = [*_left_out_sentences(exported), *list(exported.faults.values())[:1]]
            raise SegscopeError(" ".join(["There is nothing to export.", *reasons]))
        exported.notes = writer.finish()
        if any(names[name] != name for name in exported.names):
            key = write_key(review.folder, folder, {name: names[name] for name in exported.names})
            exported.notes.append(f"The key to its names is {key.name}, in the labels' folder.")
    return exported


def _is_wanted(item: Item, state: InputState, accepted_only: bool, exported: Exported) -> bool:
    """Return whether an input goes into the data set. If not, note the reason in `exported`."""
    status = state.verdict.status
    if status == "rejected":
        exported.leave_out(item, "rejected")
    elif item.listing_error:
        exported.leave_out(item, "unreadable", item.listing_error)
    elif accepted_only and status != "accepted" and state.problem != "changed":
        exported.leave_out(item, "not accepted")
    elif state.problem == "failed":
        exported.leave_out(item, "failed")
    elif not item.has_labels:
        exported.leave_out(item, "without labels")
    elif state.problem is not None:
        exported.leave_out(item, f"with a {state.problem} image", " ".join(state.warnings))
    else:
        return True
    return False


def _left_out_sentences(exported: Exported) -> list[str]:
    """Return a list with one sentence on the inputs that were left out, or an empty list."""
    listed = ", ".join(f"{count} {reason}" for reason, count in exported.left_out.items())
    return [f"Left out {listed}."] if listed else []
