from typing import get_args

import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import regionprops_table

from benchmarks.harness import extra_bytes
from napari_segscope import SegscopeError, metrics, samples
from napari_segscope.core import pool
from napari_segscope.samples.noise import NoiseKind
from napari_segscope.segment import objects
from napari_segscope.segment.objects.blobs import Blobs

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

Y, X = np.indices((160, 160))
LIGHTINGS = {
    "even": 0 * X,
    "ramp": (X + Y) / 2,
    "hump": 100 * np.exp(-((Y - 70) ** 2 + (X - 90) ** 2) / 2 / 50**2),
}
NUCLEI = samples.nuclei_phantom()
under_any_light = pytest.mark.parametrize("lighting", LIGHTINGS.values(), ids=LIGHTINGS)


def discs(*each):
    """Labels of discs given as (y, x, radius)."""
    return np.select([np.hypot(Y - y, X - x) <= r for y, x, r in each], range(1, len(each) + 1))


def noisy(image, deviation=2):
    return image + np.random.default_rng(0).normal(0, deviation, image.shape)


def assert_found(labels, truth, dice=0.9):
    assert metrics.object_f1(labels, truth) == 1
    assert metrics.dice(labels > 0, truth > 0)[1] >= dice


@under_any_light
@pytest.mark.parametrize(("polarity", "sign"), [("bright", 1), ("dark", -1)])
def test_objects_fainter_than_the_lighting_varies(lighting, polarity, sign):
    truth = discs(*[(y, x, 7) for y in (30, 80, 130) for x in (30, 80, 130)])
    result = objects(noisy(lighting + sign * 40 * (truth > 0)), polarity=polarity)
    assert_found(result.labels, truth)
    assert result.report["parameters"]["size"] == pytest.approx(14, abs=2)
    np.testing.assert_allclose(result.table["contrast"], sign * 40, rtol=0.25)


@pytest.mark.parametrize(
    "truth",
    [
        discs((80, 80, 55)),
        discs((20, 20, 4), (20, 70, 8), (90, 25, 12), (105, 105, 35)),
        discs((0, 0, 18), (80, 0, 14), (80, 80, 14)),
    ],
    ids=["huge", "mixed sizes", "cut by side and corner"],
)
def test_sizes_need_not_be_told(truth):
    assert_found(objects(noisy(80.0 * (truth > 0))).labels, truth)


def test_dim_and_bright_objects_are_outlined_alike():
    truth = discs((40, 40, 10), (40, 120, 10), (120, 40, 10), (120, 120, 10))
    image = ndimage.gaussian_filter(np.array([0.0, 30, 60, 100, 250])[truth], 1.5)
    np.testing.assert_allclose(objects(noisy(image, 1)).table["count"], [317] * 4, rtol=0.12)


@pytest.mark.parametrize("shape", [(30, 30), (300, 300), (16, 40, 40)], ids=str)
@pytest.mark.parametrize("polarity", ["bright", "dark"])
@pytest.mark.parametrize(
    "draw",
    [
        lambda random, shape: random.normal(size=shape),
        lambda random, shape: random.random(shape),
        lambda random, shape: random.poisson(0.05, shape),
        lambda random, shape: random.exponential(size=shape),
        lambda random, shape: random.choice(3, shape, p=[0.05, 0.9, 0.05]),
        lambda random, shape: ndimage.gaussian_filter(random.normal(size=shape), 1.5),
    ],
    ids=["normal", "uniform", "few photons", "skewed", "salt and pepper", "correlated"],
)
def test_noise_alone_holds_no_objects(draw, polarity, shape):
    result = objects(draw(np.random.default_rng(1), shape), polarity=polarity)
    assert not result.labels.any()
    assert result.table.empty
    assert result.summary == "Found no objects."


@pytest.mark.parametrize("kind", get_args(NoiseKind))
@pytest.mark.parametrize("amount", [0.003, 0.3])
@pytest.mark.parametrize("shape", [(8, 8), (200, 200), (24, 24, 24)], ids=str)
def test_added_noise_holds_no_objects(kind, amount, shape):
    ground = np.full(shape, 100, np.uint8)
    ground.flat[0], ground.flat[-1] = 0, 199
    image = samples.add_noise(ground, kind, amount)
    assert not objects(image).labels.any()
    assert not objects(image, polarity="dark").labels.any()


