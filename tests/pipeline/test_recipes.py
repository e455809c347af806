import numpy as np
import pandas as pd
import pytest
import tifffile
from skimage import segmentation

from napari_segscope import SegscopeError, geometry, io, samples, segment
from napari_segscope.cli import main
from napari_segscope.study.batch import Batch

NUCLEI = samples.nuclei_phantom()
TWO_STEPS = """
format = 2
[[steps]]
method = "objects"
parameters = { polarity = "dark" }
[[steps]]
method = "clear_border"
"""


def recipe_of(tmp_path, text):
    (tmp_path / "recipe.toml").write_text(text)
    return io.read_recipe(tmp_path / "recipe.toml")


def test_each_step_gets_the_labels_so_far(tmp_path):
    image = NUCLEI.image.max() - NUCLEI.image
    found = segment.objects(image, polarity="dark")
    result = recipe_of(tmp_path, TWO_STEPS).run(image)
    np.testing.assert_array_equal(result.labels, segmentation.clear_border(found.labels))
    assert result.kind == "objects"
    left = found.table[found.table["label"].isin(np.unique(result.labels))]
    assert 0 < len(left) < len(found.table)
    pd.testing.assert_frame_equal(result.table, left.reset_index(drop=True))

    tifffile.imwrite(tmp_path / "a.tif", image)
    words = ["run", tmp_path / "recipe.toml", tmp_path / "a.tif", "--out", tmp_path / "out"]
    assert main(list(map(str, words))) == 0
    saved = io.read(tmp_path / "out" / "a_labels.tif")
    np.testing.assert_array_equal(saved.data, result.labels)
    assert saved.label_kind == "objects"
    assert pd.read_csv(tmp_path / "out" / "segscope_table.csv")["regions"].tolist() == [len(left)]


def test_a_recipe_of_several_steps_is_saved_and_read(tmp_path):
    steps = [
        io.Step("register"),
        io.Step("kmeans", {"background": 1}, True, (0, "T2")),
        io.Step("clear_border"),
    ]
    io.write_recipe(tmp_path / "a.toml", io.Recipe(steps))
    read = io.read_recipe(tmp_path / "a.toml").steps
    described = [
        [(s.method, s.settings, s.non_zero_mask, s.channel) for s in e] for e in (steps, read)
    ]
    assert described[0] == described[1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TWO_STEPS.replace("clear_border", "clear_borders"), "step 2.*did you mean 'clear_border'"),
        (TWO_STEPS + "margin = 3", r"margin belongs under the line \[steps.parameters\]"),
        (TWO_STEPS.replace("= 2", "= 1"), "needs the line format = 2"),
        ('format = 2\nmethod = "kmeans"', r"under a line \[\[steps\]\]"),
        (TWO_STEPS.replace('"objects"\nparameters = { polarity = "dark" }', '"dice"'), "last step"),
        ("channel = 1.5" + TWO_STEPS, "channel should be"),
    ],
)
def test_a_faulty_recipe_gets_its_cause(tmp_path, text, cause):
    with pytest.raises(SegscopeError, match=cause):
        recipe_of(tmp_path, text)


def test_a_recipe_and_a_batch_name_their_channel(tmp_path):
    channels = np.stack([NUCLEI.image.T[:200, :200], NUCLEI.image[:200, :200]])
    expected = segment.objects(channels[1]).labels
    tifffile.imwrite(path := tmp_path / "a.tif", channels, imagej=True, metadata={"axes": "CYX"})
    named = recipe_of(tmp_path, 'format = 2\nchannel = 1\n[[steps]]\nmethod = "objects"')
    np.testing.assert_array_equal(named.run(io.read(path)).labels, expected)
    np.testing.assert_array_equal(named.run(channels, channel_axis=0).labels, expected)
    assert (
        main(["segment", "objects", str(path), "--use-channel", "1", "--out", str(tmp_path / "b")])
        == 0
    )
    np.testing.assert_array_equal(io.read(tmp_path / "b" / "a_labels.tif").data, expected)

    [unnamed] = Batch(io.Recipe("objects"), path, tmp_path / "c").run().outcomes
    assert "took channel 0 of 2" in unnamed.message
    [missing] = Batch(io.Recipe("objects"), path, tmp_path / "d", channel="DAPI").run().failures
    assert "no channel 'DAPI'; choose from 0, 1" in missing.message


def test_a_tool_is_a_command(tmp_path):
    io.write_labels(tmp_path / "a.tif", NUCLEI.truth)
    words = ["clear-border", str(tmp_path / "a.tif"), "--margin", "3", "--out"]
    assert main([*words, str(tmp_path / "b.tif")]) == 0
    saved = io.read(tmp_path / "b.tif")
    np.testing.assert_array_equal(saved.data, segmentation.clear_border(NUCLEI.truth, 3))
    assert saved.label_kind == "objects"
    assert main([*words, str(tmp_path / "a.tif")]) == 1


def test_two_contrasts_of_a_real_head_on_grids_of_their_own(real_data, tmp_path):
    folder = real_data.folder() / "heads" / "clinical"
    paths = [folder / f"patient01_study1_{name}.nii.gz" for name in ("T1W", "T2W", "T1W_label")]
    t1, t2, mask = map(io.read, paths)
    expected = segment.tissue([t1, geometry.register(t2, like=t1)], mask=mask, contrast="T1")
    steps = [io.Step("register"), io.Step("tissue", {"contrast": "T1"})]
    io.write_recipe(tmp_path / "both.toml", io.Recipe(steps))
    words = ["run", tmp_path / "both.toml", paths[0], "--channel", paths[1], "--mask", paths[2]]
    assert main([*map(str, words), "--out", str(tmp_path)]) == 0
    saved = io.read(tmp_path / "patient01_study1_T1W_labels.nii.gz")
    np.testing.assert_array_equal(saved.data, expected.labels)
    assert 900 < expected.table["volume_ml"].sum() < 1700


def test_named_classes_that_lie_apart_keep_their_names_through_a_step():
    labels, names = (
        np.zeros((20, 20), np.uint8),
        {1: io.LabelClass("Liver"), 2: io.LabelClass("Spleen")},
    )
    labels[2:8, 2:8], labels[12:18, 12:18] = 1, 2
    named = io.Scan.picture(labels, (1, 1), classes=names)
    assert io.Step("fill_holes").run({"labels": named}).named_classes == names
