import numpy as np
import pytest
from napari.components import ViewerModel

from napari_segscope.widgets.adapters.output import Output
from napari_segscope.widgets.adapters.record import LayerRecord, record_of

LABELS = np.tri(8, dtype=np.uint8)


@pytest.fixture
def model(qapp):
    viewer = ViewerModel()
    viewer.add_image(np.eye(8), name="image")
    return viewer


def write(output, model, **options):
    record = LayerRecord(report={})
    return output.labels(LABELS.copy(), model.layers["image"], "result", record=record, **options)


def in_sight(model):
    return [layer.name for layer in model.layers if layer.visible]


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_result_is_over_its_image_with_no_other_labels(model, is_replaced):
    output = Output(model)
    if is_replaced:
        write(output, model).visible = False
    model.add_image(np.ones((8, 8)), name="another image")
    model.add_labels(LABELS, name="mask")
    model.add_labels(LABELS, name="reference")
    result = write(output, model)
    assert in_sight(model) == ["another image", "image", "result"]
    assert model.layers.selection.active is result
    assert output.side_effects == "Hid 'mask', 'reference' to show it."


def test_strokes_stay_over_it_and_labels_elsewhere_stay_visible(model):
    strokes = model.add_labels(LABELS, name="strokes")
    record_of(model.add_labels(LABELS, name="scribbles")).edits.is_scribbles = True
    model.add_labels(LABELS, name="elsewhere", translate=(0, 50))
    write(Output(model), model, spare=[strokes])
    assert in_sight(model) == ["image", "scribbles", "elsewhere", "result", "strokes"]


def test_labels_beneath_its_image_are_left_alone(model):
    model.add_labels(LABELS, name="earlier")
    model.layers.move(1, 0)
    write(Output(model), model)
    assert in_sight(model) == ["earlier", "image", "result"]


def test_side_by_side_nothing_is_hidden(model):
    model.add_labels(LABELS, name="mask")
    model.canvas.grid.enabled = True
    write(Output(model), model)
    assert in_sight(model) == ["image", "mask", "result"]


@pytest.mark.parametrize(
    ("own_shape", "other_shape", "is_unrelated"),
    [((8, 8), (20, 12), True), ((8, 8, 3), (8, 8, 3), True), ((8, 8), (8, 8), False)],
    ids=["another size", "another picture", "another channel"],
)
def test_a_result_is_never_shown_on_an_unrelated_image(
    viewer, own_shape, other_shape, is_unrelated
):
    random = np.random.default_rng(0)
    own = viewer.add_image(random.random(own_shape), rgb=len(own_shape) == 3, visible=False)
    other = viewer.add_image(random.random(other_shape), rgb=len(other_shape) == 3)
    record = LayerRecord(report={"method": "threshold"})
    result = Output(viewer).labels(np.eye(8, dtype=np.uint8), own, "result", record=record)
    assert result.visible
    assert own.visible == is_unrelated
    assert other.visible != is_unrelated
