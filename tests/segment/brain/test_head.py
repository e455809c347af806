"""`brain_mask`, `structures` and `tissue` on scans with an orientation."""

import json
import pickle

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage

from napari_segscope import Cancelled, SegscopeError, geometry, io, metrics, set_threads, watching
from napari_segscope.core import declare, lazy
from napari_segscope.geometry.scan import Scan
from napari_segscope.samples import head_phantom
from napari_segscope.segment import brain_mask, structures, tissue
from napari_segscope.segment.brain.head import forget_fit
from support import heads
from tests.scenes import agreement
from tests.segment.brain.scenes import with_brain

NAMES = ["CSF", "Grey matter", "White matter"]


@pytest.fixture(scope="module")
def phantom():
    return head_phantom(3)


@pytest.fixture(scope="module")
def result(phantom):
    return tissue(phantom.scan)


def worst_dice(labels, truth):
    return min(metrics.dice(labels, truth).values())


def knee(*, zero_air):
    x, y, z = np.ogrid[-84:84:3, -84:84:3, -80:80:3]
    radius, bone = np.hypot(x, y / 1.1), np.hypot(x, y - 8) - 18 * np.exp(-((z / 35) ** 2))
    parts = [(bone < 19) & (abs(z) < 4), bone < 16, bone < 19, radius < 55, radius < 65]
    image = np.select(np.broadcast_arrays(*parts), [70, 200, 10, 80, 220])
    image = np.abs(image + np.random.default_rng(0).normal(0, 5, image.shape))
    return Scan.placed(image * (radius < 65) if zero_air else image, np.diag([3, 3, 3, 1]))


def test_a_raw_head_gets_named_tissues_and_no_scalp(phantom, result):
    assert result.table["name"].tolist() == NAMES
    assert result.report["contrast"] == "T1"
    assert heads.overlap(result.labels > 0, phantom.truth > 0) > 0.97
    assert worst_dice(result.labels, phantom.truth) > 0.85
    assert result.report["field_percent"] == pytest.approx(20, abs=5)
    json.dumps(result.report, allow_nan=False)


def test_mask_tissues_and_structures_cover_the_same_brain(phantom, result):
    mask, parts = brain_mask(phantom.scan), structures(phantom.scan)
    np.testing.assert_array_equal(mask.labels, result.labels > 0)
    np.testing.assert_array_equal(parts.labels > 0, mask.labels)
    assert parts.table["volume_ml"].sum() == pytest.approx(mask.table["volume_ml"].item())
    assert (result.labels[np.isin(parts.labels, (10, 11, 12, 49, 50, 51))] == 2).mean() > 0.9


def test_left_and_right_are_the_patients(phantom):
    found = structures(phantom.scan)
    assert len(found.table) == 32
    for label, name in zip(found.table["label"], found.table["name"], strict=True):
        x = (phantom.affine @ [*np.argwhere(found.labels == label).mean(axis=0), 1])[0]
        assert (
            x < 0
            if name.startswith("Left-")
            else x > 0
            if name.startswith("Right-")
            else abs(x) < 6
        )


def test_a_preview_shows_what_the_full_run_gives(phantom, result):
    region = np.s_[:, 30:31, :]
    assert (
        agreement(declare.fit(tissue, phantom.scan).labels_in(region), result.labels[region])
        > 0.9995
    )
    found = structures(phantom.scan)
    np.testing.assert_array_equal(found.labels_in(region), found.labels[region])


def test_one_pass_gives_the_labels_and_the_partial_volumes_of_two(result):
    whole = tuple(slice(0, length) for length in result.labels.shape)
    np.testing.assert_array_equal(result.labels, result.labels_in(whole))
    millilitres = result.fractions.sum(axis=(1, 2, 3), dtype=float) * 3**3 / 1000
    np.testing.assert_allclose(result.table["partial_volume_ml"], millilitres)


def test_a_large_head_is_labelled_tile_by_tile(phantom, result, monkeypatch):
    monkeypatch.setattr(lazy, "TILE_VALUES", 100_000)
    found = tissue(phantom.scan.with_data(da.from_array(phantom.image, 40)))
    assert lazy.is_lazy(found.labels)
    assert agreement(found.labels, result.labels) > 0.999
    volumes = ["volume_ml", "partial_volume_ml"]
    np.testing.assert_allclose(found.table[volumes], result.table[volumes], rtol=1e-3)


def test_classes_of_ones_own_are_found_within_the_brain(phantom, result):
    found = tissue(phantom.scan, 4)
    np.testing.assert_array_equal(found.labels > 0, result.labels > 0)
    assert not found.names
    assert "intensity alone" in found.summary


