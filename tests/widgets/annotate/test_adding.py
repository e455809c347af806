"""Add and Split among nuclei and cells, on the channel that they were found in."""

import numpy as np
import pytest
import tifffile

from napari_segscope import metrics
from tests.annotation.test_edits import loop
from tests.annotation.test_object_source import CELLS, WALLS
from tests.segment.objects.scenes import NUCLEI, middle_of, section
from tests.widgets.annotate.conftest import Annotator

MIDDLE = middle_of(30)


def overlap(labels, truth):
    added, wanted = labels == labels[MIDDLE], truth == 30
    return np.count_nonzero(added & wanted) / np.count_nonzero(added | wanted)


def delete_and_add(user):
    user.press("h")
    user.click(MIDDLE)
    assert not user.labels.data[MIDDLE]
    user.press("a")
    user.click(MIDDLE)
    user.wait()


@pytest.fixture
def channels(viewer, tmp_path):
    """Opens a file whose middle channel holds the nuclei, and whose last the walls."""

    def open_file(names, path=tmp_path / "field.ome.tif"):
        stack = np.float32([np.random.default_rng(0).random(WALLS.shape), NUCLEI.image, WALLS])
        tifffile.imwrite(path, stack, metadata={"axes": "CYX", "Channel": {"Name": names}})
        return viewer.open(path, plugin="napari-segscope")

    return open_file


def test_a_click_adds_a_nucleus_of_a_section_as_one_undo_step(annotate, dock, run):
    user = annotate(section())
    run(dock("nuclei"))
    delete_and_add(user)
    assert overlap(user.labels.data, NUCLEI.truth) > 0.8
    assert user.labels.data[MIDDLE] == 61
    user.undo()
    assert user.labels.data.max() == 60


def test_quick_clicks_each_add_a_nucleus_though_one_is_refused(annotate):
    given = NUCLEI.truth * ~np.isin(NUCLEI.truth, (7, 30, 44))
    user = annotate(NUCLEI.image, given)
    user.press("a")
    for label in 7, 12, 30, 44:
        user.click(middle_of(label))
    user.wait()
    assert metrics.object_f1(given, NUCLEI.truth) == 1


def test_a_loop_replaces_an_object_or_draws_one(annotate):
    given = np.zeros(NUCLEI.truth.shape, np.int32)
    given[95:105, 90:121] = 3
    given[200:] = NUCLEI.truth[200:] * (NUCLEI.truth[200:] > 3)
    user = annotate(NUCLEI.image, given)
    before = given.copy()
    user.press("a")
    user.drag(*loop((100, 100), 15)[::3])
    user.drag(*loop((100, 300), 15)[::3])
    areas = np.bincount(given.flat)[[3, given[100, 300]]]
    assert areas.tolist() == pytest.approx([700, 700], rel=0.1)
    assert not given[100, 118]
    user.undo()
    user.undo()
    np.testing.assert_array_equal(given, before)


def test_two_clicks_split_a_merged_pair(annotate, viewer):
    pairs = np.column_stack([NUCLEI.truth[:, :-1].ravel(), NUCLEI.truth[:, 1:].ravel()])
    first, second = pairs[pairs.all(axis=1) & (pairs[:, 0] != pairs[:, 1])][0]
    given = np.where(NUCLEI.truth == second, first, NUCLEI.truth)
    user = annotate(NUCLEI.image, given)
    user.press("k")
    user.click(MIDDLE)
    user.click(middle_of(first))
    assert "other part" in user.message
    user.click(middle_of(second))
    user.wait()
    assert metrics.object_f1(given, NUCLEI.truth) == 1
    assert "first click" not in viewer.layers
    user.undo()
    assert given[middle_of(second)] == first


@pytest.mark.parametrize("names", [["GFP", "DAPI", "actin"], ["one", "two", "three"]], ids=str)
def test_find_nuclei_and_add_take_the_channel_of_the_nuclei(
    channels, names, viewer, dock, run, qtbot
):
    channels(names)
    widget = dock("nuclei")
    said = widget.note.text() + run(widget)
    is_named = "DAPI" in names
    assert ("channel DAPI" if is_named else "channel 1") in said
    assert widget.form.recipe().steps[0].channel is None
    user = Annotator(viewer, dock("annotate"), qtbot)
    user.wait()
    assert metrics.object_f1(user.labels.data, NUCLEI.truth) > 0.97
    delete_and_add(user)
    assert overlap(user.labels.data, NUCLEI.truth) > 0.8


def test_the_users_choice_of_a_channel_stands_until_another_file_is_chosen(
    channels, dock, tmp_path
):
    first = channels(["GFP", "DAPI", "actin"])
    widget = dock("nuclei")
    widget.form["image"].value = first[0]
    assert widget.form["image"].value is first[0]
    assert widget.form.recipe().steps[0].channel == "GFP"
    assert not widget.note.text()
    second = channels(["GFP", "Hoechst", "actin"], tmp_path / "next.ome.tif")
    widget.form["image"].value = second[2]
    assert widget.form["image"].value is second[1]


def test_among_grown_cells_add_gives_a_cell(channels, viewer, dock, run, qtbot):
    *_, walls = channels(["GFP", "DAPI", "actin"])
    run(dock("nuclei"))
    growing = dock("grow_cells")
    growing.form["image"].value = walls
    growing.form.set_settings({"stained": "walls"})
    run(growing)
    walls.name = "renamed"
    user = Annotator(viewer, dock("annotate"), qtbot)
    user.wait()
    delete_and_add(user)
    assert overlap(user.labels.data, CELLS) > 0.8


@pytest.mark.parametrize("names", [["GFP", "DAPI", "actin"], ["one", "two", "three"]], ids=str)
def test_the_widget_may_be_open_before_the_file(channels, names, viewer, dock, run):
    widget = dock("nuclei")
    for _ in range(2):
        channels(names)
        run(widget)
        assert metrics.object_f1(widget.output.layer.data, NUCLEI.truth) > 0.97
        viewer.layers.clear()


def test_loops_on_successive_slices_are_one_object(annotate, viewer):
    given = np.zeros((6, *NUCLEI.truth.shape), np.int32)
    given[:, 200:] = NUCLEI.truth[200:]
    user = annotate(np.stack([NUCLEI.image] * 6), given)
    user.press("a")
    for z in 1, 2, 4:
        viewer.dims.set_current_step(0, z)
        user.drag(*loop((z, 100, 100), 15)[::3])
    first, second, apart = given[[1, 2, 4], 100, 100]
    assert 0 != first == second != apart != 0


def test_doubts_keep_to_the_mask_of_the_run(annotate, viewer, dock, run):
    user = annotate(NUCLEI.image)
    widget = dock("nuclei")
    widget.form["mask"].value = viewer.add_labels(1 * (np.indices(NUCLEI.truth.shape)[0] < 190))
    run(widget)
    viewer.layers.selection.active = widget.output.layer
    user.press("u")
    assert (viewer.layers["doubt"].data[:, 0] < 190).all()
