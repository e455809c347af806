"""A label has one colour: in a layer, in a reopened file and in a picture."""

import nrrd
import numpy as np
import pytest
from napari.components import ViewerModel
from napari.layers import Labels

from napari_segscope import io
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.label_colours import PALETTE
from napari_segscope.io.formats import WRITABLE
from napari_segscope.study.contact_sheet import contact_sheet
from napari_segscope.study.thumbnails import outlined
from napari_segscope.widgets.adapters.class_style import colormap_of, colour_of, style_of
from napari_segscope.widgets.adapters.layer_writing import write_layer
from napari_segscope.widgets.adapters.output import Output
from napari_segscope.widgets.adapters.record import LayerRecord
from napari_segscope.widgets.files import read_layers

IDS = [1, 2, 13, 121, 300]
LABELS = np.kron([[0, *IDS]], np.ones((4, 4))).astype(np.uint16)
NAMED = {1: LabelClass("Red", (250, 0, 0)), 2: LabelClass("Plain")}


def shown(layer, ids=IDS):
    return [tuple(np.round(255 * layer.get_color(label)[:3]).astype(int)) for label in ids]


def test_the_palette_has_no_colour_twice_and_no_grey():
    assert len(set(PALETTE)) == len(PALETTE)
    assert np.ptp(PALETTE, axis=1).min() > 60


@pytest.mark.parametrize("classes", [{}, NAMED])
def test_pictures_have_the_colours_of_the_layer(classes):
    ids = IDS[:3] if classes else IDS
    layer = Labels(LABELS, **style_of(classes))
    picture = outlined(np.zeros(LABELS.shape), LABELS, size=24, classes=classes)
    edges = picture[1, 4::4][: len(ids)] / 0.9
    np.testing.assert_allclose(edges, shown(layer, ids), atol=1)
    sheet = contact_sheet(np.zeros((1, 4, 24)), LABELS[None], (1, 1), size=240, classes=classes)
    np.testing.assert_allclose(sheet[-1, 40::40][: len(ids)] / 0.9, shown(layer, ids), atol=1)


@pytest.mark.parametrize("suffix", WRITABLE)
@pytest.mark.parametrize("look", ["ours", "named", "napari's", "shuffled"])
def test_a_reopened_file_has_the_same_colours(tmp_path, suffix, look):
    style = {} if look == "napari's" else style_of({} if look == "ours" else NAMED)
    layer, path = Labels(LABELS, **style), tmp_path / f"a{suffix}"
    if look == "shuffled":
        layer.new_colormap(0)
    write_layer(path, layer, [])
    ((data, options, _),) = read_layers(str(path))
    assert shown(Labels(data, **options)) == shown(layer)
    assert list(io.read(path).classes) == ([1, 2] if look in ("named", "shuffled") else [])
    assert (tmp_path / f"a{suffix}.label").exists() == (look != "ours")


def test_slicer_gets_the_same_colours_and_one_chosen_there_is_kept(tmp_path):
    io.write_labels(path := tmp_path / "a.seg.nrrd", LABELS[None])
    data, header = nrrd.read(str(path))
    listed = [np.array(header[f"Segment{n}_Color"].split(), float) for n in range(len(IDS))]
    np.testing.assert_allclose(
        np.multiply(listed, 255), shown(Labels(LABELS, **style_of({}))), atol=0.1
    )
    nrrd.write(str(path), data, header | {"Segment1_Color": "1 1 1"})
    assert io.read(path).classes == {2: LabelClass("Segment_2", (255, 255, 255))}


@pytest.mark.parametrize(("dtype", "label"), [("u1", 255), ("i1", 127), ("u4", 4_000_000_000)])
def test_any_type_of_labels_takes_the_colours(dtype, label):
    classes = {label: LabelClass("Last", (1, 2, 3))}
    layer = Labels(np.full((2, 2), label, dtype), colormap=colormap_of(classes))
    layer.show_selected_label = True
    assert colour_of(layer, label) == (1, 2, 3)


def test_a_replaced_result_takes_its_new_colours_unless_a_person_chose_some(qapp):
    viewer = ViewerModel()
    image, output = viewer.add_image(np.zeros(LABELS.shape)), Output(viewer)

    def write(classes):
        return output.labels(LABELS, image, "a", record=LayerRecord(report={}), **style_of(classes))

    layer = write({})
    assert write(NAMED) is layer
    assert colour_of(layer, 1) == (250, 0, 0)
    layer.new_colormap(0)
    chosen = shown(layer)
    assert shown(write(NAMED)) == chosen
