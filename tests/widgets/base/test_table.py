import numpy as np
import pandas as pd
import pytest
from qtpy.QtCore import QRect, Qt
from qtpy.QtWidgets import QTreeWidgetItem

from napari_segscope.segment.brain.anatomy import structure_classes
from napari_segscope.widgets.base.columns import (
    cell_format,
    heading,
    informative_columns,
    sort_study_columns,
    wrapped,
)
from napari_segscope.widgets.base.table import Table
from napari_segscope.widgets.review.case_list import CaseList


@pytest.mark.parametrize(
    ("columns", "kept"),
    [
        ({"volume_ml": 8.0, "count": 1000, "volume (mm³)": 8000.0}, ["volume_ml"]),
        ({"volume_ml": 1e-9, "count": 9, "volume (µm³)": 1000.0}, ["volume (µm³)"]),
        ({"count": 9, "area": 9.0, "mean": 2.0}, ["area", "mean"]),
        ({"count": 9, "partial_volume_ml": np.nan}, ["count"]),
        ({"input": "a", "note": ""}, ["input"]),
        ({"Gland area": 9.0, "unit": "mm"}, ["Gland area"]),
        ({"dice": 0.5, "unit": "mm"}, ["dice", "unit"]),
    ],
)
def test_one_measure_of_size_is_shown(columns, kept):
    assert informative_columns(pd.DataFrame([columns])) == kept


@pytest.mark.parametrize(
    ("name", "units", "expected"),
    [
        ("area", ["pixels", "pixels"], "area (pixels)"),
        ("Gland area", ["mm", None], "Gland area (mm²)"),
        ("volume", ["pixels", "pixels"], "volume (voxels)"),
        ("area", ["mm", "pixels"], "area"),
        ("regions", ["mm", "mm"], "regions"),
    ],
)
def test_a_studys_headings_say_the_unit_that_its_rows_share(name, units, expected):
    assert heading(pd.DataFrame({name: [1.0, 2.0], "unit": units}), name) == expected


def test_a_studys_results_come_before_its_background_and_its_square_millimetres():
    names = ["input", "unit", "Background area", "Gland area", "Gland area_um2"]
    assert sort_study_columns(names)[:2] == ["input", "Gland area_um2"]
    assert sort_study_columns(names[:-1])[:2] == ["input", "Gland area"]


def test_headings_say_their_unit():
    assert heading(pd.DataFrame({"count": [9], "area": [9.0]}), "area") == "area (pixels)"
    assert heading(pd.DataFrame({"count": [9], "area": [4.5]}), "area") == "area"
    assert heading(pd.DataFrame(), "borsotti_q") == "Borsotti Q"
    assert heading(pd.DataFrame(), "partial_volume_ml") == "partial volume (mL)"
    assert wrapped(heading(pd.DataFrame(), "Grey matter volume_ml")) == "Grey\nmatter\n(mL)"


@pytest.mark.parametrize(
    ("name", "values", "texts"),
    [
        ("area", [47.0, 1001.0], ["47", "1,001"]),
        ("volume_ml", [0.5, 4.123, 512.345], ["0.50", "4.12", "512.35"]),
        ("mean", [0.004, 300.0, 512.34, np.nan], ["0.004", "300.0", "512.3", ""]),
        ("Dice", [0.99961, 0.5, np.inf], ["0.9996", "0.5000", "inf"]),
        ("label", [4_000_000_000], ["4000000000"]),
    ],
)
def test_numbers_line_up(name, values, texts):
    column = pd.Series(values, name=name)
    assert list(map(cell_format(column), column)) == texts


def test_a_table_fits_its_dock_and_exports_every_column(qtbot, qapp):
    names = [each.name for each in structure_classes().values()]
    frame = pd.DataFrame({"label": range(len(names)), "name": names, "volume_ml": 512.34})
    frame = frame.assign(count=512340, volume=512340.0, **{f"mean_{n}": 0.5 for n in range(9)})
    qtbot.addWidget(table := Table())
    table.resize(318, 400)
    table.show_frame(frame)
    qtbot.wait(10)
    sideways = table.view.horizontalScrollBar()

    def shown():
        return [name for at, name in enumerate(frame) if not table.view.isColumnHidden(at)]

    assert (shown()[:3], sideways.maximum()) == (["label", "name", "volume_ml"], 0)
    assert len(shown()) == 3  # the names need the room
    table.copy()
    assert qapp.clipboard().text().splitlines()[0].split("\t") == list(frame)
    table.more.setChecked(True)
    assert set(frame) - set(shown()) == {"count", "volume"}


NOTE = "low volume of Class 3; " * 8


def text_height(view, text, width):
    bounds = view.fontMetrics().boundingRect(QRect(0, 0, width, 0), Qt.TextFlag.TextWordWrap, text)
    return bounds.height()


def test_long_names_wrap_and_notes_get_the_whole_width(qtbot):
    qtbot.addWidget(table := Table())
    table.resize(318, 400)
    frame = pd.DataFrame({"input": "a", "lesion_count": range(500), "lesion_ml": 30.25, "note": ""})
    frame.loc[0, "input"] = "sub-01_ses-02_acq-sagittal_run-03_FLAIR"
    frame.loc[[1, 300], "note"] = NOTE
    table.show_frame(frame)
    qtbot.wait(10)
    view = table.view
    assert (table.more.isVisible(), view.horizontalScrollBar().maximum()) == (False, 0)
    assert view.rowHeight(0) >= 2 * view.fontMetrics().height()
    needed = view.rowHeight(2) + text_height(view, NOTE, view.viewport().width())
    assert view.rowHeight(1) >= needed - 2
    view.verticalScrollBar().setValue(299)
    assert view.rowHeight(300) == view.rowHeight(1)
    view.verticalScrollBar().setValue(0)
    view.sortByColumn(3, Qt.SortOrder.DescendingOrder)
    assert view.rowHeight(0) == view.rowHeight(1) > view.rowHeight(2)


def test_a_note_that_fits_is_an_ordinary_column(qtbot):
    qtbot.addWidget(table := Table())
    table.resize(318, 400)
    table.show_frame(pd.DataFrame({"input": ["a", "b"], "note": ["folded", ""]}))
    qtbot.wait(10)
    assert not table.view.isColumnHidden(1)
    assert table.view.rowHeight(0) == table.view.rowHeight(1)


def test_the_list_of_a_review_makes_room_for_a_note_at_any_width(qtbot):
    qtbot.addWidget(listing := CaseList())
    row = QTreeWidgetItem(listing, ["cell1", "flagged", ""])
    listing.show()
    one_line = listing.visualItemRect(row).height()
    row.setText(2, NOTE)
    for width in (600, 318):
        listing.resize(width, 400)
        qtbot.wait(10)
        needed = one_line + text_height(listing, NOTE, listing.viewport().width())
        assert listing.visualItemRect(row).height() >= needed
