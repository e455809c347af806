import nibabel
import numpy as np
import pandas as pd
import pytest
from napari.utils.history import get_save_history
from qtpy.QtWidgets import QFileDialog

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.widgets.adapters.layer_writing import free_path, write_layer
from napari_segscope.widgets.base.table import Table

VOLUME = np.repeat([10.0, 50, 90], 4) + np.random.default_rng(0).random((8, 10, 12))


@pytest.fixture
def scan(viewer, tmp_path):
    nibabel.save(nibabel.Nifti1Image(VOLUME, np.diag([-2.0, 1, 1, 1])), tmp_path / "t1.v2.nii.gz")
    return viewer.open(tmp_path / "t1.v2.nii.gz", plugin="napari-segscope")[0]


@pytest.fixture
def typed(monkeypatch):
    """Each save dialog is accepted, with the next of these names if there is one."""
    names = []

    def accept(dialog):
        if names:
            dialog.selectFile(names.pop(0))
        return True

    monkeypatch.setattr(QFileDialog, "exec", accept)
    return names


@pytest.mark.parametrize(
    ("name", "stem"),
    [
        ('a/b: "c"? [1]', "a_b_c_1"),
        ("CON", "CON_"),
        ("..", "result"),
        ("é" * 200, "é" * 75),
        ("taken", "taken_2"),
    ],
)
def test_any_name_makes_a_new_file(tmp_path, name, stem):
    (tmp_path / "taken.tif").touch()
    assert free_path(tmp_path, name, ".tif") == tmp_path / f"{stem}.tif"


def test_a_result_and_its_table_are_saved_beside_the_image(scan, dock, run, typed, tmp_path):
    widget = dock("kmeans")
    run(widget)
    assert get_save_history()[0] == str(tmp_path)
    for _ in range(2):
        widget.table.save_button.click()
    widget.table._save()
    typed.append("visit 1.5")
    widget.table.save_button.click()
    made = {each.name for each in tmp_path.iterdir()} - {"t1.v2.nii.gz"}
    assert made == {"t1.v2_kmeans.nii.gz", "t1.v2_kmeans.csv", "visit 1.5.nii.gz"}
    saved = io.read(tmp_path / "t1.v2_kmeans.nii.gz")
    np.testing.assert_array_equal(saved.data, np.digitize(VOLUME, [0, 30, 70]))


def test_nothing_replaces_an_open_image(viewer, scan, tmp_path):
    for layer in (viewer.add_image(np.eye(3)), viewer.add_labels(np.eye(3, dtype=int))):
        with pytest.raises(SegscopeError, match="is open as an image"):
            write_layer(tmp_path / "t1.v2.nii.gz", layer, list(viewer.layers))


@pytest.mark.parametrize(
    ("name", "saved"),
    [("a.xlsx", None), ("a.tif", None), ("a.TSV", "a.TSV"), ("day 1.5", "day 1.5.csv")],
)
def test_a_table_is_saved_only_under_an_ending_that_fits(scan, qtbot, typed, tmp_path, name, saved):
    qtbot.addWidget(table := Table())
    table.show_frame(pd.DataFrame({"label": [1]}))
    typed.append(name)
    table._save()
    made = [path.name for path in tmp_path.iterdir() if path.name != "t1.v2.nii.gz"]
    assert made == ([saved] if saved else [])
    if saved is None:
        assert f"saved as {name}; end the name in one of .csv, .tsv" in table.note.text()


def test_a_recipe_under_another_ending_gets_a_sentence(scan, dock, typed, tmp_path):
    typed.append("recipe.yaml")
    batch = dock("batch")
    batch._ask_to_save_recipe()
    assert batch.run_bar.note.text().endswith("as recipe.yaml; end the name in .toml.")
    assert not list(tmp_path.glob("recipe*"))
