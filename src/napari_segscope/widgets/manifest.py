"""Generate napari.yaml, and the summaries that Start searches, from the catalog.

Run it with `python -m napari_segscope.widgets.manifest`.
"""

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
# napari lists every widget of a manifest in one flat menu. To keep that menu short, these small
# steps are only commands in the Layers menu.
_COMMAND_ONLY_ENTRIES = (*catalog.REFINEMENTS, catalog.entry("pixel_size"))


def _command(name: str, title: str, target: str) -> dict[str, str]:
    python_name = f"napari_segscope.widgets.{target}"
    return {"id": f"{_PLUGIN}.{name}", "title": title, "python_name": python_name}


def _menus() -> dict[str, Any]:
    """Return the manifest's menus, with a submenu for each group that napari has no menu for."""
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
    """Return the text that napari.yaml should have."""
    entries = [entry for entry in catalog.ENTRIES if entry not in _COMMAND_ONLY_ENTRIES]
    samples = catalog.SAMPLES
    contributions = {
        "commands": [
            *(_command(entry.name, entry.title, f"docks:{entry.name}") for entry in entries),
            *(
                _command(entry.name, entry.title, f"commands:{entry.name}")
                for entry in _COMMAND_ONLY_ENTRIES
            ),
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
                "command": f"{_PLUGIN}.{entry.name}",
                "display_name": entry.title,
                "tabify": entry.name != "orientation",
            }
            for entry in entries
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
    """Return each function's summary as JSON, which Start can search without importing it."""
    return json.dumps({entry.name: entry.summary for entry in catalog.FUNCTIONS}, indent=0) + "\n"


if __name__ == "__main__":
    SUMMARIES.write_text(summaries_text(), encoding="utf-8")
    PATH.write_text(manifest_text(), encoding="utf-8")
