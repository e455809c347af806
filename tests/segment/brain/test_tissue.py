import numpy as np
import pytest
from scipy import ndimage
from scipy.special import softmax
from scipy.stats import norm

from napari_segscope import metrics
from napari_segscope.core.errors import SegscopeError
from napari_segscope.ndimage.windows import Window
from napari_segscope.samples import brain_phantom
from napari_segscope.segment import kmeans, tissue
from napari_segscope.segment.brain import tissue_model
from tests.scenes import agreement, ragged_mask, scene

SHAPE = (70, 90, 75)


@pytest.fixture(scope="module")
def clean():
    return brain_phantom(SHAPE, noise=0, field=0)


@pytest.fixture(scope="module")
def scan():
    return brain_phantom(SHAPE, noise=7, field=40)


@pytest.fixture(scope="module")
def result(scan):
    return tissue(scan.image, contrast="T1", spacing=scan.spacing)


@pytest.fixture(scope="module")
def fine():
    """The phantom at a size that resolves its sulci, and its segmentation."""
    scan = brain_phantom(field=40)
    return scan, tissue(scan.image)


def mean_dice(labels, truth):
    return np.mean(list(metrics.dice(labels, truth).values()))


def recoloured(clean, levels, sigma, seed=0):
    image = np.interp(clean.image, (42, 110, 150), levels)
    return (image + np.random.default_rng(seed).normal(0, sigma, SHAPE)) * (clean.truth > 0)


def shifted(array, step):
    padded = np.pad(array, [(0, 0)] * (array.ndim - 3) + [(2, 2)] * 3)
    sides = zip(step, array.shape[-3:], strict=True)
    return padded[..., *(slice(2 + by, 2 + by + length) for by, length in sides)]


def window_sum(array, window):
    pairs = zip(window.steps, window.weights, strict=True)
    return sum(weight * shifted(array, step) for step, weight in pairs)


def plain_memberships(model, block):
    """The equations of the method's page, a whole array at a time."""
    values, inside, denoiser = block.values.astype(float), block.inside, model.denoiser
    guide = window_sum(values, denoiser.blur) / (window_sum(inside, denoiser.blur) + 1e-30)
    guide /= denoiser.tolerance[:, None, None, None]
    total, mass = 0, 1e-30
    for step, weight in zip(denoiser.window.steps, denoiser.window.weights, strict=True):
        likeness = np.maximum(1 - ((shifted(guide, step) - guide) ** 2).sum(axis=0), 0) ** 4
        share = weight * likeness * shifted(inside, step)
        total, mass = total + share * shifted(values, step), mass + share
    at = np.indices(inside.shape).reshape(3, -1) + [[side.start] for side in block.box]
    basis = model.field.basis(np.vstack([np.zeros_like(at[0]), at]))
    gain = 1 + (model.field.coefficients @ basis).reshape(values.shape)
    pedestal = model.field.pedestal[..., None, None]
    even = np.moveaxis((total / mass + pedestal) / gain - pedestal, 0, -1)
    bells = zip(model.centres, model.spreads, strict=True)
    fits = np.array([norm.logpdf(even, *bell).sum(axis=-1) for bell in bells])
    memberships = softmax(fits, axis=0) * inside
    for _ in range(model.sweeps):
        memberships = softmax(fits + window_sum(memberships, model.neighbours), axis=0) * inside
    return memberships


@pytest.mark.parametrize(
    ("shape", "spacing", "n_channels", "noise"),
    [((60, 70), None, 1, 30), ((20, 24, 28), None, 1, 12), ((9, 30, 34), (4, 1, 1), 3, 20)],
)
def test_it_matches_the_plain_version(monkeypatch, shape, spacing, n_channels, noise):
    monkeypatch.setattr(tissue_model, "_TILE_VALUES", 6000)
    shade = np.linspace(0.8, 1.2, shape[-2])[:, None]
    image = np.stack([scene(shape, noise, seed=seed)[0] * shade for seed in range(n_channels)])
    found = tissue(image, mask=ragged_mask(shape), spacing=spacing, channel_axis=0)
    [block] = found.prepared.blocks
    expected = plain_memberships(found.block_model, block)
    assert found.block_model.field.coefficients.any()
    np.testing.assert_allclose(
        found.block_model.memberships(block) * block.inside, expected, atol=2e-3
    )
    classes = found.block_model.classify(block)
    assert agreement(classes[block.inside], expected.argmax(axis=0)[block.inside]) > 0.999


