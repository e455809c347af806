"""Bringing an image onto another's grid, by what their headers say."""

from typing import Annotated, Literal

from numpy.typing import ArrayLike
from typing_extensions import Doc

from napari_segscope.core.declare import declared
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Basic, Pixels
from napari_segscope.geometry.interpolation import resampled
from napari_segscope.geometry.scan import Scan, as_scan
from napari_segscope.ndimage.label_kinds import could_be_labels

Moving = Annotated[
    ArrayLike, Pixels("any", placed=True), Basic(), Doc("The image or the labels to bring over.")
]
Like = Annotated[
    ArrayLike, Pixels("any", placed=True), Basic(), Doc("The image whose grid is wanted.")
]
Interpolation = Annotated[
    Literal["automatic", "linear", "nearest"],
    Doc("Automatic takes the nearest voxel of labels, which must not be blended, and else linear."),
]


@declared
def resample(image: Moving, like: Like, *, interpolation: Interpolation = "automatic") -> Scan:
    """Bring an image or labels onto the grid of another, by their headers.

    Nothing is fitted: each voxel keeps its place in the world. Channels and frames go along.

    Returns
    -------
    Scan
        The image on the grid of `like`, with 0 where it does not reach.

    Examples
    --------
    >>> coarse = Scan.picture(as_scan([[10, 10], [70, 70]]).data, (2.0, 2.0))
    >>> resample(coarse, like=[[0, 0]] * 3, interpolation="linear").data[:, 0].tolist()
    [10.0, 40.0, 70.0]
    """
    scan, grid = in_one_space(image, like)
    return resampled(scan, grid, blend=blends(scan, interpolation))


def in_one_space(image: ArrayLike, like: ArrayLike) -> tuple[Scan, Scan]:
    """Both as scans, or an error if their affines cannot be compared."""
    scan = as_scan(image)
    grid = as_scan(like)
    if scan.kind != grid.kind:
        picture, other = (scan, grid) if scan.kind == "picture" else (grid, scan)
        raise SegscopeError(
            f"{picture.name} has no place in a patient, as {other.name} has; give both as scans."
        )
    if scan.kind == "picture" and (len(scan.spacing), scan.unit) != (len(grid.spacing), grid.unit):
        raise SegscopeError(
            f"{scan.name} and {grid.name} must both be 2D or both 3D, and both or neither have a "
            "pixel size."
        )
    return scan, grid


def blends(scan: Scan, interpolation: str) -> bool:
    """Whether values between the scan's own make sense."""
    if interpolation != "automatic":
        return interpolation == "linear"
    return not (scan.is_labels or (scan.channel_axis is None and could_be_labels(scan.data)))
