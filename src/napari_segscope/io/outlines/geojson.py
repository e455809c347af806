"""Reads and writes GeoJSON in the form that QuPath uses, from its version 0.2 on."""

import gzip
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.parameters import Array
from napari_segscope.io import formats
from napari_segscope.io.outlines.model import (
    ExportMetadata,
    Outline,
    OutlineFile,
    closed_rings,
    colour_of,
)
from napari_segscope.ndimage.polygons import Polygon

# Every file that `write` makes starts with these bytes.
_OPENING = b'{"type":"FeatureCollection","generator":"segscope","features":['
_METADATA_KEY = "segscope"
# These object types are detections. QuPath 0.2 put the longer names in a feature's id.
_DETECTIONS = (
    *("detection", "cell", "tile"),
    *("PathDetectionObject", "PathCellObject", "PathTileObject"),
)
_GEOMETRIES = (
    *("Point", "MultiPoint", "LineString", "MultiLineString"),
    *("Polygon", "MultiPolygon", "GeometryCollection"),
)
# On outlines, zlib's first level is five times as fast as its default, for a fifth more bytes.
_COMPRESSION_LEVEL = 1


def read(path: Path) -> OutlineFile:
    """Read a feature collection, a list of features or a single feature, compressed or not."""
    outline_file = OutlineFile()
    try:
        for content in _contents(path):
            _collect(json.loads(content, object_hook=_parsed), outline_file)
    except (
        KeyError,
        TypeError,
        AttributeError,
        IndexError,
        OverflowError,
        RecursionError,
    ) as error:
        raise SegscopeError(
            f"{path.name} is not GeoJSON as QuPath writes it; export the objects again."
        ) from error
    return outline_file


def _contents(path: Path) -> Iterator[bytes]:
    if not path.name.lower().endswith(".zip"):
        with _opener(path)(path, "rb") as file:
            yield file.read()
        return
    with zipfile.ZipFile(path) as archive:
        yield from map(archive.read, formats.zip_members(archive, formats.GEOJSON_IN_ZIP))


def _opener(path: Path) -> Any:
    return gzip.open if path.name.lower().endswith(".gz") else open


def _parsed(member: dict[str, Any]) -> Any:
    """Convert a feature to an `Outline`, and return any other JSON object unchanged.

    The parser calls this for each object as it goes, since Python's lists of points take much
    memory.
    """
    if member.get("type") != "Feature":
        return member
    progress.checkpoint()
    properties = member.get("properties") or {}
    children = properties.get("childObjects") or properties.get("children") or []
    types = [properties.get(key) for key in ("objectType", "object_type", "type")]
    if "root" in types or member.get("geometry") is None:
        return children
    label = _stated_label(properties.get("measurements"))
    time, z = _time_and_z(member["geometry"])
    outline = Outline(
        _polygons(member["geometry"]),
        time=time,
        z=z,
        label=label,
        label_class=_class_of(properties.get("classification"), label),
        name=str(properties.get("name") or ""),
        is_detection=any(each in _DETECTIONS for each in (*types, member.get("id"))),
        nucleus=_polygons(member.get("nucleusGeometry") or {}) or None,
    )
    return [outline, *children] if isinstance(children, list) and children else outline


def _collect(parsed: Any, outline_file: OutlineFile) -> None:
    """Add all the outlines in a parsed JSON value to `outline_file`."""
    if isinstance(parsed, Outline):
        outline_file.add(parsed)
    elif isinstance(parsed, list):
        for each in parsed:
            _collect(each, outline_file)
    elif parsed["type"] in _GEOMETRIES:
        time, z = _time_and_z(parsed)
        outline_file.add(Outline(_polygons(parsed), time=time, z=z))
    else:
        _collect(parsed["features"], outline_file)
        if _METADATA_KEY in parsed:
            outline_file.metadata = ExportMetadata.from_json(parsed[_METADATA_KEY])


