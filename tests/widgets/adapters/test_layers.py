import numpy as np
import pytest
from napari.components import ViewerModel
from napari.layers import Image, Labels

from napari_segscope import SegscopeError
from napari_segscope.widgets.adapters import layers, scans
from napari_segscope.widgets.adapters.edits import write_into
from napari_segscope.widgets.adapters.output import Output

VOLUME = np.arange(4 * 5 * 6).reshape(4, 5, 6)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, None),
        ({"units": "mm"}, (1, 1, 1)),
        ({"scale": (3, -0.5, 0.5)}, (3, 0.5, 0.5)),
        ({"affine": np.diag([2.0, -3, 4, 1])}, (2, 3, 4)),
        ({"scale": (2, 3, 4), "rotate": 30, "affine": np.diag([2.0, 2, 2, 1])}, (4, 6, 8)),
        ({"scale": (1, 500, 500), "units": ("mm", "um", "um")}, (1000, 500, 500)),
    ],
)
def test_spacing_is_the_length_of_each_step_in_the_world(options, expected):
    assert layers.spacing(Image(VOLUME, **options)) == (expected and pytest.approx(expected))


def test_spacing_converts_to_the_unit_asked_for():
    layer = Image(VOLUME, scale=(500, 250, 250), units="um")
    assert layers.spacing(layer, "mm") == pytest.approx((0.5, 0.25, 0.25))


def test_level_zero_of_a_multiscale_image_is_read():
    big = np.zeros((64, 64))
    assert layers.pixels(Image([big, big[::2, ::2]], multiscale=True)).shape == (64, 64)


def test_a_layer_in_another_axis_order_is_brought_onto_the_grid():
    like = Image(VOLUME, scale=(1, 2, 3))
    stored = VOLUME[:, ::-1].transpose(2, 0, 1)
    affine = np.array([[0, 1, 0, 0], [0, 0, -2, 8], [3, 0, 0, 0], [0, 0, 0, 1.0]])
    reorder = scans.reordering(Labels(stored, affine=affine), like)
    np.testing.assert_array_equal(reorder(stored), VOLUME)


@pytest.mark.parametrize(
    "options", [{"translate": (0, 1, 0)}, {"scale": (1, 1, 1.1)}, {"rotate": 9}]
)
def test_one_shape_on_another_grid_is_refused(options):
    with pytest.raises(SegscopeError, match="different places"):
        scans.pixels_on(Labels(VOLUME, **options), Image(VOLUME))


def test_output_lies_exactly_on_its_source():
    viewer = ViewerModel()
    affine = np.diag([2.0, 1, -1, 1])
    affine[:3, 3] = 5, 6, 7
    source = viewer.add_image(
        VOLUME,
        scale=(3, 0.5, 0.5),
        translate=(1, 2, 3),
        rotate=20,
        shear=(0, 0, 0.2),
        affine=affine,
        units="mm",
        axis_labels=("z", "y", "x"),
    )
    output = Output(viewer)
    for _ in range(2):  # once as a new layer, once replaced after its source has moved
        made = output.labels(VOLUME.copy(), source, "made")
        np.testing.assert_allclose(layers.index_to_world(made), layers.index_to_world(source))
        assert (made.units, made.axis_labels) == (source.units, source.axis_labels)
        source.translate, source.scale = (9, 9, 9), (1, 2, 3)
    assert len(viewer.layers) == 2


def paint(layer):
    layer.paint((1, 1, 1), 9)


def paint_and_undo(layer):
    paint(layer)
    layer.undo()


def edit_in_the_console(layer):
    layer.data[0, 0, 0] = 9


def name_a_class(layer):
    layer.features = {"index": [1], "name": ["cortex"]}


@pytest.mark.parametrize("edit", [paint, paint_and_undo, edit_in_the_console, name_a_class])
def test_an_edited_output_is_never_replaced(edit):
    viewer = ViewerModel()
    source, output = viewer.add_image(VOLUME), Output(viewer)
    first = output.labels(np.ones(VOLUME.shape, np.uint8), source, "made")
    edit(first)
    before = first.data.copy()
    assert output.labels(np.zeros(VOLUME.shape, np.uint8), source, "made") is not first
    np.testing.assert_array_equal(first.data, before)


def test_writing_into_a_painted_layer_is_one_undo_step():
    layer = Labels(np.zeros((8, 8), np.uint8))
    layer.paint((2, 2), 1)
    painted = layer.data.copy()
    write_into(layer, np.nonzero(np.eye(8)), np.arange(2, 10))
    assert layer.data[7, 7] == 9
    layer.undo()
    np.testing.assert_array_equal(layer.data, painted)


def test_a_label_that_does_not_fit_is_refused():
    layer = Labels(np.zeros((8, 8), np.uint8))
    with pytest.raises(SegscopeError, match="300"):
        write_into(layer, np.nonzero(np.eye(8)), 300)
    assert not layer.data.any()
