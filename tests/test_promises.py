"""What every method in the catalog promises. Select one with -k NAME."""

import json
import pickle
from functools import cache

import numpy as np
import pytest

from napari_segscope import Cancelled, SegscopeError, catalog, geometry, set_threads, watching
from napari_segscope.core import declare
from napari_segscope.core.kinds import Kind
from tests.scenes import COLOURS, agreement, ragged_mask, scene

NAMES = [method.name for method in catalog.METHODS]
CLASSED = [m.name for m in catalog.METHODS if m.gives is Kind.CLASSES]
every_method = pytest.mark.parametrize("name", NAMES)
with_classes = pytest.mark.parametrize("name", CLASSED)
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

GREY, TRUTH = scene()
COLOUR, _ = scene(palette=COLOURS)
VOLUME, VOLUME_TRUTH = scene((10, 24, 28))
MASK = ragged_mask(GREY.shape)
SAME = 0.999


def cases(**named):
    return pytest.mark.parametrize("case", named.values(), ids=named)


def with_count(name, options):
    counts = {"n_classes": 3, "n_segments": 12}
    return {k: n for k, n in counts.items() if k in catalog.method(name).parameters} | options


def run(name, image, **options):
    return catalog.method(name).function(image, **with_count(name, options))


@cache
def usual(name, colour=False):
    return run(name, COLOUR if colour else GREY)


def check(name, result, inside):
    """Labels, table and memberships are well formed, and agree with one another."""
    labels, table = result.labels, result.table
    assert labels.shape == inside.shape
    assert labels.dtype.kind in "iu"
    assert not labels[~inside].any()
    counts = table.groupby("label")["count"].sum()
    found = dict(zip(*np.unique(labels[labels > 0], return_counts=True), strict=True))
    assert counts[(counts > 0) & (counts.index > 0)].to_dict() == found
    if name not in ("objects", "cells") and 0 not in getattr(result, "classes", ()):
        assert labels[inside].all()
    if name in CLASSED:
        memberships = result.memberships
        assert set(found) <= set(result.classes)
        assert memberships.shape == (len(result.classes), *inside.shape)
        assert memberships.dtype == np.float32
        assert memberships.min() >= 0
        np.testing.assert_allclose(memberships.sum(axis=0), inside, atol=1e-3)
    json.dumps(result.report, allow_nan=False)


def check_or_refuse(name, image, inside, because=None, **options):
    """Well-formed labels or, only where a cause is expected, an error that names it."""
    if because is None:
        check(name, run(name, image, **options), inside)
    else:
        with pytest.raises(SegscopeError, match=because):
            run(name, image, **options)


def everywhere(shape):
    return np.ones(shape, bool)


def accuracy(name, labels, truth):
    if name in CLASSED:
        return agreement(labels, truth)
    if name == "objects":
        return min(np.mean(labels[truth == 3] > 0), np.mean(labels[truth == 1] == 0))
    return sum(np.bincount(truth[labels == k]).max() for k in np.unique(labels)) / truth.size


@every_method
@cases(
    grey=(GREY, TRUTH, {}),
    colour=(COLOUR, TRUTH, {}),
    channels=(np.stack([GREY, 9000 - 30.0 * scene(seed=1)[0]]), TRUTH, {"channel_axis": 0}),
    twin_channels=(np.stack([GREY, GREY, 0 * GREY, GREY, GREY], -1), TRUTH, {"channel_axis": -1}),
    volume=(VOLUME, VOLUME_TRUTH, {}),
    colour_volume=(*scene((10, 24, 28), palette=COLOURS), {}),
    anisotropic=(VOLUME, VOLUME_TRUTH, {"spacing": (2.5, 0.8, 0.8)}),
    no_noise=(*scene(noise=0), {}),
)
def test_finds_a_plain_scene(name, case):
    image, truth, options = case
    result = run(name, image, **options)
    check(name, result, everywhere(truth.shape))
    if name != "cells":  # the scene has no walls
        assert accuracy(name, result.labels, truth) > (0.93 if name in CLASSED else 0.7)


