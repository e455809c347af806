"""QuPath's and ImageJ's outlines, opened and saved in the window."""

import tracemalloc

import numpy as np
import pytest
import tifffile
from napari.layers import Labels, Shapes
from PIL import ExifTags, Image

from napari_segscope import io
from napari_segscope.core import lazy
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import LabelClass
from napari_segscope.geometry.regions import mask_of
from napari_segscope.widgets.adapters import layers, lineage
from napari_segscope.widgets.adapters.class_style import class_names, classes_of
from napari_segscope.widgets.adapters.cropping import RegionCrop
from napari_segscope.widgets.adapters.layer_writing import proposed_path, write_layer
from napari_segscope.widgets.adapters.record import LayerRecord
from napari_segscope.widgets.adapters.scans import scan_of
from napari_segscope.widgets.adapters.shape_regions import drawn_regions
from napari_segscope.widgets.files import get_reader, open_path
from support import made
from tests.io.outlines.drawn import box, feature, save

pytestmark = pytest.mark.filterwarnings("ignore")

PLUGIN = "napari-segscope"
TUMOUR = {"name": "Tumour", "color": [200, 0, 0]}
SLIDE = 33_000, 46_000


def drop(viewer, path):
    """As on a drop, napari chooses the reader, and fails unless exactly one claims the file."""
    return viewer.open(path, plugin=None)


def picture(path, shape=(60, 80)):
    pixels = np.random.default_rng(0).integers(0, 255, shape, np.uint8)
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite(path, pixels, ome=True, metadata=sizes)
    return path


def turned_photograph(path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (80, 60)).save(path, exif=exif)
    return path


def ring(path):
    """A square of 30 pixels a side with a hole of 10."""
    shape = box(10, 20, 30)
    shape["coordinates"] += box(15, 25, 10)["coordinates"]
    return save(path, [feature(shape, classification=TUMOUR)])


def slide(viewer):
    def glass(box):
        return np.zeros([side.stop - side.start for side in box], np.uint8)

    shapes = [(SLIDE[0] // step, SLIDE[1] // step) for step in (1, 8, 64)]
    levels = [lazy.lazy_array(glass, shape, np.uint8, (1024, 1024)) for shape in shapes]
    return viewer.add_image(levels, name="slide", scale=(0.25, 0.25), contrast_limits=(0, 255))


def test_annotations_open_as_labels_and_as_regions_on_a_moved_image(viewer, tmp_path):
    [image] = open_path(viewer, picture(tmp_path / "a.tif"))
    image.translate = 7, -3
    image.rotate = 30
    shapes, labels = drop(viewer, ring(tmp_path / "a.geojson"))
    expected = np.zeros((60, 80), int)
    expected[20:50, 10:40] = 1
    expected[25:35, 15:25] = 0
    np.testing.assert_array_equal(labels.data, expected)
    assert layers.has_same_placement(labels, image)
    assert lineage.image_of(labels, viewer.layers) is image
    assert classes_of(labels) == {1: LabelClass("Tumour", (200, 0, 0))}
    regions = drawn_regions(shapes, image)
    assert [each.name for each in regions] == ["Tumour"]
    np.testing.assert_array_equal(mask_of(regions, (60, 80)), expected)
    assert labels.visible
    assert proposed_path(viewer, labels).name == "a_annotations.tif"


def test_a_method_takes_the_regions_as_its_mask(viewer, dock, run, tmp_path):
    open_path(viewer, picture(tmp_path / "a.tif"))
    shapes, labels = open_path(viewer, ring(tmp_path / "a.geojson"))
    widget = dock("kmeans")
    widget.form["mask"].value = shapes
    run(widget)
    np.testing.assert_array_equal(viewer.layers[-1].data > 0, labels.data > 0)


def test_regions_and_labels_agree_on_a_turned_photograph(viewer, tmp_path):
    [image] = open_path(viewer, turned_photograph(tmp_path / "a.jpg"))
    shapes, labels = open_path(viewer, ring(tmp_path / "a.geojson"))
    stored = io.read(tmp_path / "a.geojson", like=io.read(picture(tmp_path / "b.tif"))).data
    np.testing.assert_array_equal(labels.data, np.rot90(stored, -1))
    np.testing.assert_array_equal(mask_of(drawn_regions(shapes, image), (80, 60)), labels.data)


def test_cells_open_with_their_nuclei_and_the_regions_around_them(viewer, tmp_path):
    open_path(viewer, picture(tmp_path / "a.tif"))
    cells = [
        feature(box(x, 5, 8), "cell", classification=TUMOUR) | {"nucleusGeometry": box(x, 5, 3)}
        for x in (5, 20)
    ]
    file = save(tmp_path / "cells.geojson", [feature(box(0, 0, 40), name="Core"), *cells])
    opened = {each.name: each for each in drop(viewer, file)}
    assert [name for name, each in opened.items() if each.visible] == [
        "cells regions",
        "cells",
    ]
    assert np.bincount(opened["cells"].data.ravel())[1:].tolist() == [64, 64]
    assert np.bincount(opened["cells_nuclei"].data.ravel())[1:].tolist() == [9, 9]
    assert class_names(opened["cells"]) == {1: "Tumour", 2: "Tumour"}


def test_the_image_that_a_file_is_named_after_is_taken(viewer, tmp_path):
    [first] = open_path(viewer, picture(tmp_path / "cell1.tif"))
    open_path(viewer, picture(tmp_path / "cell10.tif", (70, 90)))
    labels = open_path(viewer, ring(tmp_path / "cell1.tif_annotations.geojson"))[-1]
    assert lineage.image_of(labels, viewer.layers) is first


@pytest.mark.parametrize("earlier", [[], ["other.tif"]])
def test_outlines_that_are_dropped_before_their_image_move_onto_it(
    viewer, qtbot, tmp_path, earlier
):
    for name in earlier:
        open_path(viewer, picture(tmp_path / name, (70, 90)))
    viewer.open([ring(tmp_path / "a.geojson"), picture(tmp_path / "a.tif")], plugin=PLUGIN)
    image = viewer.layers[-1]
    qtbot.waitUntil(lambda: isinstance(viewer.layers[-1], Labels))
    assert len(viewer.layers) == len(earlier) + 3
    assert viewer.layers[-1].data.shape == (60, 80)
    assert layers.has_same_placement(viewer.layers[-1], image)


def test_what_was_painted_before_the_image_came_is_kept(viewer, qtbot, tmp_path):
    [alone] = open_path(viewer, ring(tmp_path / "a.geojson"))
    alone.paint((3, 3), 5)
    open_path(viewer, picture(tmp_path / "a.tif"))
    qtbot.waitUntil(lambda: len(viewer.layers) == 4)
    assert alone in viewer.layers


def test_outlines_off_the_image_get_a_sentence(viewer, tmp_path):
    open_path(viewer, picture(tmp_path / "a.tif", (8, 8)))
    with pytest.raises(SegscopeError, match="lie outside a;"):
        open_path(viewer, ring(tmp_path / "a.geojson"))


def test_other_json_is_left_to_other_readers(tmp_path):
    (tmp_path / "a.json").write_text('{"EchoTime": 3}')
    assert get_reader(str(tmp_path / "a.json")) is None


@pytest.mark.parametrize("name", ["out.geojson", "out.zip"])
@pytest.mark.parametrize("source", ["picture", "photograph", "series", "channels"])
def test_saved_labels_are_what_python_writes_and_come_back(viewer, tmp_path, name, source):
    path = tmp_path / {"photograph": "a.jpg", "series": "exam"}.get(source, "a.tif")
    if source == "series":
        made.series(path, made.voxels((4, 5, 6)), [6, 0, 4, 2])
    elif source == "channels":
        stack = np.random.default_rng(0).integers(0, 255, (3, 2, 9, 8), np.uint8)
        tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "ZCYX"})
    else:
        (picture if source == "picture" else turned_photograph)(path)
    image = open_path(viewer, path)[0]
    ids = np.random.default_rng(0).choice([0, 1, 7], layers.shape_of(image))
    painted = viewer.add_labels(ids, **layers.placement(image))
    painted.features = {"index": [7], "name": ["Stroma"]}
    assert painted.save(str(tmp_path / name), plugin=PLUGIN) == [str(tmp_path / name)]
    in_python = io.read_aligned(tmp_path / name, io.read(path))
    np.testing.assert_array_equal(in_python, scan_of(painted, image).data)
    [back] = drop(viewer, tmp_path / name)
    np.testing.assert_array_equal(back.data, ids)
    assert classes_of(back) == classes_of(painted)
    assert layers.has_same_placement(back, image)


