"""A scan as a napari layer, and a Labels layer back on its scan's grid.

napari slices and paints along array axes, whatever a layer's affine says. So a scan's array is
turned to run towards inferior, posterior and left, which napari's default camera shows upright
in all three planes and unmirrored in 3D. The layer gets only a positive scale and a translation.
The file's own geometry stays in its metadata, and saving turns the array back.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Layer

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.orientation import UPRIGHT, Reorientation, same_place
from napari_segscope.geometry.scan import Scan
from napari_segscope.io.guess import looks_like_labels, without_nan
from napari_segscope.io.labels import as_labels
from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.adapters.class_style import style_of
from napari_segscope.widgets.adapters.layers import GEOMETRY, TIME

LayerData = tuple[Any, dict[str, Any], str]

AXIS_LABELS = ("S-I", "A-P", "R-L")
"""napari's world axes, each by the side where it starts and the side where it ends."""

_CONTRAST_SAMPLE = 200_000


def layer_data(scan: Scan) -> LayerData:
    """What napari needs to show a scan, a picture or labels."""
    data, options = _upright(scan) if scan.kind == "scan" else (scan.data, _as_picture(scan))
    if scan.unit:
        options["units"] = (scan.unit,) * len(options["scale"])
    if scan.stack_axis is not None:
        for key, value in {
            "scale": 1,
            "translate": 0,
            "units": "pixel",
            "axis_labels": TIME,
        }.items():
            if key in options:
                options[key] = (value, *options[key])
    options["name"] = scan.name
    if looks_like_labels(scan):
        labels = as_labels(without_nan(data)) if isinstance(data, np.ndarray) else data
        return labels, options | style_of(scan.classes), "labels"
    options["rgb"] = scan.channel_axis == "auto"
    if isinstance(scan.channel_axis, int):
        options["channel_axis"] = scan.channel_axis
    elif scan.kind == "scan" and not options["rgb"]:
        options["contrast_limits"] = _contrast_limits(data)
    return data, options, "image"


def is_scan(layer: Layer) -> bool:
    """Whether the layer lies in a patient's coordinates."""
    return GEOMETRY in layer.metadata


def _upright(scan: Scan) -> tuple[Array, dict[str, Any]]:
    first, shape = len(scan.shape) - len(scan.spacing), (*scan.grid_shape, 1)[:3]
    turn = Reorientation.between(scan.affine, UPRIGHT)
    volume = scan.data if len(scan.spacing) == 3 else np.expand_dims(scan.data, first + 2)
    data = np.ascontiguousarray(turn.array(volume, first))
    origins = turn.back.moves[:, 0].astype(int)
    scale = np.array((*scan.spacing, np.linalg.norm(scan.affine[:3, 2]))[:3])[origins]
    # An oblique grid is shown straight, about its true centre.
    middle = (np.array(shape) - 1) / 2
    centre = np.linalg.solve(UPRIGHT, scan.affine @ [*middle, 1])[:3]
    geometry = {
        "shape": list(scan.grid_shape),
        "affine": scan.affine.tolist(),
        "layer_affine": turn.affine(scan.affine, shape).tolist(),
        "nifti_geometry": dict(scan.nifti_geometry),
    }
    return data, {
        "scale": tuple(scale),
        "translate": tuple(centre - scale * middle[origins]),
        "axis_labels": AXIS_LABELS,
        "metadata": {GEOMETRY: geometry},
    }


def _as_picture(scan: Scan) -> dict[str, Any]:
    n_axes = len(scan.spacing)
    linear, origin = scan.affine[:n_axes, :n_axes], scan.affine[:n_axes, 3]
    options: dict[str, Any] = {"scale": scan.spacing, "translate": tuple(origin)}
    if not np.allclose(directions := linear / scan.spacing, np.eye(n_axes), atol=1e-5):
        affine = np.eye(n_axes + 1)
        affine[:-1] = np.column_stack([directions, origin - directions @ origin])
        options["affine"] = affine
    if scan.stack_axis is not None:
        options["axis_labels"] = tuple("zyx"[-n_axes:])
    return options