@every_method
@cases(
    again=np.copy,
    uint16=lambda image: image.astype(np.uint16) * 257,
    int16=lambda image: image.astype(np.int16),
    int64=lambda image: image.astype(np.int64),
    float16=lambda image: image.astype(np.float16),
    float32=lambda image: image / np.float32(255),
    float64=lambda image: image.astype(np.float64),
    big_endian=lambda image: image.astype(">u2"),
    big_endian_float=lambda image: image.astype(">f4"),
    fortran=np.asfortranarray,
    strided=lambda image: np.repeat(image[::-1], 2, axis=1)[::-1, ::2],
    read_only=lambda image: np.broadcast_to(image.astype(np.float32), image.shape),
)
def test_storage_changes_nothing(name, case):
    assert agreement(run(name, case(GREY)).labels, usual(name).labels) >= SAME
    assert agreement(run(name, case(COLOUR)).labels, usual(name, colour=True).labels) >= SAME


@every_method
@cases(tiny=(1e-9, 0), huge=(1e12, 0), negative=(1, -1000), far=(1, 1e9))
def test_gain_and_offset_change_nothing(name, case):
    gain, offset = case
    labels = run(name, GREY * float(gain) + offset).labels
    fits_a_field = name == "tissue" and offset
    assert agreement(labels, usual(name).labels) >= (0.95 if fits_a_field else SAME)


@every_method
def test_alpha_is_not_a_colour(name):
    rgba = np.dstack([COLOUR, scene(noise=90)[0]])
    np.testing.assert_array_equal(run(name, rgba).labels, usual(name, colour=True).labels)


@every_method
def test_hot_pixels_do_not_spoil_the_range(name):
    image = GREY.astype(np.float32)
    image[[5, 24, 40], [30, 38, 8]] = 6e4, 1e9, 3e4
    found, expected = run(name, image).labels, usual(name).labels
    assert accuracy(name, found, TRUTH) > accuracy(name, expected, TRUTH) - 0.03


@every_method
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_an_axis_of_length_one_changes_nothing(name, axis):
    labels = run(name, np.expand_dims(GREY, axis)).labels
    np.testing.assert_array_equal(labels, np.expand_dims(usual(name).labels, axis))


@every_method
@cases(row=GREY[24:25], column=GREY[24:25].T, two_rows=GREY[24:26], two_slices=VOLUME[4:6])
def test_thin_images(name, case):
    check(name, run(name, case), everywhere(case.shape))


@every_method
@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (2, 2), (3, 3), (2, 2, 2), (5, 4, 3)], ids=str)
def test_tiny_images_get_labels_or_a_reason(name, shape):
    image = np.random.default_rng(0).uniform(1, 2, shape)
    because = None
    if name in CLASSED and image.size == 1:
        because = "constant"
    elif (name, shape) == ("fgfcm", (1, 3)):
        because = "too few grey levels"
    elif "n_segments" in catalog.method(name).parameters and image.size < 12:
        because = "pixels to divide"
    check_or_refuse(name, image, everywhere(shape), because, channel_axis=None)


@every_method
@cases(
    flat=np.full((20, 24), 7.0),
    pure_noise=np.random.default_rng(0).random((20, 24)),
    two_values=np.where(TRUTH > 1, 2, 1),
    lone_pixels=np.pad([[9, 1, 1, 5]], 9, constant_values=1),
)
def test_images_without_structure_get_labels_or_a_reason(name, case):
    causes = {1: "constant", 2: "only 2 distinct values"} if name in CLASSED else {}
    check_or_refuse(name, case, everywhere(case.shape), causes.get(len(np.unique(case))))


@every_method
@cases(grey=(GREY, MASK), colour=(COLOUR, MASK), volume=(VOLUME, ragged_mask(VOLUME.shape)))
def test_what_lies_outside_a_ragged_mask_has_no_say(name, case):
    image, mask = case
    result = run(name, image, mask=mask)
    check(name, result, mask)
    other = image.astype(np.float32)
    other[~mask] = 5000
    labels = run(name, other, mask=np.asfortranarray(mask * np.uint8(255))).labels
    assert agreement(labels, result.labels) >= SAME


