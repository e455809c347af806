"""TIFF, with the sizes that ImageJ and OME give it, through tifffile."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from napari_segscope.core.errors import SegscopeError, shape_text
from napari_segscope.core.kinds import label_kind
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import Scan
from napari_segscope.io.faults import BEST_DEFLATE_RATIO, damaged, require_room
from napari_segscope.io.photos import from_palette

_GEOMETRY_TAG = 65105
"""A private tag, for what TIFF has no field for: the affine, and that these are labels."""
_MM_PER = {"m": 1e3, "meter": 1e3, "cm": 10.0, "mm": 1.0, "nm": 1e-6, "Å": 1e-7, "pm": 1e-9} | (
    dict.fromkeys(("µm", "μm", "um", "\\u00B5m", "micron", "microns", "micrometer"), 1e-3)
)
"""Inches are left out: dots per inch are a wish about printing, not a measurement."""
_BEST_RATIO = {1: 1, 5: 4096, 8: BEST_DEFLATE_RATIO, 32946: BEST_DEFLATE_RATIO, 32773: 64}
"""How far each of TIFF's compressions can pack: none, LZW, Deflate twice, and PackBits."""
_BEST_OTHER_RATIO = 2**15
_HARMLESS_BYTES = 2**26


def read(path: Path) -> Scan:
    """Read the first image of a file, as (time, channel, z, y, x) or those of them that it has."""
    with tifffile.TiffFile(path) as file:
        series, page = file.series[0], file.pages.first
        require_room(path, series.shape, series.keyframe.bitspersample / 8, _capacity(series))
        _require_whole(file, path)
        data, axes = series.asarray(), series.axes
        if len(file.series) > 1 and _is_stack_of_pages(file):
            data, axes = file.asarray(key=slice(None)), f"Z{axes}"
        if tag := page.tags.get(_GEOMETRY_TAG):
            saved = json.loads(tag.value)
            saved["label_kind"] = label_kind(saved.get("label_kind"))
            return Scan.placed(data.reshape(saved.pop("shape")), is_labels=True, **saved)
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and not file.is_imagej:
            assert page.colormap is not None
            data = from_palette(data, (page.colormap.T >> 8).astype(np.uint8))
            axes += "S" * (data.ndim - len(axes))
        elif page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and data.dtype.kind == "u":
            data = 2**page.bitspersample - 1 - data
        steps, unit = _steps(file)
        coloured = page.photometric not in (0, 1)
    kept = [
        (axis, length)
        for axis, length in zip(axes, data.shape, strict=True)
        if length > 1 or axis in "YX"
    ]
    data = data.reshape([length for _, length in kept])
    return _arranged(data, "".join(axis for axis, _ in kept), coloured, steps, unit, path)


def write_labels(path: Path, labels: Array, like: Scan) -> None:
    """Write OME-TIFF if the name says so, else ImageJ's kind as far as its types reach."""
    n_axes = len(like.spacing)
    geometry = {"shape": labels.shape, "affine": like.affine.tolist(), "n_axes": n_axes}
    geometry |= {"unit": like.unit, "kind": like.kind, "label_kind": like.label_kind}
    steps = dict(zip("ZYX"[-n_axes:], like.spacing, strict=True))
    metadata: dict[str, Any] = {"axes": "T" * (labels.ndim - n_axes) + "".join(steps)}
    ome = ".ome." in path.name.lower() and labels.dtype.itemsize < 8
    if not ome:
        # A last axis of length 1 would otherwise be taken for the samples.
        labels, metadata["axes"] = labels[..., None], metadata["axes"] + "S"
        metadata |= {"unit": like.unit or "pixel", "spacing": steps.get("Z", 1.0)}
    elif like.unit:
        for axis, step in steps.items():
            metadata |= {f"PhysicalSize{axis}": step, f"PhysicalSize{axis}Unit": like.unit}
    tifffile.imwrite(
        path,
        labels,
        ome=ome,
        imagej=not ome and labels.dtype in (np.uint8, np.uint16),
        photometric="minisblack",
        compression="zlib",
        resolution=(1 / steps["X"], 1 / steps["Y"]),
        resolutionunit="NONE",
        metadata=metadata,
        extratags=[(_GEOMETRY_TAG, "s", 0, json.dumps(geometry), True)],
    )