@pytest.mark.parametrize(
    ("shape", "spacing", "size", "reach"),
    [
        ((9, 9, 9), (1, 1, 1), 27, [1, 1, 1]),
        ((1, 9, 9), (1, 1, 1), 25, [0, 2, 2]),
        ((9, 9, 9), (0.5, 2.5, 0.5), 25, [2, 0, 2]),
    ],
)
def test_windows_follow_the_spacing(shape, spacing, size, reach):
    window = Window.nearest(26, shape, spacing, 1)
    assert (len(window.steps), window.reach.tolist()) == (size, reach)


@pytest.mark.parametrize(
    ("noise", "field", "target"),
    [(9, False, 0.94), (9, True, 0.932), (3, False, 0.963), (0, False, 0.975)],
)
def test_brainweb(real_data, noise, field, target):
    image, truth = real_data.brainweb(noise, field, seed=5)
    found = tissue(image)
    assert mean_dice(found.labels, truth) >= target
    assert (found.report["field_percent"] > 30) == field


def test_the_field_does_not_follow_the_anatomy_of_a_slice(real_data):
    image, truth = (each[..., 50] for each in real_data.brainweb(9))
    assert agreement(tissue(image).labels[truth > 0], truth[truth > 0]) > 0.9


def test_it_beats_kmeans_on_the_phantom(fine):
    scan, result = fine
    plain = kmeans(scan.image, mask=scan.truth).labels
    assert mean_dice(result.labels, scan.truth) > max(0.95, mean_dice(plain, scan.truth) + 0.05)


def test_the_surround_takes_no_class(scan, result):
    np.testing.assert_array_equal(result.labels > 0, scan.truth > 0)
    masked = tissue(scan.image, mask=scan.truth, spacing=scan.spacing)
    np.testing.assert_array_equal(masked.labels, result.labels)


@pytest.mark.parametrize("change", ["standardised", "rim of NaN", "NaN"])
def test_the_surround_takes_no_class_after_preprocessing(scan, result, change):
    image, margin = scan.image.astype(np.float32), np.s_[:, :, :]
    if change == "standardised":
        image = (image - image.mean()) / image.std()
    elif change == "NaN":
        image[scan.truth == 0] = np.nan
    else:
        image, margin = np.pad(image, 2, constant_values=np.nan), np.s_[2:-2, 2:-2, 2:-2]
    labels = tissue(image, contrast="T1", spacing=scan.spacing).labels[margin]
    np.testing.assert_array_equal(labels > 0, scan.truth > 0)
    assert (labels == result.labels)[labels > 0].mean() > 0.95


def test_stray_zeros_are_no_surround():
    image, _ = scene()
    image[0, 5] = image[20, 20] = 0
    assert tissue(image).labels.all()


def test_field_and_corrected_image(clean, scan, result):
    inside = scan.truth > 0
    true = brain_phantom(SHAPE, noise=0, field=40).image[inside] / clean.image[inside]
    assert np.std(result.field[inside] - true / true.mean()) < 0.012
    assert (result.field[~inside] == 1).all()
    np.testing.assert_allclose(result.corrected * result.field, scan.image, rtol=1e-5)
    assert result.report["field_percent"] == pytest.approx(40, abs=6)
    assert result.report["noise"] == pytest.approx(10.5, rel=0.15)


def test_no_field_is_found_where_there_is_none():
    image, _ = scene((80, 90), noise=15)
    assert (tissue(image).field == 1).all()


@pytest.mark.parametrize("offset", [0, -40, -1000])
def test_the_field_does_not_stand_in_for_contrast(offset):
    image, truth = scene()
    assert agreement(tissue(image + float(offset), mask=truth).labels, truth) > 0.999


def test_the_table_has_names_and_millilitres(scan, result):
    table = result.table
    assert list(table)[:3] == ["label", "name", "volume_ml"]
    assert table["name"].tolist() == ["CSF", "Grey matter", "White matter"]
    np.testing.assert_allclose(table["volume_ml"], table["count"] * 0.008)
    assert "volume_ml" not in tissue(scan.image[35], spacing=(2, 2)).table


