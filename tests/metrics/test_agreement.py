"""The metrics against peers, published values and plain versions."""

import numpy as np
import pytest
from medpy.metric import binary
from scipy.io import loadmat
from scipy.optimize import linear_sum_assignment
from skimage import metrics as skimage_metrics
from sklearn import metrics as sklearn_metrics

from napari_segscope import metrics
from napari_segscope.metrics import assignment
from napari_segscope.ndimage import surface_distances
from tests.metrics import plain


@pytest.fixture(params=[(23, 31), (12, 13, 15)], ids=["2D", "3D"])
def pair(request):
    return plain.blobs(request.param, 3, seed=1), plain.blobs(request.param, 3, seed=2)


def noisy(labels, colour):
    shape = (*labels.shape, 3) if colour else labels.shape
    base = 50 * (labels[..., None] if colour else labels)
    return (base + np.random.default_rng(0).integers(0, 60, shape)).astype(np.uint8)


@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("dice", sklearn_metrics.f1_score),
        ("f_value", sklearn_metrics.f1_score),
        ("jaccard", sklearn_metrics.jaccard_score),
        ("precision", sklearn_metrics.precision_score),
        ("recall", sklearn_metrics.recall_score),
    ],
)
def test_class_scores_agree_with_scikit_learn(pair, name, peer):
    labels, truth = pair
    expected = dict(enumerate(peer(truth.ravel(), labels.ravel(), average=None)))
    del expected[0]
    assert getattr(metrics, name)(labels, truth) == pytest.approx(expected)


def test_whole_image_scores_agree_with_peers(pair):
    labels, truth = pair
    accuracy = sklearn_metrics.accuracy_score(truth.ravel(), labels.ravel())
    assert metrics.accuracy(labels, truth) == pytest.approx(accuracy)
    assert metrics.misclassification_error(labels, truth) == pytest.approx(1 - accuracy)
    rand = sklearn_metrics.rand_score(truth.ravel(), labels.ravel())
    assert metrics.rand_index(labels, truth) == pytest.approx(rand)
    information = skimage_metrics.variation_of_information(truth, labels).sum()
    assert metrics.variation_of_information(labels, truth) == pytest.approx(information)


def test_class_scores_agree_with_medpy(pair):
    labels, truth = pair
    spacing = (3, 0.7, 1.1)[-labels.ndim :]
    found, true = labels == 2, truth == 2
    rates = binary.sensitivity(found, true) * binary.specificity(found, true)
    assert metrics.g_mean(labels, truth)[2] == pytest.approx(np.sqrt(rates))
    furthest, mean = binary.hd(found, true, spacing), binary.assd(found, true, spacing)
    assert metrics.hausdorff(labels, truth, spacing=spacing)[2] == pytest.approx(furthest)
    ours = metrics.average_surface_distance(labels, truth, spacing=spacing)
    assert ours[2] == pytest.approx(mean)


@pytest.mark.parametrize("seed", range(12))
def test_distances_near_and_far_agree_with_a_distance_transform(seed, monkeypatch):
    for size in "CHUNK_PIXELS", "LIGHT_CHUNK_PIXELS":
        monkeypatch.setattr(surface_distances, size, 250 + seed)
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(2, (150, 40)[seed % 2], 2 + seed % 2))
    spacing = tuple(rng.choice([0.1, 1, 1.3, 12], len(shape)))
    labels, truth = (plain.blobs(shape, 4, seed + k, rng.choice([0, 2, 12])) for k in (0, 50))
    truth = np.asfortranarray(truth)
    if seed % 3 == 0:
        labels = np.asfortranarray(labels)
    percentiles = metrics.hausdorff(labels, truth, percentile=83, spacing=spacing)
    means = metrics.average_surface_distance(labels, truth, spacing=spacing)
    shares = metrics.surface_dice(labels, truth, tolerance=2.05, spacing=spacing)
    for label in range(1, 5):
        both = plain.surface_distances(labels == label, truth == label, spacing)
        assert percentiles[label] == pytest.approx(max(np.percentile(d, 83) for d in both))
        assert means[label] == pytest.approx(np.concatenate(both).mean())
        assert shares[label] == pytest.approx((np.concatenate(both) <= 2.05).mean())


@pytest.mark.parametrize(
    "name",
    [
        "global_consistency_error",
        "covering",
        "undersegmentation_error",
        "achievable_accuracy",
        "object_f1",
        "boundary_displacement_error",
        "boundary_recall",
    ],
)
def test_scores_without_a_peer_agree_with_plain_versions(pair, name):
    labels, other = pair
    for truth in (other, np.where(other == 3, 0, labels)):
        expected = getattr(plain, name)(labels, truth)
        assert getattr(metrics, name)(labels, truth) == pytest.approx(expected)


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize(
    "name", ["nonuniformity", "liu_yang_f", "borsotti_q", "region_entropy", "snr"]
)
def test_image_scores_agree_with_plain_versions(pair, name, colour):
    labels, image = pair[0], noisy(pair[1], colour)
    expected = getattr(plain, name)(labels, image)
    assert getattr(metrics, name)(labels, image) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("shape", [(230, 40), (12, 50, 15)])
def test_ssim_agrees_with_scikit_image_and_snr_takes_a_truth(shape, colour):
    labels, truth = plain.blobs(shape, 3, seed=1), plain.blobs(shape, 3, seed=1, size=3)
    image = noisy(truth, colour)
    wang = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    for reference, f in ((None, image * 1.0), (truth, plain.painted(truth, image))):
        expected = skimage_metrics.structural_similarity(
            f,
            plain.painted(labels, image),
            data_range=255,
            channel_axis=-1 if colour else None,
            **wang,
        )
        assert metrics.ssim(labels, image, reference) == pytest.approx(expected)
    assert metrics.snr(labels, image, truth) == pytest.approx(plain.snr(labels, image, truth))


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("few_cells", [0, 10**6], ids=["compiled", "in Python"])
def test_pairing_reaches_the_optimum_of_the_dense_assignment(seed, few_cells, monkeypatch):
    monkeypatch.setattr(assignment, "_FEW_CELLS", few_cells)
    rng = np.random.default_rng(seed)
    labels, truth = (rng.integers(0, rng.integers(1, 30), (9, 4 + seed)) for _ in range(2))
    table = sklearn_metrics.cluster.contingency_matrix(labels.ravel(), truth.ravel())
    best = table[linear_sum_assignment(table, maximize=True)].sum()
    right = metrics.match_labels(labels + 1, truth) == truth
    assert right.sum() == best
    assert metrics.accuracy(labels + 1, truth, match=True) == pytest.approx(right.mean())


def test_berkeleys_worked_example(real_data):
    bench = real_data.folder("bsds/bench")
    paths = sorted((bench / "segs").iterdir())
    truths = [real_data.berkeley_subjects(bench / "groundTruth" / path.name) for path in paths]
    levels = zip(*(loadmat(path)["segs"][0] for path in paths), strict=True)
    expected = np.loadtxt(bench / "expected/eval_RI_VOI_thr.txt")[:, 1:]
    coverings = np.loadtxt(bench / "expected/eval_cover_th.txt")[:, 1]
    for found, (rand, information), covering in zip(levels, expected, coverings, strict=True):
        images = list(zip(found, truths, strict=True))
        assert np.mean([metrics.rand_index(*each) for each in images]) == pytest.approx(
            rand, abs=1e-5
        )
        assert np.mean([metrics.variation_of_information(*e) for e in images]) == pytest.approx(
            information, abs=1e-5
        )
        assert metrics.pooled_covering(images) == pytest.approx(covering, abs=1e-5)
