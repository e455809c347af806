"""ROIs that ImageJ 1.53t saved and filled, by `from_imagej/Make.java`."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from roifile import ROI_TYPE, ImagejRoi, roiwrite

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind
from napari_segscope.core.notes import noting

FOLDER = Path(__file__).with_name("from_imagej")
# ImageJ works these two out anew when it opens them, and rounds otherwise.
STRAY_PIXELS = {"spline": 4, "rotated_rectangle": 4}


@pytest.mark.parametrize("name", sorted(each.stem for each in FOLDER.glob("*.png")))
def test_a_roi_fills_as_in_imagej(name):
    mask = io.read(FOLDER / f"{name}.png")
    filled = io.read_aligned(FOLDER / f"{name}.roi", mask)
    assert np.sum((filled > 0) != (mask.data > 0)) <= STRAY_PIXELS.get(name, 0)


@pytest.mark.parametrize("name", ["line", "points"])
def test_lines_and_points_get_a_sentence(name):
    with pytest.raises(SegscopeError, match="only lines or points"):
        io.read(FOLDER / f"{name}.roi")


def test_a_set_is_objects_in_its_order_with_the_smaller_on_top(tmp_path):
    with zipfile.ZipFile(tmp_path / "RoiSet.zip", "w") as archive:
        for name in ("traced", "line", "spline"):
            archive.write(FOLDER / f"{name}.roi", f"set/{name}.roi")
        archive.writestr("__MACOSX/set/._traced.roi", "")
    with noting() as notes:
        labels = io.read(tmp_path / "RoiSet.zip", like=io.read(FOLDER / "traced.png"))
    assert labels.label_kind is Kind.OBJECTS
    assert labels.data.max() == 2
    np.testing.assert_array_equal(labels.data == 1, io.read(FOLDER / "traced.png").data > 0)
    assert "left out: 1" in notes[0]


def square(**fields):
    return ImagejRoi(roitype=ROI_TYPE.RECT, right=1, bottom=1, **fields)


@pytest.mark.parametrize(
    ("fields", "stack", "channels", "planes"),
    [
        ({}, (3,), 1, [[0], [1], [2]]),
        ({"position": 2}, (3,), 1, [[1]]),
        ({"name": "0003-0001-0001"}, (3,), 1, [[2]]),
        ({"position": 4}, (3,), 2, [[1]]),
        ({"position": 2}, (), 2, [[]]),
        ({"position": 5}, (2, 3), 1, [[1, 1]]),
        ({"c_position": 2, "z_position": 3, "t_position": 1}, (3,), 2, [[2]]),
        ({"c_position": 1, "z_position": 1, "t_position": 2}, (3,), 2, [[1]]),
        ({"z_position": 3}, (2, 3), 1, [[0, 2], [1, 2]]),
    ],
)
def test_positions_count_as_in_imagej(tmp_path, fields, stack, channels, planes):
    square(**fields).tofile(tmp_path / "a.roi")
    spacing = (1.0,) * (2 + bool(stack))
    image = io.Scan.picture(np.zeros((channels, *stack, 4, 5)), spacing, channel_axis=0)
    assert np.argwhere(io.read_aligned(tmp_path / "a.roi", image))[:, :-2].tolist() == planes


def test_groups_are_the_classes_of_objects(tmp_path):
    roiwrite(tmp_path / "a.zip", [square(name=name, group=3) for name in "ab"])
    assert [each.name for each in io.read(tmp_path / "a.zip").classes.values()] == ["Group 3"] * 2


@pytest.mark.parametrize("name", ["a.roi", "RoiSet.zip"])
@pytest.mark.parametrize("length", [0, 30, 90])
def test_a_truncated_file_gets_a_sentence(tmp_path, name, length):
    (tmp_path / name).write_bytes((FOLDER / "traced.roi").read_bytes()[:length])
    with pytest.raises(SegscopeError, match="truncated"):
        io.read(tmp_path / name)
