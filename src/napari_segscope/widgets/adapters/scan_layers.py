"""Convert a scan to a napari layer, and a Labels layer back to its scan's grid.

A `Scan` holds any image with its geometry. Its kind is "scan" if it has a position in a patient,
and "picture" for a plain image such as a micrograph. `to_patient` is the matrix from the viewer's
coordinates to the patient's, which all the scans in a viewer share.
"""

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Layer

from napari_segscope.core import lazy
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind
from napari_segscope.core.parameters import Array
from napari_segscope.core.stain_names import dna_channel
from napari_segscope.geometry.crops import is_crop
from napari_segscope.geometry.grids import on_grid, same_place
from napari_segscope.geometry.resampling import resample_scan
from napari_segscope.geometry.scan import Scan
from napari_segscope.geometry.view import ScanView
from napari_segscope.io.classes import read_colours
from napari_segscope.io.inference import as_labels_if_they_are, contrast_named
from napari_segscope.io.units import MILLIMETRES, steps_in_file_units, unit_named
from napari_segscope.widgets.adapters import layers, lineage
from napari_segscope.widgets.adapters.class_style import opacity_for, style_of
from napari_segscope.widgets.adapters.display_window import (
    Window,
    looks_like_ct,
    opening_window,
    sample_of,
)
from napari_segscope.widgets.adapters.layers import TIME
from napari_segscope.widgets.adapters.pyramids import levels_to_show
from napari_segscope.widgets.adapters.record import ChannelOf, LayerRecord, record_of
from napari_segscope.widgets.adapters.scans import as_plain_image, is_scan, reordering, view_of

LayerData = tuple[Any, dict[str, Any], str]

AXIS_LABELS = ("S-I", "A-P", "R-L")
"""Each of napari's world axes is named by the anatomical sides where it starts and ends."""

# TIFF tags give a slide's pixel size in centimetres. Pixels smaller than this many millimetres are
# shown in micrometres instead.
_MAX_SLIDE_PIXEL_MM = 0.01


def layer_data(scan: Scan, to_patient: Array | None = None, file: Path | None = None) -> LayerData:
    """Return the layer data that shows an image or labels in a viewer with this `to_patient`."""
    return as_layer(as_labels_if_they_are(scan), to_patient, file)


def as_layer(scan: Scan, to_patient: Array | None, file: Path | None = None) -> LayerData:
    """Return layer data as `layer_data` does, without inferring whether the scan holds labels."""
    record = LayerRecord(kind=scan.label_kind if scan.is_labels else Kind.IMAGE, file=file)
    record.stated_window = None if scan.window is None else Window(*scan.window)
    record.value_unit = scan.value_unit
    record.frame_seconds = scan.frame_seconds
    data = scan.data
    is_colour = scan.channel_axis == "auto"
    if scan.kind == "scan":
        view = ScanView.of(scan, to_patient)
        record.view = view
        record.file_pixels = data if view.is_resampled else None
        data = np.ascontiguousarray(view.show(data, blend=not scan.is_labels, colour=is_colour))
        options = placement_in(view)
    else:
        options = _plain_image_placement(scan)
    if scan.unit:
        options["units"] = (_unit_of(scan),) * len(options["scale"])
    if scan.stack_axis is not None:
        time_axis = {"scale": 1, "translate": 0, "units": "pixel", "axis_labels": TIME}
        for key in time_axis.keys() & options:
            options[key] = (time_axis[key], *options[key])
    options |= {"name": scan.name, "metadata": record.metadata()}
    if scan.is_labels:
        options["opacity"] = opacity_for(scan.label_kind)
        unnamed = read_colours(file) if file else {}
        options |= style_of({**unnamed, **scan.classes})
        levels = levels_to_show(data, scan.levels)
        if levels:
            return [data, *levels], options | {"multiscale": True}, "labels"
        return _with_spare_labels(data), options, "labels"
    options["rgb"] = is_colour
    blank = scan.data if lazy.is_lazy(scan.data) else np.broadcast_to(False, scan.data.shape)
    record.stored_grid = scan.with_data(blank, scan.channel_axis)
    if scan.levels:
        data = [data, *scan.levels]  # type: ignore[assignment]
        options["multiscale"] = True
    if scan.channel_names:
        options["name"] = [f"{scan.name} {channel}" for channel in scan.channel_names]
    if isinstance(scan.channel_axis, int):
        options |= {"channel_axis": scan.channel_axis, "metadata": _channel_metadata(record, scan)}
    elif scan.kind == "scan" and not is_colour:
        sample = sample_of(data)
        if not record.value_unit and looks_like_ct(sample):
            record.value_unit = "HU"
        is_flair = contrast_named(scan.name) == "FLAIR"
        options["contrast_limits"] = opening_window(sample, record.stated_window, is_flair=is_flair)
    return data, options, "image"


