from typing import get_args

import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import regionprops_table

from napari_segscope import SegscopeError, io, metrics, samples
from napari_segscope.core import pool
from napari_segscope.samples.noise import NoiseKind
from napari_segscope.segment import nuclei, objects
from support import nuclei_sets
from support.memory import extra_bytes
from tests.segment.objects.scenes import BROWN, NUCLEI, section

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

Y, X = np.indices((160, 160))
LIGHTINGS = {
    "even": 0 * X,
    "ramp": (X + Y) / 2,
    "hump": 100 * np.exp(-((Y - 70) ** 2 + (X - 90) ** 2) / 2 / 50**2),
}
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


@pytest.mark.parametrize("turns", range(4))
def test_a_glimpse_past_the_edge_of_a_part_is_no_flaw_but_a_crack_from_there_is(turns):
    surroundings = (Y < 3) & (abs(X - 40) < 8)
    crack = (Y < 90) & (X == 110)
    image = noisy(LIGHTINGS["even"] - 60 * (surroundings | crack))
    labels = objects(np.rot90(image, turns), polarity="dark").labels
    assert_found(np.rot90(labels, -turns), crack)


@pytest.mark.parametrize("seed", range(3))
def test_the_samples_are_found(seed):
    tile = samples.cracked_tile(seed)
    field = samples.nuclei_phantom(seed)
    assert_found(objects(tile.image, polarity="dark").labels, tile.truth, dice=0.85)
    assert metrics.object_f1(objects(field.image).labels, field.truth) > 0.97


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


@pytest.mark.parametrize("n_dim", [4, 12])
def test_objects_six_times_dimmer_than_others_are_found(n_dim):
    truth = discs(*[(y, x, 10) for y in range(20, 160, 40) for x in range(20, 160, 40)])
    heights = np.where(np.random.default_rng(0).permutation(16) < n_dim, 400.0, 2400)
    image = ndimage.gaussian_filter(np.r_[0, heights][truth], 1)
    assert_found(objects(noisy(image, 8)).labels, truth)


def test_a_giant_among_many_is_whole():
    small = [(y, x, 5) for y in range(10, 160, 20) for x in (10, 30, 50)]
    truth = discs(*small, (80, 112, 38))
    assert_found(objects(noisy(80.0 * (truth > 0))).labels, truth)


@pytest.mark.parametrize("value", [0, 60_000])
@pytest.mark.parametrize("margin", [((40, 40), (40, 40)), ((0, 300), (0, 7))], ids=str)
def test_padding_changes_nothing(value, margin):
    padded = objects(np.pad(NUCLEI.image, margin, constant_values=value)).labels
    assert np.count_nonzero(padded != np.pad(objects(NUCLEI.image).labels, margin)) < 5


def test_the_flat_ground_of_a_drawing_is_no_padding():
    for truth in discs((80, 80, 20)), np.pad(np.ones((20, 20), int), 50):
        assert_found(objects(truth).labels, truth)


def test_polarity_is_chosen_and_a_wrong_one_is_pointed_out():
    bright, dark = objects(NUCLEI.image), objects(2000 - NUCLEI.image)
    assert [each.report["parameters"]["polarity"] for each in (bright, dark)] == ["bright", "dark"]
    assert np.mean(bright.labels == dark.labels) > 0.999
    image = noisy(-80.0 * (discs((50, 50, 8), (110, 100, 8)) > 0))
    assert objects(image, polarity="bright").summary == (
        "Found no objects. The image seems to hold dark ones; try that polarity."
    )
    assert "lower significance" in objects(image, significance=900).summary


@pytest.mark.parametrize("polarity", ["auto", "dark"])
def test_a_section_goes_to_the_network_and_it_says_so(polarity):
    result = objects(section(), polarity=polarity)
    chosen = result.report["parameters"]
    assert (chosen["stain"], chosen["polarity"]) == ("haematoxylin", "dark")
    assert "network" in result.summary
    np.testing.assert_array_equal(result.labels, nuclei(section()).labels)
    np.testing.assert_array_equal(objects(section(), **chosen).labels, result.labels)
    assert (result.table["contrast"] < 0).all()
    assert "network" not in objects(section(), stain="none").summary


def test_the_limits_of_size_apply_to_a_section():
    def widths(**options):
        areas = objects(section(), spacing=(0.5, 0.5), **options).table["area"]
        return np.sqrt(4 / np.pi * areas)

    middle = float(np.median(widths()))
    assert widths(smallest=middle).min() == pytest.approx(middle, rel=0.03)
    assert widths(largest=middle).max() == pytest.approx(middle, rel=0.03)
    assert objects(section(), size=50).report["parameters"]["size"] == 50
    pieces, _ = ndimage.label(objects(section()).labels, np.ones((3, 3)))
    assert metrics.object_f1(objects(section(), split=False).labels, pieces) == 1


