"""Makes the manifest and the search's summaries: python -m napari_segscope.widgets.manifest."""

import json
from pathlib import Path
from typing import Any

import yaml

from napari_segscope import catalog
from napari_segscope.io.formats import GEOJSON, NIFTI, ROI_SET, SEG, STL, TYPE_NAMES, WRITABLE
from napari_segscope.widgets.claims import FILE_PATTERNS
from napari_segscope.widgets.start.search_index import SUMMARIES

PATH = Path(__file__).parent.parent / "napari.yaml"

_PLUGIN = "napari-segscope"
_HEADER = "# Generated from the catalog by `python -m napari_segscope.widgets.manifest`.\n"
_MENUS = {"Segment": "napari/layers/segment", "Measure": "napari/layers/measure"}
_WRITERS = {"write_seg": SEG, "write_stl": STL, "write_geojson": GEOJSON, "write_rois": ROI_SET}
_COMMANDS = (*catalog.REFINEMENTS, catalog.entry("pixel_size"))
"""napari lists every widget of a manifest in one flat menu. These small steps are only
commands, in the Layers menu."""


def _command(name: str, title: str, target: str) -> dict[str, str]:
    python_name = f"napari_segscope.widgets.{target}"
    return {"id": f"{_PLUGIN}.{name}", "title": title, "python_name": python_name}


def _menus() -> dict[str, Any]:
    menus: dict[str, list[dict[str, str]]] = {menu: [] for menu in _MENUS.values()}
    submenus = []
    for entry in catalog.ENTRIES:
        menu = _MENUS.get(entry.group) or f"{_PLUGIN}/{entry.group.lower().replace(' ', '_')}"
        if menu not in menus:
            parent = _MENUS["Measure" if isinstance(entry, catalog.Metric) else "Segment"]
            menus[parent].append({"submenu": menu})
            submenus.append({"id": menu, "label": entry.group})
        menus.setdefault(menu, []).append({"command": f"{_PLUGIN}.{entry.name}"})
    return {"submenus": submenus, "menus": menus}


def manifest_text() -> str:
    """The manifest as it should be."""
    entries = [e for e in catalog.ENTRIES if e not in _COMMANDS]
    samples = catalog.SAMPLES
    contributions = {
        "commands": [
            *(_command(each.name, each.title, f"docks:{each.name}") for each in entries),
            *(_command(each.name, each.title, f"commands:{each.name}") for each in _COMMANDS),
            *(_command(name, title, f"sample_data:{name}") for name, title in samples.items()),
            _command("read", "Open a scan, a picture or labels", "files:get_reader"),
            _command(
                "write_labels", "Save labels on their scan's grid", "writers:write_labels_layer"
            ),
            _command("write_seg", "Save labels as DICOM SEG", "writers:write_seg_layer"),
            _command("write_stl", "Save labels as an STL surface", "writers:write_stl_layer"),
            _command("write_geojson", "Save labels as GeoJSON", "writers:write_geojson_layer"),
            _command("write_rois", "Save labels as ImageJ's ROIs", "writers:write_rois_layer"),
            _command("write_image", "Save an image as NIfTI", "writers:write_image_layer"),
        ],
        "widgets": [
            {
                "command": f"{_PLUGIN}.{each.name}",
                "display_name": each.title,
                "tabify": each.name != "orientation",
            }
            for each in entries
        ],
        "sample_data": [
            {"command": f"{_PLUGIN}.{name}", "key": name, "display_name": title}
            for name, title in samples.items()
        ],
        "readers": [
            {
                "command": f"{_PLUGIN}.read",
                "filename_patterns": list(FILE_PATTERNS),
                "accepts_directories": True,
            }
        ],
        "writers": [
            {
                "command": f"{_PLUGIN}.write_labels",
                "display_name": "Labels",
                "layer_types": ["labels"],
                "filename_extensions": list(WRITABLE),
            },
            *(
                {
                    "command": f"{_PLUGIN}.{name}",
                    "display_name": TYPE_NAMES[suffix],
                    "layer_types": ["labels"],
                    "filename_extensions": [suffix],
                }
                for name, suffix in _WRITERS.items()
            ),
            {
                "command": f"{_PLUGIN}.write_image",
                "display_name": "Image",
                "layer_types": ["image"],
                "filename_extensions": list(NIFTI),
            },
        ],
    }
    manifest = {
        "name": _PLUGIN,
        "display_name": "Segscope",
        "categories": ["Annotation", "IO", "Measurement", "Segmentation"],
        "contributions": contributions | _menus(),
    }
    return _HEADER + str(yaml.safe_dump(manifest, sort_keys=False, width=100))


def summaries_text() -> str:
    """What Start's search knows of each function without importing it."""
    return json.dumps({each.name: each.summary for each in catalog.FUNCTIONS}, indent=0) + "\n"


if __name__ == "__main__":
    SUMMARIES.write_text(summaries_text(), encoding="utf-8")
    PATH.write_text(manifest_text(), encoding="utf-8")