@every_method
def test_nan_and_infinity_are_outside_the_mask(name):
    image = np.where(MASK, GREY, np.resize([np.nan, np.inf, -np.inf], GREY.shape))
    result = run(name, image)
    check(name, result, MASK)
    assert agreement(result.labels, run(name, GREY, mask=MASK).labels) >= SAME


@every_method
def test_input_is_left_as_it_was(name):
    given = {"image": GREY / np.float32(255), "mask": MASK.copy()}
    given["image"][20, 20] = np.nan
    if name in CLASSED:
        given["scribbles"] = strokes({1: 1, 3: 3})
    before = {key: array.copy() for key, array in given.items()}
    check(name, run(name, **given), MASK & np.isfinite(given["image"]))
    np.testing.assert_equal(given, before)


@every_method
def test_thread_count_changes_nothing(name):
    image, _ = scene((420, 640), noise=20)
    count = {"n_segments": 300} if "n_segments" in catalog.method(name).parameters else {}
    try:
        set_threads(1)
        alone = run(name, image, **count).labels
        set_threads(3)
        np.testing.assert_array_equal(run(name, image, **count).labels, alone)
    finally:
        set_threads(None)


IMPOSSIBLE = {
    ("n_classes", 255): "distinct values",
    ("n_segments", 10_001): "pixels to divide",
    ("background", 10_001): "the classes are",
    ("stack_axis", 10_001): "only 2 axes",
    ("stack_axis", -10_000): "only 2 axes",
}
"""The only extreme settings that may be refused, with the cause that must be named."""


def extremes(schema):
    """The values at the edges of what a JSON Schema allows."""
    for option in schema.get("anyOf", [schema]):
        kind = option.get("type")
        if "enum" in option or kind == "boolean":
            yield from option.get("enum", [False, True])
        elif kind in ("integer", "number"):
            step, far = (1, 10_001) if kind == "integer" else (1e-9, 1e9)
            yield option.get("minimum", option.get("exclusiveMinimum", -far) + step)
            yield option.get("maximum", option.get("exclusiveMaximum", far + step) - step)


@every_method
def test_extreme_settings_get_labels_or_a_reason(name, subtests):
    image, _ = scene((20, 24), noise=15)
    for key, parameter in catalog.method(name).parameters.items():
        for value in extremes(parameter.schema) if parameter.is_setting else ():
            with subtests.test(f"{key}={value}"):
                check_or_refuse(
                    name,
                    image,
                    everywhere(image.shape),
                    IMPOSSIBLE.get((key, value)),
                    **{key: value},
                )


@every_method
@cases(
    empty_mask=(GREY, {"mask": np.zeros_like(MASK)}, "mask is empty"),
    mask_shape=(GREY, {"mask": MASK.T}, "56 x 48"),
    all_nan=(np.full((9, 9), np.nan), {}, "NaN"),
    no_pixels=(np.zeros((0, 9)), {}, "0 x 9"),
    complex=(GREY * 1j, {}, "real numbers"),
    spacing_count=(GREY, {"spacing": (1, 1, 1)}, "spacing"),
    spacing_zero=(GREY, {"spacing": (1, 0)}, "spacing"),
    channel_axis=(GREY, {"channel_axis": 5}, "channel_axis"),
    too_large=(np.broadcast_to(GREY[:1, :1], (10**4,) * 3), {}, "memory"),
)
def test_bad_input_gets_a_sentence_naming_the_cause(name, case):
    image, options, cause = case
    with pytest.raises(SegscopeError, match=cause) as error:
        run(name, image, **options)
    assert "\n" not in str(error.value)


