"""Hot pixels and unscanned areas spoil no method."""

import dask.array as da
import numpy as np
import pytest
from imageio.v3 import imread, imwrite
from scipy import ndimage

from napari_segscope import annotation, catalog, metrics, samples, segment
from napari_segscope.core import lazy
from napari_segscope.core.notes import noting
from napari_segscope.core.prepared_image import PreparedImage
from tests.promises.methods import CLASSED, every_method, run

NUCLEI = samples.nuclei_phantom()
IMAGE = NUCLEI.image[:192, :240] + np.uint16(2000)
TRUTH = NUCLEI.truth[:192, :240]
Y, X = np.indices(IMAGE.shape)
SCANNED = {
    "tiles": (Y // 48 + 2 * (X // 48)) % 5 != 1,
    "margin": (Y > 20) & (X < 200),
    "thin margin": X > 1,
    "corners": (Y + X > 90) & (Y - X < 110),
    "round": np.hypot(Y - 96, X - 120) < 92,
    "ragged": X - 25 * np.sin(Y / 14) - 10 * np.sin(Y / 5) > 60,
}
any_shape = pytest.mark.parametrize("scanned", SCANNED.values(), ids=SCANNED)


def segmented(name, image, **options):
    return run(name, image, **({"n_classes": 2} if name in CLASSED else {}), **options)


def left_out(image, **options):
    with noting():
        prepared = PreparedImage(image, **options)
    return ~prepared.restore([block.inside for block in prepared.blocks])


def with_hot_pixels(image, share, value=65_535):
    return np.where(np.random.default_rng(0).random(image.shape) < share, value, image)


@pytest.mark.parametrize("name", [m.name for m in catalog.METHODS if m.name != "tissue"])
@pytest.mark.parametrize("share", [0.0005, 0.005])
def test_hot_pixels_change_no_more_than_bright_ones_would(name, share):
    hot, bright = (with_hot_pixels(IMAGE, share, value) for value in (65_535, IMAGE.max()))
    assert np.mean(segmented(name, hot).labels == segmented(name, bright).labels) > 0.99


@pytest.mark.parametrize("share", [0.0005, 0.02])
@pytest.mark.parametrize("value", [1e6, -1e6])
def test_any_number_of_lone_pixels_is_clipped(share, value):
    image = with_hot_pixels(np.tile(IMAGE, (3, 3)), share / 2, value)
    assert PreparedImage(image).span == pytest.approx(np.ptp(IMAGE), rel=0.02)


def test_a_cameras_hot_pixels_are_in_every_slice():
    stack = np.stack([with_hot_pixels(IMAGE, 0.002)] * 12)
    assert PreparedImage(stack).span == pytest.approx(np.ptp(IMAGE), rel=0.02)


def test_lone_spots_on_mere_noise_are_what_there_is_to_find():
    image = with_hot_pixels(np.random.default_rng(1).normal(100, 5, (300, 300)), 0.002, 900)
    np.testing.assert_array_equal(segment.kmeans(image, 2).labels == 2, image == 900)


@every_method
@pytest.mark.parametrize("shape", ["tiles", "margin"])
def test_an_unscanned_area_is_as_if_masked_and_the_summary_says_so(name, shape):
    result = segmented(name, IMAGE * SCANNED[shape])
    expected = segmented(name, IMAGE, mask=SCANNED[shape])
    if name != "tissue":  # It has its own idea of a surround.
        assert "unscanned" in result.summary
    np.testing.assert_array_equal(result.labels, expected.labels)


@any_shape
@pytest.mark.parametrize("method", [segment.objects, segment.nuclei])
def test_nuclei_are_found_beside_any_shape(scanned, method):
    assert metrics.object_f1(method(IMAGE * scanned), TRUTH * scanned) > 0.85


@any_shape
@pytest.mark.parametrize("form", ["grey", "colour", "stack", "series", "negative"])
def test_any_shape_is_left_out_to_within_a_pixel(scanned, form):
    image, options = {
        "grey": (IMAGE * scanned, {}),
        "colour": ((IMAGE * scanned)[..., None] * [1, 2, 3], {}),
        "stack": (np.stack([IMAGE * scanned] * 5), {}),
        "series": (np.stack([IMAGE * scanned] * 2), {"stack_axis": 0}),
        "negative": (np.where(scanned, IMAGE, -3024.0), {}),
    }[form]
    outside = left_out(image, **options)
    assert (outside >= ~scanned).all()
    assert (outside <= ndimage.maximum_filter(~scanned, 3)).all()


def test_the_blended_and_ringing_edge_of_a_rotated_jpeg_is_left_out_too():
    pale = (120 + 100.0 * (IMAGE - IMAGE.min()) / np.ptp(IMAGE)).astype(np.uint8)
    turned = ndimage.rotate(pale, 25, order=1, mode="grid-constant")
    image = imread(imwrite("<bytes>", turned, extension=".jpg", quality=90))
    outside = left_out(image)
    assert image[~outside].min() > 90
    assert np.count_nonzero(~outside) > 0.96 * pale.size


def test_blank_slices_of_a_stack_are_left_out():
    stack = np.pad(np.stack([np.roll(IMAGE, 3 * z) for z in range(10)]), ((2, 3), (0, 0), (0, 0)))
    np.testing.assert_array_equal(left_out(stack), stack == 0)


def test_a_large_image_loses_the_same_area(monkeypatch):
    image = with_hot_pixels(IMAGE, 0.002) * SCANNED["corners"]
    expected = segment.kmeans(image, 2).labels
    monkeypatch.setattr(lazy, "TILE_VALUES", 70**2)
    result = segment.kmeans(da.from_array(image, chunks=50), 2)
    assert result.prepared.is_lazy
    np.testing.assert_array_equal(result.labels, expected)


def test_black_that_belongs_to_the_picture_is_kept():
    head = samples.head_phantom(2)
    brain = head.image * (head.truth > 0)
    spots = np.where(ndimage.binary_dilation(TRUTH, iterations=3), 0, IMAGE)
    square = np.pad(np.zeros((40, 40)), 60, constant_values=1) * with_noise(100, (160, 160))
    subtracted = (IMAGE - np.quantile(IMAGE, 0.8)).clip(0)
    drawing = SCANNED["tiles"] * (1 + (TRUTH > 0))
    slices = brain[::4], brain[:, 40:60], brain[:, 50], brain[..., 40]
    for image in brain, *slices, IMAGE * (TRUTH > 0), spots, square, subtracted, drawing:
        assert not left_out(image).any()


def with_noise(level, shape):
    return np.random.default_rng(0).normal(level, 5, shape)


def test_a_mask_or_scribbles_keep_the_area():
    image = IMAGE * SCANNED["margin"]
    assert not left_out(image, mask=np.ones(image.shape)).any()
    strokes = np.select([Y == 10, (Y == 100) & (X < 150)], [1, 2])
    assert not left_out(image, scribbles=strokes).any()
    assert left_out(image, scribbles=(Y == 100) & (X < 205)).any()


def test_strokes_spread_into_an_unscanned_area():
    scanned = SCANNED["margin"]
    strokes = np.select([Y == 10, (Y == 100) & (X < 150)], [1, 2])
    labels = annotation.spread(annotation.Mosaic(IMAGE * scanned), strokes).labels
    assert np.mean(labels == 1 + scanned) > 0.98


def test_no_slice_of_a_real_stripped_brain_loses_its_surround(real_data):
    scan, tissues = real_data.brainweb(noise=5)
    for axis in range(3):
        for plane in np.moveaxis(scan * (tissues > 0), axis, 0)[::6]:
            assert not left_out(plane).any()


@pytest.mark.parametrize("fault", ["column", "interpolated"])
def test_thin_clusters_of_hot_pixels_are_clipped(fault):
    image = {
        "column": np.where(X == 100, 65_535, IMAGE),
        "interpolated": ndimage.shift(with_hot_pixels(IMAGE, 0.0005), 0.5, order=1, mode="nearest"),
    }[fault]
    assert PreparedImage(image).span == pytest.approx(np.ptp(IMAGE), rel=0.1)


def test_a_black_thing_beside_bare_noise_is_a_class():
    is_black = (Y < 70) & (X > 50) & (X < 130)
    labels = segment.threshold(with_noise(150, Y.shape) * ~is_black).labels
    np.testing.assert_array_equal(labels, 2 - is_black)
