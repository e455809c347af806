"""Learn from strokes, in Annotate and in the widgets that use its model."""

import itertools

import numpy as np
import pytest
import tifffile
from skimage.color import deltaE_cie76, rgb2lab

from napari_segscope import SegscopeError, io, segment
from napari_segscope.core.label_colours import DISTINCT
from napari_segscope.io.autosave import AutosaveStore
from napari_segscope.widgets.adapters.autosave import enable_autosave
from napari_segscope.widgets.adapters.class_style import classes_of
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.annotate import scribble_tool
from napari_segscope.widgets.base.dock import PLUGIN
from napari_segscope.widgets.base.parts import Note
from napari_segscope.widgets.start.dispatcher import ActionDispatcher
from tests.segment.classifier import cloth as cloths


def cloth(seed=0, shape=(96, 120)):
    image, truth = cloths.cloth(shape, seed)
    return image, np.searchsorted(cloths.IDS, truth) + 1


def teach(user, truth, ids=(1, 2, 3)):
    """Draw rows in these classes, as one edit."""
    if user.widget.toolbox.current is not user.widget.scribble:
        user.press("q")
    painted = cloths.strokes(truth) * np.isin(truth, ids)
    user.widget.workspace.scribbles.value.data_setitem(np.nonzero(painted), painted[painted > 0])
    user.wait()


def right(labels, truth):
    return np.mean(labels == truth * (truth > 1))


def open_next(user, image, close=False):
    if close:
        user.viewer.layers.clear()
    user.viewer.add_image(image, name="next")
    user.press("q")


def test_it_is_the_default_and_starts_with_a_background(annotate):
    image, truth = cloth()
    user = annotate(image)
    teach(user, truth, [1])
    assert "at least two classes" in user.message
    assert user.widget.classes.classes()[1].name == "Background"
    teach(user, truth)
    assert right(user.labels.data, truth) > 0.92
    painted = cloths.strokes(truth) > 0
    assert right(user.labels.data[painted], truth[painted]) == 1
    assert classes_of(user.labels)[3].colour == DISTINCT[2]
    user.widget.classes.choose(1)
    assert (user.labels.selected_label, user.widget.workspace.scribbles.value.selected_label) == (
        0,
        1,
    )
    user.press("u")
    doubt = user.viewer.layers["doubt"].data
    wrong = user.labels.data != truth * (truth > 1)
    assert doubt[wrong].mean() > 4 * doubt[~wrong].mean()
    assert not doubt[painted].any()


def test_strokes_and_classes_carry_to_the_next_image_and_add_up(annotate):
    image, truth = cloth()
    user = annotate(image)
    teach(user, truth, [1, 2])
    user.widget.classes.rename(2, "Coarse")
    user.widget.classes.recolour(2, (1, 2, 3))
    image, truth = cloth(5)
    open_next(user, image, close=True)
    assert classes_of(user.labels)[2] == ("Coarse", (1, 2, 3))
    assert right(user.labels.data[truth < 3], truth[truth < 3]) > 0.85
    teach(user, truth, [3])
    assert "2 images" in user.message
    assert right(user.labels.data, truth) > 0.9
    user.widget.scribble.model_buttons.forget()
    user.wait()
    assert not user.labels.data.any()
    open_next(user, np.dstack([image] * 3))  # the grey ones have nothing to say about it
    teach(user, truth)
    assert "1 image" in user.message


def open_file(user, path, seed):
    image, truth = cloth(seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, image)
    user.viewer.open(path, plugin=PLUGIN)
    user.press("q")
    return truth


def test_strokes_classes_and_models_stay_in_their_study(annotate, viewer, tmp_path):
    user = annotate()
    learning = user.widget.scribble.model_buttons
    teach(user, open_file(user, tmp_path / "glands/a.tif", 0))
    user.widget.classes.rename(2, "Gland")
    learning.save(model := tmp_path / "glands.segmodel")
    learning.load(model)
    user.wait()

    truth = open_file(user, tmp_path / "fibres/a.tif", 1)
    assert not user.labels.data.any()
    assert [each.name for each in classes_of(user.labels).values()] == ["Background", "Class 2"]
    teach(user, truth, [1, 2])
    assert user.widget.session.model()().ids == (1, 2)
    learning.forget()

    truth = open_file(user, tmp_path / "glands/b.tif", 5)
    assert classes_of(user.labels)[2].name == "Gland"
    assert right(user.labels.data, truth) > 0.88


