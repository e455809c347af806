"""Ids that are stored as floats a hair off whole numbers give what the whole numbers do."""

import nibabel
import numpy as np
import pytest
import tifffile
from pandas.testing import assert_frame_equal

from napari_segscope import SegscopeError, annotation, io, measure, metrics, refine, segment
from napari_segscope.io.inference import as_labels_if_they_are

RNG = np.random.default_rng(0)
IDS = np.kron([[0, 1, 2], [3, 3, 0]], np.ones((12, 12), int))
IMAGE = 40 * IDS + RNG.normal(0, 2, IDS.shape)
STROKES = IDS * (np.arange(24)[:, None] % 12 == 6)

BLURS = {
    "below": lambda ids: np.nextafter(ids.astype(np.float32), np.float32(0)),
    "rescaled": lambda ids: ids * 1.00002,
    "noisy": lambda ids: ids + np.random.default_rng(1).uniform(-1e-4, 1e-4, ids.shape),
}


@pytest.fixture(params=BLURS)
def off(request):
    return BLURS[request.param]


def test_scores_tables_and_refinements(off):
    assert metrics.dice(off(IDS), IDS) == metrics.dice(IDS, off(IDS)) == {1: 1, 2: 1, 3: 1}
    assert metrics.accuracy(IDS, IDS * (IDS < 3), mask=off(IDS)) == 0.5
    assert_frame_equal(measure.regions(off(IDS), IMAGE), measure.regions(IDS, IMAGE))
    np.testing.assert_array_equal(refine.smooth(off(IDS)), refine.smooth(IDS))


def test_strokes_that_are_spread(off):
    mosaic = annotation.Mosaic(IMAGE)
    found, expected = (annotation.spread(mosaic, each).labels for each in (off(STROKES), STROKES))
    np.testing.assert_array_equal(found, expected)


def test_scribbles_from_a_file(off):
    image, scribbles = (io.Scan.picture(each, (1, 1)) for each in (IMAGE, off(STROKES)))
    found = segment.kmeans(image, 3, scribbles=scribbles).labels
    np.testing.assert_array_equal(found[IDS > 0], IDS[IDS > 0])


@pytest.mark.parametrize("suffix", [".tif", ".nii.gz"])
def test_a_file_opens_as_labels_and_can_be_saved_over(tmp_path, off, suffix):
    path = tmp_path / f"a{suffix}"
    ids = np.stack([IDS] * 5)
    if suffix == ".tif":
        tifffile.imwrite(path, off(ids))
    else:
        nibabel.save(nibabel.Nifti1Image(off(ids), np.eye(4)), path)
    opened = as_labels_if_they_are(io.read(path))
    assert opened.is_labels
    np.testing.assert_array_equal(opened.data, ids)
    io.write_labels(path, off(2 * ids), like=opened)
    np.testing.assert_array_equal(io.read(path).data, 2 * ids)


def test_large_ids_may_miss_by_the_steps_of_float32():
    ids = 30_000 * IDS
    assert metrics.accuracy(BLURS["below"](ids), ids) == 1


@pytest.mark.parametrize("image", [IDS * 1e-4, IDS * 0.99, np.abs(IMAGE) * 1e-9])
def test_images_in_small_values_stay_images(image):
    assert not as_labels_if_they_are(io.Scan.picture(image, (1, 1))).is_labels


def test_one_blended_pixel_is_still_refused():
    blended = IDS.astype(float)
    blended[0, 0] = 0.01
    with pytest.raises(SegscopeError, match="fractions"):
        metrics.dice(blended, IDS)
