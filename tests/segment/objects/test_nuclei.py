import numpy as np
import pytest
import tifffile
from scipy import ndimage
from skimage.color import hed2rgb
from skimage.transform import rescale

from napari_segscope import SegscopeError, geometry, io, metrics, samples
from napari_segscope.core.stain_names import dna_channel
from napari_segscope.segment import nuclei
from support import nuclei_sets
from tests.segment.objects.scenes import BROWN, NUCLEI, middle_of, section

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SPECKS = np.random.default_rng(0).random(NUCLEI.truth.shape)
# It lies around the nuclei, and is brighter than they are.
CYTOPLASM = 3000 * ndimage.gaussian_filter(1.0 * (NUCLEI.truth == 0), 4) + 300 * SPECKS


def f1(result, truth=NUCLEI.truth):
    return metrics.object_f1(result.labels, truth)


def balls(shape, spacing):
    places = np.moveaxis(np.indices(shape), 0, -1) * spacing
    centres = [(9, 12, 12), (20, 14, 12), (15, 30, 15), (15, 30, 25), (21, 12, 30)]
    truth = np.select([np.linalg.norm(places - c, axis=-1) < 5 for c in centres], range(1, 6))
    noise = np.random.default_rng(0).normal(0, 4, shape)
    return ndimage.gaussian_filter(50.0 * (truth > 0), 0.5 / np.array(spacing)) + noise, truth


@pytest.mark.parametrize(
    "image",
    [NUCLEI.image, 4000 - NUCLEI.image, section(), section(BROWN)],
    ids=["fluorescence", "dark on bright", "H&E", "immunostain"],
)
def test_any_stain_will_do(image):
    result = nuclei(image)
    assert f1(result) > 0.95
    assert "notes" not in result.report


@pytest.mark.parametrize("zoom", [0.55, 1, 3, 6])
def test_the_size_is_found_and_told_in_the_units_of_the_spacing(zoom):
    part = np.s_[:160, :160] if zoom > 1 else np.s_[:, :]
    truth = rescale(NUCLEI.truth[part], zoom, 0, anti_aliasing=False)
    result = nuclei(rescale(NUCLEI.image[part], zoom), spacing=(0.5, 0.5))
    width = np.sqrt(4 / np.pi * np.median(np.bincount(NUCLEI.truth.ravel())[1:]))
    assert result.report["parameters"]["size"] == pytest.approx(0.5 * zoom * width, rel=0.2)
    assert f1(result, truth) > 0.9


def test_three_nuclei_in_a_large_empty_field():
    is_kept = np.isin(NUCLEI.truth, [5, 20, 41])
    truth = np.pad(NUCLEI.truth * is_kept, 300)
    noise = np.random.default_rng(0).normal(100, 5, truth.shape)
    assert f1(nuclei(ndimage.gaussian_filter(80.0 * (truth > 0), 1) + noise), truth) == 1


def test_hot_pixels_do_not_hide_the_nuclei():
    assert f1(nuclei(np.where(SPECKS < 0.0005, 65_535, NUCLEI.image))) > 0.95


def test_a_higher_sensitivity_only_adds():
    image = samples.add_noise(NUCLEI.image, "gaussian", 0.3)
    masks = [nuclei(image, sensitivity=each).labels > 0 for each in (0, 0.5, 1)]
    assert (masks[0] <= masks[1]).all()
    assert (masks[1] <= masks[2]).all()
    assert masks[0].sum() < masks[2].sum()


def test_a_stack_with_thick_slices():
    spacing = 1.5, 0.5, 0.5
    image, truth = balls((20, 80, 80), spacing)
    result = nuclei(image, spacing=spacing)
    assert f1(result, truth) == 1
    assert result.report["parameters"]["size"] == pytest.approx(10, abs=1.5)
    np.testing.assert_allclose(result.table["volume"], 4 / 3 * np.pi * 5**3, rtol=0.25)
    turned = nuclei(image.transpose(1, 2, 0), spacing=(0.5, 0.5, 1.5))
    assert f1(turned, truth.transpose(1, 2, 0)) == 1


def test_a_stack_that_is_thinner_than_its_nuclei():
    result = nuclei(np.stack([NUCLEI.image] * 3), channel_axis=None)
    assert f1(result, np.stack([NUCLEI.truth] * 3)) > 0.95


def test_frames_have_nuclei_of_their_own():
    blank = np.random.default_rng(0).normal(NUCLEI.image.min(), 5, NUCLEI.image.shape)
    labels = nuclei(np.stack([NUCLEI.image, blank, NUCLEI.image[::-1]]), stack_axis=0).labels
    assert not labels[1].any()
    assert metrics.object_f1(labels[2], NUCLEI.truth[::-1]) > 0.97
    assert np.unique(labels).tolist() == list(range(121))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["GFP", "DAPI", "Cy5"], 1),
        (["Hoechst 33342", "actin"], 0),
        (["nuclear GFP", "ch2_dapi"], 1),
        (["tubulin", "H2B-mCherry"], 1),
        (["spindle", "nucleolin", "epi"], None),
        (["PI3K", "DNA-PKcs", "phospho-Histone H3", "nuclear GFP"], None),
        (["actin", "NucBlue"], 1),
        (["actin", "Ch2 - Nuclei"], 1),
        (["DNA damage", "DNA"], 1),
    ],
)
def test_the_names_of_stains_for_dna(names, expected):
    assert dna_channel(names) == expected


