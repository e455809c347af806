"""Stores class names and colours beside the labels, in ITK-SNAP's label description format."""

import re
from collections.abc import Mapping
from pathlib import Path

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.label_colours import default_colour
from napari_segscope.io.errors import read_text

_HEADER = """# ITK-SNAP label descriptions
# label, red, green, blue, opacity, shown, shown in 3D, name
0 0 0 0 0 0 0 "Clear Label"
"""
_ROW = re.compile(r'(-?\d+)\s+(\d+)\s+(\d+)\s+(\d+)\s[^"]*"(.*)"')
# ITK-SNAP rejects a whole file if it cannot parse one row, such as a name with a quote or a large
# id. Such a row is stored in a comment with this prefix. If ITK-SNAP supports the id, a simplified
# row is written as well.
_EXACT_ROW_PREFIX = "# segscope: "
_ITK_SNAP_IDS = range(2**16)


def classes_path(labels_path: Path) -> Path:
    """Return the path of a labels file's classes: `a.nii.gz.label` for `a.nii.gz`."""
    return labels_path.with_name(f"{labels_path.name}.label")


def normalize_classes(classes: Mapping[int, str | LabelClass]) -> dict[int, LabelClass]:
    """Sort the classes, drop the background, and give each a colour and a one-line name."""
    complete = {}
    for label, given in sorted(classes.items()):
        name, colour = LabelClass(given) if isinstance(given, str) else given
        if label != 0:
            one_line = " ".join(name.splitlines())
            complete[int(label)] = LabelClass(one_line, colour or default_colour(label))
    return complete


def classes_text(classes: Mapping[int, LabelClass]) -> str:
    """Return the text of the description file, for the result of `normalize_classes`."""
    rows = []
    for label, described in classes.items():
        simplified = _for_itk_snap(label, described)
        if simplified is not None:
            rows.append(_row(label, simplified))
        if simplified != described:
            rows.append(_EXACT_ROW_PREFIX + _row(label, described))
    return _HEADER + "".join(rows)


def is_described(labels_path: Path, classes: Mapping[int, LabelClass]) -> bool:
    """Return whether the file beside the labels holds exactly these classes, valid for ITK-SNAP."""
    if classes != described_classes(labels_path):
        return False
    rows, _ = _read_rows(classes_path(labels_path))
    return all(_for_itk_snap(label, each) == each for label, each in rows.items())


def read_classes(labels_path: Path) -> dict[int, LabelClass]:
    """Return the named classes that were saved beside a labels file."""
    return {label: each for label, each in described_classes(labels_path).items() if each.name}


def read_colours(labels_path: Path) -> dict[int, LabelClass]:
    """Return the labels that were saved with a colour but without a name."""
    return {label: each for label, each in described_classes(labels_path).items() if not each.name}


def described_classes(labels_path: Path) -> dict[int, LabelClass]:
    """Return all the classes that were saved beside a labels file, with or without a name."""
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
    classes, exact = _read_rows(Path(path).expanduser())
    for label, described in exact.items():
        simplified = _for_itk_snap(label, described)
        if simplified is None:
            classes[label] = described
        # The comment is ignored if somebody has since renamed or removed the simplified row.
        elif label in classes and classes[label].name == simplified.name:
            classes[label] = classes[label]._replace(name=described.name)
    return {label: described for label, described in classes.items() if label}


def _for_itk_snap(label: int, described: LabelClass) -> LabelClass | None:
    """Return the class with a name that ITK-SNAP accepts, or None if its id is out of range."""
    if label not in _ITK_SNAP_IDS:
        return None
    return described._replace(name=described.name.replace('"', "'") or f"Label {label}")


def _row(label: int, described: LabelClass) -> str:
    colour = " ".join(map(str, described.colour or ()))
    return f'{label} {colour} 1 1 1 "{described.name}"\n'


def _read_rows(path: Path) -> tuple[dict[int, LabelClass], dict[int, LabelClass]]:
    """Return the rows that ITK-SNAP reads, and the exact rows that are stored in comments."""
    plain: dict[int, LabelClass] = {}
    exact: dict[int, LabelClass] = {}
    for number, line in enumerate(map(str.strip, read_text(path).splitlines()), 1):
        classes = exact if line.startswith(_EXACT_ROW_PREFIX) else plain
        text = line.removeprefix(_EXACT_ROW_PREFIX)
        if not text or text.startswith("#"):
            continue
        row = _ROW.match(text)
        if row is None or max(map(int, row.group(2, 3, 4))) > 255:
            raise SegscopeError(
                f"Line {number} of {path.name} is not a label description such as "
                '1 255 0 0 1 1 1 "Name"; mend it, or move the file away.'
            )
        label, red, green, blue = map(int, row.group(1, 2, 3, 4))
        classes[label] = LabelClass(row[5], (red, green, blue))
    return plain, exact
