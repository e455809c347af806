import json

import numpy as np
import pytest

from napari_segscope import SegscopeError, samples, segment
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.segment.fuzzy.similarity_filter import SimilarityFilter
from support import noisy_phantom
from support.memory import extra_bytes
from tests.scenes import COLOURS, agreement, ragged_mask, scene
from tests.segment.fuzzy import plain

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

FAMILY = [segment.fcm, segment.fgfcm, segment.csi_fcm, segment.siib_fcm, segment.fast_fcm]
whole_family = pytest.mark.parametrize("method", FAMILY, ids=lambda method: method.__name__)
GREY, TRUTH = scene(noise=18)


def unit_range(image):
    return (image - image.min()) / np.ptp(image)


def assert_finite(result):
    json.dumps(result.report, allow_nan=False)
    np.testing.assert_allclose(result.memberships.sum(axis=0), 1, atol=1e-5)


@pytest.mark.parametrize("fuzziness", [1.5, 2, 3])
@pytest.mark.parametrize(
    ("method", "conditions", "filtered"),
    [
        (segment.fcm, None, False),
        (segment.fgfcm, None, True),
        (segment.csi_fcm, plain.size_conditions, False),
        (segment.siib_fcm, plain.integrity_conditions, False),
        (segment.fast_fcm, plain.size_conditions, True),
    ],
)
def test_every_pass_follows_the_formulas(method, conditions, filtered, fuzziness):
    image, start = unit_range(GREY), np.array([0.1, 0.55, 0.9])
    options = {"window": 3} if filtered else {}
    result = method(
        image, 3, centres=start, fuzziness=fuzziness, max_iterations=6, tolerance=0, **options
    )
    pixels = (plain.similarity_filter(image, (1, 1)) if filtered else image).reshape(-1, 1)
    trail, memberships = plain.cmeans(pixels, start[:, None], 6, fuzziness, conditions)
    np.testing.assert_allclose(result.report["passes"]["centres"], trail[..., 0], atol=2e-4)
    np.testing.assert_allclose(result.memberships.reshape(3, -1), memberships, atol=5e-3)
    assert result.report["stopped"] == "reached the limit"


@pytest.mark.parametrize(
    ("method", "conditions"), [(segment.fcm, None), (segment.csi_fcm, plain.size_conditions)]
)
def test_colours_follow_the_formulas(method, conditions):
    image, start = scene(palette=COLOURS, noise=25)[0], COLOURS + 20.0
    result = method(image, 3, centres=start, max_iterations=5)
    trail, _ = plain.cmeans(image.reshape(-1, 3), start, 5, conditions=conditions)
    np.testing.assert_allclose(result.report["passes"]["centres"], trail, atol=0.01)


@pytest.mark.parametrize(
    ("shape", "window", "spacing", "reach"),
    [
        ((21, 37), 3, None, (1, 1)),
        ((21, 16), 5, None, (2, 2)),
        ((7, 9, 19), 3, None, (1, 1, 1)),
        ((7, 9, 19), 3, (3, 1, 1), (0, 1, 1)),
        ((7, 9, 19), 5, (2, 1, 1), (1, 2, 2)),
    ],
)
@pytest.mark.parametrize("masked", [False, True])
def test_the_filter_follows_the_formula(shape, window, spacing, reach, masked):
    image = np.random.default_rng(0).integers(0, 6, shape) / 5
    image[..., 3:9, 3:9] = 0.4  # no variance here
    inside = ragged_mask(shape) if masked else np.ones(shape, bool)
    prepared = PreparedImage(image, inside, spacing)
    filtered = SimilarityFilter.of(prepared, 2, window, 2.0, 4.0).apply(prepared.blocks[0])
    expected = plain.similarity_filter(image, reach, inside, spacing, 2, 4)
    np.testing.assert_allclose(prepared.restore([filtered.grey]), expected * inside, atol=1e-4)


def test_an_image_in_memory_is_filtered_once(monkeypatch):
    calls, original = [], SimilarityFilter._filter
    monkeypatch.setattr(SimilarityFilter, "_filter", lambda *a: calls.append(1) or original(*a))
    assert_finite(segment.fgfcm(GREY))
    assert len(calls) == 1


def test_the_phantom_is_found_under_each_of_the_papers_noises():
    noises = noisy_phantom.NOISES.values()
    scores = [noisy_phantom.phantom_accuracy(segment.fast_fcm, noise, seeds=1) for noise in noises]
    assert np.mean(scores) >= 97.93
    assert min(scores) >= 95


