"""The one check of whether two images lie on one grid, and bringing one onto the other's."""

from dataclasses import replace
from itertools import product

import numpy as np

from napari_segscope.core.errors import SegscopeError, shape_text
from napari_segscope.core.grid import channels_first
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.orientation import Reorientation
from napari_segscope.geometry.resampling import resample_scan
from napari_segscope.geometry.scan import LPS_TO_RAS, Scan

GRID_TOLERANCE = 0.02
"""Two grids are one if no voxel lies further than this share of a step from its twin."""


class MisplacedError(SegscopeError):
    """Two images have one shape but lie in different places. Only the user can tell why."""

    def __init__(self, message: str, names: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.names = names
        """That of the image to bring over, and that of the one whose grid is wanted."""


def corners_of(shape: tuple[int, ...]) -> Array:
    """(4, 8): the index of each corner of a 2D or 3D grid, as an affine takes it."""
    ends = [(0, length - 1) for length in (*shape, 1)[:3]]
    return np.array(list(product(*ends, [1]))).T


def same_place(affine: Array, other: Array, shape: tuple[int, ...]) -> bool:
    """Whether two 4 x 4 affines put every voxel of a 2D or 3D grid in the same place."""
    corners = corners_of(shape)
    return bool(np.abs(np.linalg.solve(affine, other) @ corners - corners).max() < GRID_TOLERANCE)


def on_grid(scan: Scan, like: Scan) -> Array:
    """A view of a scan's pixels in the voxel order of `like`, or an error if the grids differ."""
    pixels = _reordered(scan, like)
    if pixels is None:
        raise _refusal(scan, like)
    return pixels


def align(scan: Scan, like: Scan, *, is_labels: bool) -> Scan:
    """A mask, a reference or a further contrast on the grid of `like`.

    One on another grid in the patient's space is resampled by the headers, with a note.
    """
    scan = scan.drawn_on(like)
    pixels = _reordered(scan, like)
    if pixels is not None:
        covered = scan.covered
        if covered is not None:
            covered = on_grid(scan.with_data(covered), like)
        axis = 0 if isinstance(scan.channel_axis, int) else scan.channel_axis
        turned = like.with_data(pixels, axis)
        return replace(turned, name=scan.name, covered=covered, **scan.display_fields)
    if not _share_a_space(scan, like):
        raise _refusal(scan, like)
    moved = resample_scan(scan, like, blend=not is_labels)
    if is_labels and np.any(scan.data) and not moved.data.any():
        raise _refusal(scan, like, f"all that {scan.name} marks lies outside {like.name}")
    reach = (
        ""
        if moved.covered is None or is_labels
        else f", of which it covers {moved.covered.mean():.0%}"
    )
    note(f"{scan.name} was resampled by its header onto the grid of {like.name}{reach}.")
    return replace(moved, data=on_grid(moved, like))


def join_channels(scans: list[Scan]) -> Scan:
    """Images as the channels of one, on the grid of the first.

    Parameters
    ----------
    scans
        Grey or multi-channel images. One on another grid is resampled by the headers.

    Returns
    -------
    Scan
        The channels along its first axis. NaN marks where one of them does not reach.
    """
    first = scans[0]
    planes = list[Array]()
    names = list[str]()
    if len(scans) == 1:
        return first
    for scan in scans:
        if scan.channel_axis == "auto":
            raise SegscopeError(f"{scan.name} is in colour, so it cannot be joined with channels.")
        part = scan if scan is first else align(scan, first, is_labels=False)
        own = channels_first(part.data, part.channel_axis)[0]
        planes += list(
            own if part.covered is None else np.where(part.covered, own, np.float32("nan"))
        )
        names += scan.channel_names
    joined = replace(first.with_data(np.stack(planes), 0), levels=_joined_levels(scans))
    return replace(joined, channel_names=tuple(names) if len(names) == len(planes) else ())


def _joined_levels(scans: list[Scan]) -> tuple[Array, ...]:
    """The coarser levels of a slide's channels, if they all have the same ones in one place."""
    first = scans[0]
    is_alike = all(
        each.covered is None
        and each.shape == first.shape
        and np.array_equal(each.affine, first.affine)
        for each in scans
    )
    levels = [[channels_first(own, each.channel_axis)[0] for own in each.levels] for each in scans]
    if not is_alike or len({tuple(each.shape[1:] for each in own) for own in levels}) > 1:
        return ()
    return tuple(map(np.concatenate, zip(*levels, strict=True)))


def _reordered(scan: Scan, like: Scan) -> Array | None:
    """None where the shapes differ. Channels come first and colours last; one frame serves all."""
    if like.kind == "picture" and _is_picture_saved_by_itk(scan, like):
        scan = _rows_first(scan, like)
    pixels = scan.data
    affine = scan.affine
    shape = scan.shape
    if isinstance(scan.channel_axis, int):
        pixels = np.moveaxis(pixels, scan.channel_axis, 0)
    before = pixels.shape[: isinstance(scan.channel_axis, int)]
    after = pixels.shape[-1:] if scan.channel_axis == "auto" else ()
    is_placed = scan.kind == like.kind == "scan" or (scan.is_placed and like.is_placed)
    if is_placed and not (turn := Reorientation.between(affine, like.affine)).is_identity:
        frames = shape[: -len(scan.spacing)]
        sides = scan.sides
        pixels = turn.array(pixels.reshape(before + frames + sides + after), len(before + frames))
        affine = turn.affine(affine, sides)
        shape = pixels.shape[len(before) :][: len(frames) + 3]
    fitting = next((s for s in (like.shape, like.grid_shape) if _long(s) == _long(shape)), None)
    if fitting is None:
        return None
    if is_placed and not same_place(like.affine, affine, like.grid_shape):
        raise MisplacedError(
            f"The grids of {scan.name} and {like.name} differ: they have one shape but lie in "
            f"different places. If both are placed rightly, resample {scan.name}; if not, mend the "
            "one that is wrong.",
            (scan.name, like.name),
        )
    if not is_placed and scan.unit and like.unit and not _same_steps(scan, like):
        raise _refusal(scan, like, "their pixels differ in size")
    if shape == like.shape:
        return pixels
    frames = (1,) * (len(like.shape) - len(fitting))
    pixels = pixels.reshape(before + frames + fitting + after)
    return np.broadcast_to(pixels, before + like.shape + after) if frames else pixels


def _is_picture_saved_by_itk(scan: Scan, picture: Scan) -> bool:
    """ITK saves the labels of a picture with their columns first, along the axes of LPS."""
    if scan.kind != "scan" or scan.unit is None or scan.channel_axis is not None:
        return False
    directions = scan.affine[:3, :3] / np.linalg.norm(scan.affine[:3, :3], axis=0)
    sides = _long(scan.grid_shape)
    wanted = _long(picture.grid_shape)
    # A cube that fits as it is may well be a head's mask, given with the head's bare array.
    fits_as_it_is = len(sides) == 3 and sides == wanted
    is_lps = np.allclose(directions, LPS_TO_RAS[:3, :3])
    return is_lps and sides[::-1] == wanted and not fits_as_it_is


def _rows_first(scan: Scan, picture: Scan) -> Scan:
    data = scan.data.swapaxes(-1, -len(scan.spacing))
    steps = list(scan.spacing[::-1])
    long_axes = [axis for axis, length in enumerate(scan.grid_shape[::-1]) if length > 1]
    for axis, true_step in zip(long_axes, _long_steps(picture), strict=True):
        # ITK gives a step of 1 to each axis whose size it does not find in the picture's file.
        if steps[axis] == 1:
            steps[axis] = true_step
    return Scan.picture(data, tuple(steps), scan.unit, name=scan.name)


def _share_a_space(scan: Scan, like: Scan) -> bool:
    """Scripts write one bare affine into unrelated files, which says nothing of their place."""
    is_bare = np.array_equal(scan.affine, like.affine) and not like.affine[:3, 3].any()
    frames, wanted = (each.shape[: -len(each.spacing)] for each in (scan, like))
    return scan.kind == like.kind == "scan" and not is_bare and frames in ((), wanted)


def _refusal(scan: Scan, like: Scan, difference: str = "") -> SegscopeError:
    shapes = f"their shapes are {shape_text(scan.shape)} and {shape_text(like.shape)}"
    return SegscopeError(
        f"The grids of {scan.name} and {like.name} differ: {difference or shapes}; choose one "
        "made on this image, or resample it."
    )


def _long(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length > 1]


def _long_steps(scan: Scan) -> list[float]:
    return [step for step, length in zip(scan.spacing, scan.grid_shape, strict=True) if length > 1]


def _same_steps(first: Scan, second: Scan) -> bool:
    pairs = zip(reversed(_long_steps(first)), reversed(_long_steps(second)), strict=False)
    return all(np.isclose(a, b, rtol=1e-3, atol=0) for a, b in pairs)
