import numpy as np
import pytest

from napari_segscope import samples
from napari_segscope.annotation import Mosaic, doubt, spread
from napari_segscope.annotation.mosaic import N_SIZES
from napari_segscope.core.errors import SegscopeError
from tests.annotation.scenes import twins


def strokes_for(truth, ids=(1, 2, 3), dtype=np.uint8):
    scribbles = np.zeros(truth.shape, dtype)
    plane = scribbles[(0,) * (truth.ndim - 2)]
    plane[8, 20:100], plane[40, 25:35], plane[40, 85:95] = ids
    return scribbles


@pytest.mark.parametrize(("depth", "noise"), [(None, 0), (None, 0.03), (None, 0.15), (8, 0.1)])
def test_things_of_one_brightness_are_told_apart(depth, noise):
    image, truth = twins(depth, noise)
    assert (spread(Mosaic(image), strokes_for(truth)).labels == truth).mean() > 0.98


def test_painted_ids_are_used_and_stay_as_painted():
    image, truth = twins()
    scribbles = strokes_for(truth, (9, 4_000_000_000, 2), np.uint32)
    scribbles[41, 30] = 2  # against all evidence
    result = spread(Mosaic(image), scribbles, background=9)
    assert result.classes == (2, 0, 4_000_000_000)
    painted = scribbles > 0
    assert np.array_equal(result.labels[painted], np.where(scribbles == 9, 0, scribbles)[painted])
    assert np.array_equal(np.take(result.classes, result.memberships.argmax(0)), result.labels)
    np.testing.assert_allclose(result.memberships.sum(axis=0), 1, atol=1e-5)
    np.testing.assert_allclose(result.doubt, doubt(result.memberships), atol=1e-6)


def test_a_class_claims_unpainted_things_that_look_like_it():
    sample = samples.nuclei_phantom()
    scribbles = np.where(np.isin(sample.truth, (1, 2, 3)), 2, 0)
    scribbles[::128][sample.truth[::128] == 0] = 1
    labels = spread(Mosaic(sample.image), scribbles).labels
    assert ((labels == 2) == (sample.truth > 0)).mean() > 0.94


def test_mask_nan_and_islands():
    image, truth = twins()
    image[0, 0] = np.nan
    mask = np.ones(truth.shape, bool)
    mask[62:66] = False  # cuts off a strip of ground with no stroke
    result = spread(Mosaic(image, mask=mask), strokes_for(truth))
    mask[0, 0] = False
    assert (result.labels == truth * mask).mean() > 0.99
    assert not result.memberships[:, ~mask].any()


def test_unpainted_frames_of_a_series_follow_by_colour():
    image, truth = (np.stack([each] * 2) for each in twins(depth=5))
    labels = spread(Mosaic(image), strokes_for(truth, (1, 2, 2))).labels
    assert (labels == np.minimum(truth, 2)).mean() > 0.98


@pytest.mark.parametrize("shape", [(1, 7), (2, 2), (30, 30), (3, 1, 9)])
def test_tiny_and_flat_images(shape):
    mosaic, scribbles = Mosaic(np.zeros(shape)), np.zeros(shape, int)
    scribbles.flat[0] = 3
    assert (spread(mosaic, scribbles).labels == 3).all()
    assert all(mosaic.patches(size).labels.all() for size in range(N_SIZES))


@pytest.mark.parametrize(
    ("scribbles", "message"),
    [
        (np.ones((4, 5)), "4 x 5 but the image's is 80 x 120"),
        (np.zeros((80, 120)), "Nothing is painted"),
        (np.full((80, 120), -1), "whole numbers"),
        (np.full((80, 120), 0.5), "whole numbers"),
    ],
)
def test_bad_scribbles(scribbles, message):
    with pytest.raises(SegscopeError, match=message):
        spread(Mosaic(twins()[0]), scribbles)


def test_sizes_nest_and_list_their_own_pixels():
    mosaic = Mosaic(twins(depth=5)[0])
    finer = mosaic.labels
    for size in range(1, N_SIZES):
        patches = mosaic.patches(size)
        assert len(patches) < finer.max() == len(np.unique(finer * 10_000 + patches.labels))
        np.testing.assert_array_equal(patches.pixels(3), np.nonzero(patches.labels == 3))
        finer = patches.labels.astype(int)


def test_snap_is_each_superpixels_majority():
    patches = Mosaic(twins()[0]).patches()
    painting = np.random.default_rng(0).choice([0, 3, 70_000], patches.labels.shape)
    snapped = patches.snap(painting)
    for patch in range(1, len(patches) + 1):
        inside = patches.labels == patch
        (label,) = np.unique(snapped[inside])
        votes = dict(zip(*np.unique(painting[inside], return_counts=True), strict=True))
        assert votes[label] == max(votes.values())


def mark(brush, painting, pixel, label):
    ((_, pixels),) = brush.along(tuple(np.c_[list(pixel)]), label, painting)
    painting[pixels] = label
    return len(pixels[0])


def test_a_coarse_brush_divides_between_marks_of_two_labels():
    mosaic = Mosaic(twins()[0])
    brush, painting = mosaic.brush(N_SIZES - 1), np.zeros(mosaic.labels.shape, int)
    whole = brush.labels == brush.labels[40, 30]
    first, *_, last = map(tuple, np.argwhere(whole))
    assert mark(brush, painting, first, 1) == whole.sum()
    assert mark(brush, painting, first, 2) == whole.sum()  # the same place: a change of mind
    before = painting.copy()
    mark(brush, painting, last, 3)
    sizes = (mosaic.patches(size).labels for size in reversed(range(N_SIZES)))
    parting = next(each for each in sizes if each[first] != each[last])
    np.testing.assert_array_equal(painting, np.where(parting == parting[last], 3, before))
    painting[:] = 0  # all undone
    assert mark(brush, painting, last, 4) == whole.sum()


def test_a_fine_brush_fills_whole_superpixels():
    brush, painting = Mosaic(twins()[0]).brush(), np.zeros((80, 120), int)
    pixels = np.transpose(brush.pixels(5))
    assert (
        mark(brush, painting, pixels[0], 1) == mark(brush, painting, pixels[-1], 2) == len(pixels)
    )
