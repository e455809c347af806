"""The Agreement and Consensus docks."""

import numpy as np
import pytest
import tifffile

from napari_segscope import metrics
from napari_segscope.widgets.panels.agreement import open_agreement
from napari_segscope.widgets.start.search_index import find
from tests.study.folders import annotators, discs
from tests.widgets.test_catalog import fits_the_dock

MASKS = [np.roll(discs(1)[1] > 0, shift, axis=1).astype(np.uint8) for shift in (0, 2, 5)]


@pytest.fixture
def drawn(viewer):
    viewer.add_image(discs(1)[0], scale=(2, 3))
    names = "anna", "ben", "chen"
    return [
        viewer.add_labels(mask.copy(), name=name, scale=(2, 3))
        for name, mask in zip(names, MASKS, strict=True)
    ]


def test_agreement_gives_what_the_function_gives_and_follows_edits(drawn, dock, run, qtbot):
    widget = dock("agreement")
    run(widget)
    expected = metrics.agreement(MASKS)["value"].tolist()
    assert widget.table.frame["value"].tolist() == pytest.approx(expected)
    assert widget.table.frame["annotators"][1] == "anna & ben"
    np.testing.assert_array_equal(widget.disagreement.layer.data, np.ptp(MASKS, axis=0))
    assert fits_the_dock(widget)

    drawn[0].paint((40, 55), 1)
    assert widget.table.frame.empty
    qtbot.waitUntil(lambda: not widget.table.frame.empty, timeout=60_000)
    assert widget.disagreement.layer.data[40, 55] == 1


def test_reordered_layers_keep_their_one_map(viewer, drawn, dock, run):
    widget = dock("agreement")
    run(widget)
    before = set(viewer.layers)
    viewer.layers.move(viewer.layers.index(drawn[0]), len(viewer.layers))
    run(widget)
    assert set(viewer.layers) == before


@pytest.mark.parametrize("name", ["agreement", "evaluate"])
def test_an_edit_does_not_bring_back_a_deleted_map(viewer, drawn, dock, run, qtbot, name):
    before = set(viewer.layers)
    widget = dock(name)
    widget.choose_layers(labels=drawn[0], truth=drawn[1])
    run(widget)
    (shown_map,) = set(viewer.layers) - before
    viewer.layers.remove(shown_map)
    drawn[0].paint((40, 55), 1)
    assert widget.table.frame.empty
    qtbot.waitUntil(lambda: not widget.table.frame.empty, timeout=60_000)
    assert set(viewer.layers) == before


def test_a_consensus_that_was_corrected_is_not_replaced(viewer, drawn, dock, run):
    widget = dock("consensus")
    widget.settings["method"].value = "staple"
    run(widget)
    first = widget.output.layer
    np.testing.assert_array_equal(first.data, metrics.consensus(MASKS, method="staple"))
    assert first.visible
    assert viewer.layers.selection.active is first
    assert tuple(first.scale) == (2, 3)
    assert fits_the_dock(widget)

    first.paint((40, 55), 1)
    widget.annotators.value = drawn[:2]
    assert widget.table.frame.empty
    assert "Your edits stay" in run(widget)
    assert first.data[40, 55] == 1
    np.testing.assert_array_equal(
        widget.output.layer.data, metrics.consensus(MASKS[:2], method="staple")
    )
    widget.annotators.value = drawn[:1]
    assert "two or more" in run(widget, fails=True)


def test_two_organs_from_files_keep_their_ids(viewer, dock, run, tmp_path):
    organs = np.zeros((20, 20), np.uint8)
    organs[2:8, 2:8] = 7
    organs[12:18, 12:18] = 4
    for name in ("anna_mask.tif", "ben_mask.tif"):
        tifffile.imwrite(tmp_path / name, organs)
        viewer.open(tmp_path / name, plugin="napari-segscope")
    widget = dock("consensus")
    assert "taken as classes" in run(widget)
    np.testing.assert_array_equal(widget.output.layer.data, organs)
    assert "Dice, 7" in widget.table.frame["metric"].tolist()
    assert widget.table.frame["metric"][1] == "Dice"


def test_agreement_runs_on_folders(viewer, run, tmp_path):
    widget = open_agreement(viewer, folders=annotators(tmp_path, 2))
    assert "3 annotators on 2 of 2 cases" in run(widget)
    assert (tmp_path / "anna_agreement" / "bland_altman.svg").exists()
    assert not list(tmp_path.glob("anna_agreement/*_labels.tif"))
    assert widget.table.frame["n"][0] == 2
    assert fits_the_dock(widget)


@pytest.mark.parametrize(
    ("text", "title"),
    [
        ("inter-rater", "Agreement"),
        ("kappa", "Agreement"),
        ("Bland Altman", "Agreement"),
        ("STAPLE", "Consensus"),
        ("majority vote", "Consensus"),
    ],
)
def test_the_search_finds_them(text, title):
    assert find(text)[0].title == title
