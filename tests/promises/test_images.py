"""Every method takes any image, however it is stored. Select one with -k NAME."""

import numpy as np
import pytest

from napari_segscope import catalog, geometry
from tests.promises.methods import (
    CLASSED,
    COLOUR,
    GREY,
    MASK,
    SAME,
    TRUTH,
    VOLUME,
    VOLUME_TRUTH,
    accuracy,
    cases,
    check,
    check_or_refuse,
    every_method,
    everywhere,
    run,
    strokes,
    usual,
)
from tests.scenes import COLOURS, agreement, ragged_mask, scene

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@every_method
@cases(
    grey=(GREY, TRUTH, {}),
    colour=(COLOUR, TRUTH, {}),
    channels=(np.stack([GREY, 9000 - 30.0 * scene(seed=1)[0]]), TRUTH, {"channel_axis": 0}),
    twin_channels=(np.stack([GREY, GREY, 0 * GREY, GREY, GREY], -1), TRUTH, {"channel_axis": -1}),
    volume=(VOLUME, VOLUME_TRUTH, {}),
    colour_volume=(*scene((10, 24, 28), palette=COLOURS), {}),
    anisotropic=(VOLUME, VOLUME_TRUTH, {"spacing": (2.5, 0.8, 0.8)}),
    no_noise=(*scene(noise=0), {}),
)
def test_finds_a_plain_scene(name, case):
    image, truth, options = case
    result = run(name, image, **options)
    check(name, result, everywhere(truth.shape))
    if name not in ("cells", "nuclei"):  # The scene has neither walls nor nuclei.
        assert accuracy(name, result.labels, truth) > (0.93 if name in CLASSED else 0.7)


@every_method
@cases(
    again=np.copy,
    uint16=lambda image: image.astype(np.uint16) * 257,
    int16=lambda image: image.astype(np.int16),
    int64=lambda image: image.astype(np.int64),
    float16=lambda image: image.astype(np.float16),
    float32=lambda image: image / np.float32(255),
    float64=lambda image: image.astype(np.float64),
    big_endian=lambda image: image.astype(">u2"),
    big_endian_float=lambda image: image.astype(">f4"),
    fortran=np.asfortranarray,
    strided=lambda image: np.repeat(image[::-1], 2, axis=1)[::-1, ::2],
    read_only=lambda image: np.broadcast_to(image.astype(np.float32), image.shape),
)
def test_storage_changes_nothing(name, case):
    assert agreement(run(name, case(GREY)).labels, usual(name).labels) >= SAME
    assert agreement(run(name, case(COLOUR)).labels, usual(name, colour=True).labels) >= SAME


@every_method
@cases(tiny=(1e-9, 0), huge=(1e12, 0), negative=(1, -1000), far=(1, 1e9))
def test_gain_and_offset_change_nothing(name, case):
    gain, offset = case
    labels = run(name, GREY * float(gain) + offset).labels
    fits_a_field = name == "tissue" and offset
    assert agreement(labels, usual(name).labels) >= (0.95 if fits_a_field else SAME)


@every_method
def test_alpha_is_not_a_colour(name):
    rgba = np.dstack([COLOUR, scene(noise=90)[0]])
    np.testing.assert_array_equal(run(name, rgba).labels, usual(name, colour=True).labels)


@every_method
def test_hot_pixels_do_not_spoil_the_range(name):
    image = GREY.astype(np.float32)
    image[[5, 24, 40], [30, 38, 8]] = 6e4, 1e9, 3e4
    found, expected = run(name, image).labels, usual(name).labels
    assert accuracy(name, found, TRUTH) > accuracy(name, expected, TRUTH) - 0.03


@every_method
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_an_axis_of_length_one_changes_nothing(name, axis):
    labels = run(name, np.expand_dims(GREY, axis)).labels
    np.testing.assert_array_equal(labels, np.expand_dims(usual(name).labels, axis))


@every_method
@cases(row=GREY[24:25], column=GREY[24:25].T, two_rows=GREY[24:26], two_slices=VOLUME[4:6])
def test_thin_images(name, case):
    check(name, run(name, case), everywhere(case.shape))


@every_method
@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (2, 2), (3, 3), (2, 2, 2), (5, 4, 3)], ids=str)
def test_tiny_images_get_labels_or_a_reason(name, shape):
    image = np.random.default_rng(0).uniform(1, 2, shape)
    because = None
    if name in CLASSED and image.size == 1:
        because = "constant"
    elif (name, shape) == ("fgfcm", (1, 3)):
        because = "too few grey levels"
    elif "n_segments" in catalog.method(name).parameters and image.size < 12:
        because = "pixels to divide"
    check_or_refuse(name, image, everywhere(shape), because, channel_axis=None)


@every_method
@cases(
    flat=np.full((20, 24), 7.0),
    pure_noise=np.random.default_rng(0).random((20, 24)),
    two_values=np.where(TRUTH > 1, 2, 1),
    lone_pixels=np.pad([[9, 1, 1, 5]], 9, constant_values=1),
)
def test_images_without_structure_get_labels_or_a_reason(name, case):
    causes = {1: "constant", 2: "only 2 distinct values"} if name in CLASSED else {}
    check_or_refuse(name, case, everywhere(case.shape), causes.get(len(np.unique(case))))


@every_method
@cases(grey=(GREY, MASK), colour=(COLOUR, MASK), volume=(VOLUME, ragged_mask(VOLUME.shape)))
def test_what_lies_outside_a_ragged_mask_has_no_say(name, case):
    image, mask = case
    result = run(name, image, mask=mask)
    check(name, result, mask)
    other = image.astype(np.float32)
    other[~mask] = 5000
    labels = run(name, other, mask=np.asfortranarray(mask * np.uint8(255))).labels
    assert agreement(labels, result.labels) >= SAME


@every_method
def test_nan_and_infinity_are_outside_the_mask(name):
    image = np.where(MASK, GREY, np.resize([np.nan, np.inf, -np.inf], GREY.shape))
    result = run(name, image)
    check(name, result, MASK)
    assert agreement(result.labels, run(name, GREY, mask=MASK).labels) >= SAME


@every_method
def test_input_is_left_as_it_was(name):
    given = {"image": GREY / np.float32(255), "mask": MASK.copy()}
    given["image"][20, 20] = np.nan
    if name in CLASSED:
        given["scribbles"] = strokes({1: 1, 3: 3})
    before = {key: array.copy() for key, array in given.items()}
    check(name, run(name, **given), MASK & np.isfinite(given["image"]))
    np.testing.assert_equal(given, before)


@every_method
def test_a_scan_brings_its_layout_and_its_mask_may_lie_any_way_round(name):
    inside, affine = ragged_mask(VOLUME.shape), np.diag([2.5, 0.8, 0.8, 1])
    turned = geometry.Scan.placed(inside.T, affine[:, [2, 1, 0, 3]])
    result = run(name, geometry.Scan.placed(VOLUME, affine), mask=turned)
    expected = run(name, VOLUME, mask=inside, spacing=(2.5, 0.8, 0.8))
    np.testing.assert_array_equal(result.labels, expected.labels)
    assert result.table.equals(expected.table)
