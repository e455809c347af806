"""Reads the axes and geometry of an OME-Zarr image, from any version of its metadata."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from napari_segscope.io import zarr_store
from napari_segscope.io.errors import damaged_error, unsupported_error

_LETTER_OF_TYPE = {"time": "T", "channel": "C"}


class Layout(NamedTuple):
    """The paths of an image's levels, and the geometry of the finest level by axis letter."""

    levels: list[str]
    letters: str
    steps: dict[str, Any]
    origins: dict[str, Any]
    units: dict[str, Any]


def pyramid_layout(path: Path, pyramid: dict[str, Any]) -> Layout:
    """Read one entry of `multiscales`."""
    if not pyramid.get("datasets"):
        raise damaged_error(path)
    transforms = pyramid["datasets"][0].get("coordinateTransformations") or []
    if "coordinateSystems" in pyramid:
        # From version 0.6 on, the pyramid's own transforms lead to other spaces and do not apply.
        axes = _axes_of_output(transforms[0], pyramid["coordinateSystems"])
    else:
        # Before version 0.3 there are always five axes, and in 0.3 an axis is only a name.
        listed = pyramid.get("axes") or "tczyx"
        axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in listed]
        transforms = transforms + (pyramid.get("coordinateTransformations") or [])

    steps = np.ones(len(axes))
    origins = np.zeros(len(axes))
    for transform in _scales_and_translations(path, transforms):
        steps = steps * transform.get("scale", 1)
        origins = origins * transform.get("scale", 1) + transform.get("translation", 0)

    letters = _letters(axes)
    return Layout(
        levels=[level["path"] for level in pyramid["datasets"]],
        letters=letters,
        steps=dict(zip(letters, steps, strict=True)),
        origins=dict(zip(letters, origins, strict=True)),
        units={letter: axis.get("unit") for letter, axis in zip(letters, axes, strict=True)},
    )


def array_layout(path: Path) -> Layout:
    """Return the layout of an array without OME metadata, from its axis names or its shape."""
    array = zarr_store.open_array(path)
    named = "".join(map(_letter, zarr_store.axis_names(path)))
    if {"Y", "X"} <= set(named):
        letters = named
    elif array.ndim > 2 and array.shape[-1] in (3, 4) and array.dtype == np.uint8:
        letters = "YXS".rjust(array.ndim, "?")
    elif array.ndim == 5:
        letters = "TCZYX"
    else:
        letters = "YX".rjust(array.ndim, "?")[-array.ndim :]
    return Layout([""], letters, {}, {}, {})


def _axes_of_output(transform: dict[str, Any], systems: list[Any]) -> list[Any]:
    """Return the axes of the coordinate system that a level's transform maps into."""
    output = transform.get("output")
    name = output.get("name") if isinstance(output, dict) else output
    system = next((each for each in systems if each["name"] == name), systems[0])
    return list(system["axes"])


def _scales_and_translations(path: Path, transforms: list[Any]) -> Iterator[dict[str, Any]]:
    for transform in transforms:
        kind = transform["type"]
        if kind == "sequence":
            yield from _scales_and_translations(path, transform["transformations"])
        elif kind not in ("identity", "scale", "translation"):
            raise unsupported_error(path, f"a transform of the type {kind}")
        elif "path" in transform:
            raise unsupported_error(path, f"its {kind} in a binary file")
        else:
            yield transform


def _letters(axes: list[Any]) -> str:
    """Return a letter for each axis. Spatial axes with unusual names are identified by order."""
    spatial = [axis["name"] for axis in axes if axis.get("type") == "space"]
    is_named = {name.lower() for name in spatial} <= set("zyx")
    by_place = {} if is_named else dict(zip(reversed(spatial), "XYZ", strict=False))
    return "".join(
        _LETTER_OF_TYPE.get(axis.get("type")) or by_place.get(axis["name"]) or _letter(axis["name"])
        for axis in axes
    )


def _letter(name: object) -> str:
    return str(name).upper() if str(name).lower() in tuple("tczyx") else "?"
