"""Save a layer on the grid of its image's file, and propose a file name for it.

In this module, `others` is the viewer's list of layers, in which a layer's image is looked for. A
series link identifies the DICOM series that a scan was read from.
"""

import operator
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Layer
from napari.utils.notifications import show_info

from napari_segscope import io
from napari_segscope.core import lazy
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import noting
from napari_segscope.geometry.scan import SeriesLink
from napari_segscope.io import formats
from napari_segscope.io.dicom.links import linked_series
from napari_segscope.io.labels import replace_labels
from napari_segscope.widgets.adapters import layers, lineage, scan_layers, scans
from napari_segscope.widgets.adapters.autosave import note_saved
from napari_segscope.widgets.adapters.class_style import classes_of, custom_colours
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.region_copies import agreeing_copies
from napari_segscope.widgets.adapters.saved_corrections import corrections_of
from napari_segscope.widgets.adapters.source_files import own_file, require_upright, start_folder

# A proposed name has at most this many bytes, since sidecar and temporary files add to it.
_MAX_NAME_BYTES = 150
# Windows reserves these names, with any extension.
_WINDOWS_DEVICE_NAME = re.compile(r"^(con|prn|aux|nul|com\d|lpt\d)(?=\.|$)", re.IGNORECASE)


def suffixes_for(layer: Layer, others: Sequence[Layer]) -> list[str]:
    """Return the file types that a layer can be saved as, the most fitting first."""
    if not isinstance(layer, Labels):
        return [".nii.gz", ".nii"]
    outlines = [formats.GEOJSON, formats.ROI_SET]
    if layers.is_unloadable(layer):
        return [".zarr", *outlines]
    best = ".zarr" if lazy.is_large(layers.pixels(layer)) else ".tif"
    is_volume = layer.ndim - layers.is_series(layer) == 3
    is_on_dicom = bool(_series_links_under(layer, others) or _radiograph_under(layer, others))
    export_suffixes = []
    if is_on_dicom:
        export_suffixes.append(formats.SEG)
    if is_volume:
        export_suffixes.append(formats.STL)
    export_suffixes += outlines
    images = (other for other in others if isinstance(other, Image) and scans.is_scan(other))
    if scans.is_scan(layer) or any(lineage.shares_grid(layer, image) for image in images):
        return [".nii.gz", ".nii", ".seg.nrrd", ".tif", *export_suffixes]
    png = [".png"] if layer.ndim == 2 else []
    suffixes = [best, ".tif", *png, ".zarr", ".nii.gz", ".seg.nrrd", *export_suffixes]
    return list(dict.fromkeys(suffixes))


def proposed_path(viewer: Any, layer: Layer) -> Path:
    """Return the labels' own file if it may be replaced, or else a new file beside the image."""
    own = own_file(layer)
    if own and own not in _image_files(viewer.layers) and _is_replaceable(own):
        return own
    return free_path(start_folder(viewer, layer), layer.name, suffixes_for(layer, viewer.layers)[0])


def free_path(folder: Path, name: str, suffix: str) -> Path:
    """Return a path that does not exist yet, with `name` made safe for every operating system."""
    plain = re.sub(r"[^\w.+-]+", "_", name).strip("._-").encode()[:_MAX_NAME_BYTES]
    stem = _WINDOWS_DEVICE_NAME.sub(r"\1_", plain.decode(errors="ignore")) or "result"
    path = folder / f"{stem}{suffix}"
    number = 1
    while path.exists():
        number += 1
        path = folder / f"{stem}_{number}{suffix}"
    return path


def write_layer(
    path: Path,
    layer: Layer,
    others: Sequence[Layer],
    wait_for: Callable[[Callable[[], None]], None] = operator.call,
) -> None:
    """Save an Image layer, or a Labels layer with its names, colours and corrections.

    For a DICOM SEG, a surface, outlines or a slide's labels, the slow part is passed to `wait_for`
    as a function, which may be called on any thread.
    """
    if path.resolve() in {other.resolve() for other in _image_files(others)}:
        raise SegscopeError(
            f"{path.name} is open as an image, so it was not replaced; use another name."
        )
    if isinstance(layer, Labels):
        with notes_as_notifications():
            _write_labels(path, layer, others, wait_for)
    else:
        layers.require_loadable(layer, "a NIfTI file")
        io.write_image(path, scans.scan_of(layer))


@contextmanager
def notes_as_notifications() -> Iterator[None]:
    """Show the notes that are made inside the `with` block as napari notifications."""
    with noting() as notes:
        yield
    for text in notes:
        show_info(text)


def _is_replaceable(file: Path) -> bool:
    return formats.suffix_of(file) in formats.WRITABLE and os.access(file.parent, os.W_OK)


def _image_files(layer_list: Sequence[Layer]) -> list[Path]:
    files = [own_file(layer) for layer in layer_list if isinstance(layer, Image)]
    return [file for file in files if file is not None]


