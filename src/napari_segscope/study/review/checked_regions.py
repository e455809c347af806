"""The parts of an image in which a reviewer vouches for the labels, for the network to learn."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel
from skimage.draw import polygon2mask

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.study.batch.records import Records
from napari_segscope.study.review.case import Case


class _Parts(BaseModel):
    """Like a verdict, they hold only for the image and the labels that were seen."""

    format: Literal[1] = 1
    seen: tuple[str, str]
    """The digests of that image and of those labels."""
    polygons: list[list[list[float]]]
    """The corners of each, as pixel indices of the image's file."""


def regions_path(folder: Path, name: str) -> Path:
    """The file of an input's parts, which need not exist."""
    return Records(folder).review_folder / "vouched" / f"{name}.json"


def read_regions(case: Case) -> list[Array]:
    """The (n, axes) corners of each part. There are none if the labels were replaced since."""
    with suppress(OSError, ValueError):
        parts = _Parts.model_validate_json(regions_path(case.folder, case.name).read_bytes())
        if parts.seen == case.digests:
            return [np.array(corners) for corners in parts.polygons]
    return []


def write_regions(case: Case, polygons: Sequence[Array]) -> None:
    """Vouch for the case's labels, as last saved, in these parts and no others."""
    path = regions_path(case.folder, case.name)
    if not polygons:
        path.unlink(missing_ok=True)
        return
    parts = _Parts(seen=case.digests, polygons=[corners.tolist() for corners in polygons])
    with io.atomic_path(path) as draft:
        draft.write_text(parts.model_dump_json(), encoding="utf-8")


def regions_mask(polygons: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """The pixels inside any of them. In a volume each lies in the one slice it was drawn on."""
    mask = np.zeros(shape, bool)
    for corners in polygons:
        by_extent = np.argsort(np.ptp(corners, axis=0), kind="stable")
        across = by_extent[:-2]
        plane = np.sort(by_extent[-2:])
        if np.ptp(corners[:, across], axis=0).max(initial=0) >= 1:
            raise SegscopeError(
                "A drawn part does not lie in one slice of the file; delete it, and accept the "
                "whole image instead."
            )
        at = np.rint(corners[0, across]).astype(int)
        if ((at >= 0) & (at < np.take(shape, across))).all():
            own = np.moveaxis(mask, plane.tolist(), [-2, -1])[tuple(at)]
            own |= polygon2mask(own.shape, corners[:, plane])
    return mask


def with_checked_objects(found: Array, labels: io.Scan, mask: Array) -> Array:
    """The objects of `labels` that reach into a mask, and around them the `found` ones."""
    own = np.asarray(labels.data)
    kept = own * np.isin(own, own[mask])
    is_taken = mask | (kept != 0)
    sizes = np.bincount(found.ravel())
    # A new object that lies mostly on what is vouched for is that same object, or a mistake.
    is_new = 2 * np.bincount(found[is_taken], minlength=len(sizes)) < sizes
    is_new[0] = False
    # A new object must not get the number of an earlier one that has a name, and so its class.
    named = [label for label, each in labels.classes.items() if each.name]
    numbers = (max([int(kept.max()), *named]) + np.cumsum(is_new)) * is_new
    return np.where(is_taken, kept, numbers[found])
