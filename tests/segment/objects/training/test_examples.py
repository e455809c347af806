"""What the training makes of labels, which needs no PyTorch."""

import numpy as np
import pytest
from scipy import ndimage

from napari_segscope import metrics, samples, segment
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.segment.objects.nuclei.candidates import Candidates
from napari_segscope.segment.objects.nuclei.field import Field
from napari_segscope.segment.objects.training.examples import examples_in, typical_shape
from napari_segscope.segment.objects.training.targets import flows_of
from napari_segscope.segment.objects.training.validation import Matches, validation_strip
from support import drawn_objects
from tests.segment.objects.models import fit_of, shipped_model


def example_of(image, labels, mask=None):
    [example] = examples_in(PreparedImage(image, unscanned=None), labels, mask)
    return example


def test_the_flows_of_a_disc_point_to_its_middle():
    offsets = 15 - np.indices((31, 31))
    distances = np.hypot(*offsets)
    flows = flows_of((distances <= 12).astype(int))
    ring = (distances > 3) & (distances < 10)
    np.testing.assert_allclose(flows[:, ring], offsets[:, ring] / distances[ring], atol=0.1)
    assert not flows[:, distances > 12].any()


def test_the_flows_are_those_of_heat_spread_by_scipy():
    own = np.pad(np.tri(9, 14, 3, bool), 1)
    pixels = np.argwhere(own)
    source = tuple(pixels[np.linalg.norm(pixels - pixels.mean(axis=0), axis=1).argmin()])
    heat = np.zeros(own.shape)
    for _ in range(9 + 12 + 4 + 10):
        heat[source] += 1
        heat = own * ndimage.correlate(heat, np.full((3, 3), 1 / 9), mode="constant")
    slopes = np.array(np.gradient(heat))[:, own]
    expected = slopes / np.hypot(*slopes)
    np.testing.assert_allclose(flows_of(own.astype(int))[:, own], expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("draw", [drawn_objects.yeast, drawn_objects.fibres])
def test_following_the_flows_gives_the_labels_back(draw, seed):
    _, labels = draw(seed)
    is_elongated = draw is drawn_objects.fibres
    flows = np.zeros((3, 1, *labels.shape), np.float32)
    flows[1:, 0] = flows_of(labels, to_centre_line=is_elongated)
    log_odds = np.where(labels > 0, 5, -5).astype(np.float32)[None]
    found = Candidates.of(Field(flows, log_odds, 1), fit_of(is_elongated=is_elongated))
    painted = found.paint(found.chosen(), np.ones(log_odds.shape, bool))
    assert metrics.object_f1(painted[0], labels) > 0.9


def test_the_width_is_a_discs_and_the_thickness_a_ribbons():
    disc = np.hypot(*(np.indices((60, 60)) - 30)) <= 20
    width, radius = typical_shape([example_of(1.0 * disc, disc.astype(int))], [1])
    assert (width, radius) == pytest.approx((40, 20), rel=0.05)
    image, labels = drawn_objects.fibres(0)
    assert typical_shape([example_of(image, labels)], [1])[1] == pytest.approx(5.2, rel=0.15)


def test_a_plain_mask_and_huge_ids_are_objects_too():
    image, labels = drawn_objects.yeast(0)
    assert (
        example_of(image, 255 * (labels > 0)).labels.max()
        == ndimage.label(labels, np.ones((3, 3)))[1]
    )
    huge = np.where(labels > 0, labels + np.int64(4_000_000_000), 0)
    assert metrics.object_f1(example_of(image, huge).labels[0], labels) == 1


@pytest.mark.parametrize("turn", [0, 1])
def test_a_quarter_of_the_vouched_objects_is_left_out(turn):
    image, labels = drawn_objects.bacteria(0)
    mask = np.zeros(labels.shape, bool)
    mask[:, :120] = True
    part = validation_strip(example_of(image, labels, mask), turn)[0]
    assert not part[~mask].any()
    assert np.count_nonzero(labels[part]) / np.count_nonzero(labels[mask]) == pytest.approx(
        0.25, abs=0.07
    )


def test_the_check_scores_as_the_public_metric_does():
    phantom = samples.nuclei_phantom()
    truth = phantom.truth * (phantom.truth % 4 != 0)
    example = example_of(phantom.image, truth)
    matches = Matches.of(shipped_model(), [example], [example.annotated])
    expected = metrics.object_f1(segment.nuclei(phantom.image).labels, truth)
    assert expected < 0.9
    assert matches.score(left_out=True).f1 == pytest.approx(expected)