def _time_and_z(geometry: dict[str, Any]) -> tuple[int, int]:
    """Return the frame and the slice that a GeoJSON geometry lies in."""
    plane = geometry.get("plane") or {}
    return int(plane.get("t", 0)), int(plane.get("z", 0))


def _polygons(geometry: dict[str, Any]) -> list[Polygon]:
    kind = geometry.get("type")
    if kind == "GeometryCollection":
        return [polygon for each in geometry["geometries"] for polygon in _polygons(each)]
    if kind not in ("Polygon", "MultiPolygon"):
        return []
    parts = [geometry["coordinates"]] if kind == "Polygon" else geometry["coordinates"]
    return [rings for rings in map(closed_rings, parts) if rings]


def _stated_label(measurements: Any) -> int | None:
    """Return the exported label id, which QuPath keeps as a floating-point measurement."""
    if isinstance(measurements, list):
        measurements = {each["name"]: each["value"] for each in measurements}
    label = measurements.get("label") if isinstance(measurements, dict) else None
    is_id = isinstance(label, int | float) and 0 < abs(label) < 2**63 and label == int(label)
    return int(label) if is_id else None  # type: ignore[arg-type]


def _class_of(classification: Any, label: int | None) -> LabelClass | None:
    if not isinstance(classification, dict):
        return LabelClass(str(classification)) if classification else None
    # A derived class, such as "Tumor: Positive", is a list of names.
    name = ": ".join(map(str, classification.get("names") or [classification.get("name") or ""]))
    colour = colour_of(classification.get("color", classification.get("colorRGB")))
    return LabelClass(name, colour) if name and name != _placeholder(label) else None


def _placeholder(label: int | None) -> str:
    """Return the class name for an unnamed label, so that QuPath tells it from other labels."""
    return f"Class {label}"


def write(path: Path, outlines: Iterable[Outline], metadata: Callable[[], ExportMetadata]) -> None:
    """Write a collection one feature at a time. `metadata` is called after the last feature."""
    is_compressed = _opener(path) is gzip.open
    with gzip.open(path, "wb", _COMPRESSION_LEVEL) if is_compressed else path.open("wb") as file:
        file.write(_OPENING)
        for index, outline in enumerate(outlines):
            separator = ",\n" if index else "\n"
            file.write((separator + _feature(outline)).encode("ascii"))
        metadata_text = json.dumps(metadata().as_json())
        file.write(f'\n],"{_METADATA_KEY}":{metadata_text}}}\n'.encode("ascii"))


def is_own(path: Path) -> bool:
    """Return whether `write` made this file."""
    try:
        with _opener(path)(path, "rb") as file:
            return bool(file.read(len(_OPENING)) == _OPENING)
    except (OSError, EOFError):
        return False


def _feature(outline: Outline) -> str:
    properties: dict[str, Any] = {
        "objectType": "detection" if outline.is_detection else "annotation",
        "measurements": {"label": outline.label},
    }
    name, colour = outline.label_class or LabelClass("")
    if name or not outline.is_detection:
        properties["classification"] = {"name": name or _placeholder(outline.label)}
        if colour:
            properties["classification"]["color"] = colour
    parts = [f"[{','.join(map(_ring_text, polygon))}]" for polygon in outline.polygons]
    if len(parts) == 1:
        geometry = f'"type":"Polygon","coordinates":{parts[0]}'
    else:
        geometry = f'"type":"MultiPolygon","coordinates":[{",".join(parts)}]'
    if outline.z or outline.time:
        geometry += f',"plane":{{"c":-1,"z":{outline.z},"t":{outline.time}}}'
    return f'{{"type":"Feature","geometry":{{{geometry}}},"properties":{json.dumps(properties)}}}'


def _ring_text(ring: Array) -> str:
    """Format a ring as JSON. One format string is several times as fast as `json.dumps`."""
    template = ",".join(["[%d,%d]"] * len(ring))
    return f"[{template % tuple(ring.ravel().tolist())}]"
