"""Checks whether two images lie on the same grid, and brings one onto the grid of the other.

A grid is a shape together with an affine. Throughout, `like` is the image whose grid is wanted. As
in `geometry.scan`, a "scan" lies in a patient's coordinates and a "picture" does not.
"""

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

# Two grids count as equal if corresponding voxels are less than this fraction of a step apart.
# Chosen by hand.
GRID_TOLERANCE = 0.02


class MisplacedError(SegscopeError):
    """Two images have the same shape but different positions, and only the user can tell why."""

    def __init__(self, message: str, names: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.names = names
        """The name of the image to move, and the name of the image whose grid is wanted."""


def corners_of(shape: tuple[int, ...]) -> Array:
    """Return the corner indices of a 2D or 3D grid, as (4, 8) homogeneous coordinates."""
    ends = [(0, length - 1) for length in (*shape, 1)[:3]]
    return np.array(list(product(*ends, [1]))).T


def same_place(affine: Array, other: Array, shape: tuple[int, ...]) -> bool:
    """Return whether two 4 x 4 affines put every voxel of a 2D or 3D grid in the same place."""
    corners = corners_of(shape)
    return bool(np.abs(np.linalg.solve(affine, other) @ corners - corners).max() < GRID_TOLERANCE)


def on_grid(scan: Scan, like: Scan) -> Array:
    """Return a view of a scan's pixels in the voxel order of `like`. Raise if the grids differ."""
    pixels = _reordered(scan, like)
    if pixels is None:
        raise _grid_mismatch_error(scan, like)
    return pixels


def align(scan: Scan, like: Scan, *, is_labels: bool) -> Scan:
    """Return a mask, a reference or another image of the same subject on the grid of `like`.

    If both scans are in patient coordinates but on different grids, `scan` is resampled according
    to the two affines, and the user gets a note.
    """
    scan = scan.drawn_on(like)
    pixels = _reordered(scan, like)
    if pixels is not None:
        covered = scan.covered
        if covered is not None:
            covered = on_grid(scan.with_data(covered), like)
        axis = 0 if isinstance(scan.channel_axis, int) else scan.channel_axis
        reordered = like.with_data(pixels, axis)
        return replace(reordered, name=scan.name, covered=covered, **scan.display_fields)
    if not _share_a_space(scan, like):
        raise _grid_mismatch_error(scan, like)
    moved = resample_scan(scan, like, blend=not is_labels)
    if is_labels and np.any(scan.data) and not moved.data.any():
        raise _grid_mismatch_error(
            scan, like, f"all that {scan.name} marks lies outside {like.name}"
        )
    coverage = ""
    if moved.covered is not None and not is_labels:
        coverage = f", of which it covers {moved.covered.mean():.0%}"
    note(f"{scan.name} was resampled by its header onto the grid of {like.name}{coverage}.")
    return replace(moved, data=on_grid(moved, like))


def join_channels(scans: list[Scan]) -> Scan:
    """Join several images as the channels of one image, on the grid of the first.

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
        channels = channels_first(part.data, part.channel_axis)[0]
        if part.covered is not None:
            channels = np.where(part.covered, channels, np.float32("nan"))
        planes += list(channels)
        names += scan.channel_names
    joined = replace(first.with_data(np.stack(planes), 0), levels=_joined_levels(scans))
    return replace(joined, channel_names=tuple(names) if len(names) == len(planes) else ())


def _joined_levels(scans: list[Scan]) -> tuple[Array, ...]:
    """Join the pyramid levels of a slide's channels. Return no levels if the pyramids differ."""
    first = scans[0]
    is_alike = all(
        each.covered is None
        and each.shape == first.shape
        and np.array_equal(each.affine, first.affine)
        for each in scans
    )
    pyramids = []
    for scan in scans:
        pyramids.append([channels_first(level, scan.channel_axis)[0] for level in scan.levels])
    pyramid_shapes = {tuple(level.shape[1:] for level in levels) for levels in pyramids}
    if not is_alike or len(pyramid_shapes) > 1:
        return ()
    return tuple(map(np.concatenate, zip(*pyramids, strict=True)))


def _reordered(scan: Scan, like: Scan) -> Array | None:
    """Return the pixels of `scan` in the axis order of `like`, or None if the shapes differ.

    In the result, channels come first and RGB samples last. A single frame is repeated for every
    frame of `like`.
    """
    if like.kind == "picture" and _is_picture_saved_by_itk(scan, like):
        scan = _rows_first(scan, like)
    pixels = scan.data
    affine = scan.affine
    shape = scan.shape
    if isinstance(scan.channel_axis, int):
        pixels = np.moveaxis(pixels, scan.channel_axis, 0)
    channel_shape = pixels.shape[:1] if isinstance(scan.channel_axis, int) else ()
    rgb_shape = pixels.shape[-1:] if scan.channel_axis == "auto" else ()
    is_placed = scan.kind == like.kind == "scan" or (scan.is_placed and like.is_placed)
    reorientation = Reorientation.between(affine, like.affine) if is_placed else None
    if reorientation is not None and not reorientation.is_identity:
        frames = shape[: -len(scan.spacing)]
        volumes = pixels.reshape(channel_shape + frames + scan.sides + rgb_shape)
        pixels = reorientation.array(volumes, len(channel_shape + frames))
        affine = reorientation.affine(affine, scan.sides)
        shape = pixels.shape[len(channel_shape) :][: len(frames) + 3]
    # The scan may match all of `like`, or one frame of it. Axes of length 1 are ignored.
    candidates = (like.shape, like.grid_shape)
    target_shape = next(
        (each for each in candidates if _squeezed_shape(each) == _squeezed_shape(shape)), None
    )
    if target_shape is None:
        return None
    if is_placed and not same_place(like.affine, affine, like.grid_shape):
        raise MisplacedError(
            f"The grids of {scan.name} and {like.name} differ: they have one shape but lie in "
            f"different places. If both are placed rightly, resample {scan.name}; if not, mend the "
            "one that is wrong.",
            (scan.name, like.name),
        )
    if not is_placed and scan.unit and like.unit and not _same_steps(scan, like):
        raise _grid_mismatch_error(scan, like, "their pixels differ in size")
    if shape == like.shape:
        return pixels
    frames = (1,) * (len(like.shape) - len(target_shape))
    pixels = pixels.reshape(channel_shape + frames + target_shape + rgb_shape)
    return np.broadcast_to(pixels, channel_shape + like.shape + rgb_shape) if frames else pixels


def _is_picture_saved_by_itk(scan: Scan, picture: Scan) -> bool:
    """Return whether `scan` holds labels that an ITK program saved for this picture.

    ITK stores such labels with the columns first, along the axes of LPS.
    """
    if scan.kind != "scan" or scan.unit is None or scan.channel_axis is not None:
        return False
    directions = scan.affine[:3, :3] / np.linalg.norm(scan.affine[:3, :3], axis=0)
    sides = _squeezed_shape(scan.grid_shape)
    wanted = _squeezed_shape(picture.grid_shape)
    # A volume that fits without transposing is probably a head's mask, given with the bare array of
    # that head.
    fits_as_it_is = len(sides) == 3 and sides == wanted
    is_lps = np.allclose(directions, LPS_TO_RAS[:3, :3])
    return is_lps and sides[::-1] == wanted and not fits_as_it_is


def _rows_first(scan: Scan, picture: Scan) -> Scan:
    """Transpose labels that ITK saved, so that they have the axis order of their picture."""
    data = scan.data.swapaxes(-1, -len(scan.spacing))
    steps = list(scan.spacing[::-1])
    long_axes = [axis for axis, length in enumerate(scan.grid_shape[::-1]) if length > 1]
    for axis, true_step in zip(long_axes, _squeezed_spacing(picture), strict=True):
        # ITK gives a step of 1 to each axis whose size it does not find in the picture's file.
        if steps[axis] == 1:
            steps[axis] = true_step
    return Scan.picture(data, tuple(steps), scan.unit, name=scan.name)


def _share_a_space(scan: Scan, like: Scan) -> bool:
    """Return whether the affines of two scans can be trusted to relate their positions.

    Scripts often write the same affine without an origin into unrelated files.
    """
    is_placeholder_affine = (
        np.array_equal(scan.affine, like.affine) and not like.affine[:3, 3].any()
    )
    frames, wanted = (each.shape[: -len(each.spacing)] for each in (scan, like))
    return scan.kind == like.kind == "scan" and not is_placeholder_affine and frames in ((), wanted)


def _grid_mismatch_error(scan: Scan, like: Scan, difference: str = "") -> SegscopeError:
    shapes = f"their shapes are {shape_text(scan.shape)} and {shape_text(like.shape)}"
    return SegscopeError(
        f"The grids of {scan.name} and {like.name} differ: {difference or shapes}; choose one "
        "made on this image, or resample it."
    )


def _squeezed_shape(shape: tuple[int, ...]) -> list[int]:
    """Return a shape without its axes of length 1."""
    return [length for length in shape if length > 1]


def _squeezed_spacing(scan: Scan) -> list[float]:
    """Return a scan's spacing without its axes of length 1."""
    return [step for step, length in zip(scan.spacing, scan.grid_shape, strict=True) if length > 1]


def _same_steps(first: Scan, second: Scan) -> bool:
    """Return whether two images have the same pixel size, comparing from the last axis."""
    pairs = zip(
        reversed(_squeezed_spacing(first)), reversed(_squeezed_spacing(second)), strict=False
    )
    return all(np.isclose(a, b, rtol=1e-3, atol=0) for a, b in pairs)