@pytest.mark.parametrize("share", [0.0003, 0.003, 0.03])
def test_the_ground_between_grains_of_pepper_is_no_object(share):
    image = np.random.default_rng(0).choice(3, (500, 500), p=[share / 2, 1 - share, share / 2])
    assert not objects(image).labels.any()


@under_any_light
@pytest.mark.parametrize("deviation", [0, 3])
@pytest.mark.parametrize("polarity", ["bright", "dark"])
def test_lighting_alone_holds_no_objects(lighting, deviation, polarity):
    assert not objects(noisy(lighting, deviation), polarity=polarity).labels.any()


def test_touching_objects_are_split_unless_told_not_to():
    truth = discs((80, 60, 15), (80, 86, 15))
    image = noisy(80.0 * (truth > 0))
    assert_found(objects(image).labels, truth)
    assert objects(image, split=False).labels.max() == 1


def test_specks_are_dropped():
    truth = discs((50, 50, 12), (110, 110, 12))
    image = noisy(80.0 * (truth > 0))
    image[20, 120], image[120:122, 20:22] = 1e6, 150
    assert_found(objects(image).labels, truth)
    assert objects(image, smallest=2).labels.max() == 3
    assert objects(image, smallest=30).labels.max() == 0


def test_a_lone_object_far_outside_the_range_is_kept():
    image = noisy(np.full(Y.shape, 100.0))
    image[50:53, 70:73] = 60_000
    table = objects(image).table
    assert table[["count", "position_0", "position_1"]].to_numpy().tolist() == [[9, 51, 71]]
    assert table["mean"][0] == pytest.approx(60_000)


def test_a_glaring_speck_does_not_hide_the_objects():
    image = NUCLEI.image.copy()
    image[200:204, 5:9] = 65_535
    assert metrics.object_f1(objects(image).labels, NUCLEI.truth) > 0.95


