import re
import subprocess
import sys
import time

import nibabel
import numpy as np
import pandas as pd
import psutil
import pytest
import tifffile
from distributed import Client, LocalCluster

from napari_segscope import SegscopeError, io, segment
from napari_segscope.study.batch import Batch, job
from tests.pictures import bands

KMEANS = io.Recipe("kmeans")
IMAGE, TRUTH = bands()


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".tif":
        tifffile.imwrite(path, array)
    else:
        nibabel.save(nibabel.Nifti1Image(array, np.diag([-2.0, 1, 1, 1])), path)
    return path


def statuses(summary):
    return [each.status for each in summary.outcomes]


def test_outputs_are_named_after_their_inputs_and_one_table_holds_them_all(tmp_path):
    save(tmp_path / "in/t1.v2.nii.gz", IMAGE)
    save(tmp_path / "in/deeper/cells.tif", IMAGE[0])
    (tmp_path / "in/notes.txt").write_text("a stray")
    summary = Batch(KMEANS, tmp_path / "in", tmp_path / "out").run()
    np.testing.assert_array_equal(io.read(tmp_path / "out/t1.v2_labels.nii.gz").data, TRUTH)
    np.testing.assert_array_equal(io.read(tmp_path / "out/cells_labels.tif").data, TRUTH[0])
    table = pd.read_csv(summary.table_path).set_index(["input", "label"])
    assert (table.loc[("t1.v2", 1), "volume"], table.loc[("cells", 3), "area"]) == (8640, 360)


def test_an_output_is_skipped_only_while_nothing_has_changed(tmp_path, monkeypatch):
    scan, mask = save(tmp_path / "a.nii", IMAGE), save(tmp_path / "m.nii", TRUTH)

    def run(recipe=KMEANS):
        return statuses(Batch(recipe, scan, tmp_path / "out", companions={"mask": mask}).run())

    assert run() + run() == ["done", "skipped"]
    changes = [
        lambda: save(scan, IMAGE + 1),
        lambda: save(mask, TRUTH + 1),
        lambda: monkeypatch.setattr(job, "__version__", "99"),
        lambda: (tmp_path / "out/a_labels.nii.gz").unlink(),
        lambda: (tmp_path / "out/a_labels.nii.gz").write_bytes(b"damaged"),
    ]
    for change in changes:
        change()
        assert run() + run() == ["done", "skipped"]
    assert run(io.Recipe("kmeans", {"n_classes": 2})) == ["done"]


def test_corrected_labels_are_never_lost(tmp_path):
    scan, out = save(tmp_path / "a.nii", IMAGE), tmp_path / "out"
    Batch(KMEANS, scan, out).run()
    corrected = save(out / "a_labels.nii.gz", TRUTH + 5).read_bytes()
    assert statuses(Batch(KMEANS, scan, out).run()) == ["skipped"]
    assert (out / "a_labels.nii.gz").read_bytes() == corrected
    Batch(io.Recipe("kmeans", {"n_classes": 2}), scan, out).run()
    assert [path.read_bytes() for path in (out / "kept").iterdir()] == [corrected]


def test_inputs_of_one_name_never_overwrite_each_other(tmp_path):
    first, second, third = (save(tmp_path / f"0{n}/t1.nii", IMAGE[n:]) for n in (1, 2, 3))
    Batch(KMEANS, [first, second], tmp_path / "together").run()
    assert len(io.read(tmp_path / "together/t1_02_labels.nii.gz").data) == 10
    for scan in (first, second, third, second):
        summary = Batch(KMEANS, scan, tmp_path / "apart").run()
    assert statuses(summary) == ["skipped"]
    assert summary.table.groupby("input")["count"].sum().to_dict() == {
        name: IMAGE[n:].size for n, name in enumerate(["t1", "t1_02", "t1_03"], 1)
    }


def test_writing_beside_the_inputs_overwrites_none_and_reads_no_output(tmp_path):
    save(tmp_path / "a.nii.gz", IMAGE)
    theirs = save(tmp_path / "a_labels.nii.gz", TRUTH).read_bytes()
    for expected in ("done", "skipped"):
        batch = Batch(
            KMEANS, tmp_path, tmp_path, companions={"truth": tmp_path / "a_labels.nii.gz"}
        )
        assert statuses(batch.run()) == [expected]
    assert (tmp_path / "a_labels.nii.gz").read_bytes() == theirs


def test_scores_follow_the_pairing_and_a_missing_class_scores_zero(tmp_path):
    scan, truth = save(tmp_path / "a.nii", IMAGE), (4 - TRUTH) * 10
    truth[0, 0, 0] = 7
    companions = {"truth": save(tmp_path / "truth.nii", truth)}
    table = Batch(KMEANS, scan, tmp_path / "out", companions=companions, match=True).run().table
    assert table["reference_label"].tolist() == [30, 20, 10, 7]
    assert table["dice"].tolist() == pytest.approx([8638 / 8639, 1, 1, 0])


def test_the_report_puts_outliers_first_and_keeps_names_as_text(tmp_path):
    for n in range(5):
        save(tmp_path / f"in/a{n}.tif", bands((30, 36), seed=n)[0])
    save(tmp_path / "in/z<img src=x onerror=alert(1)>.tif", IMAGE[0, :, :26])
    save(tmp_path / "in/=1+1.tif", IMAGE[0])
    (tmp_path / "in/<b>.tif").write_text("broken")
    summary = Batch(KMEANS, tmp_path / "in", tmp_path / "out").run()
    page = summary.report_path.read_text()
    assert re.findall("<h2>(.*)</h2>", page)[0] == "z&lt;img src=x onerror=alert(1)&gt;"
    assert page.count('class="outlier"') == 1
    assert "<b>" not in page
    assert str(tmp_path) not in page
    assert "'=1+1" in pd.read_csv(summary.table_path)["input"].tolist()


def test_after_a_kill_the_same_command_carries_on(tmp_path):
    for n in range(40):
        save(tmp_path / f"in/s{n:02}.nii", bands(seed=n)[0])
    out = tmp_path / "out"
    command = ["-m", "napari_segscope", "segment", "kmeans", tmp_path / "in", "--out", out]
    with subprocess.Popen([sys.executable, *command]) as process:
        while process.poll() is None and not (out / "s02_labels.nii.gz").exists():
            time.sleep(0.001)
        process.kill()
    summary = Batch(KMEANS, tmp_path / "in", out).run()
    assert statuses(summary)[:2] == ["skipped"] * 2
    assert len(summary.table) == 120
    for n in range(40):
        expected = segment.kmeans(bands(seed=n)[0]).labels
        np.testing.assert_array_equal(io.read(out / f"s{n:02}_labels.nii.gz").data, expected)
    assert len(list(out.glob("*.nii.gz"))) == 40


def test_a_cluster_that_loses_a_worker_gives_the_same_output(tmp_path):
    for n in range(12):
        save(tmp_path / f"in/s{n}.nii", bands(seed=n)[0])
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster, set_as_default=False):
        batch = Batch(KMEANS, tmp_path / "in", tmp_path / "there")
        for count, _ in enumerate(batch.outcomes_as_they_come(cluster.scheduler_address)):
            if count == 1:
                psutil.Process(next(iter(cluster.workers.values())).pid).kill()
    here = Batch(KMEANS, tmp_path / "in", tmp_path / "here").run()
    assert batch.summarise().table_path.read_text() == here.table_path.read_text()


def test_a_batch_with_nothing_to_do_says_so(tmp_path):
    with pytest.raises(SegscopeError, match="no scan or picture"):
        Batch(KMEANS, tmp_path, tmp_path / "out")