def add_layers(viewer: Any, read: Sequence[LayerData]) -> list[Layer]:
    """Add layer data to a viewer, and return the layers. Each channel becomes a layer."""
    made = []
    for data, options, kind in read:
        added = getattr(viewer, f"add_{kind}")(data, **options)
        made += added if isinstance(added, list) else [added]
    return made


def _with_spare_labels(labels: Array) -> Array:
    """Return labels in a type that can number many more objects, and in memory if small."""
    labels = lazy.as_array(labels)
    if not isinstance(labels, np.ndarray):
        return labels
    # The wanted type has room for twice the highest label, in 16 or 32 bits.
    highest_wanted = min(2 * max(int(labels.max()), 255), 2**32 - 1)
    dtype = np.min_scalar_type(highest_wanted)
    fits = labels.dtype.kind in "iu" and np.iinfo(labels.dtype).max >= np.iinfo(dtype).max // 2
    return labels if fits else labels.astype(np.promote_types(labels.dtype, dtype))


def placement_in(view: ScanView) -> dict[str, Any]:
    """Return the options that put a 3D layer where the view places it."""
    scale = tuple(np.diag(view.placement)[:3])
    translate = tuple(view.placement[:3, 3])
    return {"scale": scale, "translate": translate, "axis_labels": AXIS_LABELS}


def _channel_metadata(record: LayerRecord, scan: Scan) -> list[dict[str, Any]]:
    """Return the metadata for the layer of each channel, each with its own copy of the record."""
    file = uuid.uuid4().hex
    count = scan.n_channels
    is_named = len({name.casefold() for name in scan.channel_names}) == count
    names = scan.channel_names if is_named else ("",) * count
    dna = dna_channel(scan.channel_names)
    return [
        replace(
            record,
            channel=ChannelOf(file, number, count, names[number], number == dna),
            file_pixels=None if record.file_pixels is None else scan.channels([number]).data,
        ).metadata()
        for number in range(count)
    ]


def _unit_of(scan: Scan) -> str:
    """Return the unit to display.

    A micrograph keeps its file's unit, unless that unit is far too large for its pixels.
    """
    if not scan.file_units or scan.kind != "picture":
        return "millimeter"
    unit = scan.file_units[-1]
    is_too_long = MILLIMETRES[unit] > 1 and scan.spacing[-1] < _MAX_SLIDE_PIXEL_MM
    return "micrometer" if is_too_long else unit


def in_unit_of(picture: Scan, layer: Layer) -> Scan:
    """Return the image with the layer's unit as the unit to save and show it in."""
    unit = unit_named(str(layer.units[-1]))
    return replace(picture, file_units=(unit,) * len(picture.spacing) if unit else ())


def align_with_image(labels: Scan, images: Sequence[Scan]) -> Scan:
    """Return labels on the grid of the first image that they belong to, or else unchanged.

    Labels are moved if they are a crop of the image, or if their file lacks the image's geometry.
    """
    if labels.kind == "scan":
        # Once ITK has saved the labels of a plain image as NIfTI, they claim a position in a
        # patient.
        fitting = [image for image in images if _fits(labels, image)]
        if fitting and all(image.kind == "picture" for image in fitting):
            return _moved_onto(fitting[0], labels, np.array(on_grid(labels, fitting[0])))
    has_no_geometry = labels.unit is None and np.array_equal(labels.affine, np.eye(4))
    for image in images:
        if is_crop(labels, image) and image.stack_axis is labels.stack_axis is None:
            return replace(resample_scan(labels, image, blend=False), covered=None)
        if image.kind == labels.kind == "picture" and image.shape == labels.shape:
            if has_no_geometry:
                return _moved_onto(image, labels, labels.data)
            if not labels.file_units and len(image.spacing) == len(labels.spacing):
                return replace(labels, file_units=image.file_units if labels.unit else ())
    return labels


