"""What Segscope exports comes back pixel for pixel, with its ids and classes."""

import json
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from napari_segscope import io, measure, segment
from napari_segscope.core import lazy
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind, LabelClass
from support import made

NAMES = ["a.geojson", "a.geojson.gz", "a_rois.zip"]
CLASSES = {
    1: LabelClass("Tumour/<b>: Positive", (200, 0, 0)),
    7: LabelClass('=1+1 "µ" 🔬\\', (0, 9, 255)),
    8: LabelClass("Unused", (1, 2, 3)),
    300: LabelClass("Tumour/<b>: Positive", (200, 0, 0)),
}
SLIDE = 33_000, 46_000


def speckles(shape, seed=0):
    return np.random.default_rng(seed).choice([0, 1, 7, 300, 70_000, -2], shape)


def blank(shape, **fields):
    n_axes = min(len(shape), 3)
    return io.Scan.picture(np.broadcast_to(np.uint8(0), shape), (1.0,) * n_axes, **fields)


def assert_comes_back(path, image):
    labels = speckles(image.shape)
    io.write_labels(path, labels, like=image)
    np.testing.assert_array_equal(io.read_aligned(path, like=image), labels)
    np.testing.assert_array_equal(io.read_aligned(io.read(path), like=image), labels)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", ["objects", "classes", "superpixels", "mask"])
def test_ids_classes_and_kind_come_back(tmp_path, name, kind):
    labels = speckles((9, 14))
    io.write_labels(tmp_path / name, labels, classes=CLASSES, kind=kind)
    back = io.read(tmp_path / name)
    np.testing.assert_array_equal(back.data, labels)
    assert back.classes == CLASSES
    assert back.label_kind == kind
    assert [each.name for each in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "image",
    [
        blank((4, 6, 7)),
        blank((1, 6, 7)),
        blank((2, 3, 6, 7)),
        io.Scan.picture(np.zeros((3, 6, 7)), (1.0, 1.0)),
        io.Scan.picture(np.zeros((4, 2, 6, 7)), (1.0, 1.0, 1.0), channel_axis=1),
        io.Scan.picture(np.zeros((2, 6, 7)), (1.0, 1.0), channel_axis=0),
        io.Scan.placed(np.zeros((5, 6, 7)), made.RAS),
        io.Scan.placed(np.zeros((2, 5, 6, 7)), made.RAS),
    ],
)
def test_stacks_series_and_scans_come_back(tmp_path, name, image):
    assert_comes_back(tmp_path / name, image)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("heights", [None, [0, 2, 4, 6] * 2])
def test_a_dicom_series_comes_back(tmp_path, name, heights):
    made.series(tmp_path / "exam", made.voxels((8, 5, 6)), heights)
    assert_comes_back(tmp_path / name, io.read(tmp_path / "exam"))


