"""What release 0.1.0 stored opens whole, and the programs of its manual run.

The files of `v0_1_0` were written by that release, from generated images. Never write them again.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from napari.components import ViewerModel

from napari_segscope import io
from napari_segscope.io.autosave import AutosaveStore
from napari_segscope.study.batch import Batch
from napari_segscope.widgets.adapters import autosave, lineage
from napari_segscope.widgets.adapters.class_style import classes_of
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.scan_layers import layer_data
from napari_segscope.widgets.writers import write_labels_layer

RELEASED = Path(__file__).parent / "v0_1_0"


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "stored")


@pytest.mark.parametrize("program", sorted(RELEASED.glob("manual/*")), ids=lambda path: path.stem)
def test_the_manuals_programs_run(program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(program.read_text("utf-8"), program.name, "exec"), {})


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("kmeans", {"n_classes": 3, "background": "darkest", "stack_axis": None}),
        ("tissue", {"contrast": "T1", "smoothness": 1.5}),
        ("objects", {"polarity": "dark", "size": 7.0, "smallest": None}),
        ("dice", {"match": {1: 0, 2: 255}}),
    ],
)
def test_recipes_keep_their_settings(method, settings, tmp_path):
    recipe = io.read_recipe(RELEASED / f"{method}.toml")
    io.write_recipe(tmp_path / "again.toml", recipe)
    for each in (recipe, io.read_recipe(tmp_path / "again.toml")):
        assert each.method == method
        assert settings.items() <= each.parameters.items()
        assert each.non_zero_mask == (method == "kmeans")


def test_a_recipe_gives_the_labels_that_it_gave():
    result = io.read_recipe(RELEASED / "kmeans.toml").run(
        io.read(RELEASED / "study/images/head.nii.gz")
    )
    given = io.read(RELEASED / "study/results/head_labels.nii.gz")
    np.testing.assert_array_equal(result.labels, given.data)


@pytest.mark.parametrize("folder", ["images", "renamed"])
def test_a_batch_carries_on_around_its_correction(stored, folder):
    results, images = (
        stored / "study/results",
        (stored / "study/images").rename(stored / "study" / folder),
    )
    before = {path.name: io.read(path).data for path in results.glob("*_labels.*[zf]")}
    table = pd.read_csv(results / "segscope_table.csv")
    summary = Batch(io.read_recipe(stored / "kmeans.toml"), images, results).run()
    assert not summary.failures
    assert {each.output.name for each in summary.outcomes} == before.keys()
    for name, labels in before.items():
        np.testing.assert_array_equal(io.read(results / name).data, labels)
    assert io.read(results / "tile_labels.tif").classes[2].name == "Bright"
    assert not (results / "kept").exists()
    now = pd.read_csv(results / "segscope_table.csv")
    pd.testing.assert_frame_equal(now[list(table)][:3], table[:3])


def test_an_autosave_restores_whole(stored, qapp, monkeypatch):
    monkeypatch.setattr(autosave, "AutosaveStore", lambda: AutosaveStore(stored / "autosave"))
    viewer = ViewerModel()
    keeper = autosave.enable_autosave(viewer)
    [leftover] = keeper.store.leftovers()
    assert keeper.restore(leftover) == []
    scribbles, labels = viewer.layers["head scribbles"], viewer.layers["head labels"]
    assert np.bincount(scribbles.data.ravel()).tolist() == [2862, 9, 9]
    assert np.bincount(labels.data.ravel()).tolist() == [983, 0, 1897]
    assert classes_of(labels)[2].name == "Lesion"
    assert record_of(labels).edits.corrections.corrected(labels.data)[1, 2, 2]
    assert record_of(scribbles).edits.background == 1
    assert lineage.are_paired(labels, scribbles)
    data, options, _ = layer_data(io.read(stored / "study/images/head.nii.gz"))
    assert lineage.may_update(labels, viewer.add_image(data, **options), scribbles)
    assert tuple(labels.scale) == (3, 1, 1)

    write_labels_layer(str(stored / "restored.nii.gz"), *labels.as_layer_data_tuple()[:2])
    saved, head = io.read(stored / "restored.nii.gz"), io.read(stored / "study/images/head.nii.gz")
    assert saved.shape == head.shape
    np.testing.assert_allclose(saved.affine, head.affine, atol=1e-5)
    viewer.layers.clear()