def test_the_channel_named_after_dna_is_taken_and_told():
    channels = np.stack([NUCLEI.image[::-1], NUCLEI.image, CYTOPLASM])
    result = nuclei(channels, channel_axis=0, channel_names=["NLS-GFP", "DAPI", "actin"])
    assert f1(result) > 0.97
    assert "channel 1 (DAPI), which stains DNA" in result.summary


def test_of_unnamed_channels_the_one_with_nuclei_is_taken_and_told():
    result = nuclei(np.stack([CYTOPLASM, NUCLEI.image]), channel_axis=0)
    assert f1(result) > 0.97
    assert "channel 1, which looks most like nuclei" in result.summary


def test_a_files_channel_names_are_read(tmp_path):
    channels = np.stack([NUCLEI.image[::-1], NUCLEI.image])
    metadata = {"axes": "CYX", "Channel": {"Name": ["GFP", "Hoechst"]}}
    tifffile.imwrite(tmp_path / "a.ome.tif", channels, metadata=metadata)
    assert f1(nuclei(io.read(tmp_path / "a.ome.tif"))) > 0.97


def test_blue_nuclei_in_green_cytoplasm():
    cells = ndimage.gaussian_filter(1.0 * ndimage.binary_dilation(NUCLEI.truth, iterations=7), 2)
    green = 200 * cells * (0.6 + 0.4 * SPECKS)
    blue = 150 * (NUCLEI.image - NUCLEI.image.min()).astype(float) / np.ptp(NUCLEI.image)
    assert f1(nuclei(np.dstack([0 * blue, green, blue]).astype(np.uint8))) > 0.95


def test_each_point_gets_a_nucleus_of_its_own():
    y, x = middle_of(30)
    bare = np.unravel_index(ndimage.distance_transform_edt(NUCLEI.truth == 0).argmax(), (384, 384))
    points = [(y, x - 4), (y, x + 4), tuple(map(int, bare))]
    labels = nuclei(NUCLEI.image, points=points).labels
    assert len({0, *labels[*np.array(points, int).T]}) == 4
    assert labels.max() == 62


@pytest.mark.parametrize(("point", "cause"), [((9, 400), "384 x 384"), ((1, 2, 3), "not in")])
def test_a_point_outside_the_image_is_refused(point, cause):
    with pytest.raises(SegscopeError, match=cause):
        nuclei(NUCLEI.image, points=[point])


@pytest.mark.parametrize("shape", [(64, 64), (400, 400), (24, 64, 64), (200, 200, 3)], ids=str)
@pytest.mark.parametrize("kind", ["normal", "uniform", "poisson", "flat"])
def test_noise_and_empty_fields_hold_none(shape, kind):
    random = np.random.default_rng(0)
    image = np.ones(shape) if kind == "flat" else getattr(random, kind)(size=shape)
    assert nuclei(image).summary == "Found no nuclei."


def test_a_head_is_not_its_kind_of_image():
    head = samples.head_phantom(2)
    for image in geometry.Scan.placed(head.image, head.affine), head.image[len(head.image) // 2]:
        result = nuclei(image)
        assert not result.labels.any() or result.report["notes"]


@pytest.mark.parametrize(
    ("name", "floor"),
    [
        ("nuclei", 0.91),
        ("fluorescence", 0.845),
        ("stained", 0.78),
        ("monuseg", 0.83),
        ("immunostain", 0.74),
        ("ki67", 0.66),
        ("tissue", 0.52),
        ("volumes", 0.8),
        ("embryos", 0.98),
    ],
)
def test_real_nuclei(real_data, name, floor):
    assert np.mean(nuclei_sets.scores_of(nuclei, name)) >= floor


def test_in_phase_contrast_it_says_what_to_try(real_data):
    for image, _, _ in list(nuclei_sets.labelled("phase"))[:3]:
        assert "teach the network" in nuclei(image).summary


def test_most_are_found_among_sharp_patches_of_eosin_that_are_as_dark_as_they_are():
    patches = ndimage.gaussian_filter(SPECKS - 0.5, 6) > 0
    eosin = hed2rgb(np.dstack([0 * SPECKS, 0.06 * patches, 0 * SPECKS]))
    assert f1(nuclei(section() * eosin)) > 0.85


@pytest.mark.parametrize("side", [8, 20, 40])
def test_a_glaring_speck_does_not_hide_the_nuclei(side):
    image = np.pad(NUCLEI.image, ((0, 0), (0, 60)), "reflect")
    image[100 : 100 + side, 395 : 395 + side] = 30 * NUCLEI.image.max()
    assert metrics.object_f1(nuclei(image).labels[:, :384], NUCLEI.truth) > 0.95


def test_a_blank_frame_does_not_choose_the_channel():
    frame = np.stack([CYTOPLASM, NUCLEI.image])[:, :160, :160]
    series = np.stack([frame, 300 * SPECKS[None, :160, :160].repeat(2, 0), frame], axis=1)
    assert "channel 1" in nuclei(series, channel_axis=0, stack_axis=0).summary


def test_a_size_in_the_wrong_unit_is_pointed_out():
    assert "is 28,000.0 pixels" in nuclei(NUCLEI.image, 14, spacing=(5e-4, 5e-4)).summary
