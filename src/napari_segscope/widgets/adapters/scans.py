"""Read a layer as a `Scan`, so that the core can compare and align grids.

A `Scan` holds any image with its geometry, but `is_scan` is true only for an image with a position
in a patient. Such an image may be reordered or resampled for display, and its view maps the array
of its file to the array of its layer. Any other image has `IDENTITY_VIEW`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from napari.layers import Labels, Layer
from numpy.typing import ArrayLike

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.grids import align, on_grid
from napari_segscope.geometry.regions import Region, mask_of
from napari_segscope.geometry.scan import Scan
from napari_segscope.geometry.view import ScanView, View
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.adapters.class_style import classes_of
from napari_segscope.widgets.adapters.record import record_of

IDENTITY_VIEW = View()


def scan_of(layer: Layer | Sequence[ArrayLike], like: Layer | None = None) -> Scan:
    """Return a layer's pixels in the voxel order of their file, with their true geometry.

    Parameters
    ----------
    layer
        An Image or Labels layer. Or else polygons, each with a row of indices of `like` for each
        corner, which gives their mask.
    like
        The layer that it is to be used with. Unless both are scans, they must lie on one grid in
        the viewer, and the result is on that of `like`.

    Returns
    -------
    Scan
        What `io.read` gives for the file, with any edits. Sizes are in millimetres.
    """
    if isinstance(layer, Layer):
        return snapshot(layer, like)()
    if like is None:
        raise SegscopeError("Polygons have no grid of their own; give their image as like.")
    return mask_snapshot([Region.of(corners) for corners in layer], like)()


def mask_snapshot(
    regions: Sequence[Region], like: Layer, *, as_shown: bool = False
) -> Callable[[], Scan]:
    """Return a function as `snapshot` does, for the mask of regions in the pixels of `like`."""
    shape = layers.shape_of(like)
    view = view_of(like)
    fields: dict[str, Any] = {"name": "the region", "is_labels": True}
    if not isinstance(view, ScanView):
        grid = replace(as_plain_image(like, np.broadcast_to(False, shape)), **fields)
        is_lazy = layers.is_large(like)
        return lambda: replace(grid, data=mask_of(regions, shape, is_lazy=is_lazy))
    if as_shown:
        affine = view.shown_affine
        return lambda: Scan.placed(mask_of(regions, shape), affine, unit=view.unit, **fields)
    return lambda: view.scan(view.to_file(mask_of(regions, shape)), **fields)


def snapshot(
    layer: Layer, like: Layer | None = None, *, as_shown: bool = False
) -> Callable[[], Scan]:
    """Read a layer now, and return a function that finishes `scan_of` on any thread.

    With `as_shown`, the scan has the layer's own axes and voxels, instead of those of its file.
    """
    record = record_of(layer)
    pixels = layers.pixels(layer)
    if isinstance(layer, Labels) and isinstance(pixels, np.ndarray):
        # The pixels are copied now, because the user may go on painting.
        pixels = pixels.copy(order="K")
    fields: dict[str, Any] = {"name": layer.name, "channel_axis": layers.channel_axis(layer)}
    fields["channel_names"] = channel_name_of(layer)
    options = {"colour": bool(fields["channel_axis"]), "blend": not isinstance(layer, Labels)}
    if isinstance(layer, Labels):
        fields |= {"is_labels": True, "label_kind": record.kind, "classes": classes_of(layer)}
    grid = layer
    file_pixels = record.file_pixels
    covered = record.covered
    if like is not None and not (is_scan(layer) and is_scan(like)):
        pixels = on_grid(
            _as_placed(layer, pixels, like), _as_placed(like, layers.pixels(like), like)
        )
        grid = like
        file_pixels = None
        covered = None
    view = view_of(grid)
    if not isinstance(view, ScanView):
        if layer.multiscale and pixels is layers.pixels(layer):
            fields["levels"] = tuple(layer.data[1:])
        image = replace(as_plain_image(grid, pixels), covered=covered, **fields)
        return lambda: image
    if as_shown:
        shown = covered if covered is None else view.show(covered)
        return lambda: Scan.placed(
            pixels, view.shown_affine, unit=view.unit, covered=shown, **fields
        )
    return lambda: view.scan(
        view.to_file(pixels, file_pixels, **options), covered=covered, **fields
    )


def channel_name_of(layer: Layer) -> tuple[str, ...]:
    """Return the `channel_names` for a layer's scan, which hold its name in the file, if any."""
    channel = record_of(layer).channel
    return (channel.name,) if channel and channel.name else ()


