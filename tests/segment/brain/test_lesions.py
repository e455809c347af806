"""`lesions` on generated heads, whose lesions and their locations are known, and on real ones."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from napari_segscope import SegscopeError, io
from napari_segscope.core.kinds import Kind
from napari_segscope.geometry import Scan
from napari_segscope.geometry.orientation import Reorientation
from napari_segscope.pipeline.recipe import Recipe
from napari_segscope.pipeline.step import Step
from napari_segscope.samples import head_phantom, lesion_phantom
from napari_segscope.samples.lesions import LESIONS
from napari_segscope.segment import lesions, structures
from napari_segscope.segment.brain.head import forget_fit
from napari_segscope.segment.brain.lesions import analysis, features
from napari_segscope.segment.brain.lesions.normalised_flair import BrainBox
from support import datasets, heads
from support.heads import lesion_scores
from tools.fit_lesions import read_people

DRAWN_LOCATIONS = [location for location, *_ in LESIONS]
VOXEL_MM = 2.5


@pytest.fixture(scope="module")
def phantom():
    return lesion_phantom(VOXEL_MM)


@pytest.fixture(scope="module")
def t1():
    """Of the same head, on a grid that starts elsewhere and has its axes in another order."""
    scan = lesion_phantom(VOXEL_MM, "T1").scan
    affine = scan.affine[:, [2, 1, 0, 3]]
    affine[:, 3] += 2 * affine[:, 1]
    return Scan.placed(scan.data.T[:, 2:], affine)


@pytest.fixture(scope="module")
def result(phantom):
    return lesions(phantom.scan)


def middle_of(is_inside):
    return np.unravel_index(ndimage.distance_transform_edt(is_inside).argmax(), is_inside.shape)


def random_axes(random):
    """An affine that reorders and flips three axes."""
    affine = np.eye(4)
    affine[:3, :3] = np.eye(3)[random.permutation(3)] * random.choice([-1, 1], 3)
    return affine


def test_a_flair_without_one_bright_voxel_has_no_lesions(phantom, monkeypatch):
    monkeypatch.setattr(features, "_FAINTEST", 100)
    forget_fit()
    found = lesions(phantom.scan)
    forget_fit()
    assert not found.probability.any()
    assert found.outcome == "Found no lesions."


def test_it_finds_the_lesions_and_numbers_them_by_size(phantom, result):
    scores = lesion_scores(result.labels > 0, phantom.truth > 0)
    assert scores["Dice"] > 0.9
    assert scores["F1"] > 0.85
    assert result.kind is Kind.OBJECTS
    assert result.labels.max() == ndimage.label(result.labels, np.ones((3, 3, 3)))[1]
    assert result.table["volume_ml"].is_monotonic_decreasing


def test_a_healthy_head_gets_next_to_nothing():
    assert lesions(head_phantom(VOXEL_MM, "FLAIR").scan).table["volume_ml"].sum() < 0.2


def test_table_and_sentence_follow_edited_labels(phantom, result):
    edited = phantom.truth.astype(np.uint32) * 1000
    table = result.table_of(edited)
    assert table["location"].tolist() == DRAWN_LOCATIONS
    sizes = np.bincount(phantom.truth.ravel())[1:] * VOXEL_MM**3 / 1000
    np.testing.assert_allclose(table["volume_ml"], sizes)
    assert result.outcome_of(edited) == (
        f"Found 7 lesions, {sizes.sum():.2f} mL in all: "
        "3 periventricular, 2 juxtacortical, 1 deep, 1 infratentorial."
    )
    assert result.table_of(edited.astype(float)).equals(table)
    assert result.outcome_of(0 * edited) == "Found no lesions."
    assert list(result.table_of(0 * edited)) == list(table)


def test_the_volumes_are_those_of_structures(phantom, result):
    table = structures(phantom.scan).table
    is_fluid = table["name"].str.contains("CSF|Ventricle|Vent$")
    assert result.report["intracranial_ml"] == pytest.approx(table["volume_ml"].sum())
    assert result.report["brain_ml"] == pytest.approx(table["volume_ml"][~is_fluid].sum(), rel=0.02)
    assert result.report["contrast"] == "FLAIR"


def test_a_higher_sensitivity_only_adds_and_reuses_the_analysis(phantom, monkeypatch):
    masks = [lesions(phantom.scan, sensitivity=0).labels > 0]
    with monkeypatch.context() as patch:
        patch.setattr(analysis.Analysis, "of", None)
        masks += [lesions(phantom.scan, sensitivity=s).labels > 0 for s in (0.3, 0.7, 1)]
        forget_fit()
        with pytest.raises(TypeError):
            lesions(phantom.scan)
    assert (np.diff(np.array(masks, int), axis=0) >= 0).all()
    assert masks[0].sum() < masks[-1].sum()


def test_a_scan_changed_in_place_is_analysed_anew():
    phantom = lesion_phantom(3)
    first = lesions(phantom.scan)
    phantom.image[phantom.truth == 1] /= 1.7
    assert first.labels[phantom.truth == 1].mean() > 0.8
    assert not lesions(phantom.scan).labels[phantom.truth == 1].any()


def test_the_probability_is_high_in_lesions_alone(phantom, result):
    probability = result.probability
    assert probability.dtype == np.float32
    assert 0 <= probability.min() < probability.max() <= 1
    assert np.median(probability[phantom.truth > 0]) > 0.9
    assert np.sum(probability[phantom.truth == 0] > 0.5) < 0.2 * np.count_nonzero(phantom.truth)


def test_the_order_of_the_axes_changes_nothing(phantom, result):
    turn = Reorientation.between(phantom.affine, random_axes(np.random.default_rng(3)))
    affine = turn.affine(phantom.affine, phantom.image.shape)
    turned = lesions(Scan.placed(turn.array(phantom.image, 0), affine))
    np.testing.assert_array_equal(turned.labels, turn.array(result.labels, 0))
    assert turned.summary == result.summary


@pytest.mark.parametrize("seed", range(12))
def test_the_box_leads_to_the_same_voxels_and_places_as_the_scan(seed):
    random = np.random.default_rng(seed)
    affine = random_axes(random) @ np.diag([*random.uniform(0.5, 5, 3), 1])
    volume = random.random(random.integers(5, 9, 3))
    brain = np.zeros(volume.shape, bool)
    brain[1:-2, 2:-1, 1:] = True
    box = BrainBox.around(brain, affine)
    in_box = np.indices(box.shape).reshape(3, -1)
    in_scan = box.to_scan(in_box)
    np.testing.assert_array_equal(volume[*in_scan], box.crop(volume).ravel())
    np.testing.assert_array_equal(box.from_scan(in_scan), in_box)
    np.testing.assert_array_equal(box.restore(box.crop(volume)), volume * brain)
    places = box.world_points(np.arange(brain.sum()))
    np.testing.assert_allclose(places, (affine[:3, :3] @ in_scan).T, atol=1e-4)


def test_stripped_masked_and_multi_channel_scans_agree(phantom, result):
    brain = head_phantom(VOXEL_MM).truth
    channels = np.stack([phantom.image, phantom.image[::-1]], axis=-1)
    for found in (
        lesions(phantom.scan.with_data(phantom.image * (brain > 0))),
        lesions(phantom.scan, mask=brain.astype(float)),
        lesions(channels, channel_axis=3, affine=phantom.affine),
    ):
        assert heads.overlap(found.labels > 0, result.labels > 0) > 0.93


def test_hot_pixels_in_white_matter_are_no_lesions(phantom, result):
    is_white = (head_phantom(VOXEL_MM).truth == 3) & (phantom.truth == 0)
    hot = np.flatnonzero(ndimage.binary_erosion(is_white, iterations=2))[::400]
    image = phantom.image.copy()
    image.flat[hot] = 1e5
    assert len(hot) > 5
    assert not lesions(phantom.scan.with_data(image)).labels.flat[hot].any()


def test_a_click_outlines_a_lesion_too_faint_to_be_found(phantom):
    is_faint = phantom.truth == 6
    image = np.where(is_faint, phantom.image * (1.3 / 1.7), phantom.image)
    found = lesions(phantom.scan.with_data(image), sensitivity=0)
    assert not found.labels[is_faint].any()
    outlined = np.zeros(image.shape, bool)
    outlined[found.lesion_at(middle_of(is_faint))] = True
    assert heads.overlap(outlined, is_faint) > 0.5


def test_a_click_on_plain_white_matter_outlines_nothing(phantom):
    is_gone = phantom.truth == 6
    found = lesions(phantom.scan.with_data(np.where(is_gone, phantom.image / 1.7, phantom.image)))
    assert not found.lesion_at(middle_of(is_gone))[0].size


def test_a_click_respects_the_labels_as_they_are(result):
    largest = result.labels == 1
    click = middle_of(largest)
    np.testing.assert_array_equal(result.lesion_at(click), np.nonzero(largest))
    painted = np.zeros_like(result.labels)
    painted[click[0] + 1 :] = 5
    np.testing.assert_array_equal(result.lesion_at(click, painted), np.nonzero(largest > painted))
    assert not result.lesion_at((0, 0, 0))[0].size
    with pytest.raises(SegscopeError, match="no voxel"):
        result.lesion_at((0, 0, 999))


def test_a_t1_on_its_own_grid_gives_the_locations_though_the_head_moved(phantom, result, t1):
    motion = np.eye(4)
    motion[:3, :3] = Rotation.from_euler("z", 6, degrees=True).as_matrix()
    motion[:3, 3] = 7, -4, 5
    found = lesions(phantom.scan, t1=Scan.placed(t1.data, motion @ t1.affine))
    assert found.report["used_t1"]
    np.testing.assert_array_equal(found.labels, result.labels)
    assert found.table_of(phantom.truth)["location"].tolist() == DRAWN_LOCATIONS


def test_a_t1_that_cannot_help_is_left_out_with_a_note(phantom, result):
    for wrong in np.ones(phantom.image.shape), phantom.image:
        found = lesions(phantom.scan, t1=wrong)
        assert not found.report["used_t1"]
        assert "The T1 was not used" in found.summary
        assert found.table.equals(result.table)
    with pytest.raises(SegscopeError, match="T1"):
        lesions(phantom.scan, t1=phantom.image[1:])


@pytest.mark.parametrize("contrast", ["T1", "T2"])
def test_another_contrast_gets_a_sentence(contrast):
    with pytest.raises(SegscopeError, match=f"found on a FLAIR.* looks like a {contrast}"):
        lesions(head_phantom(4, contrast).scan)


def test_a_plain_array_gets_a_sentence(phantom):
    with pytest.raises(SegscopeError, match="no orientation"):
        lesions(phantom.image)


@pytest.mark.parametrize("method", ["tissue", "structures"])
def test_a_recipe_hands_the_lesions_on(phantom, result, method):
    made = Recipe([Step("lesions"), Step(method, labels_as="lesions")]).run(phantom.scan)
    assert made.report["lesion_ml"] == pytest.approx(result.table["volume_ml"].sum(), rel=0.01)
    names = {made.named_classes[label].name for label in np.unique(made.labels[result.labels > 0])}
    assert not any("CSF" in name or "Cortex" in name or "Grey" in name for name in names)


def test_real_lesions_match_the_experts(real_data):
    people = read_people(datasets.folder("lesions"))
    scores = [lesion_scores(lesions(scan).labels > 0, truth) for scan, truth in people.values()]
    assert np.mean([each["Dice"] for each in scores]) > 0.72
    assert np.mean([each["F1"] for each in scores]) > 0.62


def test_an_old_brain_is_taken_for_a_flair_and_its_t1_is_not(real_data):
    folder = real_data.folder("lesions/elderly")
    assert (
        lesions(io.read(folder / "Subj01_FLAIR.nii.gz")).table["location"][0] == "periventricular"
    )
    for scan in io.read(folder / "Subj01_T1.nii.gz"), heads.head("unusual/dwi"):
        with pytest.raises(SegscopeError, match="found on a FLAIR"):
            lesions(scan)


def test_the_t1_of_another_person_is_left_out(real_data):
    folder = real_data.folder("lesions/elderly")
    flair = io.read(folder / "Subj04_FLAIR.nii.gz")
    assert lesions(flair, t1=io.read(folder / "Subj04_T1.nii.gz")).report["used_t1"]
    assert not lesions(flair, t1=io.read(folder / "Subj01_T1.nii.gz")).report["used_t1"]