def test_outlines_open_on_a_slide_without_its_full_size(viewer, tmp_path):
    image = slide(viewer)
    file = save(tmp_path / "slide.geojson", [feature(box(40_000, 30_000, 2000), name="Core")])
    tracemalloc.start()
    labels, shapes = drop(viewer, file)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
    assert isinstance(shapes, Shapes)
    assert shapes.visible
    assert labels.multiscale
    assert np.asarray(labels.data[0][29_999:30_001, 40_000]).tolist() == [0, 1]
    [region] = drawn_regions(shapes, image)
    assert region.box_in(SLIDE) == np.s_[30_000:32_000, 40_000:42_000]


def labels_of_a_region(viewer, image, place):
    cutting = RegionCrop(viewer.layers, image, place)
    cutting.read()
    part = cutting.show(viewer)
    ids = np.random.default_rng(0).choice([0, 1, 7], layers.shape_of(part))
    metadata = LayerRecord(**lineage.image_link_fields(part)).metadata()
    return viewer.add_labels(ids, metadata=metadata, **layers.placement(part))


@pytest.mark.parametrize("is_slide", [True, False])
def test_the_labels_of_a_region_are_saved_in_their_place(viewer, tmp_path, is_slide):
    if is_slide:
        image, place = slide(viewer), np.s_[30_000:30_020, 40_000:40_030]
    else:
        [image] = open_path(viewer, turned_photograph(tmp_path / "a.jpg"))
        place = np.s_[10:30, 5:35]
    labels = labels_of_a_region(viewer, image, place)
    write_layer(tmp_path / "a.geojson", labels, list(viewer.layers))
    [back] = drop(viewer, tmp_path / "a.geojson")
    np.testing.assert_array_equal(layers.pixels(back)[place], labels.data)


def test_labels_whose_image_was_closed_get_a_sentence(viewer, tmp_path):
    labels = labels_of_a_region(viewer, slide(viewer), np.s_[50:70, 40:70])
    with pytest.raises(SegscopeError, match="open it, then save again"):
        write_layer(tmp_path / "a.geojson", labels, [labels])
