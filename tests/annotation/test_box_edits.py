from dataclasses import replace

import dask.array
import numpy as np
import pytest

from napari_segscope.annotation.box_edits import BoxCopy, patch_pyramid
from napari_segscope.core import lazy
from napari_segscope.core.kinds import LabelClass


def pyramid(labels):
    return [dask.array.from_array(labels[::step, ::step], 16) for step in (1, 2, 4)]


@pytest.mark.parametrize("seed", range(15))
def test_rounds_of_corrections_reach_every_level_and_join_no_objects(seed):
    rng = np.random.default_rng(seed)
    expected = rng.integers(0, 250, (20, 25), np.uint8).repeat(4, 0).repeat(4, 1)
    levels = pyramid(expected)
    expected = expected.astype(int)
    box = tuple(slice(start, start + 21) for start in rng.integers(0, 55, 2))
    copy = expected[box].astype(np.uint16)
    copied = BoxCopy(box, copy.copy())
    for _ in range(8):
        spot = tuple(slice(start, start + 3) for start in rng.integers(0, 18, 2))
        is_new = rng.random() < 0.8
        if is_new:
            # The copy's next label is likely to be in use elsewhere in the whole.
            copy[spot] = max(copy.max(), *copied.ids, 0) + 1
            expected[box][spot] = max(expected.max(), *copied.ids.values(), 0) + 1
        else:
            copy[spot] = 0
            expected[box][spot] = 0
        patch, copied = copied.patch_for(copy.copy(), levels[0], are_objects=True)
        levels = patch_pyramid(levels, patch)
    for level, step in zip(levels, (1, 2, 4), strict=True):
        np.testing.assert_array_equal(level, expected[::step, ::step])


def test_an_object_that_grows_after_it_was_put_back_keeps_its_label():
    levels = pyramid(np.diag(np.arange(40, dtype=np.uint8)))
    box = slice(0, 8), slice(0, 8)
    copy = levels[0][box].compute()
    copied = BoxCopy(box, copy.copy())
    for column in (5, 6):
        copy[0, column] = 8
        patch, copied = copied.patch_for(copy.copy(), levels[0], are_objects=True)
        levels = patch_pyramid(levels, patch)
    assert levels[0][0, 5:7].compute().tolist() == [40, 40]


def test_classes_keep_their_numbers_and_nothing_is_read():
    def refuse(box):
        raise AssertionError(f"{box} was read")

    whole = lazy.lazy_array(refuse, (33_000, 46_000), np.uint8, (512, 512))
    copied = BoxCopy((slice(8, 10), slice(8, 10)), np.ones((2, 2), np.uint8))
    patch, _ = copied.patch_for(np.array([[1, 3], [0, 1]], np.uint8), whole, are_objects=False)
    assert patch_pyramid([whole], patch)[0].shape == whole.shape
    assert patch.labels[patch.is_changed].tolist() == [3, 0]


def test_a_new_object_is_not_joined_to_the_rest_of_a_deleted_one():
    whole = np.array([[0, 0, 1, 1]], np.uint8)
    copied = BoxCopy(np.s_[0:1, 0:3], whole[:, :3].copy())
    patch, _ = copied.patch_for(np.array([[1, 0, 0]], np.uint8), whole, are_objects=True)
    assert patch_pyramid([whole], patch)[0].compute().tolist() == [[2, 0, 0, 1]]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (": Negative", ["a: Negative", "b: Negative", "a: Positive", "c: Negative", "a: Positive"]),
        ("", ["a", "b", "a", "c", "a"]),
    ],
)
def test_classes_go_back_and_only_redrawn_objects_of_a_scored_slide_get_a_call(call, expected):
    whole = {label: LabelClass(f"{name}{call}") for label, name in enumerate("aaac", 1)}
    pixels = np.array([[1, 2, 3, 0, 0]], np.uint8)
    before = BoxCopy(np.s_[0:1, 0:5], pixels, classes={each: whole[each] for each in (1, 2, 3)})
    corrected = np.array([[1, 2, 3, 3, 4]], np.uint8)
    _, later = before.patch_for(corrected, np.array([[1, 2, 3, 0, 0, 4]]), are_objects=True)
    named = {label: LabelClass(f"{name}: Positive") for label, name in enumerate("abaa", 1)}
    classes = before.classes_after(replace(later, classes=named), whole)
    assert [classes[label].name for label in range(1, 6)] == expected
