import numpy as np
import pandas as pd
import pytest

from napari_segscope.segment.brain.anatomy import structure_classes
from napari_segscope.widgets.base.columns import cell_format, heading, informative_columns, wrapped
from napari_segscope.widgets.base.table import Table


@pytest.mark.parametrize(
    ("columns", "kept"),
    [
        ({"volume_ml": 8.0, "count": 1000, "volume (mm³)": 8000.0}, ["volume_ml"]),
        ({"volume_ml": 1e-9, "count": 9, "volume (µm³)": 1000.0}, ["volume (µm³)"]),
        ({"count": 9, "area": 9.0, "mean": 2.0}, ["area", "mean"]),
        ({"count": 9, "partial_volume_ml": np.nan}, ["count"]),
    ],
)
def test_one_measure_of_size_is_shown(columns, kept):
    assert informative_columns(pd.DataFrame([columns])) == kept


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


def test_long_texts_give_way_to_each_other(qtbot):
    qtbot.addWidget(table := Table())
    table.resize(318, 400)
    table.show_frame(
        pd.DataFrame([{"input": "long " * 20, "status": "failed", "note": "why " * 50}])
    )
    qtbot.wait(10)
    assert (table.more.isVisible(), table.view.horizontalScrollBar().maximum()) == (False, 0)


def test_texts_are_cut_further_to_fit_more_first_columns(qtbot):
    qtbot.addWidget(table := Table())
    table.resize(318, 400)
    table.n_first_columns = 4
    row = {"input": "long " * 20, "lesion_count": 12, "lesion_ml": 30.25, "note": "why " * 50}
    table.show_frame(pd.DataFrame([row]))
    qtbot.wait(10)
    assert (table.more.isVisible(), table.view.horizontalScrollBar().maximum()) == (False, 0)
