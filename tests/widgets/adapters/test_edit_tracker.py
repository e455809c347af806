import numpy as np
import pytest
from napari.components import ViewerModel
from napari.layers._layer_actions import _duplicate_layer

from napari_segscope.core.kinds import Kind, LabelClass
from napari_segscope.widgets.adapters.class_style import set_classes
from napari_segscope.widgets.adapters.edit_tracker import Cause, track_edits, tracker_of
from napari_segscope.widgets.adapters.record import record_of


@pytest.fixture
def model(qapp):
    viewer = ViewerModel()
    track_edits(viewer)
    return viewer


@pytest.fixture
def layer(model):
    return model.add_labels(np.zeros((3, 20, 20), np.uint8))


@pytest.fixture
def causes(layer):
    told = []
    tracker_of(layer).edited.connect(lambda _, cause: told.append(cause))
    return told


@pytest.mark.parametrize("is_visible", [True, False])
def test_each_change_is_told_once_with_its_cause(layer, causes, is_visible):
    layer.visible = is_visible
    for change in (
        lambda: layer.paint((1, 5, 5), 2),
        layer.undo,
        layer.undo,
        layer.redo,
        lambda: set_classes(layer, {2: LabelClass("Liver")}),
    ):
        tracker_of(layer).verify()
        change()
    assert causes == [Cause.PAINTED, Cause.UNDONE, Cause.UNDONE, Cause.DESCRIBED]
    layer.data = np.ones_like(layer.data)
    assert set(causes[4:]) == {Cause.REPLACED}


def test_the_outer_cause_returns_after_an_inner_one(layer, causes):
    tracker = tracker_of(layer)
    with tracker.changing(Cause.RELABELLED):
        with tracker.changing(Cause.REPLACED):
            layer.data[0, 0, 0] = 1
        layer.data[0, 0, 1] = 1
    assert (causes, tracker.is_painted) == ([Cause.REPLACED, Cause.RELABELLED], False)
    layer.paint((1, 5, 5), 2)
    assert causes[2:] == [Cause.PAINTED]


def test_looking_is_no_change_but_the_console_is(model, layer, causes):
    tracker_of(layer).mark_as_made()
    model.dims.set_point(0, 2)
    layer.contour = 1
    layer.refresh()
    assert (causes, tracker_of(layer).is_edited) == ([], False)
    layer.data[2, 3, 3] = 1
    layer.refresh()
    assert (causes, tracker_of(layer).is_edited) == ([Cause.PAINTED], True)


@pytest.mark.parametrize("seed", range(5))
def test_it_knows_which_steps_stand(layer, seed):
    random, tracker, steps = np.random.default_rng(seed), tracker_of(layer), {}
    for column, action in enumerate(random.choice(["paint", "undo", "undo", "redo"], 20)):
        if action == "paint":
            layer.data_setitem(tuple(np.c_[[0, 0, column]]), 1)
            steps[column] = tracker.last_step
        else:
            getattr(layer, action)()
        for painted, step in steps.items():
            assert tracker.is_undone(step) == (layer.data[0, 0, painted] == 0)


def test_a_duplicate_has_a_record_of_its_own(model, layer):
    record_of(layer).kind = Kind.OBJECTS
    _duplicate_layer(model.layers)
    assert record_of(model.layers[1]).kind is Kind.OBJECTS
    record_of(model.layers[1]).kind = Kind.CLASSES
    assert record_of(layer).kind is Kind.OBJECTS
