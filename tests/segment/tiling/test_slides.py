import dask.array as da
import numpy as np
import pandas as pd
import pytest
import tifffile
from skimage.transform import downscale_local_mean, rescale

from napari_segscope import io, measure, metrics, samples, segment
from napari_segscope.cli import main
from napari_segscope.core import lazy
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.progress import Cancelled, watching
from napari_segscope.ndimage import object_groups
from napari_segscope.segment.objects.nuclei import slides
from napari_segscope.segment.tiling import running
from napari_segscope.study.batch import Batch


@pytest.fixture(scope="module")
def field():
    """Nuclei on the left and glass on the right, with their truth."""
    phantoms = [samples.nuclei_phantom(seed) for seed in range(2)]
    image = np.vstack([each.image for each in phantoms]).astype(np.float32)
    truth = np.vstack([each.truth + 100 * n * (each.truth > 0) for n, each in enumerate(phantoms)])
    background = image[truth == 0]
    glass = np.random.default_rng(0).normal(
        np.median(background), background.std() / 4, image.shape
    )
    return np.hstack([image, glass, glass]).astype(np.float32), np.hstack(
        [truth, 0 * truth, 0 * truth]
    )


@pytest.fixture
def small_tiles(monkeypatch):
    """Makes an image of a few hundred pixels a side count as a slide."""

    def shrink():
        monkeypatch.setattr(lazy, "SLIDE_PIXELS", 256**2)
        monkeypatch.setattr(lazy, "TILE_VALUES", 128**2)
        monkeypatch.setattr(slides, "_TILE_SIDE", 256)
        monkeypatch.setattr(object_groups, "_GROUP_SIDE", 256)

    return shrink


@pytest.fixture
def network_calls(monkeypatch):
    """The shapes of the tiles that the network is shown."""
    shapes = []
    predict = slides.predict_field

    def counted(network, image, *settings):
        shapes.append(image.shape)
        return predict(network, image, *settings)

    monkeypatch.setattr(slides, "predict_field", counted)
    return shapes


def test_tiles_give_the_objects_of_the_whole_and_pass_over_glass(field, small_tiles, network_calls):
    image, _ = field
    whole = segment.nuclei(image)
    small_tiles()
    tiled = segment.nuclei(da.from_array(image, 200))
    labels = tiled.labels.compute()
    assert metrics.object_f1(labels, whole.labels) >= 0.99
    assert tiled.summary == f"Found {len(np.unique(labels)) - 1} nuclei."
    assert len(network_calls) <= 0.6 * len(
        lazy.tiles_of(np.s_[0 : len(image), 0 : image.shape[1]], (256, 256))
    )
    np.testing.assert_array_equal(segment.nuclei(image).labels, labels)
    expected = whole.table_of(labels)
    pd.testing.assert_frame_equal(tiled.table, expected, rtol=0.02, check_dtype=False)


def test_a_scanners_dusty_glass_is_passed_over(real_data, small_tiles, network_calls):
    slide = io.read(real_data.folder("slides") / "cmu_small.svs")
    image = np.asarray(slide.data[1400:2400, :1000])
    whole = segment.nuclei(image).labels
    small_tiles()
    tiled = segment.nuclei(image).labels
    assert metrics.object_f1(tiled, whole) > 0.9

    network_calls.clear()
    glass = np.tile(image[:, :400], (1, 4, 1))
    segment.nuclei(np.hstack([glass, image[:, 600:]]))
    with_glass = sum(np.prod(shape) for shape in network_calls)
    network_calls.clear()
    segment.nuclei(image[:, 600:])
    without_glass = sum(np.prod(shape) for shape in network_calls)
    assert with_glass - without_glass < 0.25 * glass[..., 0].size


def test_a_slide_is_measured_as_if_it_were_in_memory(field, small_tiles):
    image, truth = field
    colours = np.stack([image, image / 2, image / 3], axis=-1)
    expected = measure.regions(truth, colours, parents=truth > 0, spacing=(2, 3))
    classes = measure.regions(truth > 0)
    small_tiles()
    lazily = [da.from_array(each, 200) for each in (truth, colours)]
    table = measure.regions(*lazily, parents=truth > 0, spacing=(2, 3))
    pd.testing.assert_frame_equal(table, expected)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(object_groups, "_MAX_BOX_PIXELS", 300**2)
        pd.testing.assert_frame_equal(measure.regions(truth > 0), classes)
        with pytest.raises(SegscopeError, match="measure them in a region"):
            measure.regions((lazily[0] > 0).astype(np.uint8))