@pytest.mark.parametrize(("contrast", "levels"), [("T2", (250, 105, 70)), ("PD", (150, 128, 100))])
def test_names_come_only_from_the_chosen_contrast(clean, contrast, levels):
    image = recoloured(clean, levels, 4)
    assert not {"name", "volume_ml"} & set(tissue(image).table)
    found = tissue(image, contrast=contrast)
    names = dict(zip(found.table["label"], found.table["name"], strict=True))
    for true, name in enumerate(("CSF", "Grey matter", "White matter"), 1):
        counts = np.bincount(found.labels[clean.truth == true])
        assert names[counts.argmax()] == name
        assert counts.max() > 0.8 * counts.sum()


def test_a_second_contrast_helps(clean):
    first, second = recoloured(clean, (42, 110, 150), 20), recoloured(clean, (150, 90, 60), 8, 1)
    both = tissue(np.stack([first, 1e3 * second]), channel_axis=0)
    assert mean_dice(both.labels, clean.truth) > mean_dice(tissue(first).labels, clean.truth) + 0.02
    assert both.corrected.shape == both.field.shape == (2, *SHAPE)


@pytest.mark.parametrize("part", [np.s_[:], np.s_[35:36], np.s_[33:38]], ids=str)
def test_a_whole_head_is_not_named(scan, part):
    head = scan.image[part] + 5
    with pytest.raises(SegscopeError, match="brain mask"):
        tissue(head, contrast="T1", spacing=scan.spacing)
    assert "name" in tissue(head, contrast="T1", spacing=scan.spacing, mask=scan.truth[part]).table
    assert "name" not in tissue(head, spacing=scan.spacing).table


def test_a_series_of_brains_is_no_whole_head(scan):
    series = np.stack([scan.image[::2, ::2, ::2]] * 3)
    table = tissue(series, contrast="T1", spacing=(4, 4, 4)).table
    assert table.groupby("frame")["volume_ml"].sum().between(1400, 1700).all()


def test_names_need_three_classes(scan):
    with pytest.raises(SegscopeError, match="n_classes to 3"):
        tissue(scan.image[35], 4, contrast="T1")


@pytest.mark.parametrize("axis", range(3))
def test_a_slice_agrees_with_the_full_run(result, axis):
    region = tuple(slice(33, 34) if a == axis else slice(None) for a in range(3))
    assert agreement(result.labels_in(region), result.labels[region]) > 0.9995


def test_memberships_are_calibrated(fine):
    scan, result = fine
    inside = scan.truth > 0
    sure, wrong = result.memberships.max(axis=0)[inside], (result.labels != scan.truth)[inside]
    assert wrong[sure <= np.quantile(sure, 0.1)].sum() > wrong.sum() / 2
    assert wrong[sure < 0.8].mean() == pytest.approx(1 - sure[sure < 0.8].mean(), abs=0.1)


def test_scribbles_pull_their_neighbours():
    image, _ = scene(noise=3)
    image[2:7, 20:50] = 76  # nearly halfway from the ground to the slab
    scribbles = np.zeros_like(image)
    scribbles[10:40, 2:12] = 2
    before = tissue(image, scribbles=scribbles).labels
    scribbles[4, 30:34] = 2
    after = tissue(image, scribbles=scribbles).labels
    assert (before[3:6, 30:34] == 1).all()
    assert (after[3:6, 30:34] == 2).all()


def test_with_every_stage_off_brightness_alone_decides():
    image, _ = scene(noise=30)
    labels = tissue(image, denoising=0, smoothness=0, field_degree=0).labels
    assert (np.diff(labels.ravel()[np.argsort(image, axis=None)].astype(int)) >= 0).all()


def test_the_report_says_why_it_stopped(scan, result):
    assert result.report["stopped"] == "converged"
    report = tissue(scan.image[35], max_iterations=2, tolerance=0).report
    assert (report["iterations"], report["stopped"]) == (2, "reached the limit")


def counts(result):
    return np.bincount(result.labels.ravel())[1:]


