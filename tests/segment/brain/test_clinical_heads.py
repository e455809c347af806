"""Heads as a clinical study has them: diseased, enhanced, padded, or no anatomy at all."""

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage

from napari_segscope import SegscopeError, io
from napari_segscope.core import declare, lazy
from napari_segscope.geometry.scan import Scan
from napari_segscope.samples import head_phantom
from napari_segscope.segment import brain_mask, structures, tissue
from napari_segscope.segment.brain.fit_quality import contrast_of, has_fine_detail
from support import heads
from support.datasets import folder
from tests.scenes import agreement
from tests.segment.brain.scenes import with_brain

VENTRICLES = (4, 5, 14, 15, 43, 44)
WHITE = (2, 41, 7, 46, 16, 28, 60)


@pytest.fixture(scope="module")
def phantom():
    return head_phantom(3)


@pytest.fixture(scope="module")
def healthy(phantom):
    return tissue(phantom.scan)


@pytest.fixture(scope="module")
def lesioned(phantom):
    """The phantom with 25 mL of its deepest white matter as dark as grey, and their mask."""
    depth = ndimage.gaussian_filter(np.float32(phantom.truth == 3), 1.5)
    depth *= phantom.truth == 3
    lesions = depth >= np.sort(depth, axis=None)[-round(25 / 0.027)]
    return phantom.scan.with_data(np.where(lesions, 0.65, 1) * phantom.image), lesions


def test_a_healthy_head_raises_no_doubt(healthy):
    assert "notes" not in healthy.report
    assert healthy.report["unexplained_ml"] < 5
    assert healthy.report["atlas_fit"] > 0.3


def test_the_structures_add_up_to_nearly_the_tissues(phantom, healthy):
    parts = structures(phantom.scan).labels
    assert heads.overlap(np.isin(parts, WHITE), healthy.labels == 3) > 0.96
    assert heads.overlap(np.isin(parts, (24, *VENTRICLES)), healthy.labels == 1) > 0.95


def test_a_tumour_is_reported_by_every_method(phantom):
    distance = np.linalg.norm(np.indices(phantom.truth.shape).T - (36, 40, 24), axis=-1).T
    tumour = (3 * distance < 18) & (phantom.truth > 0)
    scan = phantom.scan.with_data(np.where(tumour, 230, phantom.image))
    for run in tissue, structures, brain_mask:
        found = run(scan)
        assert found.report["unexplained_ml"] == pytest.approx(tumour.sum() * 0.027, rel=0.4)
        assert "unlike a healthy brain" in found.summary


def test_lesions_that_nobody_gave_are_mentioned(lesioned):
    assert "give the lesions" in tissue(lesioned[0]).summary


def test_given_lesions_are_white_matter(lesioned, healthy):
    scan, lesions = lesioned
    found = tissue(scan, lesions=lesions)
    assert (found.labels[lesions] == 3).all()
    assert (found.fractions[2, lesions] == 1).all()
    assert (found.memberships[:2, lesions] == 0).all()
    np.testing.assert_allclose(found.table["volume_ml"], healthy.table["volume_ml"], rtol=0.02)
    parts = structures(scan, lesions=lesions)
    assert np.isin(parts.labels[lesions], WHITE).all()
    for each in found, parts:
        assert each.report["lesion_ml"] == pytest.approx(lesions.sum() * 0.027)
        assert "count as white matter" in each.summary
        assert "notes" not in each.report


def test_lesions_count_in_a_preview_and_tile_by_tile(lesioned, monkeypatch):
    scan, lesions = lesioned
    whole = tissue(scan, lesions=lesions).labels
    index = lesions.sum(axis=(0, 2)).argmax()
    region = np.s_[:, index : index + 1, :]
    preview = declare.fit(tissue, scan, lesions=lesions).labels_in(region)
    assert (preview[lesions[region]] == 3).all()
    monkeypatch.setattr(lazy, "TILE_VALUES", 100_000)
    tiled = tissue(scan.with_data(da.from_array(scan.data, 40)), lesions=lesions).labels
    assert agreement(tiled, whole) > 0.999


def test_lesions_need_a_class_that_is_white_matter(phantom, lesioned):
    scan, lesions = lesioned
    stripped = scan.data * (phantom.truth > 0)
    assert (tissue(stripped, contrast="T1", lesions=lesions).labels[lesions] == 3).all()
    with pytest.raises(SegscopeError, match="no class here has that name"):
        tissue(stripped, lesions=lesions)