def test_a_fine_slide_is_labelled_on_a_coarser_level(field, small_tiles, network_calls):
    image, truth = field
    fine = rescale(image, 2, order=1)
    levels = tuple(da.from_array(downscale_local_mean(fine, n), 256) for n in (2, 8))
    slide = io.Scan.picture(da.from_array(fine, 256), (0.00025, 0.00025), "mm", levels=levels)
    small_tiles()
    labels = segment.nuclei(slide).labels.compute()
    assert sum(np.prod(shape) for shape in network_calls) < fine.size / 4
    assert metrics.object_f1(labels, truth.repeat(2, 0).repeat(2, 1)) > 0.95
    assert (labels[::2] != labels[1::2]).any()


def test_a_mask_and_a_named_channel_hold_on_every_tile(field, small_tiles):
    image, truth = field
    channels = da.from_array(np.stack([image[:, ::-1], image]), 256)
    mask = np.zeros(image.shape, bool)
    mask[100:400, 30:] = True
    small_tiles()
    result = segment.nuclei(channels, mask=mask, channel_axis=0, channel_names=("actin", "DAPI"))
    labels = result.labels.compute()
    assert "channel 1 (DAPI)" in result.summary
    assert not labels[~mask].any()
    assert metrics.dice(labels > 0, truth * mask > 0)[1] > 0.85


def test_bare_glass_has_no_nuclei(small_tiles):
    small_tiles()
    glass = da.full((600, 600, 3), 240, np.uint8, chunks=256)
    result = segment.nuclei(glass)
    assert (result.summary, len(result.table)) == ("Found no nuclei.", 0)


@pytest.fixture
def study(field, tmp_path):
    (tmp_path / "slides").mkdir()
    size = {"resolution": (20_000, 20_000), "resolutionunit": "centimeter"}
    tifffile.imwrite(tmp_path / "slides/a.tif", field[0], tile=(256, 256), **size)
    tifffile.imwrite(tmp_path / "slides/b.tif", field[0][:200, :200], **size)
    return tmp_path / "slides", tmp_path / "out"


def test_the_command_writes_a_slides_labels_and_its_objects(study, small_tiles):
    images, out = study
    small_tiles()
    assert not main(["segment", "nuclei", str(images), "--out", str(out)])
    labels = io.read(out / "a_labels.zarr")
    table = pd.read_csv(out / "segscope_objects.csv")
    own = table[table["input"] == "a"].sort_values("label")
    counts = np.bincount(np.asarray(labels.data).ravel())[1:]
    assert (labels.spacing, set(table["input"])) == ((0.0005, 0.0005), {"a", "b"})
    np.testing.assert_array_equal(own["count"], counts)
    np.testing.assert_allclose(own["area_um2"], counts / 4)
    assert pd.read_csv(out / "segscope_table.csv")["regions"][0] == len(counts)

    next((out / ".segscope/objects").iterdir()).write_bytes(b"damaged")
    assert not main(["segment", "nuclei", str(images), "--out", str(out)])
    pd.testing.assert_frame_equal(pd.read_csv(out / "segscope_objects.csv"), table)


def test_a_batch_goes_on_from_the_tiles_that_it_had_finished(
    study, small_tiles, network_calls, monkeypatch
):
    images, out = study
    small_tiles()
    # Two tiles at once could both finish before the cancel.
    monkeypatch.setattr(running, "_TILES_AT_ONCE", 1)

    def stop_halfway(stage, fraction):
        if list(out.rglob("tiles/*/*/*.npz")):
            raise Cancelled

    with pytest.raises(Cancelled), watching(stop_halfway):
        Batch(io.Recipe("nuclei"), [images / "a.tif"], out).run()
    n_kept = len(list(out.rglob("tiles/*/*/*.npz")))
    network_calls.clear()
    Batch(io.Recipe("nuclei"), [images / "a.tif"], out).run()
    n_resumed = len(network_calls)
    network_calls.clear()
    afresh = segment.nuclei(io.read(images / "a.tif")).labels
    assert 0 < n_resumed == len(network_calls) - n_kept
    np.testing.assert_array_equal(io.read(out / "a_labels.zarr").data, afresh)
    assert not list(out.rglob("tiles/*/*"))


def test_a_cluster_gives_the_same_labels(field, small_tiles):
    from distributed import Client

    small_tiles()
    image = da.from_array(field[0], 256)
    alone = segment.nuclei(image).labels.compute()
    with Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        labels = segment.nuclei(image).labels.compute()
    np.testing.assert_array_equal(labels, alone)