def test_a_wrong_contrast_misnames_nothing(phantom):
    found = tissue(phantom.scan, contrast="T2")
    assert found.table["name"].tolist() == NAMES
    assert "not T2" in found.summary


def test_a_second_contrast_counts_only_where_it_reaches(phantom, result):
    second = head_phantom(3, "T2").image
    second[:30] = 0
    found = tissue([phantom.scan, phantom.scan.with_data(second)])
    assert worst_dice(found.labels, phantom.truth) > worst_dice(result.labels, phantom.truth) - 0.01
    assert agreement(found.labels[:29], result.labels[:29]) > 0.99


def test_the_order_of_the_axes_and_the_thread_count_change_nothing(phantom, result):
    flip = np.diag([1.0, -1, 1, 1])
    flip[1, 3] = phantom.image.shape[1] - 1
    turned = Scan.placed(phantom.image[:, ::-1].T, (phantom.affine @ flip)[:, [2, 1, 0, 3]])
    forget_fit()
    try:
        set_threads(1)
        assert agreement(tissue(turned).labels, result.labels[:, ::-1].T) > 0.99999
    finally:
        set_threads(None)


def test_the_scale_changes_next_to_nothing(phantom, result):
    labels = tissue(phantom.scan.with_data(phantom.image.astype(float) * 1e-7)).labels
    assert agreement(labels, result.labels) > 0.999