def _fits(labels: Scan, image: Scan) -> bool:
    try:
        on_grid(labels, image)
    except SegscopeError:
        return False
    return True


def _moved_onto(image: Scan, labels: Scan, data: Array) -> Scan:
    return replace(image.with_labels(data, labels.label_kind, labels.classes), name=labels.name)


def grid_of(layer: Image) -> Scan:
    """Return the grid of an image layer, without its pixels."""
    blank = np.broadcast_to(np.uint8(0), layers.shape_of(layer))
    view = view_of(layer)
    if isinstance(view, ScanView):
        return view.scan(np.broadcast_to(np.uint8(0), blank.shape[:-3] + view.shape))
    return in_unit_of(as_plain_image(layer, blank), layer)


def _plain_image_placement(scan: Scan) -> dict[str, Any]:
    n_axes = len(scan.spacing)
    unit = _unit_of(scan)
    linear = scan.affine[:n_axes, :n_axes]
    origin = scan.affine[:n_axes, 3] / MILLIMETRES[unit]
    scale = steps_in_file_units(scan.spacing, [unit] * n_axes)
    options: dict[str, Any] = {"scale": tuple(scale), "translate": tuple(origin)}
    directions = linear / scan.spacing
    if not np.allclose(directions, np.eye(n_axes), atol=1e-5):
        affine = np.eye(n_axes + 1)
        affine[:-1] = np.column_stack([directions, origin - directions @ origin])
        options["affine"] = affine
    if scan.stack_axis is not None:
        options["axis_labels"] = tuple("zyx"[-n_axes:])
    return options


def on_source_grid(layer: Labels, others: Iterable[Layer]) -> Scan | None:
    """Return the layer's labels on the grid of their scan's file.

    A layer that records no scan takes the scan among `others` whose grid it shares. If there is no
    such scan, None is returned.
    """
    if is_scan(layer):
        return _to_file_grid(layer, layer)
    open_scans = [other for other in others if isinstance(other, Image | Labels) and is_scan(other)]
    fitting = [scan for scan in open_scans if lineage.shares_grid(layer, scan)]
    # A mask from another program may be in another axis order; the image is what was painted on.
    fitting = [image for image in fitting if isinstance(image, Image)] or fitting
    if not fitting:
        return None
    first, *alternatives = (_to_file_grid(layer, image) for image in fitting)
    for alternative in alternatives:
        if alternative.shape != first.shape or not same_place(
            first.affine, alternative.affine, first.grid_shape
        ):
            raise SegscopeError(
                f"{layer.name!r} fits several scans whose files differ in geometry "
                f"({', '.join(repr(image.name) for image in fitting)}); remove all but the one it "
                "belongs to from the layer list, then save again."
            )
    return first


def has_lost_its_scan(layer: Labels, others: Iterable[Layer]) -> bool:
    """Return whether a layer that fits no open scan was made on a scan, not on a plain image."""
    if record_of(layer).view or tuple(layer.axis_labels[-3:]) == AXIS_LABELS:
        return True
    images = [other for other in others if isinstance(other, Image)]
    is_on_plain_image = any(lineage.shares_grid(layer, image) for image in images)
    return layer.ndim > 2 and not is_on_plain_image and any(map(is_scan, images))


def _to_file_grid(layer: Labels, like: Layer) -> Scan:
    """Return the labels on the grid of the file of `like`, wherever the layers were moved since."""
    view = record_of(like).view
    labels = np.asarray(layers.pixels(layer))
    assert view is not None
    if like is layer:
        return view.scan(view.to_file(labels, record_of(layer).file_pixels))
    return view.scan(view.to_file(reordering(layer, like)(labels)))
