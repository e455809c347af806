"""Classes, stains, micrometres and frames in a batch's tables."""

import json

import numpy as np
import pandas as pd
import pytest
import tifffile

from napari_segscope import io, samples
from napari_segscope.cli import main
from napari_segscope.study.batch import Batch
from napari_segscope.study.review import Review
from tests.sections import write_sections


@pytest.fixture
def sections(tmp_path):
    return write_sections(tmp_path / "images", 2)


def run(folder, threshold, *options):
    arguments = [
        "segment",
        "objects",
        folder / "images",
        "--stain",
        "none",
        "--out",
        folder / "out",
        *options,
    ]
    assert main([*map(str, arguments), "--dab-threshold", str(threshold)]) == 0
    return pd.read_csv(folder / "out" / "segscope_subjects.csv", index_col="input")


def percent(densities, threshold):
    return pytest.approx(100 * np.mean(np.array(list(densities)) > threshold))


def test_each_image_is_scored_at_the_threshold_given(tmp_path, sections):
    for threshold in (0.2, 0.42):
        subjects = run(tmp_path, threshold)
        for name, made in sections.items():
            assert subjects["percent_positive"][name] == percent(made.dab.values(), threshold)
        assert (subjects["dab_threshold"] == threshold).all()
    objects = pd.read_csv(tmp_path / "out" / "segscope_objects.csv")
    assert objects["positive"].tolist() == (objects["dab"] > 0.42).tolist()
    np.testing.assert_allclose(objects["area_um2"], objects["count"] / 4)
    assert not (tmp_path / "out" / "kept").exists()


def test_an_image_without_objects_has_no_index(tmp_path, sections):
    tifffile.imwrite(tmp_path / "images" / "glass.tif", np.full((64, 64, 3), 240, np.uint8))
    subjects = run(tmp_path, 0.25)
    assert subjects["regions"].tolist() == [0, 36, 36]
    assert subjects["percent_positive"].isna().tolist() == [True, False, False]
    objects = pd.read_csv(tmp_path / "out" / "segscope_objects.csv")
    assert objects["positive"].dtype == bool


def test_the_scores_are_true_of_labels_that_another_program_corrected(tmp_path, sections):
    run(tmp_path, 0.42)
    path = tmp_path / "out" / "s0_labels.tif"
    labels = io.read(path)
    made = sections["s0"]
    gone = [label for label, dab in made.dab.items() if dab > 0.6]
    found = [labels.data[made.middle(each)] for each in gone]
    io.write_labels(path, np.where(np.isin(labels.data, found), 0, labels.data), like=labels)
    left = [dab for dab in made.dab.values() if dab < 0.6]
    subjects = Review(tmp_path / "images", tmp_path / "out").survey([]).subjects
    assert subjects["percent_positive"][0] == percent(left, 0.42)
    assert run(tmp_path, 0.42)["percent_positive"]["s0"] == percent(left, 0.42)


def test_another_threshold_keeps_the_corrections(tmp_path, sections):
    run(tmp_path, 0.42)
    path = tmp_path / "out" / "s0_labels.tif"
    labels = io.read(path)
    made = sections["s0"]
    gone = labels.data[made.middle(1)]
    io.write_labels(path, np.where(labels.data == gone, 0, labels.data), like=labels)
    left = {label: dab for label, dab in made.dab.items() if label != 1}
    for threshold in (0.2, 0.6, 0.6):
        subjects = run(tmp_path, threshold)
        assert subjects["regions"].tolist() == [35, 36]
        assert subjects["percent_positive"]["s0"] == percent(left.values(), threshold)
        saved = io.read(path)
        calls = [saved.classes[saved.data[made.middle(label)]].name for label in left]
        assert calls == ["Positive" if dab > threshold else "Negative" for dab in left.values()]
    assert not (tmp_path / "out" / "kept").exists()


def test_classes_are_counted_and_never_pass_to_new_objects(tmp_path, sections):
    run(tmp_path, 0.25)
    for name, classes in (("s0", {1: "=a", 2: "=a", 3: "b"}), ("s1", {1: "b"})):
        path = tmp_path / "out" / f"{name}_labels.tif"
        io.write_labels(path, io.read(path), classes=classes)
    subjects = run(tmp_path, 0.25)
    assert subjects["'=a regions"].tolist() == [2, 0]
    assert subjects["b regions"].tolist() == [1, 1]
    assert run(tmp_path, 0.3)["b regions"].tolist() == [1, 1]
    assert "b regions" not in run(tmp_path, 0.3, "--size", "18")
    kept = sorted((tmp_path / "out" / "kept").glob("*.tif"))
    names = [[each.name for each in io.read(path).classes.values()] for path in kept]
    assert [sum(": " in name for name in each) for each in names] == [3, 1]


def test_a_verdict_lapses_when_another_threshold_changes_the_calls(tmp_path, sections):
    run(tmp_path, 0.25)
    review = Review(tmp_path / "images", tmp_path / "out")
    review.judge("s0", "accepted")
    review.judge("s1", "flagged")
    subjects = run(tmp_path, 0.42)
    assert subjects["status"].tolist() == ["accepted", "open"]
    assert subjects["dab_threshold"].tolist() == [0.25, 0.42]


def test_a_series_is_counted_by_frame_also_from_a_record_that_summed_it(tmp_path):
    frames = [samples.nuclei_phantom(seed).image for seed in (1, 2)]
    series = np.stack([*frames, 0 * frames[0]]).astype(np.float32)
    tifffile.imwrite(tmp_path / "a.tif", series, imagej=True, metadata={"axes": "TYX"})
    batch = Batch(io.Recipe("nuclei"), [tmp_path / "a.tif"], tmp_path / "out")
    summary = batch.run()
    counts = [len(np.unique(each)) - 1 for each in io.read(tmp_path / "out/a_labels.tif").data]
    assert counts[0] > counts[2] == 0
    assert summary.table["regions"].tolist() == counts
    assert summary.subjects["frame 1 regions"].tolist() == [counts[1]]
    assert "area_um2" not in summary.table

    path = tmp_path / "out" / ".segscope" / "a.json"
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"rows": [{"regions": sum(counts), "unit": "pixel"}]}))
    assert batch.summarise().table["regions"].tolist() == counts[:2]


def test_objects_of_unlike_and_empty_inputs_keep_their_own_rows(tmp_path):
    counts = {"a": 2, "b": 0, "c": 3, "d": 1, "e": 4}
    (tmp_path / "in").mkdir()
    for name, count in counts.items():
        image = np.random.default_rng(0).normal(20, 2, (60, 200)).astype(np.uint8)
        for index in range(count):
            image[20:34, 20 + 40 * index : 34 + 40 * index] += 150
        # This input has other columns than its neighbours, and their headings take two lines.
        if name == "d":
            metadata = {"axes": "CYX", "Channel": {"Name": ["two\nlines", 'a "b", c']}}
            tifffile.imwrite(tmp_path / "in/d.ome.tif", np.stack([image, image]), metadata=metadata)
        else:
            tifffile.imwrite(tmp_path / f"in/{name}.tif", image)
    assert main(["segment", "objects", str(tmp_path / "in"), "--out", str(tmp_path / "out")]) == 0
    table = pd.read_csv(tmp_path / "out/segscope_objects.csv")
    expected = [(name, label + 1) for name, count in counts.items() for label in range(count)]
    assert list(zip(table["input"], table["label"], strict=True)) == expected
    assert table["mean"].isna().tolist() == [name == "d" for name, _ in expected]