def _contrast_limits(data: Array) -> tuple[float, float] | None:
    """A few bright vessels must not leave the tissue dark."""
    sample = data.reshape(-1)[:: data.size // _CONTRAST_SAMPLE | 1].astype(float)
    sample = sample[np.isfinite(sample)]
    if not sample.size or sample.min() == sample.max():
        return None
    low = sample.min()
    return float(low), float(np.percentile(sample[sample > low], 99.8))


def on_source_grid(layer: Labels, others: Iterable[Layer]) -> tuple[Array, Scan] | None:
    """The layer's labels in the voxel order of their scan's file, and that scan's geometry.

    A layer that records no scan takes the one among `others` whose grid it shares. None if there
    is no such scan.
    """
    if found := _turned_back(layers.pixels(layer), layer.metadata.get(GEOMETRY)):
        return found
    scans = list(filter(is_scan, others))
    # A mask from another program may be in another axis order; the image is what was painted on.
    fitting = _fitting(layer, [s for s in scans if isinstance(s, Image)]) or _fitting(layer, scans)
    if not fitting:
        return None
    labels, like = next(iter(fitting.values()))
    for _, rival in fitting.values():
        if rival.shape != like.shape or not same_place(like.affine, rival.affine, like.grid_shape):
            raise SegscopeError(
                f"{layer.name!r} fits several scans whose files differ in geometry "
                f"({', '.join(map(repr, fitting))}); remove all but the one it belongs to from the "
                "layer list, then save again."
            )
    return labels, like


def has_lost_its_scan(layer: Labels, others: Iterable[Layer]) -> bool:
    """Whether a layer that fits no scan was made among scans, rather than on a picture."""
    if is_scan(layer) or tuple(layer.axis_labels[-3:]) == AXIS_LABELS:
        return True
    images = [other for other in others if isinstance(other, Image)]
    on_picture = any(_pixels_on(layer, image) is not None for image in images)
    return layer.ndim > 2 and not on_picture and any(map(is_scan, images))


def on_own_grid(layer: Labels) -> tuple[Any, Scan]:
    """The layer's labels, and a picture with the layer's own pixel size and position."""
    labels = layers.pixels(layer)
    n_axes = min(3, layer.ndim - layers.is_series(layer))
    world = layers.index_to_world(layer)[-n_axes - 1 : -1, -n_axes - 1 :]
    in_mm = layers.length_unit(layer) is not None
    if in_mm:
        units = layer.units[-n_axes:]
        world *= [[(1.0 * u).m_as("mm") if u.is_compatible_with("mm") else 1] for u in units]
    affine = np.eye(4)
    affine[:n_axes, [*range(n_axes), 3]] = world
    unit = "mm" if in_mm else None
    return labels, Scan.placed(labels, affine, n_axes, unit=unit, kind="picture")


def _fitting(layer: Labels, scans: list[Layer]) -> dict[str, tuple[Array, Scan]]:
    fits = {s.name: _turned_back(_pixels_on(layer, s), s.metadata[GEOMETRY]) for s in scans}
    return {name: fit for name, fit in fits.items() if fit}


def _pixels_on(layer: Layer, like: Layer) -> Any:
    try:
        return layers.pixels_on(layer, like)
    except SegscopeError:
        return None


def _turned_back(labels: Any, geometry: dict[str, Any] | None) -> tuple[Array, Scan] | None:
    if geometry is None or labels is None or labels.ndim < 3:
        return None
    affine, shape, first = np.array(geometry["affine"]), geometry["shape"], labels.ndim - 3
    turned = Reorientation.between(affine, UPRIGHT).back.array(np.asarray(labels), first)
    if turned.shape[first:] != (*shape, 1)[:3]:
        return None  # cropped or resampled since
    turned = turned.reshape(*turned.shape[:first], *shape)
    like = Scan.placed(turned, affine, len(shape), nifti_geometry=geometry["nifti_geometry"])
    return turned, like