def test_a_mask_of_something_else_is_no_lesions(phantom, healthy):
    with pytest.raises(SegscopeError, match="something else"):
        tissue(phantom.scan, lesions=phantom.truth)
    assert "outside the brain" in structures(phantom.scan, lesions=phantom.truth == 0).summary
    none = tissue(phantom.scan, lesions=np.zeros_like(phantom.truth))
    assert none.report["lesion_ml"] == 0
    np.testing.assert_array_equal(none.labels, healthy.labels)


def test_a_scan_without_grey_white_contrast_gives_brain_and_ventricles(phantom):
    scan = with_brain(phantom, (20, 131, 130), 4)
    ventricles = np.isin(structures(phantom.scan).labels, VENTRICLES)
    found = tissue(scan)
    assert found.table["name"].tolist() == ["CSF outside ventricles", "Ventricles", "Brain tissue"]
    assert found.report["contrast"] == "FLAIR"
    assert heads.overlap(found.labels == 3, phantom.truth > 1) > 0.95
    assert heads.overlap(found.labels == 2, ventricles) > 0.75
    np.testing.assert_allclose(found.fractions.sum(axis=0), found.labels > 0, atol=1e-5)
    assert agreement(found.model.predict(scan).labels, found.labels) > 0.995
    with pytest.raises(SegscopeError, match="orientation"):
        found.model.predict(scan.data * (phantom.truth > 0), spacing=scan.spacing)

    parts = structures(scan)
    assert set(parts.table["label"]) <= {24, 90, *VENTRICLES}
    assert heads.overlap(parts.labels == 90, phantom.truth > 1) > 0.95
    assert "measured as one" in parts.summary


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ((40, 110, 150), "T1"),
        ((50, 82, 89), "T1"),
        ((12, 85, 89), "FLAIR"),
        ((45, 190, 165), "FLAIR"),
        ((225, 110, 85), "T2"),
        ((150, 138, 112), "PD"),
    ],
    ids=["MPRAGE", "spin echo", "old brain's FLAIR", "FLAIR", "T2", "PD"],
)
def test_contrasts_are_told_apart(levels, expected):
    assert contrast_of(*levels) == expected


def test_interpolation_adds_no_detail():
    noise = np.random.default_rng(0).normal(size=(48, 48, 8))
    spacing = np.array([1, 1, 4])
    assert has_fine_detail(noise, spacing, np.array([24, 24, 4]))
    enlarged = ndimage.zoom(noise[:24, :24], (2, 2, 1))
    assert not has_fine_detail(enlarged, spacing * (1.2, 1.2, 1), np.array([24, 24, 4]))


def computed_tomogram(phantom):
    inside = phantom.truth > 0
    flesh = ndimage.binary_fill_holes(phantom.image > 50)
    around = np.where(ndimage.binary_dilation(inside, iterations=2), 1100, 1030 * flesh - 1000)
    return np.where(inside, with_brain(phantom, (8, 38, 29), 4).data, around)


@pytest.mark.parametrize("kind", ["CT", "windowed CT", "diffusion", "perfusion", "M0"])
def test_what_is_no_anatomical_mr_gives_a_mask_but_no_tissues(phantom, kind):
    scan = {
        "CT": lambda: phantom.scan.with_data(computed_tomogram(phantom)),
        "windowed CT": lambda: phantom.scan.with_data(computed_tomogram(phantom).clip(0, 80)),
        "diffusion": lambda: with_brain(phantom, (25, 100, 85), 5, scalp=0.1),
        "perfusion": lambda: with_brain(phantom, (0, 60, 25), 5, scalp=0),
        "M0": lambda: with_brain(phantom, (120, 100, 80), 2, scalp=0.2),
    }[kind]()
    for run in tissue, structures:
        with pytest.raises(SegscopeError, match="a CT" if "CT" in kind else "not an anatomical"):
            run(scan)
    mask = brain_mask(scan)
    assert mask.report["contrast"] is None
    assert heads.overlap(mask.labels > 0, phantom.truth > 0) > 0.9
    assert not tissue(scan, mask=mask, atlas=False).names


