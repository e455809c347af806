"""Class names and colours, in a label description file of ITK-SNAP beside the labels."""

import re
from collections.abc import Mapping
from pathlib import Path

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.label_colours import default_colour
from napari_segscope.io.faults import read_text

_HEADER = """# ITK-SNAP label descriptions
# label, red, green, blue, opacity, shown, shown in 3D, name
0 0 0 0 0 0 0 "Clear Label"
"""
_ROW = re.compile(r'(\d+)\s+(\d+)\s+(\d+)\s+(\d+)\s[^"]*"(.*)"')


def classes_path(labels_path: Path) -> Path:
    """Where the classes of a labels file are kept: `a.nii.gz.label` for `a.nii.gz`."""
    return labels_path.with_name(f"{labels_path.name}.label")


def completed(classes: Mapping[int, str | LabelClass]) -> dict[int, LabelClass]:
    """The classes by rising label, without the ground, each with a colour and a one-line name."""
    complete = {}
    for label, given in sorted(classes.items()):
        name, colour = LabelClass(given) if isinstance(given, str) else given
        if label != 0:
            one_line = " ".join(name.splitlines())
            complete[int(label)] = LabelClass(one_line, colour or default_colour(label))
    return complete


def classes_text(classes: Mapping[int, LabelClass]) -> str:
    """The content of the description file for `completed` classes."""
    return _HEADER + "".join(
        f'{label} {" ".join(map(str, colour or ()))} 1 1 1 "{name}"\n'
        for label, (name, colour) in classes.items()
    )


def read_classes(labels_path: Path) -> dict[int, LabelClass]:
    """The named classes that were saved beside a labels file, if any."""
    return {label: each for label, each in described_classes(labels_path).items() if each.name}


def read_colours(labels_path: Path) -> dict[int, LabelClass]:
    """The labels that have a colour of their own beside a labels file, but no name."""
    return {label: each for label, each in described_classes(labels_path).items() if not each.name}


def described_classes(labels_path: Path) -> dict[int, LabelClass]:
    """All that was saved beside a labels file: the named classes, and the colours alone."""
    path = classes_path(labels_path)
    return read_label_descriptions(path) if path.exists() else {}


def read_label_descriptions(path: str | Path) -> dict[int, LabelClass]:
    """Read the label descriptions that ITK-SNAP exports.

    Parameters
    ----------
    path
        The text file, whatever its suffix.

    Returns
    -------
    dict
        The name and colour of each label but 0.
    """
    path, classes = Path(path).expanduser(), {}
    for number, line in enumerate(map(str.strip, read_text(path).splitlines()), 1):
        if not line or line.startswith("#"):
            continue
        row = _ROW.match(line)
        if row is None or max(map(int, row.group(2, 3, 4))) > 255:
            raise SegscopeError(
                f"Line {number} of {path.name} is not a label description such as "
                '1 255 0 0 1 1 1 "Name"; mend it, or move the file away.'
            )
        label, red, green, blue = map(int, row.group(1, 2, 3, 4))
        classes[label] = LabelClass(row[5], (red, green, blue))
    return {label: described for label, described in classes.items() if label}