def test_dab_keeps_the_brown_nuclei():
    brown = NUCLEI.truth * np.isin(NUCLEI.truth, BROWN)
    assert metrics.object_f1(objects(section(BROWN), stain="dab").labels, brown) == 1
    assert not objects(section(), stain="dab").labels.any()
    assert objects(2000 - NUCLEI.image, stain="dab").summary == "Found 60 objects."
    with pytest.raises(SegscopeError, match="are dark"):
        objects(section(BROWN), stain="dab", polarity="bright")


@pytest.mark.parametrize("colour", [(0, 0, 1), (1, 0, 1), (0, 1, 0)], ids=str)
def test_coloured_fluorescence_is_no_section(colour):
    result = objects(NUCLEI.image[..., None] * np.array(colour))
    assert metrics.object_f1(result.labels, NUCLEI.truth) > 0.97
    assert "notes" not in result.report


def test_an_overlay_of_two_stains_is_pointed_out():
    overlay = np.dstack([0 * NUCLEI.image, NUCLEI.image[::-1], NUCLEI.image])
    assert "all the colours together" in objects(overlay).summary


def test_renumbered_objects_keep_their_measures():
    result = objects(NUCLEI.image)
    table = result.table_of(np.where(result.labels > 0, 10**6 - result.labels, 0))[::-1]
    np.testing.assert_allclose(table.iloc[:, 1:], result.table.iloc[:, 1:], rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "floor"),
    [
        ("nuclei", 0.9),
        ("fluorescence", 0.82),
        ("stained", 0.76),
        ("monuseg", 0.83),
        ("immunostain", 0.72),
        ("ki67", 0.65),
        ("volumes", 0.75),
    ],
)
def test_real_nuclei(real_data, name, floor):
    assert np.mean(nuclei_sets.scores_of(objects, name)) >= floor


def test_real_tiles(real_data):
    pairs = [(objects(i, polarity="dark").labels > 0, truth) for i, truth in real_data.tiles()]
    assert np.mean([metrics.f_value(*pair)[1] for pair in pairs]) >= 0.49


def test_a_blank_slide_holds_no_nuclei():
    grain = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 9, (99, 99, 3)), (2, 2, 0))
    assert not objects(grain + np.array([180, 150, 210])).labels.any()


def test_ellipses_that_lie_side_by_side_are_parted():
    places = [(y, x) for y in (20, 50, 80) for x in range(20, 160, 40)]
    places += [(y, x) for y in (120, 132) for x in (30, 80, 130)]
    inside = [np.hypot((Y - y) / 7, (X - x) / 12) <= 1 for y, x in places]
    truth = np.select(inside, range(1, len(places) + 1))
    assert_found(objects(noisy(80.0 * (truth > 0))).labels, truth)


def test_grainy_objects_stay_whole():
    truth = discs(*[(y, x, 20) for y in (28, 80, 132) for x in (28, 80, 132)])
    grain = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=Y.shape), 2)
    image = 80 * (truth > 0) * np.exp(0.35 * grain / grain.std())
    assert_found(objects(noisy(image)).labels, truth)


def test_clear_objects_vouch_for_faint_ones_of_their_shape():
    truth = discs(*[(y, x, 7) for y in range(16, 160, 32) for x in range(16, 160, 32)])
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=Y.shape), 3)
    image = np.r_[0, np.resize([40, 40, 13], 25)][truth] + texture / texture.std()
    assert metrics.object_f1(objects(image).labels, truth) > 0.95


def mottled(seed, width):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=Y.shape), width)
    return field / field.std()


def test_a_flaw_is_found_where_the_lighting_passes_for_objects():
    truth = discs((60, 100, 4))
    image = noisy(-20 * np.exp(0.4 * mottled(0, 8)) - 120 * truth, 5)
    assert_found(objects(image, polarity="dark").labels, truth, dice=0.8)


@pytest.mark.parametrize("width", [5, 8, 14])
def test_mottling_is_not_a_field_of_objects(width):
    assert (
        np.mean([objects(noisy(10 * mottled(seed, width))).labels.max() for seed in range(4)]) < 4
    )


def test_a_darkly_stained_section_is_still_one():
    image = section() * np.array([0.3, 0.25, 0.35])
    image[:6, :6] = 255
    assert objects(image).report["parameters"]["stain"] == "haematoxylin"


def test_real_brown_nuclei_are_told_from_blue_and_purple_ones(real_data):
    for path in real_data.folder("cells/ki67").glob("*_positive.png"):
        image = io.read(next(path.parent.glob(path.name.replace("_positive.png", ".*"))))
        brown = objects(image, stain="dab").labels > 0
        is_positive = io.read(path).data > 0
        is_negative = (io.read(str(path).replace("_positive", "_label")).data > 0) & ~is_positive
        assert brown[is_positive].mean() > 0.5
        assert brown[is_negative].mean() < 0.1
    for image, _, _ in nuclei_sets.labelled("monuseg"):
        assert objects(image, stain="dab").labels.max() <= 3