def test_the_model_is_the_same_whichever_image_is_in_view(annotate, viewer, tmp_path):
    user = annotate()
    teach(user, open_file(user, tmp_path / "a.tif", 0))
    teach(user, open_file(user, tmp_path / "b.tif", 5))
    results = []
    for name in "ba":
        user.widget.workspace.image.value = viewer.layers[name]
        model = user.widget.session.model()()
        results.append(segment.classify(cloth(7)[0], model).labels)
    np.testing.assert_array_equal(*results)


def test_a_study_may_have_a_folder_for_each_image(annotate, viewer, tmp_path):
    user = annotate()
    (tmp_path / "a").mkdir()
    image, truth = cloth()
    tifffile.imwrite(tmp_path / "a/image.tif", image)
    ActionDispatcher(user.widget, Note()).open_folder(tmp_path)
    teach(user, truth)
    truth = open_file(user, tmp_path / "b/image.tif", 5)
    assert right(user.labels.data, truth) > 0.88


def test_restored_strokes_teach_the_model_that_was_not_saved(
    annotate, viewer, dock, tmp_path, monkeypatch
):
    keeper = enable_autosave(viewer)
    keeper.flush()
    monkeypatch.setattr(keeper, "store", AutosaveStore(tmp_path / "autosave"))
    user = annotate()
    for seed, name in enumerate("ab"):
        teach(user, open_file(user, tmp_path / f"{name}.tif", seed))
    lost = user.widget.session.model()()
    viewer.window.remove_dock_widget(user.widget.native)
    viewer.layers.clear()
    keeper.flush()
    keeper.store.close()
    monkeypatch.setattr(keeper, "store", AutosaveStore(tmp_path / "autosave"))

    user.widget = dock("annotate")
    for seed, name in enumerate("ab"):
        open_file(user, tmp_path / f"{name}.tif", seed)
        user.widget.restore_offer.restore_button.click()
        assert user.message == "Restored."
    names = {f"{name}{role}" for name in "ab" for role in ("", " labels", " scribbles")}
    assert {each.name for each in viewer.layers} == names
    results = [segment.classify(cloth(7)[0], e) for e in (lost, user.widget.session.model()())]
    np.testing.assert_array_equal(*(each.labels for each in results))


def test_corrections_teach_even_if_the_image_is_closed_at_once(annotate):
    image, truth = cloth()
    user = annotate(image)
    teach(user, truth, [1, 2])
    user.labels.data_setitem(np.nonzero(cloths.strokes(truth) == 3), 3)
    user.viewer.layers.remove(user.labels)
    image, truth = cloth(5)
    open_next(user, image, close=True)
    assert right(user.labels.data, truth) > 0.9


def test_the_slice_in_view_comes_first(annotate, viewer, monkeypatch):
    image, truth = cloth(shape=(8, 40, 72))
    user, seen = annotate(image, scale=(3, 1, 1)), []
    viewer.dims.set_current_step(0, 5)
    write = scribble_tool._write_part

    def spy(layer, *part):
        write(layer, *part)
        seen.append(layer.data.copy())

    monkeypatch.setattr(scribble_tool, "_write_part", spy)
    teach(user, truth)
    assert np.flatnonzero(seen[-1].any(axis=(1, 2))).tolist() == [5]
    np.testing.assert_array_equal(seen[-1][5], user.labels.data[5])
    assert right(user.labels.data, truth) > 0.9
    assert not record_of(user.labels).edits.corrections.corrected(user.labels.data).any()