@pytest.mark.parametrize("brightness", [1.7, 4, 100])
@pytest.mark.parametrize("centre", [(5, 45, 37), (25, 40, 52)], ids=["rim", "deep"])
def test_a_bright_patch_takes_no_class(scan, result, brightness, centre):
    places, image = np.argwhere(scan.truth), scan.image.copy()
    nearest = np.square(places - centre).sum(axis=1).argsort()[: len(places) // 200]
    image[*places[nearest].T] = 150 * brightness
    labels = tissue(image, spacing=scan.spacing).labels
    labels[*places[nearest].T] = result.labels[*places[nearest].T]
    np.testing.assert_allclose(np.bincount(labels.ravel())[1:], counts(result), rtol=0.01)
    assert (tissue(image, 4).labels[*places[nearest].T] == 4).mean() > 0.9 or brightness < 4


@pytest.mark.parametrize("surround", ["ripple", "magnitude", "constant", "spline"])
def test_a_surround_that_is_nearly_zero_is_left_out(scan, surround):
    ripple = np.random.default_rng(0).normal(0, 0.5, SHAPE)
    faint = {"ripple": ripple, "magnitude": np.abs(ripple), "constant": 1e-3}.get(surround)
    if faint is None:
        image = ndimage.shift(scan.image, 0.02, order=3)
    else:
        image = np.where(scan.truth > 0, scan.image, faint)
    assert agreement(tissue(image).labels > 0, scan.truth > 0) > 0.999


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1), (1, 0, 2)], ids=str)
def test_flipping_and_transposing_change_nothing(scan, result, axes):
    labels = tissue(scan.image[::-1, :, ::-1].transpose(axes), spacing=scan.spacing).labels
    assert agreement(labels, result.labels[::-1, :, ::-1].transpose(axes)) > 0.99999


@pytest.mark.parametrize("shape", [(120, 140), (40, 60, 70)])
def test_noise_that_interpolation_has_spread_is_seen_and_removed(shape):
    truth = scene(shape)[1]
    noise = ndimage.zoom(np.random.default_rng(0).normal(0, 1, np.array(shape) // 2), 2)
    image = 50 + 50.0 * truth + 14 * noise / noise.std()
    found, raw = tissue(image), tissue(image, denoising=0, smoothness=0)
    pieces, speckles = (
        sum(ndimage.label(each.labels == k)[1] for k in (1, 2, 3)) for each in (found, raw)
    )
    assert found.report["noise"] == pytest.approx(14, rel=0.4)
    assert pieces < 0.4 * speckles
    assert (found.labels == truth).mean() > 0.99  # so no field has taken the place of a class


def test_a_resampled_second_contrast_does_not_outvote_the_first(clean):
    first = recoloured(clean, (42, 110, 150), 5)
    thick = recoloured(clean, (250, 105, 70), 8, 1).reshape(14, 5, 90, 75).mean(axis=1)
    second = ndimage.zoom(thick, (5, 1, 1), order=1, grid_mode=True, mode="nearest")
    both = tissue(np.stack([first, second]), channel_axis=0, mask=clean.truth).labels
    assert (both[clean.truth == 1] == 1).mean() > 0.95 * (
        tissue(first).labels[clean.truth == 1] == 1
    ).mean()


def test_fractions_are_the_shares_that_voxels_were_mixed_in():
    truth = np.kron(scene((40, 48))[1], np.ones((4, 4), int))[1:-3, 2:-2]
    shares = np.array([(truth == k).reshape(39, 4, 47, 4).mean(axis=(1, 3)) for k in (1, 2, 3)])
    image = np.tensordot([40, 110, 150], shares, 1) + np.random.default_rng(0).normal(
        0, 1, (39, 47)
    )
    fractions = tissue(image).fractions
    np.testing.assert_allclose(fractions.sum(axis=0), 1, atol=1e-5)
    # Brightness cannot tell a mix of the darkest and the brightest from the class between them.
    is_plain = shares[0] * shares[2] == 0
    assert (shares[:, is_plain] % 1).any()
    assert np.abs(fractions - shares)[:, is_plain].mean() < 0.01


def test_volumes_from_fractions_are_blank_after_an_edit(result):
    table = result.table
    np.testing.assert_allclose(
        table["partial_volume_ml"], result.fractions.sum(axis=(1, 2, 3), dtype=float) * 0.008
    )
    assert result.table_of(result.labels.copy()).equals(table)
    edited = result.labels.copy()
    edited[35, 45, 20] = edited[35, 45, 20] % 3 + 1
    after = result.table_of(edited)
    assert after["partial_volume_ml"].isna().all()
    assert after["volume_ml"].sum() == pytest.approx(table["volume_ml"].sum())


def test_a_result_says_that_it_went_by_intensity_and_when_it_is_no_brain(scan, result):
    assert "intensity alone, since the image has no orientation" in result.summary
    assert "more than a brain" in tissue(scan.image + 20, spacing=scan.spacing).summary
