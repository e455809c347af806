"""A lazy image gives what the same image gives in memory. Tiles are made tiny for the purpose."""

import pickle
import threading

import dask.array as da
import numpy as np
import pandas as pd
import psutil
import pytest
import zarr
from distributed import Client, LocalCluster

from napari_segscope import Cancelled, SegscopeError, catalog, io, segment, watching
from napari_segscope.core import lazy
from napari_segscope.segment.mixtures import dirichlet
from tests.scenes import COLOURS, agreement, ragged_mask, scene

BLOCKWISE = [method.name for method in catalog.METHODS if method.blockwise]
NAMED = [method.name for method in catalog.LABELLING if method.blockwise]
SHAPE = (26, 36, 50)
VOLUME, TRUTH = scene(SHAPE, noise=22)
PLANE, _ = scene((170, 230), noise=22)


@pytest.fixture(autouse=True)
def tiny_tiles(monkeypatch):
    monkeypatch.setattr(lazy, "TILE_VALUES", 2**14)


def assert_same(function, image, chunks, least=1.0, **options):
    lazily = function(da.from_array(image, chunks), 3, **options)
    loaded = function(image, 3, **options)
    assert isinstance(lazily.labels, da.Array)
    assert lazily.labels.npartitions > 1
    assert lazily.labels.dtype == loaded.labels.dtype
    assert agreement(lazily.labels, loaded.labels) >= least
    pd.testing.assert_frame_equal(lazily.table, loaded.table, rtol=1e-6 if least == 1 else 1e-2)
    return lazily, loaded


@pytest.mark.parametrize("name", BLOCKWISE)
@pytest.mark.parametrize("image", [VOLUME, PLANE], ids=["volume", "plane"])
def test_labels_and_table_are_those_of_the_loaded_image(name, image):
    least = 0.999 if name == "tissue" else 1.0
    mask = ragged_mask(image.shape)
    assert_same(catalog.method(name).function, image * mask, 25, least, mask=mask)


def scribbles():
    painted = np.zeros(SHAPE, np.uint16)
    painted[11:15, 16:20, 30:36], painted[2, 5:30, 4] = 300, 2
    return painted


def spoilt():
    image = np.where(VOLUME == 90, np.nan, VOLUME + 1e9)
    image[[1, 20, 25], [3, 30, 9], [40, 2, 33]] = 1e10
    image[5, 22:25, 22:25] = 1e9 + 900  # a small object across the corner of four tiles
    return image


