import numpy as np
import pytest
from scipy.stats import entropy
from skimage.color import rgb2lab
from skimage.data import astronaut

from napari_segscope import superpixels
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.ndimage.colour import lab
from napari_segscope.superpixels.clustering import Fit, Similarity, cluster
from napari_segscope.superpixels.complexity import TEXTURE_UNIT, quantise_colours, texture
from napari_segscope.superpixels.lattice import Lattice
from napari_segscope.superpixels.seeds import move_off_edges
from napari_segscope.superpixels.similarity import (
    AdaptiveSimilarity,
    LscSimilarity,
    SlicoSimilarity,
)
from napari_segscope.superpixels.smoothing import smoothed_lab
from napari_segscope.superpixels.sweeps import FIRST_LABEL
from tests.superpixels import plain


@pytest.fixture(scope="module")
def block():
    return PreparedImage(astronaut()[:400:10, :500:10]).blocks[0]


@pytest.mark.parametrize("method", ["slic", "slico", "lsc", "adaptive_slic"])
def test_clusters_match_plain_numpy(method, block):
    count, colours = 49, lab(block)
    levels = quantise_colours(colours, True, True)
    similarity = {
        "slic": Similarity(10),
        "slico": SlicoSimilarity(10),
        "lsc": LscSimilarity(0.075, True),
        "adaptive_slic": AdaptiveSimilarity(10, True, levels, block.inside, 0.1),
    }[method]
    lattice = Lattice.of(colours, block, 2000 / count, sparse=True)
    assert lattice.inside.size == 2000
    seeds = Fit(lattice, count, similarity).centres.places[:, 1:].astype(int)
    labels, _, passes, _ = cluster(lambda: colours, block, 2000, count, similarity, 6)
    textures = plain.texture(levels[0]) if method == "adaptive_slic" else None
    expected = plain.clusters(method, colours[:, 0], seeds, (2000 / count) ** 0.5, passes, textures)
    assert np.mean(labels[0] - FIRST_LABEL == expected) > 0.99


def test_pearson_features_give_the_correlation(block):
    colours = lab(block)
    lattice = Lattice.of(colours, block, 4, sparse=False)
    features = AdaptiveSimilarity(10, True, None, block.inside, 0.1).features(lattice, 0, 1)[:, 0]
    vectors = np.vstack([colours[:, 0, 0], np.full(50, 50), np.full(50, -50)])
    distances = ((features[:, :, None] - features[:, None]) ** 2).sum(axis=0)
    np.testing.assert_allclose(1 - distances / 100**2, np.corrcoef(vectors.T), atol=1e-5)


def test_texture_matches_scikit_image_on_a_sparse_lattice(block):
    colours = lab(block)
    levels, lattice = (
        quantise_colours(colours, True, True),
        Lattice.of(colours, block, 200, sparse=True),
    )
    (_, y, x), (_, dy, dx) = lattice.corner, lattice.strides
    assert dy * dx > 1
    expected = plain.texture(levels[0])[:, y::dy, x::dx].reshape(2, -1)
    found = texture(levels, block.inside, lattice) / TEXTURE_UNIT
    np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize("shape", [(1, 300, 400), (40, 50, 60), (2, 2, 2), (1, 1, 9)])
def test_smoothing_matches_plain_numpy(shape):
    image = np.random.default_rng(0).random((2, *shape))
    block = PreparedImage(image, spacing=(2.0, 1.0, 1.5), channel_axis=0).blocks[0]
    expected = plain.smoothed(plain.smoothed(lab(block, snap=True), block.spacing), block.spacing)
    np.testing.assert_allclose(smoothed_lab(block, 2), expected, atol=1e-3)


def test_a_seed_leaves_an_edge_and_stays_on_flat_ground():
    colours = np.zeros((1, 1, 9, 12), np.float32)
    colours[..., 4:] = 100
    seeds = np.array([[0, 4, 4], [0, 4, 9]])
    move_off_edges(colours, np.ones((1, 9, 12), bool), np.ones(3, np.int64), seeds)
    assert (seeds[0, 2], seeds[1].tolist()) == (5, [0, 4, 9])


def test_the_count_follows_the_entropy_of_the_levels():
    image = astronaut()[::2, ::2]
    light, a, b = np.moveaxis(rgb2lab(image), -1, 0)
    edges = [10, 18, 25, 31, 36, 41, 46, 50, 54, 59, 64, 69, 75, 82, 90]
    levels = 16 * np.digitize(light, edges) + 4 * np.digitize([a, b], [-20, -0.05, 20]).sum(axis=0)
    result = superpixels.adaptive_slic(image)
    assert result.count == result.report["parameters"]["n_segments"]
    assert result.count == pytest.approx(256 * entropy(np.bincount(levels.flat), base=2) / 6, abs=2)


def test_the_count_of_a_volume_and_of_a_flat_image():
    two_levels = np.indices((48, 48, 48))[0] >= 24
    assert superpixels.adaptive_slic(two_levels).count == round((48 / 6) ** 1.5)
    assert superpixels.adaptive_slic(np.ones((30, 30))).count == 1


@pytest.mark.parametrize("step", ["uneven_levels", "pearson", "texture_filter", "colour_merge"])
def test_each_step_can_be_switched_off(step):
    image = astronaut()[::4, ::4]
    usual, without = (superpixels.adaptive_slic(image, 50, **{step: on}) for on in (True, False))
    assert without.count == 50
    assert (usual.labels != without.labels).any()


def test_with_every_step_off_it_is_slic():
    image = astronaut()[::4, ::4]
    off = dict.fromkeys(["pearson", "texture_filter", "colour_merge"], False)
    bare = superpixels.adaptive_slic(image, 50, compactness=10, **off)
    np.testing.assert_array_equal(bare.labels, superpixels.slic(image, 50).labels)
