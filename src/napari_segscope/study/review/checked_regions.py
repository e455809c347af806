"""The regions of an image in which a reviewer has checked the labels, to train the network on."""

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


class _StoredRegions(BaseModel):
    """The stored regions. Like a verdict, they are valid only for the files that were seen."""

    format: Literal[1] = 1
    seen: tuple[str, str]
    """The digests of the image and of the labels that the reviewer saw."""
    polygons: list[list[list[float]]]
    """The corners of each region, as pixel indices in the image's file."""


def regions_path(folder: Path, name: str) -> Path:
    """Return the path of the file with an input's regions. The file need not exist."""
    return Records(folder).review_folder / "vouched" / f"{name}.json"


def read_regions(case: Case) -> list[Array]:
    """Return the (n, axes) corners of each region, or none if the labels were replaced since."""
    with suppress(OSError, ValueError):
        regions = _StoredRegions.model_validate_json(
            regions_path(case.folder, case.name).read_bytes()
        )
        if regions.seen == case.digests:
            return [np.array(corners) for corners in regions.polygons]
    return []


def write_regions(case: Case, polygons: Sequence[Array]) -> None:
    """Mark the case's labels, as last saved, as checked in these regions and no others."""
    path = regions_path(case.folder, case.name)
    if not polygons:
        path.unlink(missing_ok=True)
        return
    regions = _StoredRegions(seen=case.digests, polygons=[corners.tolist() for corners in polygons])
    with io.atomic_path(path) as draft:
        draft.write_text(regions.model_dump_json(), encoding="utf-8")


def regions_mask(polygons: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """Return a mask of the pixels inside any region. In a volume, each lies in one slice."""
    mask = np.zeros(shape, bool)
    for corners in polygons:
        # The polygon's plane is spanned by the two axes along which it extends the most.
        by_extent = np.argsort(np.ptp(corners, axis=0), kind="stable")
        other_axes = by_extent[:-2]
        plane_axes = np.sort(by_extent[-2:])
        if np.ptp(corners[:, other_axes], axis=0).max(initial=0) >= 1:
            raise SegscopeError(
                "A drawn part does not lie in one slice of the file; delete it, and accept the "
                "whole image instead."
            )
        slice_index = np.rint(corners[0, other_axes]).astype(int)
        if ((slice_index >= 0) & (slice_index < np.take(shape, other_axes))).all():
            slice_view = np.moveaxis(mask, plane_axes.tolist(), [-2, -1])[tuple(slice_index)]
            slice_view |= polygon2mask(slice_view.shape, corners[:, plane_axes])
    return mask


def with_checked_objects(found: Array, labels: io.Scan, mask: Array) -> Array:
    """Combine the objects of `labels` that touch a mask with the `found` objects elsewhere."""
    checked = np.asarray(labels.data)
    kept = np.where(np.isin(checked, checked[mask]), checked, 0).astype(checked.dtype)
    is_taken = mask | (kept != 0)
    sizes = np.bincount(found.ravel())
    # A found object that lies mostly on checked pixels is a duplicate or a mistake.
    is_new = 2 * np.bincount(found[is_taken], minlength=len(sizes)) < sizes
    is_new[0] = False
    # A new object must not reuse the number of a named object, or it would get that object's class.
    named = [label for label, each in labels.classes.items() if each.name]
    last_used = max([int(kept.max()), *named])
    numbers = np.where(is_new, last_used + np.cumsum(is_new), 0)
    return np.where(is_taken, kept, numbers[found])