def test_a_mosaic_comes_back(tmp_path, real_data):
    scan = io.read(real_data.folder("formats") / "dicom" / "series_mosaic")
    labels = (scan.data > 600).astype(np.uint8)
    io.write_labels(tmp_path / "a.geojson", labels, like=scan)
    np.testing.assert_array_equal(io.read_aligned(tmp_path / "a.geojson", scan), labels)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_photograph_comes_back(tmp_path, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.new("RGB", (9, 5)).save(tmp_path / "photo.jpg", exif=exif)
    for name in NAMES:
        assert_comes_back(tmp_path / name, io.read(tmp_path / "photo.jpg"))


@pytest.mark.parametrize("name", NAMES)
def test_blank_labels_come_back(tmp_path, name):
    io.write_labels(tmp_path / name, np.zeros((4, 5), int))
    assert io.read(tmp_path / name).data.tolist() == [[0] * 5] * 4


@pytest.mark.parametrize("name", NAMES)
def test_another_image_is_refused(tmp_path, name):
    io.write_labels(tmp_path / name, speckles((9, 14)))
    with pytest.raises(SegscopeError, match=r"made on an image of 9 . 14"):
        io.read_aligned(tmp_path / name, blank((14, 9)))


def test_exports_keep_their_ids_once_the_other_program_has_saved_them(tmp_path):
    labels = speckles((9, 14))
    io.write_labels(tmp_path / "a.geojson", labels, classes={7: "Stroma"}, kind="classes")
    features = json.loads((tmp_path / "a.geojson").read_text())["features"]
    (tmp_path / "b.geojson").write_text(json.dumps(features))
    io.write_labels(tmp_path / "a.zip", labels, classes={7: "Stroma"}, kind="classes")
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.comment = b""
    for name in ("b.geojson", "a.zip"):
        back = io.read(tmp_path / name, like=blank(labels.shape))
        np.testing.assert_array_equal(back.data, labels)
        assert {label: each.name for label, each in back.classes.items()} == {7: "Stroma"}
        assert back.label_kind is Kind.CLASSES


@pytest.mark.parametrize("ending", [".geojson", "_rois.zip"])
@pytest.mark.parametrize(("kind", "second_name"), [("classes", "Stroma"), ("objects", "Tumour")])
def test_exports_of_the_earlier_release_come_back(ending, kind, second_name):
    folder = Path(__file__).with_name("earlier_exports")
    labels = io.read(folder / "labels.tif")
    back = io.read(folder / f"{kind}{ending}", like=labels)
    np.testing.assert_array_equal(back.data, labels.data)
    assert back.label_kind == kind
    assert back.classes[1] == LabelClass("Tumour", (200, 0, 0))
    assert back.classes[7].name == second_name


def test_an_operation_fills_outlines_on_its_image(tmp_path):
    square = {"type": "Polygon", "coordinates": [[[2, 1], [8, 1], [8, 5], [2, 5], [2, 1]]]}
    (tmp_path / "a.geojson").write_text(json.dumps(square))
    image = io.Scan.picture(np.arange(200.0).reshape(10, 20), (0.5, 0.5), "mm")
    outlines = io.read(tmp_path / "a.geojson")
    assert outlines.shape == (5, 8)
    assert np.count_nonzero(segment.kmeans(image, 2, mask=outlines).labels) == 24
    assert measure.regions(outlines, image)["area"].tolist() == [6]


@pytest.mark.parametrize("name", NAMES)
def test_another_programs_file_is_kept_and_ours_is_replaced(tmp_path, name):
    path = tmp_path / name
    if name.endswith(".zip"):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("1.roi", b"theirs")
    else:
        path.write_text("[]")
    theirs = path.read_bytes()
    for _ in range(2):
        io.write_labels(path, speckles((4, 5)))
    assert [each.read_bytes() for each in tmp_path.glob("*.original")] == [theirs]


def test_any_other_archive_is_not_replaced(tmp_path):
    with zipfile.ZipFile(tmp_path / "thesis.zip", "w") as archive:
        archive.writestr("thesis.tex", "text")
    with pytest.raises(SegscopeError, match="not a set of ROIs"):
        io.write_labels(tmp_path / "thesis.zip", speckles((4, 5)))


def test_outlines_on_a_slide_are_lazy_and_multiscale(tmp_path):
    corners = [[1000, 2000], [45_000, 2000], [45_000, 32_000], [1000, 2000]]
    (tmp_path / "a.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": [corners]}))
    io.read(tmp_path / "a.geojson")
    tracemalloc.start()
    labels = io.read(tmp_path / "a.geojson", like=blank(SLIDE))
    aligned = io.read_aligned(tmp_path / "a.geojson", blank(SLIDE))
    coarsest = np.asarray(labels.levels[-1])
    corner = np.asarray(aligned[1990:2010:2, 44_990:45_010])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert labels.shape == SLIDE
    assert coarsest.sum() * 64**2 == pytest.approx(44_000 * 30_000 / 2, rel=0.01)
    assert corner.sum() == 50
    assert int(aligned[2005, 44_000]) == 1


@pytest.mark.parametrize("name", ["a.geojson", "a.zip"])
def test_lazy_labels_are_exported_tile_by_tile(tmp_path, name):
    def band(box):
        rows, columns = np.ogrid[box]
        assert rows.size * columns.size <= 2048**2
        return ((abs(rows - 200) < 9) * (1 + columns // 30_000)).astype(np.uint8)

    labels = lazy.lazy_array(band, (300, 70_000), np.uint8, (300, 1024))
    io.write_labels(tmp_path / name, labels, kind="objects")
    back = io.read(tmp_path / name).data
    np.testing.assert_array_equal(back[180:220], band(np.s_[180:220, 0:70_000]))
