import logging
from itertools import permutations, product

import nibabel as nib
import numpy as np
import pytest
from nibabel.processing import resample_from_to

from napari_segscope import SegscopeError, geometry, io, metrics, samples, segment
from napari_segscope.geometry import Scan
from napari_segscope.geometry.grids import MisplacedError, on_grid
from support.motions import motion

PHANTOM = samples.brain_phantom((40, 48, 44), noise=2)
AFFINE = np.diag([*PHANTOM.spacing, 1])
AFFINE[:3, 3] = -70, -90, -75
HEAD, TRUTH = Scan.placed(PHANTOM.image, AFFINE, name="head"), Scan.placed(PHANTOM.truth, AFFINE)


def cropped(scan, start, name="crop"):
    box = tuple(slice(at, -2) for at in start)
    return Scan.placed(scan.data[box], scan.affine @ motion([0, 0, 0], start), name=name)


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
def test_any_voxel_order_is_the_same_grid(order):
    for flips in product((1, -1), repeat=3):
        other = nib.Nifti1Image(HEAD.data, AFFINE).as_reoriented(np.column_stack([order, flips]))
        scan = Scan.placed(np.asarray(other.dataobj), other.affine)
        np.testing.assert_array_equal(on_grid(scan, HEAD), HEAD.data)


@pytest.mark.parametrize(("scan", "order"), [(HEAD, 1), (TRUTH, 0)], ids=["image", "labels"])
def test_resampling_agrees_with_nibabel(scan, order):
    affine = motion([7, -4, 11], [3, 1, -2]) @ AFFINE @ np.diag([0.71, 0.63, 1.37, 1])
    like = Scan.placed(np.zeros((50, 70, 30)), affine)
    source = nib.Nifti1Image(scan.data.astype(float), AFFINE)
    expected = resample_from_to(source, (like.shape, affine), order).get_fdata()
    found = geometry.resample(scan, like=like)
    assert found.spacing == like.spacing
    assert np.isclose(found.data, expected, atol=1e-2).mean() > 0.999
    assert order or found.data.dtype == scan.data.dtype


def test_an_unmarked_atlas_is_not_blended():
    ids = np.array([0, 17, 2035, 4_000_000_000])
    like = Scan.placed(HEAD.data, motion([5, 0, 0], [1, 1, 1]) @ AFFINE)
    found = geometry.resample(Scan.placed(ids[TRUTH.data].astype(float), AFFINE), like=like)
    assert set(np.unique(found.data)) == set(ids)


def test_a_cropped_mask_is_brought_over_and_the_result_says_so():
    result = segment.kmeans(HEAD, mask=cropped(TRUTH, (20, 0, 3), "half"))
    expected = np.zeros(HEAD.shape, bool)
    expected[20:-2, :-2, 3:-2] = TRUTH.data[20:-2, :-2, 3:-2] > 0
    np.testing.assert_array_equal(result.labels > 0, expected)
    assert "half was resampled by its header onto the grid of head" in result.summary


def test_a_cropped_reference_is_scored_with_a_logged_note(caplog):
    with caplog.at_level(logging.WARNING):
        assert metrics.dice(TRUTH, cropped(TRUTH, (1, 1, 1))) == pytest.approx(
            {1: 1, 2: 1, 3: 1}, abs=0.02
        )
    assert "crop was resampled" in caplog.text


def test_where_a_further_contrast_does_not_reach_nothing_is_labelled():
    result = segment.kmeans([HEAD, cropped(HEAD, (20, 0, 0))], mask=TRUTH)
    assert not result.labels[:20].any()
    assert result.labels[20:-2, :-2, :-2][TRUTH.data[20:-2, :-2, :-2] > 0].all()
    assert "covers" in result.summary


def test_one_shape_in_another_place_is_a_question():
    moved = Scan.placed(TRUTH.data, motion([0, 0, 0], [0, 0, 2 * PHANTOM.spacing[2]]) @ AFFINE)
    with pytest.raises(MisplacedError, match="resample"):
        segment.kmeans(HEAD, mask=moved)
    answered = segment.kmeans(HEAD, mask=geometry.resample(moved, like=HEAD))
    np.testing.assert_array_equal(answered.labels[..., 2:] > 0, TRUTH.data[..., :-2] > 0)


@pytest.mark.parametrize(
    ("image", "mask", "cause"),
    [
        (
            HEAD,
            Scan.placed(TRUTH.data[1:], motion([0, 0, 0], [900, 0, 0]) @ AFFINE),
            "do not overlap",
        ),
        (
            cropped(HEAD, (20, 0, 0)),
            Scan.placed(np.indices((30, 9, 9))[0] < 2, AFFINE),
            "lies outside",
        ),
        (Scan.placed(HEAD.data, np.eye(4)), Scan.placed(TRUTH.data[1:], np.eye(4)), "shapes"),
        (Scan.picture(HEAD.data, (1, 1, 1)), Scan.picture(TRUTH.data[1:], (1, 1, 1)), "shapes"),
    ],
)
def test_what_cannot_be_brought_over_is_refused(image, mask, cause):
    with pytest.raises(SegscopeError, match=cause):
        segment.kmeans(image, mask=mask)


def test_a_resampled_image_is_saved_on_its_new_grid(tmp_path):
    like = cropped(HEAD, (5, 6, 7))
    io.write_image(tmp_path / "part.nii.gz", geometry.resample(HEAD, like=like))
    saved = nib.load(tmp_path / "part.nii.gz")
    np.testing.assert_allclose(saved.affine, like.affine, atol=1e-4)
    np.testing.assert_allclose(saved.get_fdata(), like.data, atol=1e-3)


def test_a_slide_keeps_its_levels_when_its_channels_are_parted_and_joined():
    pixels = np.random.default_rng(0).integers(0, 255, (3, 8, 12))
    slide = Scan.picture(pixels, (1.0, 1.0), channel_axis=0, levels=(pixels[:, ::2, ::2],))
    parts = [slide.channels([2]), slide.channels([0, 1])]
    [level] = geometry.join_channels(parts).levels
    np.testing.assert_array_equal(level, pixels[[2, 0, 1], ::2, ::2])
    assert geometry.join_channels([parts[0], Scan.picture(pixels[0], (1.0, 1.0))]).levels == ()