def pixels_on(layer: Layer, like: Layer) -> Any:
    """Return a layer's pixels on the axes of `like`. A scan on another grid is resampled."""
    if is_scan(layer) and is_scan(like):
        return align(_as_shown(layer), _as_shown(like), is_labels=isinstance(layer, Labels)).data
    scan = _as_placed(layer, layers.pixels(layer), like)
    grid = _as_placed(like, layers.pixels(like), like)
    return on_grid(scan, grid)


def reordering(layer: Layer, like: Layer) -> Callable[[Array], Array]:
    """Return a function that puts an array of the layer's shape on the axes of `like`.

    An error is raised if the two layers' grids differ.
    """
    scan = _as_placed(layer, layers.pixels(layer), like)
    grid = _as_placed(like, layers.pixels(like), like)
    scan = replace(scan, data=np.broadcast_to(False, scan.shape), channel_axis=None)
    # This call only checks that the grids match.
    on_grid(scan, grid)
    return lambda array: on_grid(replace(scan, data=array), grid)


def is_scan(layer: Layer) -> bool:
    """Return whether the layer lies in a patient's coordinates, and has not been cropped since."""
    view = record_of(layer).view
    return view is not None and layers.shape_of(layer)[-3:] == view.shown_shape


def view_of(layer: Layer) -> View:
    """Return the view that maps the layer's file to its array, at the layer's current position."""
    view = record_of(layer).view
    if view is None or not is_scan(layer):
        return IDENTITY_VIEW
    return view.moved(_index_to_mm(layer, layer, 3))


def shared_to_patient(others: Iterable[Layer]) -> Array | None:
    """Return the `to_patient` matrix of the scans among these layers, or None without scans.

    All scans share one matrix. The exception is a case in Review that needs its own, and Review
    then hides the other scans.
    """
    shown_first = sorted(others, key=lambda each: not each.visible)
    # Only Image and Labels layers have the attribute `multiscale`.
    views = (record_of(layer).view for layer in shown_first if hasattr(layer, "multiscale"))
    return next((view.to_patient for view in views if view), None)


def as_plain_image(layer: Layer, pixels: Any) -> Scan:
    """Return pixels as a `Scan` with the layer's pixel size and position, but in no patient."""
    n_axes = min(3, layer.ndim - layers.is_series(layer))
    unit = "mm" if layers.length_unit(layer) else None
    return Scan.placed(
        pixels, _index_to_mm(layer, layer, n_axes), n_axes, unit=unit, kind="picture"
    )


def _as_shown(layer: Layer) -> Scan:
    view = view_of(layer)
    assert isinstance(view, ScanView)
    axis = layers.channel_axis(layer)
    return Scan.placed(layers.pixels(layer), view.shown_affine, name=layer.name, channel_axis=axis)


def _as_placed(layer: Layer, pixels: Any, like: Layer) -> Scan:
    """Return pixels as a plain image in the viewer's coordinates, ignoring any file."""
    n_axes = min(3, layer.ndim, like.ndim)
    return Scan.placed(
        pixels,
        _index_to_mm(layer, like, n_axes),
        n_axes,
        name=layer.name,
        channel_axis=layers.channel_axis(layer),
        kind="picture",
        is_placed=True,
    )


def _index_to_mm(layer: Layer, like: Layer, n_axes: int) -> Array:
    """Return the 4 x 4 matrix from the layer's indices to millimetres.

    A layer without a unit is given the unit of `like`, because that is how napari draws it.
    """
    unit = layers.length_unit(like)
    world = layers.unit_factors(layer, unit)[:, None] * layers.index_to_world(layer)[:-1]
    affine = np.eye(4)
    affine[:n_axes, [*range(n_axes), 3]] = world[-n_axes:, -n_axes - 1 :] * layers.mm_per_unit(like)
    return affine