def test_a_bright_patch_moves_no_volume_by_two_percent(phantom, result):
    places, image = np.argwhere(phantom.truth), phantom.image.copy()
    nearest = np.square(places - (24, 40, 36)).sum(axis=1).argsort()[: len(places) // 200]
    image[*places[nearest].T] = 600
    found = tissue(phantom.scan.with_data(image))
    np.testing.assert_allclose(found.table["volume_ml"], result.table["volume_ml"], rtol=0.02)


def test_a_t2_head_is_numbered_by_brightness_and_coloured_by_tissue(result):
    t2 = head_phantom(3, "T2", seed=1)
    found = tissue(t2.scan)
    assert (found.report["contrast"], found.table["name"].tolist()) == ("T2", NAMES[::-1])
    assert worst_dice((4 - found.labels) % 4, t2.truth) > 0.85
    assert found.named_classes[3] == result.named_classes[1]


def test_a_model_finds_the_brain_of_another_head(result):
    other = head_phantom(3, seed=2)
    model = pickle.loads(pickle.dumps(result.model))
    assert worst_dice(model.predict(other.scan).labels, other.truth) > 0.85
    stripped = model.predict(other.image * (other.truth > 0), spacing=other.spacing)
    assert worst_dice(stripped.labels, other.truth) > 0.85
    with pytest.raises(SegscopeError, match="brain mask"):
        model.predict(other.image, spacing=other.spacing)


def test_a_stripped_or_masked_brain_keeps_its_outline(phantom):
    inside = phantom.truth > 0
    stripped = tissue(phantom.scan.with_data(phantom.image * inside))
    for found in stripped, tissue(phantom.scan, mask=inside):
        np.testing.assert_array_equal(found.labels > 0, inside)
        assert found.report["atlas"]


def test_a_mask_of_the_whole_head_names_no_scalp(phantom):
    found = tissue(phantom.scan, mask=phantom.image > 0)
    assert heads.overlap(found.labels > 0, phantom.truth > 0) > 0.97
    assert "holds scalp" in found.summary


def test_a_brain_that_was_stripped_with_its_skull_names_no_skull(phantom):
    to_brain = ndimage.distance_transform_edt(phantom.truth == 0, phantom.scan.spacing)
    found = tissue(phantom.scan.with_data(phantom.image * (to_brain <= 8)))
    assert heads.overlap(found.labels > 0, phantom.truth > 0) > 0.97


@pytest.mark.parametrize("method", [tissue, structures])
def test_a_mask_is_no_scan(phantom, method):
    with pytest.raises(SegscopeError, match="as in a mask"):
        method(phantom.scan.with_data((phantom.truth > 1).astype(np.uint8)))


def test_a_thick_slab_that_misses_the_top_says_so(phantom):
    slab = np.s_[16:48:2]
    affine = phantom.affine @ [[2, 0, 0, 16], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    found = tissue(Scan.placed(phantom.image[slab], affine))
    assert heads.overlap(found.labels > 0, phantom.truth[slab] > 0) > 0.96
    assert "lies beyond the scan" in found.summary


@pytest.mark.parametrize("zero_air", [False, True])
def test_a_knee_gets_a_sentence(zero_air):
    scan = knee(zero_air=zero_air)
    for run in tissue, brain_mask, structures, lambda each: tissue(each, contrast="T1"):
        with pytest.raises(SegscopeError, match="No adult head"):
            run(scan)


@pytest.mark.parametrize(
    "header",
    [np.diag([1, -1, 1, 1]), np.diag([0.65, 0.65, 0.65, 1]), np.diag([0.1, 0.1, 0.1, 1])],
    ids=["back to front", "infant", "mouse"],
)
def test_a_stripped_brain_that_the_atlas_does_not_fit_goes_by_intensity(phantom, header):
    scan = Scan.placed(phantom.image * (phantom.truth > 0), header @ phantom.affine)
    found = tissue(scan)
    np.testing.assert_array_equal(found.labels, tissue(scan.data, spacing=scan.spacing).labels)
    assert "the atlas does not fit" in found.summary
    assert not found.names


@pytest.mark.parametrize("levels", [(132, 135, 131), (137, 138, 115)])
def test_a_scan_that_hides_the_csf_gives_a_mask_but_no_tissues(phantom, levels):
    scan = with_brain(phantom, levels, 4)
    assert heads.overlap(brain_mask(scan).labels > 0, phantom.truth > 0) > 0.95
    for run in tissue, structures, lambda each: tissue(each, contrast="PD"):
        with pytest.raises(SegscopeError, match="CSF from brain"):
            run(scan)


def test_a_pd_scan_that_parts_the_tissues_is_welcome(phantom):
    found = tissue(with_brain(phantom, (156, 138, 112), 3), contrast="PD")
    assert (found.report["contrast"], found.table["name"].tolist()) == ("PD", NAMES[::-1])


def test_what_the_atlas_cannot_take(phantom):
    with pytest.raises(SegscopeError, match="no orientation"):
        brain_mask(phantom.image)
    stripped = phantom.image * (phantom.truth > 0)
    one = Scan.placed(stripped[30:31], phantom.affine)
    assert "not a single volume" in tissue(one).summary
    with pytest.raises(SegscopeError, match="a slice or a series"):
        structures(one)
    with pytest.raises(SegscopeError, match="brain mask"):
        tissue(phantom.scan.with_data(np.stack([phantom.image] * 2)))
    with pytest.raises(SegscopeError, match="mask is empty"):
        tissue(phantom.scan, mask=np.zeros_like(phantom.truth))
    with pytest.raises(SegscopeError, match="4 x 4"):
        brain_mask(phantom.image, affine=np.zeros((4, 4)))


def test_a_format_1_recipe_goes_by_intensity(phantom, tmp_path):
    (tmp_path / "old.toml").write_text('format = 1\nmethod = "tissue"\n')
    scan = phantom.scan.with_data(phantom.image * (phantom.truth > 0))
    found = io.read_recipe(tmp_path / "old.toml").run(scan)
    np.testing.assert_array_equal(found.labels, tissue(scan.data, spacing=scan.spacing).labels)


def test_the_fit_can_be_cancelled(phantom):
    def stop(stage, _):
        if stage == "Fitting the atlas":
            raise Cancelled

    forget_fit()
    with pytest.raises(Cancelled), watching(stop):
        brain_mask(phantom.scan)


@pytest.mark.usefixtures("real_data")
def test_a_real_head():
    scores = heads.ixi_scores(heads.ixi_halves()["Held out"][0])
    floors = {"Brain mask": 0.97, "Grey": 0.77, "White": 0.86, "Nuclei called grey": 0.8}
    assert all(scores[name] > floor for name, floor in floors.items()), scores
    assert scores["Nine structures"] > 0.81


@pytest.mark.usefixtures("real_data")
def test_a_registered_t2_leaves_real_ventricles_csf():
    t1, t2 = (heads.head(f"clinical/patient01_study1_{name}") for name in ("T1W", "T2W"))
    both = [t1, geometry.resample(t2, like=t1)]
    ventricles = np.isin(structures(t1).labels, (4, 43))
    plain = tissue(both, mask=heads.head("clinical/patient01_study1_T1W_label"), atlas=False)
    for found in tissue(both), plain:
        assert (found.labels[ventricles] == 1).mean() > 0.7


@pytest.mark.usefixtures("real_data")
def test_the_dark_rim_of_a_real_t2_does_not_draw_csf_into_grey():
    name = "clinical/patient01_study1_T2W"
    found = tissue(heads.head(name), mask=heads.head(f"{name}_label"))
    white, grey, csf = found.table["volume_ml"]
    assert csf < white / 2 < grey