@pytest.mark.parametrize("noise", [0, 3])
@pytest.mark.parametrize("side", [32, 200])
@pytest.mark.parametrize("slope", [0, 0.4, 1])
def test_a_crack_one_pixel_wide_survives_on_a_clean_image(noise, side, slope):
    y, x = np.indices((side, side))
    crack = y == np.rint(5 + slope * x)
    image = 180 - 120 * crack + np.random.default_rng(0).normal(0, noise, crack.shape)
    result = segment.fast_fcm(image, 2)
    assert result.report["parameters"]["window"] == 1
    np.testing.assert_array_equal(result.labels == 1, crack)


def test_a_volume_needs_a_narrower_window_for_as_many_neighbours():
    plane, volume = (scene(shape, noise=25)[0] for shape in ((48, 56), (12, 24, 28)))
    windows = [segment.fast_fcm(each, 3).report["parameters"]["window"] for each in (plane, volume)]
    assert windows == [5, 3]


def test_condition_values_keep_a_small_class_that_plain_fcm_loses():
    random = np.random.default_rng(0)
    small = random.random((128, 128)) < 0.01
    image = 100 + 80 * small + random.normal(0, 10, small.shape)
    assert agreement(segment.fcm(image, 2).labels == 2, small) < 0.8
    assert agreement(segment.csi_fcm(image, 2).labels == 2, small) > 0.999


def test_the_report_traces_sizes_and_condition_values():
    phantom = samples.four_class_phantom()
    report = segment.csi_fcm(phantom.image, 4, least_condition=0, centres=(250, 3, 90, 150)).report
    sizes = np.array([1600, 8640, 8640, 46656]) / 256**2
    passes = report["passes"]
    assert {len(each) for each in passes.values()} == {report["iterations"]}
    np.testing.assert_allclose(report["centres"], [0, 80, 160, 255], atol=0.01)
    np.testing.assert_allclose(passes["sizes"][-1], sizes)
    np.testing.assert_allclose(passes["conditions"][0], 1 / 4)
    np.testing.assert_allclose(passes["conditions"][-1], (1 - sizes) / (1 - sizes.min()))


def test_sixteen_bit_classes_closer_than_one_level_in_256_are_told_apart():
    image = np.array([0, 30_000, 30_100, 65_000], np.uint16)[samples.four_class_phantom().truth - 1]
    np.testing.assert_allclose(segment.fcm(image, 4).report["centres"], np.unique(image), atol=1)


def test_centres_of_many_channels_do_not_coincide():
    random = np.random.default_rng(0)
    image = random.normal(0, 1, (3, 30))[TRUTH - 1] + random.normal(0, 0.5, (*TRUTH.shape, 30))
    labels = segment.fcm(image, 3, channel_axis=-1).labels
    assert len(set(zip(labels.flat, TRUTH.flat, strict=True))) == len(np.unique(labels)) == 3


@whole_family
def test_pixels_on_a_centre_belong_to_it_alone(method):
    options = {"window": 1} if method is segment.fgfcm else {}
    result = method(scene(noise=0)[0], 3, centres=(40, 120, 200), **options)
    np.testing.assert_allclose(result.memberships, np.equal.outer([1, 2, 3], TRUTH), atol=1e-6)


@whole_family
@pytest.mark.parametrize("fuzziness", [1 + 1e-12, 1.001, 50, 1e6, 1e300])
def test_extreme_fuzziness_gives_finite_results(method, fuzziness):
    assert_finite(method(GREY, 3, fuzziness=fuzziness, max_iterations=10))


@whole_family
@pytest.mark.parametrize("far", [5e3, 1e300])
def test_an_empty_class_gives_finite_results(method, far):
    options = {} if method in (segment.fcm, segment.fgfcm) else {"least_condition": 0}
    result = method(GREY, 2, centres=(100, far), fuzziness=1.001, max_iterations=10, **options)
    assert result.report["passes"]["sizes"][0] == [1, 0]
    assert_finite(result)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"centres": (1, 2)}, "one for each of the 3 classes"),
        ({"centres": (1, 2, 2)}, "equal"),
        ({"centres": (1, 2, np.nan)}, "finite"),
        ({"centres": (1, 2, 3), "scribbles": TRUTH}, "only one"),
        ({"fuzziness": 1}, "greater than 1"),
        ({"window": 4}, "window"),
    ],
)
def test_requests_that_cannot_be_met(options, cause):
    with pytest.raises(SegscopeError, match=cause):
        segment.fast_fcm(GREY, 3, **options)


@whole_family
def test_extra_memory_stays_under_six_images(method):
    volume = scene((64, 160, 160), noise=25)[0]
    assert extra_bytes(lambda: method(volume, 3)) < 6 * 4 * volume.size


def test_real_nuclei_do_not_collapse(real_data):
    dice = [
        2 * (found & (truth > 0)).sum() / (found.sum() + (truth > 0).sum())
        for image, truth in real_data.nuclei()
        for found in [segment.fast_fcm(image).labels == 2]
    ]
    assert np.mean(dice) >= 0.86
    assert min(dice) > 0.5