@pytest.mark.parametrize("slope", [0, 1])
def test_a_crack_one_pixel_wide_is_one_object_with_its_length(slope):
    crack = (20 + slope * X == Y) & (X >= 20) & (X < 120)
    result = objects(noisy(LIGHTINGS["ramp"] - 60 * crack), polarity="dark", spacing=(0.5, 0.5))
    assert_found(result.labels, crack)
    assert result.table["length"][0] == pytest.approx(50 * np.hypot(1, slope), rel=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_the_samples_are_found(seed):
    tile, nuclei = samples.cracked_tile(seed), samples.nuclei_phantom(seed)
    assert_found(objects(tile.image, polarity="dark").labels, tile.truth, dice=0.85)
    assert metrics.object_f1(objects(nuclei.image).labels, nuclei.truth) > 0.97


@pytest.mark.parametrize(("pitch", "blur", "haze"), [(17, 1, 0), (20, 2, 1), (24, 2, 1)])
def test_a_crowded_field_is_not_taken_for_texture(pitch, blur, haze):
    rows, columns = range(8, 160, pitch), range(4, 150, pitch)
    spots = [(y, x + pitch / 2 * (row % 2), 8) for row, y in enumerate(rows) for x in columns]
    truth = discs(*spots)
    stain = np.r_[0, np.random.default_rng(0).uniform(60, 200, len(spots))][truth]
    image = ndimage.gaussian_filter(stain, blur) + haze * ndimage.gaussian_filter(stain, 7)
    assert metrics.object_f1(objects(noisy(image, 0.5)).labels, truth) > 0.9


def test_the_table_agrees_with_scikit_image():
    result = objects(NUCLEI.image, spacing=(0.5, 0.5))
    names = ["label", "area", "centroid", "intensity_mean", "feret_diameter_max"]
    peer, table = regionprops_table(result.labels, NUCLEI.image, names), result.table
    np.testing.assert_array_equal(table["label"], peer["label"])
    np.testing.assert_allclose(table["area"], peer["area"] / 4)
    np.testing.assert_allclose(table["mean"], peer["intensity_mean"], rtol=1e-5)
    np.testing.assert_allclose(table["position_0"], peer["centroid-0"])
    np.testing.assert_allclose(table["position_1"], peer["centroid-1"])
    np.testing.assert_allclose(table["length"], peer["feret_diameter_max"] / 2, rtol=0.12)


def test_a_volume_with_thick_slices():
    spacing = np.array([1.5, 0.5, 0.5])
    places = np.moveaxis(np.indices((20, 80, 80)), 0, -1) * spacing
    centres = [(7.5, 12, 12), (16.5, 12, 12), (15, 30, 15), (15, 30, 24), (21, 12, 30)]
    truth = np.select([np.linalg.norm(places - c, axis=-1) < 5 for c in centres], range(1, 6))
    result = objects(noisy(50 * (truth > 0) + places[..., 2], 5), spacing=spacing)
    assert_found(result.labels, truth)
    assert result.report["parameters"]["size"] == pytest.approx(10, abs=1)
    np.testing.assert_allclose(result.table["volume"], 4 / 3 * np.pi * 5**3, rtol=0.1)


def test_the_edge_of_a_mask_is_no_object():
    mask, truth = discs((80, 80, 70)) > 0, discs((60, 60, 8), (110, 90, 8))
    assert_found(objects(noisy(LIGHTINGS["ramp"] + 40 * (truth > 0)), mask=mask).labels, truth)


def test_frames_have_objects_of_their_own():
    frame = noisy(80.0 * (discs((40, 50, 9), (100, 120, 9)) > 0))
    stack = np.stack([frame, np.full(frame.shape, np.nan), noisy(0 * frame), frame], axis=1)
    table = objects(stack, stack_axis=1).table
    expected = [[1, 40, 0, 50], [2, 100, 0, 120], [3, 40, 3, 50], [4, 100, 3, 120]]
    np.testing.assert_allclose(table.filter(regex="label|position"), expected, atol=0.2)


@pytest.mark.parametrize("shape", [(768, 768), (48, 112, 112)], ids=str)
@pytest.mark.parametrize("radius", [0, 3, 7.3], ids=["noise", "small", "crowded"])
def test_extra_memory_stays_under_six_images(shape, radius):
    squares = sum((axis % 16 - 8) ** 2 for axis in np.indices(shape, sparse=True))
    image = noisy(100.0 * (squares < radius**2))
    pool.set_threads(2)
    try:
        assert extra_bytes(lambda: objects(image).table) < 6 * 4 * image.size
    finally:
        pool.set_threads(None)


def test_limits_the_wrong_way_round():
    with pytest.raises(SegscopeError, match=r"smallest is 9\.0 but largest only 5\.0"):
        objects(NUCLEI.image, smallest=9, largest=5)


def test_blobs_agree_with_scipy():
    values = np.random.default_rng(0).random((20, 50, 60), np.float32)
    labels, count = ndimage.label(values > 0.7)
    blobs, ids = Blobs.where(np.greater, values, 0.7), np.arange(1, count + 1)
    np.testing.assert_array_equal(blobs.paint(np.zeros(values.shape, np.int32), ids), labels)
    np.testing.assert_array_equal(blobs.maxima(values), ndimage.maximum(values, labels, ids))
    sums = blobs.sums(1, lambda at, _: [values.take(at)])[0]
    np.testing.assert_allclose(sums, ndimage.sum_labels(values, labels, ids))
    np.testing.assert_array_equal(blobs.only(ids % 2 == 0).areas, np.bincount(labels.flat)[2::2])
    assert blobs.gaps().count == ndimage.label(labels == 0)[1]


def test_real_nuclei(real_data):
    pairs = [(objects(image).labels, truth) for image, truth in real_data.nuclei()]
    dice = [metrics.dice(labels > 0, truth > 0)[1] for labels, truth in pairs]
    assert np.mean(dice) >= 0.9
    assert min(dice) > 0.6
    assert np.mean([metrics.object_f1(*pair) for pair in pairs]) >= 0.83


def test_real_tiles(real_data):
    pairs = [(objects(i, polarity="dark").labels > 0, truth) for i, truth in real_data.tiles()]
    assert np.mean([metrics.f_value(*pair)[1] for pair in pairs]) >= 0.33
