"""What the methods that find classes promise besides."""

import pickle

import numpy as np
import pytest

from napari_segscope import SegscopeError, catalog
from napari_segscope.core import declare
from tests.promises.methods import (
    COLOUR,
    GREY,
    TRUTH,
    VOLUME,
    VOLUME_TRUTH,
    cases,
    check,
    everywhere,
    run,
    strokes,
    usual,
    with_classes,
)
from tests.scenes import COLOURS, agreement, ragged_mask, scene

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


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
def test_only_tissue_leaves_out_a_surround_that_follows_an_outline(name):
    rows, columns = np.indices(GREY.shape) - np.array([24, 28])[:, None, None]
    inside = np.hypot(rows, columns) < 19 + 3 * np.cos(5 * np.arctan2(rows, columns))
    labels = run(name, GREY * inside).labels
    assert labels[inside].all()
    assert not labels[~inside].any() if name == "tissue" else labels.all()


@with_classes
def test_a_margin_of_zeros_takes_no_class(name):
    labels = run(name, np.pad(GREY, 6)).labels
    np.testing.assert_array_equal(labels > 0, np.pad(GREY, 6) > 0)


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