@every_method
def test_the_report_is_enough_to_repeat_the_run(name):
    method, report = catalog.method(name), json.loads(json.dumps(usual(name).report))
    assert (report["method"], report["version"]) == (name, declare.__version__)
    assert usual(name).kind is method.gives
    assert ("iterations" in report) == ("stopped" in report) == (name not in ("objects", "cells"))
    assert usual(name).summary.endswith(".")
    assert set(report["parameters"]) == {k for k, p in method.parameters.items() if not p.pixels}
    assert agreement(run(name, GREY, **report["parameters"]).labels, usual(name).labels) >= SAME
    assert all(parameter.description for parameter in method.parameters.values())


@every_method
def test_progress_is_reported_and_a_run_can_be_cancelled(name):
    expected, calls = usual(name).labels, []
    with watching(lambda *call: calls.append(call)):
        run(name, GREY)
    assert len({stage for stage, _ in calls}) >= 2
    assert all(0 <= fraction <= 1 for _, fraction in calls)
    for patience in (0, len(calls) // 2, len(calls) - 1):
        allowed = iter(range(patience))

        def stop(*_, allowed=allowed):
            if next(allowed, None) is None:
                raise Cancelled

        with pytest.raises(Cancelled), watching(stop):
            run(name, GREY)
    np.testing.assert_array_equal(run(name, GREY).labels, expected)


@with_classes
@cases(
    constant=(np.full((9, 9), 4), {}, "constant"),
    few_values=(scene(noise=0)[0], {"n_classes": 4}, "3 distinct values"),
    one_class=(GREY, {"n_classes": 1}, "n_classes"),
    scribble_shape=(GREY, {"scribbles": TRUTH.T}, "scribbles"),
    too_many_painted=(GREY, {"scribbles": TRUTH, "n_classes": 2}, "scribbles"),
)
def test_impossible_classes_get_a_sentence(name, case):
    image, options, cause = case
    with pytest.raises(SegscopeError, match=cause):
        run(name, image, **options)


@with_classes
def test_classes_rise_in_brightness_and_the_table_describes_them(name):
    result = run(name, 255 - GREY, spacing=(0.5, 3))
    assert result.classes == (1, 2, 3)
    assert agreement(result.labels, 4 - TRUTH) > 0.93
    assert agreement(result.memberships.argmax(axis=0) + 1, result.labels) > 0.98
    members = [255.0 - GREY[result.labels == label] for label in result.classes]
    expected = [(len(each) * 1.5, each.mean(), each.std()) for each in members]
    np.testing.assert_allclose(result.table[["area", "mean", "std"]], expected, rtol=1e-3)


@with_classes
@cases(grey=GREY, colour=COLOUR)
def test_many_classes(name, case):
    check(name, run(name, case, n_classes=24), everywhere(TRUTH.shape))


@with_classes
@cases(darkest=("darkest", [0, 1, 2]), brightest=("brightest", [1, 2, 0]))
def test_background_becomes_zero(name, case):
    background, ids = case
    result = run(name, GREY, background=background)
    assert result.classes == tuple(ids)
    np.testing.assert_array_equal(result.labels, np.array(ids)[usual(name).labels - 1])


@with_classes
def test_the_largest_class_as_background(name):
    labels = run(name, np.choose(TRUTH - 1, [GREY + 80, GREY - 80, GREY]), background="largest")
    assert agreement(labels.labels, TRUTH - 1) > 0.93


@with_classes
def test_only_tissue_leaves_out_a_surround_of_zeros(name):
    labels = run(name, np.pad(GREY, 6)).labels
    assert labels[6:-6, 6:-6].all()
    assert not labels[:6].any() if name == "tissue" else labels.all()


def strokes(ids):
    """Scribbles that paint each given class of the scene with its id."""
    places = {1: np.s_[3:5, 22:50], 2: np.s_[10:38, 6:8], 3: np.s_[18:30, 37:39]}
    scribbles = np.zeros(TRUTH.shape, np.int32)
    for true_class, painted_id in ids.items():
        scribbles[places[true_class]] = painted_id
    return scribbles


@with_classes
@cases(all=({1: 300, 2: 7, 3: 2}, [300, 7, 2]), some=({3: 1}, [2, 3, 1]))
@pytest.mark.parametrize("image", [GREY, COLOUR], ids=["grey", "colour"])
def test_scribbles_name_the_classes_and_stay(name, case, image):
    painted, ids = case
    scribbles = strokes(painted)
    scribbles[44, 30] = painted[3]  # against the image's evidence
    result = run(name, image, scribbles=scribbles)
    check(name, result, everywhere(TRUTH.shape))
    np.testing.assert_array_equal(result.labels[scribbles > 0], scribbles[scribbles > 0])
    assert agreement(result.labels, np.array(ids)[TRUTH - 1]) > 0.93


@with_classes
@cases(stack=(GREY, TRUTH, 0), last_axis=(GREY, TRUTH, 2), series=(VOLUME, VOLUME_TRUTH, None))
def test_a_label_means_one_class_throughout_a_stack(name, case):
    image, truth, stack_axis = case
    axis = stack_axis or 0
    # The third part lacks the darkest class, and the second lies outside the mask.
    inside = np.stack([truth > 0, truth < 0, truth > 1, truth > 0, truth > 0], axis)
    result = run(name, np.stack([image] * 5, axis), mask=inside, stack_axis=stack_axis)
    check(name, result, inside)
    parts = np.moveaxis(result.labels, axis, 0)
    np.testing.assert_array_equal(parts[0], parts[4])
    assert agreement(parts[0], truth) > 0.93
    assert agreement(parts[2][truth > 1], truth[truth > 1]) > 0.93


@with_classes
@cases(plane=((60, 70), np.s_[7:40, 25:]), slice=((12, 30, 34), np.s_[5:6, :, :]))
def test_a_preview_shows_what_the_full_run_gives(name, case):
    shape, region = case
    image, mask = scene(shape, noise=22)[0], ragged_mask(shape)
    fitted = declare.fit(catalog.method(name).function, image, 3, mask=mask)
    preview = fitted.labels_in(region)
    floor = 0.995 if catalog.method(name).blockwise else 0.95
    assert agreement(preview, run(name, image, mask=mask).labels[region]) >= floor


@every_method
def test_a_scan_brings_its_layout_and_its_mask_may_lie_any_way_round(name):
    inside, affine = ragged_mask(VOLUME.shape), np.diag([2.5, 0.8, 0.8, 1])
    turned = geometry.Scan.placed(inside.T, affine[:, [2, 1, 0, 3]])
    result = run(name, geometry.Scan.placed(VOLUME, affine), mask=turned)
    expected = run(name, VOLUME, mask=inside, spacing=(2.5, 0.8, 0.8))
    np.testing.assert_array_equal(result.labels, expected.labels)
    assert result.table.equals(expected.table)


@every_method
def test_a_results_table_can_follow_corrections(name):
    result = run(name, GREY, mask=MASK)
    labels = result.labels.astype(np.int32)
    labels[:3], labels[20:24, 30:40] = 1, 700
    assert not MASK[:3].all()
    table = result.table_of(labels).query("label > 0 and count > 0")
    assert list(table) == list(result.table)
    assert table["label"].tolist() == np.unique(labels[labels > 0]).tolist()
    assert table["count"].tolist() == [(labels == each).sum() for each in table["label"]]
    means = [GREY[labels == each].mean() for each in table["label"]]
    np.testing.assert_allclose(table["mean"], means, rtol=1e-4)


@with_classes
@cases(grey=None, colour=COLOURS)
def test_a_model_labels_another_image_on_its_own_scale(name, case):
    palette = {} if case is None else {"palette": case}
    fitted = run(name, scene((200, 240), **palette)[0], background="darkest")
    stored = pickle.dumps(fitted.model)
    image, truth = scene((12, 30, 34), seed=3, **palette)
    inside = truth > 1  # without the darkest class, its own range would be another
    result = pickle.loads(stored).predict(image, mask=inside, spacing=(3, 1, 1))
    check(name, result, inside)
    assert agreement(result.labels[inside], truth[inside] - 1) > 0.93
    other = COLOUR if case is None else GREY
    with pytest.raises(SegscopeError, match="was fitted on"):
        fitted.model.predict(other)
