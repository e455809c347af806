import numpy as np
import pytest

from napari_segscope import io, segment
from napari_segscope.widgets import scan_of
from napari_segscope.widgets.base.dock import find_widget
from napari_segscope.widgets.files import open_path
from tests.widgets.flairs import count_and_load, phantom, write_scan


@pytest.fixture
def opened(viewer, tmp_path):
    def open_scan(name, *arguments, **options):
        return open_path(viewer, write_scan(tmp_path / f"{name}.nii", *arguments, **options))[0]

    return open_scan


@pytest.fixture
def settle(qtbot):
    def wait(widget):
        qtbot.waitUntil(lambda: not (widget.preview.busy or widget.table.busy), timeout=300_000)

    return wait


def test_the_table_and_the_totals_follow_the_labels(viewer, dock, run, opened, settle, tmp_path):
    opened("a_FLAIR")
    widget = dock("lesions")
    run(widget)
    settle(widget)
    layer, table = widget.output.layer, widget.table
    expected = segment.lesions(io.read(tmp_path / "a_FLAIR.nii"))
    np.testing.assert_array_equal(scan_of(layer).data, expected.labels)
    assert table.frame["location"].tolist() == expected.table["location"].tolist()
    assert count_and_load(layer.data) in table.totals.text()
    assert widget.scroller.widget().minimumSizeHint().width() <= 330

    for row in (0, len(table.frame) - 1):
        table.view.clicked.emit(table.view.model().index(row, 0))
        assert table.frame["label"].iloc[row] in layer.data[viewer.dims.current_step[0]]

    layer.data_setitem(np.nonzero(layer.data == 1), 0)
    assert "mL" not in table.totals.text()
    settle(widget)
    assert count_and_load(layer.data) in table.totals.text()
    assert 1 not in table.frame["label"].tolist()


def test_the_slider_previews_and_spares_edits(viewer, dock, run, opened, settle, tmp_path):
    opened("a_FLAIR")
    widget = dock("lesions")
    run(widget)
    layer = widget.output.layer
    layer.data_setitem(np.nonzero(layer.data == 1), 0)
    edited = layer.data.copy()

    widget.slider.setValue(20)
    settle(widget)
    fewer = np.count_nonzero(widget.preview.layer.data)
    widget.slider.setValue(90)
    settle(widget)
    preview = widget.preview.layer.data
    assert np.count_nonzero(preview) > fewer
    assert count_and_load(preview) in widget.note.text()
    assert not widget.table.totals.text()

    widget.preview.switch.value = False
    settle(widget)
    assert layer.visible
    assert count_and_load(edited) in widget.table.totals.text()
    run(widget)
    np.testing.assert_array_equal(widget.output.layer.data, preview)
    np.testing.assert_array_equal(layer.data, edited)


def test_a_slider_moved_during_a_run_ends_on_its_last_value(dock, opened, settle, tmp_path):
    opened("a_FLAIR")
    widget = dock("lesions")
    widget.slider.setValue(10)
    widget.preview._refit_timer.stop()
    widget.preview._refit()
    widget.slider.setValue(95)
    settle(widget)
    expected = segment.lesions(io.read(tmp_path / "a_FLAIR.nii"), sensitivity=0.95)
    assert count_and_load(expected.labels) in widget.note.text()


def test_the_flair_is_taken_and_a_t1_only_when_chosen_for_it(dock, run, opened):
    flair = opened("a_FLAIR")
    t1 = opened("a_T1", phantom("T1"))
    widget = dock("lesions")
    form = widget.form
    assert (form["image"].value, form["t1"].value) == (flair, None)
    form["t1"].value = t1
    form["image"].value = opened("b_FLAIR")
    assert form["t1"].value is None
    form["image"].value = t1
    assert "FLAIR" in run(widget, fails=True)


@pytest.fixture
def session(dock, run, opened):
    """The layers of a FLAIR, of a T1 on another grid, and of the FLAIR's lesions."""
    flair = opened("a_FLAIR")
    t1 = opened("a_T1", phantom("T1", 4))
    finder = dock("lesions")
    run(finder)
    return flair, t1, finder.output.layer


def test_structures_take_the_lesions_of_a_flair_on_another_grid(viewer, dock, run, session):
    flair, t1, lesions = session
    widget = dock("structures")
    widget.form["image"].value = flair
    assert widget.form["mask"].value is widget.form["lesions"].value is None
    widget.form["lesions"].value = lesions
    assert [step.method for step in widget.recipe().steps] == ["lesions", "structures"]

    widget.form["image"].value = t1
    widget.form["lesions"].value = lesions
    assert "count as white matter" in run(widget)
    console = {"viewer": viewer}
    exec(widget.call().python(), console)
    np.testing.assert_array_equal(console["result"].labels, scan_of(widget.output.layer).data)
    assert [step.method for step in widget.recipe().steps] == ["structures"]
    assert widget.form.left_out() == ["the making of 'a_FLAIR lesions'"]


def test_a_batch_asks_for_the_lesions_that_its_recipe_cannot_make(viewer, dock, session):
    flair, t1, lesions = session
    widget = dock("structures")

    def note_of_batch(image):
        widget.form["image"].value = image
        widget.form["lesions"].value = lesions
        next(each for each in widget.menu.actions() if "folder" in each.text()).trigger()
        return find_widget(viewer, "batch").run_bar.note.text()

    assert "Choose a folder as Lesions" in note_of_batch(t1)
    assert note_of_batch(flair) == ""


def test_lesions_stand_out_on_a_stripped_flair(viewer, tmp_path):
    sample = phantom()
    brain = segment.brain_mask(sample.scan).labels > 0
    io.write_image(tmp_path / "FLAIR.nii", sample.scan.with_data(sample.image * brain, None))
    low, high = open_path(viewer, tmp_path / "FLAIR.nii")[0].contrast_limits
    assert low == 0
    assert 0.45 < np.median(sample.image[brain]) / high < 0.55
    assert 0.7 < np.median(sample.image[sample.truth > 0]) / high < 1