def test_a_saved_model_labels_files_of_several_channels_and_goes_on_learning(
    annotate, viewer, dock, run, tmp_path
):
    def saved(seed):
        image, truth = cloth(seed)
        planes = np.stack([np.random.default_rng(seed).integers(0, 99, image.shape, "u1"), image])
        tifffile.imwrite(
            path := tmp_path / f"{seed}.tif", planes, imagej=True, metadata={"axes": "CYX"}
        )
        return path, truth

    user, model = annotate(), tmp_path / "cloth.segmodel"
    with pytest.raises(SegscopeError, match="no model yet"):
        user.widget.scribble.model_buttons.save(model)
    viewer.layers.clear()
    path, truth = saved(0)
    viewer.open(path, plugin=PLUGIN)
    teach(user, truth)
    user.widget.classes.rename(3, "Calm")
    user.widget.scribble.model_buttons.save(model)
    path, truth = saved(5)
    expected = segment.classify(io.read(path), model)
    assert right(expected.labels, truth) > 0.88

    viewer.window.remove_dock_widget(user.widget.native)
    viewer.layers.clear()
    viewer.open(path, plugin=PLUGIN)
    user.widget = dock("annotate")
    user.widget.scribble.model_buttons.load(model)
    user.wait()
    np.testing.assert_array_equal(user.labels.data, expected.labels)
    assert classes_of(user.labels)[3].name == "Calm"
    open_file(user, tmp_path / "grey.tif", 0)
    assert "taught on 2 channels" in user.message


def test_named_channels_are_matched_by_name_in_annotate_and_in_the_widget(
    annotate, viewer, dock, run, tmp_path
):
    def opened(seed, names):
        image, truth = cloth(seed)
        planes = {"DAPI": image, "GFP": np.random.default_rng(0).integers(0, 99, image.shape, "u1")}
        metadata = {"axes": "CYX", "Channel": {"Name": names}}
        path = tmp_path / f"{seed}.ome.tif"
        tifffile.imwrite(path, np.stack([planes[name] for name in names]), metadata=metadata)
        viewer.layers.clear()
        return viewer.open(path, plugin=PLUGIN), truth

    user, model = annotate(), tmp_path / "cloth.segmodel"
    _, truth = opened(0, ["DAPI", "GFP"])
    teach(user, truth)
    user.widget.scribble.model_buttons.save(model)
    assert io.read_classifier(model).bank.channel_names == ("DAPI", "GFP")
    channels, truth = opened(5, ["GFP", "DAPI"])
    user.press("q")
    assert right(user.labels.data, truth) > 0.88

    widget = dock("classify")
    widget.form["model"].native.setText(str(model))
    widget.form["image"].value = channels[0]
    widget.form["more_channels"].value = channels[1:]
    run(widget)
    assert right(widget.output.layer.data, truth) > 0.88


def test_an_unscanned_margin_is_left_out_as_in_a_batch(annotate):
    image, truth = (np.pad(each, ((0, 0), (30, 0))) for each in cloth())
    user = annotate(image)
    teach(user, truth)
    assert not user.labels.data[:, :30].any()
    assert right(user.labels.data, truth) > 0.92


def test_the_widget_and_batch_take_a_models_file(viewer, dock, run, qtbot, tmp_path):
    image, truth = cloth()
    model = segment.train_classifier(image, cloths.strokes(truth))
    io.write_classifier(path := tmp_path / "it's.segmodel", model)
    viewer.add_image(image)
    widget = dock("classify")
    widget.run()
    assert "Choose a model" in widget.note.text()
    widget.form["model"].native.setText(f'"{path}"')
    run(widget)
    exec(widget.call().python(), names := {"viewer": viewer})
    for labels in (widget.output.layer.data, names["result"].labels):
        np.testing.assert_array_equal(labels, segment.classify(image, model).labels)
    widget.save_recipe(tmp_path / "r.toml")
    batch = dock("batch")
    for recipe in (io.read_recipe(tmp_path / "r.toml"), io.Recipe("classify", {"model": model})):
        batch.set_recipe(recipe)
        assert batch.recipe().parameters["model"].ids == (1, 2, 3)


def test_the_colours_are_far_apart_and_far_from_grey():
    colours = rgb2lab(np.array(DISTINCT) / 255)
    assert min(itertools.starmap(deltaE_cie76, itertools.combinations(colours, 2))) > 30
    assert np.hypot(*colours[:, 1:].T).min() > 25
