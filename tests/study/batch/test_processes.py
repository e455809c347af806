"""A batch of many files, shared between this process and a worker."""

import time

import numpy as np
import pandas as pd
import psutil
import pytest
import tifffile

from napari_segscope import io, samples, segment, set_threads, watching
from napari_segscope.core.pool import thread_count
from napari_segscope.core.progress import Cancelled
from napari_segscope.study.batch import Batch, processes

N_IMAGES = 8


@pytest.fixture
def images(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "_JOBS_PER_PROCESS", 2)
    monkeypatch.setattr(processes, "_BASE_MEMORY", 1)
    folder = tmp_path / "images"
    folder.mkdir()
    for seed in range(N_IMAGES):
        tifffile.imwrite(folder / f"{seed}.tif", samples.nuclei_phantom(seed).image[:96, :96])
    set_threads(2)
    yield folder
    set_threads(None)


def workers():
    children = psutil.Process().children()
    return [each for each in children if "LokyProcess" in " ".join(command_of(each))]


def command_of(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def wait_for_a_workers_output(out, n_own):
    """Hold the main process back, which would otherwise end the batch before a worker starts."""
    while len(list(out.glob("*_labels.tif"))) <= n_own:
        time.sleep(0.01)


def assert_complete(images, out):
    for path in images.iterdir():
        expected = segment.threshold(tifffile.imread(path)).labels
        np.testing.assert_array_equal(io.read(out / f"{path.stem}_labels.tif").data, expected)
    assert set(pd.read_csv(out / "segscope_table.csv")["input"]) == set(range(N_IMAGES))
    assert thread_count() == 2
    assert not workers()


@pytest.mark.parametrize("worker_dies", [False, True])
def test_every_image_gets_the_labels_of_the_function(images, tmp_path, worker_dies):
    (images / "broken.tif").write_bytes(b"no image")
    batch = Batch(io.Recipe("threshold"), images, tmp_path / "out")
    outcomes = batch.outcomes_as_they_come()
    next(outcomes)
    wait_for_a_workers_output(batch.out, 1)
    if worker_dies:
        (worker,) = workers()
        worker.kill()
    list(outcomes)
    assert sorted(each.name for each in batch.outcomes) == [*"01234567", "broken"]
    assert [each.name for each in batch.summarise().failures] == ["broken"]

    (images / "broken.tif").unlink()
    assert_complete(images, batch.out)


def test_a_cancel_ends_the_workers_and_the_next_run_carries_on(images, tmp_path, monkeypatch):
    out = tmp_path / "out"

    def cancel_once_a_worker_has_begun(stage, fraction):
        if "1 of" in stage:
            wait_for_a_workers_output(out, 0)
            raise Cancelled

    with watching(cancel_once_a_worker_has_begun), pytest.raises(Cancelled):
        Batch(io.Recipe("threshold"), images, out).run()
    assert not workers()
    monkeypatch.setattr(processes, "_JOBS_PER_PROCESS", 100)
    Batch(io.Recipe("threshold"), images, out).run()
    assert_complete(images, out)
