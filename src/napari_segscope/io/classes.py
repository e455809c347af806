"""Class names and colours, in a label description file of ITK-SNAP beside the labels."""

import colorsys
import re
from collections.abc import Mapping
from pathlib import Path

from napari_segscope.core.kinds import LabelClass

_HEADER = """# ITK-SNAP label descriptions
# label, red, green, blue, opacity, shown, shown in 3D, name
0 0 0 0 0 0 0 "Clear Label"
"""
_ROW = re.compile(r'^\s*(\d+)\s+(\d+)\s+(\d+)\s+(\d+)\s[^"\n]*"(.*)"', re.MULTILINE)
_GOLDEN_TURN = 0.381966


def classes_path(labels_path: Path) -> Path:
    """Where the classes of a labels file are kept: `a.nii.gz.label` for `a.nii.gz`."""
    return labels_path.with_name(f"{labels_path.name}.label")


def completed(classes: Mapping[int, str | LabelClass]) -> dict[int, LabelClass]:
    """The classes by rising label, without the ground, each with a colour and a one-line name."""
    complete = {}
    for label, given in sorted(classes.items()):
        name, colour = LabelClass(given) if isinstance(given, str) else given
        if label != 0:
            complete[int(label)] = LabelClass(" ".join(name.splitlines()), colour or _hue(label))
    return complete


def classes_text(classes: Mapping[int, LabelClass]) -> str:
    """The content of the description file for `completed` classes."""
    return _HEADER + "".join(
        f'{label} {" ".join(map(str, colour or ()))} 1 1 1 "{name}"\n'
        for label, (name, colour) in classes.items()
    )


def read_classes(labels_path: Path) -> dict[int, LabelClass]:
    """The classes that were saved beside a labels file, if any."""
    path = classes_path(labels_path)
    rows = _ROW.findall(path.read_text("utf-8", "replace")) if path.is_file() else []
    return {
        int(label): LabelClass(name, (int(red), int(green), int(blue)))
        for label, red, green, blue, name in rows
        if int(label)
    }


def _hue(label: int) -> tuple[int, int, int]:
    red, green, blue = colorsys.hsv_to_rgb(label * _GOLDEN_TURN % 1, 0.7, 240)
    return round(red), round(green), round(blue)