def test_nearly_black_ventricles_stay_in_a_stripped_brain(phantom):
    inside = phantom.truth > 0
    is_black = np.isin(structures(phantom.scan).labels, (4, 43))
    is_black &= ndimage.binary_erosion(inside, iterations=2)
    ripple = np.random.default_rng(0).uniform(0.1, 1, inside.shape)
    ripple *= ndimage.binary_dilation(inside)
    found = tissue(phantom.scan.with_data(np.where(inside & ~is_black, phantom.image, ripple)))
    assert (found.labels[is_black] == 1).mean() > 0.99
    assert (found.labels[~inside] > 0).sum() < 20


def test_a_bare_skull_is_no_stripped_brain(phantom):
    with pytest.raises(SegscopeError, match="No adult head"):
        tissue(phantom.scan.with_data((computed_tomogram(phantom) - 200).clip(min=0)))


@pytest.mark.parametrize("junk", ["padding", "noise", "a slab"])
def test_negative_air_changes_next_to_nothing(phantom, healthy, junk):
    is_air = ~ndimage.binary_dilation(phantom.truth > 0, iterations=5) & (phantom.image < 30)
    values = -32768
    if junk == "noise":
        values = -np.abs(np.random.default_rng(0).normal(0, 500, is_air.shape))
    if junk == "a slab":
        is_air[3:] = False
    found = tissue(phantom.scan.with_data(np.where(is_air, values, phantom.image)))
    np.testing.assert_allclose(found.table["volume_ml"], healthy.table["volume_ml"], rtol=0.02)


@pytest.mark.parametrize("within", ["image", "brain"])
def test_a_standardised_scan_keeps_its_negative_values(phantom, healthy, within):
    sample = phantom.image[phantom.truth > 0] if within == "brain" else phantom.image
    found = tissue(phantom.scan.with_data((phantom.image - sample.mean()) / sample.std()))
    assert agreement(found.labels, healthy.labels) > 0.995


@pytest.mark.usefixtures("real_data")
class TestRealHeads:
    @pytest.mark.parametrize("name", ["bold", "dwi"])
    def test_echo_planar_scans_are_refused_raw_stripped_and_enlarged(self, name):
        scan = heads.head(f"unusual/{name}")
        stripped = scan.with_data(scan.data * brain_mask(scan).labels)
        halves = np.diag([0.5, 0.5, 0.5, 1])
        enlarged = Scan.placed(ndimage.zoom(np.float32(scan.data), 2), scan.affine @ halves)
        for each in scan, stripped, enlarged:
            with pytest.raises(SegscopeError, match="not an anatomical"):
                tissue(each)

    def test_an_enhanced_tumour_gives_volumes_and_a_warning(self):
        found = structures(heads.head("unusual/tumour_T1_gadolinium"))
        assert found.report["contrast"] == "T1"
        assert 1000 < found.table.set_index("label")["volume_ml"][90] < 1300
        assert "tumour" in found.summary

    def test_an_old_brains_flair_agrees_with_its_t1(self):
        flair, t1 = (
            structures(io.read(folder("lesions/elderly") / f"Subj01_{contrast}.nii.gz"))
            for contrast in ("FLAIR", "T1")
        )
        assert (flair.report["contrast"], t1.report["contrast"]) == ("FLAIR", "T1")
        sizes = [
            [(labels > 0).sum(), np.isin(labels, VENTRICLES).sum()]
            for labels in (flair.labels, t1.labels)
        ]
        np.testing.assert_allclose(*sizes, rtol=0.1)

    def test_very_large_ventricles_are_found(self):
        scan, truth = heads.with_wide_ventricles("ixi/IXI452", 10)
        assert heads.overlap(np.isin(structures(scan).labels, (4, 5, 43, 44)), truth) > 0.9
        assert (tissue(scan).labels[truth] == 1).mean() > 0.9

    def test_the_rim_of_a_t2_is_no_white_matter(self):
        assert heads.white_in_rim_ml(heads.head("unusual/patient03_T2")) < 5

    def test_a_tightly_stripped_brain_keeps_its_gyri(self):
        labels = tissue(heads.head("ibsr/IBSR_04")).labels
        assert heads.overlap(labels == 2, heads.head("ibsr/IBSR_04_label").data == 2) > 0.85

    def test_the_scalp_of_a_slab_is_not_taken_for_cortex(self):
        scan = io.read(folder("lesions") / "training02_FLAIR.nii.gz")
        affine = scan.affine.copy()
        affine[:, 3] += 38 * affine[:, 2]
        with pytest.raises(SegscopeError, match="No adult head"):
            structures(io.Scan.placed(scan.data[:, :, 38:], affine))