def _write_labels(
    path: Path,
    layer: Labels,
    others: Sequence[Layer],
    wait_for: Callable[[Callable[[], None]], None],
) -> None:
    formats.require_label_ending(path)
    ending = formats.ending_of(path)
    if layers.is_unloadable(layer) and ending not in (*formats.ZARR, *formats.WRITABLE_OUTLINES):
        raise SegscopeError(
            f"{layer.name!r} is too large for a {ending} file; save it as .zarr or .geojson, which "
            "are written tile by tile."
        )
    # napari's writer hands over a copy of the layer, which is not among the others.
    layer_list = others if layer in others else [*others, layer]
    image = lineage.image_of(layer, layer_list)
    if image is not None:
        require_upright(image)
    if ending in formats.WRITABLE_OUTLINES:
        # shapely and roifile are slow to load, and most saves need neither.
        from napari_segscope.widgets.adapters.outline_layers import outlines_writer

        wait_for(outlines_writer(path, layer, layer_list))
        return
    data = layers.pixels(layer)
    placed = scan_layers.on_source_grid(layer, others)
    like = placed or scan_layers.in_unit_of(scans.as_plain_image(layer, data), layer)
    stores_position = ending in (*formats.NIFTI, *formats.ITK, formats.STL)
    if placed is None and stores_position and scan_layers.has_lost_its_scan(layer, others):
        raise SegscopeError(
            f"{layer.name!r} lies on the grid of no open scan, so its place in the patient is "
            "unknown; open the scan that it was made on, or save it as TIFF."
        )
    kind = record_of(layer).kind and lineage.kind_of(layer)
    labels = replace(like, is_labels=True)
    classes = classes_of(layer) or None
    colours = custom_colours(layer)
    if ending not in formats.EXPORT_ONLY:
        corrections = corrections_of(layer, others)
        write = partial(
            replace_labels, path, like.data, labels, classes, kind, colours, corrections
        )
        if layers.is_unloadable(layer):
            wait_for(write)
        else:
            write()
        record_of(layer).file = path.absolute()
        saved = [other for other in others if layers.pixels(other) is data]
        _reload_pyramids(path, saved)
        copies = [copy for saved_layer in saved for copy in agreeing_copies(saved_layer, others)]
        for saved_layer in [layer, *saved, *copies]:
            note_saved(layers.pixels(saved_layer))
        return
    # These files hold less than the layer, so they neither become its file nor end its autosave.
    if ending == formats.SEG:
        labels = replace(labels, series_link=_unambiguous_link(layer, others))
        radiograph = _radiograph_under(layer, others)
        if radiograph is not None:
            labels = io.read(radiograph).with_labels(like.data)
    # The pixels are copied now, because the user may go on painting.
    pixels = np.array(like.data)
    wait_for(partial(replace_labels, path, pixels, labels, classes, kind, colours))


def _reload_pyramids(path: Path, saved: Sequence[Layer]) -> None:
    """Reopen the pyramids that read from `path`, whose levels, chunks or type may have changed."""
    for layer in saved:
        if layer.multiscale and Path(layer.source.path or "").resolve() == path.resolve():
            stored = io.read(path)
            layer.data = [stored.data, *stored.levels]


def _series_links_under(layer: Labels, others: Sequence[Layer]) -> list[SeriesLink]:
    """Return the DICOM series that the labels may belong to, the likeliest first."""
    layer_list = others if layer in others else [*others, layer]
    likeliest = lineage.image_of(layer, layer_list)
    candidates = [layer] if likeliest is None else [likeliest, layer]
    if record_of(layer).image_mark is None:
        images = (other for other in others if isinstance(other, Image))
        candidates += [image for image in images if lineage.shares_grid(layer, image)]
    return list(filter(None, map(_link_of, candidates)))


def _radiograph_under(layer: Labels, others: Sequence[Layer]) -> Path | None:
    """Return the file of the 2D DICOM image under the labels, which has no series link."""
    image = lineage.image_of(layer, others if layer in others else [*others, layer])
    if image is None or image.ndim != 2 or not lineage.shares_grid(layer, image):
        return None
    file = own_file(image)
    if file is None or formats.is_zarr(file):
        return None
    return file if file.is_dir() or formats.is_dicom_file(file) else None


def _link_of(layer: Layer) -> SeriesLink | None:
    view = record_of(layer).view
    return view.series_link if view is not None and scans.is_scan(layer) else None


def _unambiguous_link(layer: Labels, others: Sequence[Layer]) -> SeriesLink | None:
    """Return the series that a DICOM SEG of the labels should refer to.

    An error is raised if the labels fit series of different DICOM studies.
    """
    links = _series_links_under(layer, others)
    found = list(filter(None, map(linked_series, links)))
    if len({series.study_uid for series in found}) > 1:
        names = ", ".join(sorted({repr(series.source.name) for series in found}))
        raise SegscopeError(
            f"{layer.name!r} fits series of different studies ({names}); remove all but the one "
            "it belongs to from the layer list, then save again."
        )
    return links[0] if links else None
