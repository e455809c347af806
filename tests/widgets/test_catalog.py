"""Every widget, opened from the installed manifest."""

import numpy as np
import pytest
from napari._app_model import get_app_model

from napari_segscope import catalog, samples
from napari_segscope.core.kinds import Kind
from napari_segscope.widgets import demo, manifest
from napari_segscope.widgets.base.dock import PLUGIN, find_widget
from tests.pictures import bands

IMAGE, TRUTH = bands((6, 40, 48))
SPACING = (2.0, 1.0, 1.0)
PLACE = {"scale": SPACING, "units": "mm"}


def each(entries):
    return pytest.mark.parametrize("entry", entries, ids=lambda entry: entry.name)


def fits_the_dock(widget):
    return widget.scroller.widget().minimumSizeHint().width() <= 330


def test_the_manifest_is_up_to_date():
    assert manifest.PATH.read_text() == manifest.manifest_text(), manifest.__doc__
    assert manifest.SUMMARIES.read_text() == manifest.summaries_text(), manifest.__doc__


@each(catalog.METHODS)
def test_a_method_widget_gives_what_the_function_gives(viewer, dock, run, entry):
    image = samples.nuclei_phantom().image[None] if entry.gives is Kind.OBJECTS else IMAGE
    viewer.add_image(image, **PLACE)
    widget = dock(entry.name)
    widget.form.fold.set_open(True)
    run(widget)
    expected = entry.function(image, spacing=SPACING, channel_axis=None)
    assert expected.labels.max() > 1 or entry.name == "threshold"
    np.testing.assert_array_equal(widget.output.layer.data, expected.labels)
    assert widget.table.frame["count"].tolist() == expected.table["count"].tolist()
    assert fits_the_dock(widget)


@each(catalog.METRICS)
def test_a_metric_widget_gives_what_the_function_gives(viewer, dock, run, entry):
    arrays = {"labels": np.roll(TRUTH, 2, axis=2), "truth": TRUTH, "image": IMAGE}
    needed = [name for name, parameter in entry.parameters.items() if parameter.required]
    widget = dock(entry.name)
    for name in needed:
        add = viewer.add_image if name == "image" else viewer.add_labels
        widget.form[name].value = add(arrays[name], **PLACE)
    run(widget)
    spacing = {"spacing": SPACING} if "spacing" in entry.parameters else {}
    expected = entry.function(*(arrays[name] for name in needed), **spacing)
    values = list(expected.values()) if isinstance(expected, dict) else [expected]
    shown = widget.table.frame.select_dtypes(float).iloc[: len(values), -1]
    assert shown.tolist() == pytest.approx(values)
    assert fits_the_dock(widget)


@each([*catalog.PANELS, *catalog.TOOLS, catalog.EVALUATE])
def test_a_panel_opens_on_an_empty_viewer_and_fits_the_dock(dock, entry):
    assert fits_the_dock(dock(entry.name))


@each([entry for entry in catalog.ENTRIES if isinstance(entry, catalog.Operation)])
def test_every_field_has_a_tooltip(entry):
    assert [each.name for each in entry.parameters.values() if not each.description] == []


@pytest.mark.parametrize("name", catalog.SAMPLES)
def test_a_sample_opens_with_its_truth(viewer, name):
    image, truth = viewer.open_sample(PLUGIN, name)
    assert image.data.shape == truth.data.shape
    assert truth.data.any()


def test_the_demo_segments_and_scores_the_phantom(viewer, qtbot):
    demo.set_up(viewer, samples.head_phantom())
    qtbot.waitUntil(lambda: find_widget(viewer, "dice") is not None, timeout=300_000)
    dice = find_widget(viewer, "dice")
    qtbot.waitUntil(lambda: len(dice.table.frame) >= 3, timeout=300_000)
    assert dice.table.frame.select_dtypes(float).iloc[:, -1].min() > 0.85


def test_a_widget_from_the_menu_is_not_opened_a_second_time(viewer, dock):
    get_app_model().commands.execute_command(f"{PLUGIN}.kmeans").result()
    (from_menu,) = viewer.window.dock_widgets.values()
    assert dock("kmeans") is from_menu
