"""Choosing what goes into a data set, and writing it whole or not at all."""

import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from napari_segscope import catalog, io
from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.text import sentence
from napari_segscope.study.export.nnunet import NnUNet
from napari_segscope.study.export.outlines import GeoJson, ImageJ
from napari_segscope.study.export.pairs import Pairs
from napari_segscope.study.export.writer import Writer
from napari_segscope.study.review import Review
from napari_segscope.study.review.items import Item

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
    left_out: Counter[str] = field(default_factory=Counter)
    """How many, for each reason."""
    faults: dict[str, str] = field(default_factory=dict)
    """Why each input that could not be read is missing."""
    notes: list[str] = field(default_factory=list)

    @property
    def sentence(self) -> str:
        """How it went."""
        return " ".join([f"Exported {len(self.names)}.", *_left_out(self), *self.notes])


def export(
    review: Review, layout: Layout, out: str | os.PathLike[str], *, accepted_only: bool = False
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

    Returns
    -------
    Exported
        The names of what was written, and the reasons for the rest.
    """
    kind, folder = catalog.lookup(LAYOUTS, layout, "a layout"), Path(out).expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise SegscopeError(f"{folder} is not empty; export to a new folder.")
    if any(folder.is_relative_to(each.resolve()) for each in (*review.images, review.folder)):
        raise SegscopeError(
            f"{folder} is inside the study, where its files would pass for images or labels; "
            "export to a folder beside it."
        )
    done = Exported()
    items = [each for each in review.refreshed() if _is_wanted(each, accepted_only, done)]
    with io.atomic_path(folder) as draft:
        draft.mkdir()
        writer = kind(draft, items)
        for index, item in enumerate(items):
            with progress.one_of(item.name, index, len(items)):
                try:
                    image = item.read_image()
                    labels = item.read_labels(image)
                except SegscopeError as error:
                    done.faults[item.name] = sentence(error)
                    continue
                assert labels is not None
                writer.add(image, labels)
                done.names.append(item.name)
        if not done.names:
            reasons = [*_left_out(done), *list(done.faults.values())[:1]]
            raise SegscopeError(" ".join(["There is nothing to export.", *reasons]))
        done.notes = writer.finish()
    return done


def _is_wanted(item: Item, accepted_only: bool, done: Exported) -> bool:
    status = item.verdict.status
    if status == "rejected":
        done.left_out["rejected"] += 1
    elif item.is_unsure:
        done.faults[item.name] = item.fault
    elif accepted_only and status != "accepted":
        done.left_out["not accepted"] += 1
    elif not item.has_labels:
        done.left_out["without labels"] += 1
    else:
        return True
    return False


def _left_out(done: Exported) -> list[str]:
    """A sentence, if anything was."""
    counts = done.left_out + Counter({"unreadable": len(done.faults)})
    listed = ", ".join(f"{count} {reason}" for reason, count in counts.items())
    return [f"Left out {listed}."] if counts else []