CASES = {
    "colour": (scene(SHAPE, 22, COLOURS)[0], (16, 16, 32, 1), {}),
    "rgba": (np.dstack([PLANE, PLANE // 2, PLANE[::-1], PLANE]), 50, {}),
    "channels": (np.stack([VOLUME, VOLUME[::-1]], 1), 20, {"channel_axis": 1}),
    "planes": (VOLUME, (1, -1, -1), {"spacing": (3, 1, 1)}),
    "one_chunk": (VOLUME[None, :, None], -1, {}),
    "stack": (VOLUME, 16, {"stack_axis": 1, "mask": TRUTH[:, 30] < 3}),
    "series": (np.stack([VOLUME, VOLUME[::-1] // 2]), (1, 30, 30, 30), {"mask": TRUTH > 1}),
    "offset_nan_hot": (spoilt(), 24, {}),
    "scribbles": (VOLUME, 24, {"scribbles": da.from_array(scribbles(), 17), "background": 2}),
    "lazy_mask": (VOLUME, 24, {"mask": da.from_array(np.where(TRUTH == 3, 1, np.nan), 31)}),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_any_layout(case):
    image, chunks, options = case
    lazily, loaded = assert_same(segment.gaussian_mixture, image, chunks, **options)
    np.testing.assert_allclose(lazily.memberships[1:], loaded.memberships[1:], atol=1e-5)


def test_a_model_with_a_halo_leaves_no_seams(monkeypatch):
    monkeypatch.setattr(dirichlet, "SAMPLE_SIZE", 2**14)
    lazily, loaded = assert_same(segment.dirichlet_mixture, PLANE, 40)
    np.testing.assert_allclose(lazily.memberships, loaded.memberships, atol=1e-5)


def test_any_index_into_lazy_labels():
    labels, expected = (
        segment.kmeans(zarr.array(VOLUME, chunks=(16,) * 3)).labels,
        segment.kmeans(VOLUME).labels,
    )
    for index in np.s_[7, :, -1], np.s_[::-3, 5:50:7], np.s_[3:3], np.s_[[1, 20]], (1, 2, 3):
        np.testing.assert_array_equal(labels[index], expected[index])


def test_the_image_is_read_in_tiles_and_labelled_only_when_asked():
    reads = []

    def read(box):
        reads.append(VOLUME[box].size)
        return VOLUME[box]

    result = segment.kmeans(lazy.lazy_array(read, SHAPE, VOLUME.dtype, SHAPE))
    assert max(reads) <= lazy.TILE_VALUES
    assert sum(reads) < 2.01 * VOLUME.size  # once for the range, once for the histogram
    reads.clear()
    result.labels_in(np.s_[9:10, :, :])
    assert sum(reads) == VOLUME[9].size


def test_a_small_lazy_image_is_loaded():
    assert isinstance(segment.kmeans(da.from_array(PLANE[:90], 40)).labels, np.ndarray)


@pytest.mark.parametrize("name", [m.name for m in catalog.METHODS if not m.blockwise])
def test_other_methods_refuse_and_name_those_that_can(name):
    count = {"n_segments": 9} if "n_segments" in catalog.method(name).parameters else {}
    with pytest.raises(SegscopeError, match="GB of memory") as error:
        catalog.method(name).function(da.zeros((10**4,) * 3, chunks=2000), **count)
    assert f"{', '.join(NAMED[:-1])} or {NAMED[-1]}" in str(error.value)


def test_progress_rises_through_a_pass_and_cancelling_stops_it():
    seen = []

    def stop_halfway(stage, fraction):
        seen.append((stage, fraction))
        if stage == "Sampling the image" and fraction > 0.5:
            raise Cancelled

    with pytest.raises(Cancelled), watching(stop_halfway):
        segment.kmeans(da.from_array(VOLUME, 16))
    assert ("Reading the image", 1.0) in seen
    assert ("Sampling the image", 1.0) not in seen


def test_a_result_with_lazy_labels_can_be_sent_to_another_process():
    result = segment.threshold(da.from_array(PLANE, 64))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).labels, result.labels)


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as local:
        yield local


@pytest.mark.parametrize("name", ["tissue", "fast_fcm"])
def test_a_cluster_gives_the_same(cluster, name):
    function = catalog.method(name).function
    expected = function(da.from_array(PLANE, 100), 3)
    labels, table = np.asarray(expected.labels), expected.table
    with Client(cluster):
        result = function(da.from_array(PLANE, 100).persist(), 3)
        np.testing.assert_array_equal(result.labels, labels)
        pd.testing.assert_frame_equal(result.table, table)


def test_errors_and_cancelling_reach_through_a_cluster(cluster):
    def stop(_, fraction):
        if fraction > 0:
            raise Cancelled

    with Client(cluster):
        with pytest.raises(SegscopeError, match="whole numbers"):
            segment.kmeans(da.from_array(PLANE, 100), scribbles=PLANE / 7)
        with pytest.raises(Cancelled), watching(stop):
            segment.kmeans(da.from_array(VOLUME, 16))


def test_a_worker_killed_while_labels_are_written_changes_nothing(cluster, tmp_path, caplog):
    # One of its messages on a lost worker cannot be formatted, which pytest takes for a failure.
    caplog.set_level("CRITICAL", "distributed.scheduler")
    io.write_labels(tmp_path / "image.zarr", da.from_array(VOLUME, 16))
    scan, expected = io.read(tmp_path / "image.zarr"), segment.threshold(VOLUME)
    victim = psutil.Process(next(iter(cluster.workers.values())).pid)
    killed = threading.Event()

    def kill_once(stage, fraction):
        if stage == "Labelling and saving" and fraction > 0 and not killed.is_set():
            killed.set()
            victim.kill()

    with Client(cluster), watching(kill_once):
        result = segment.threshold(scan.data)
        io.write_labels(tmp_path / "labels.zarr", result.labels, scan)
        table = result.table_of(io.read(tmp_path / "labels.zarr").data)
    assert killed.is_set()
    np.testing.assert_array_equal(io.read(tmp_path / "labels.zarr").data, expected.labels)
    pd.testing.assert_frame_equal(table, expected.table, rtol=1e-6)