def _capacity(series: Any) -> float:
    """The most bytes of pixels that the files of a series can hold."""
    files = {series.parent} | {page.parent for page in series if page and series.is_multifile}
    ratio = _BEST_RATIO.get(series.keyframe.compression, _BEST_OTHER_RATIO)
    return max(ratio * sum(file.filehandle.size for file in files), _HARMLESS_BYTES)


def _require_whole(file: tifffile.TiffFile, path: Path) -> None:
    """Tifffile only logs a truncated stack, and returns the planes that are left."""
    series, handle = file.series[0], file.filehandle
    planes = series.size // series.keyframe.size
    promised = (file.imagej_metadata or {}).get("images", planes)
    handle.seek(file.pages.next_page_offset or 0)
    goes_on = any(handle.read(file.tiff.offsetsize))
    if goes_on or planes < promised or (series.dataoffset is None and None in list(series.pages)):
        raise damaged(path)


def _is_stack_of_pages(file: tifffile.TiffFile) -> bool:
    """A stack that was written a plane at a time has a series for each plane."""
    shapes = {(series.shape, series.dtype) for series in file.series}
    return not file.is_ome and len(shapes) == 1 and len(file.series) == len(file.pages)


def _steps(file: tifffile.TiffFile) -> tuple[tuple[float, ...], bool]:
    """The steps along z, y and x, and whether they are in millimetres."""
    if file.ome_metadata:
        images = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        pixels = (images[0] if isinstance(images, list) else images)["Pixels"]
        z, y, x = (
            pixels.get(f"PhysicalSize{axis}", 0)
            * _MM_PER.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
            for axis in "ZYX"
        )
        return ((z or x, y or x, x), True) if x else ((1.0, 1.0, 1.0), False)
    page = file.pages.first
    described: Any = file.imagej_metadata or (file.shaped_metadata or [{}])[0]
    unit = described.get("unit", {3: "cm", 4: "mm", 5: "um"}.get(page.resolutionunit))
    x, y = (1 / (density or 1) for density in page.resolution)
    if unit not in _MM_PER and page.resolutionunit != tifffile.RESUNIT.NONE:
        x, y = 1.0, y / x
    factor = _MM_PER.get(unit, 1.0)
    z = abs(described.get("spacing", 1.0 if file.is_imagej else x)) or x
    z *= _MM_PER.get(described.get("zunit"), factor)
    return (z, y * factor, x * factor), unit in _MM_PER


def _arranged(
    data: Array, axes: str, coloured: bool, steps: tuple[float, ...], in_mm: bool, path: Path
) -> Scan:
    colour = coloured and "S" in axes and data.shape[axes.index("S")] in (3, 4)
    roles = [{"T": 0, "C": 1, "S": 5 if colour else 1, "Y": 3, "X": 4}.get(a, 2) for a in axes]
    if roles.count(2) == 2 and 0 not in roles:
        roles[roles.index(2)] = 0  # of two unnamed axes, the first is taken for time
    if len(set(roles)) < len(roles) or {1, 5} <= set(roles):
        raise SegscopeError(
            f"{path.name} is {shape_text(data.shape)} ({axes}); save it with at most one axis each "
            "for time, depth and channels."
        )
    return Scan.picture(
        data.transpose(np.argsort(roles)),
        tuple(float(f"{step:.7g}") for step in steps[0 if 2 in roles else 1 :]),
        "mm" if in_mm else None,
        channel_axis="auto" if colour else sorted(roles).index(1) if 1 in roles else None,
    )
