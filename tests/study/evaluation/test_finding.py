"""Which files of a reference's folder become cases."""

import numpy as np
import pytest
import tifffile

from napari_segscope.core.errors import SegscopeError
from napari_segscope.study.evaluation.finding import find_cases
from tests.study.folders import discs


def references_found(root, references, results):
    for folder, names in (("truth", references), ("method", results)):
        (root / folder).mkdir()
        for name in names.split():
            tifffile.imwrite(root / folder / f"{name}.tif", (discs(1)[1] > 0).astype(np.uint8))
    cases = find_cases([root / "method"], [root / "truth"], None, None, needs_images=False)
    return " ".join(case.references[0].name for case in cases)


@pytest.mark.parametrize("second", ["p1_seg_v2", "p1_liver_seg"])
def test_a_second_set_of_labels_is_refused(tmp_path, second):
    with pytest.raises(SegscopeError, match=f"two sets of labels, such as p1_seg and {second};"):
        references_found(tmp_path, f"p1_seg p2_seg {second}", "p1_labels p2_labels")


@pytest.mark.parametrize(
    ("references", "results"),
    [("p1_2_seg p1_seg", "p1"), ("p1_late_seg p1_seg p2_late_seg p2_seg", "p1 p2 p2_late")],
)
def test_a_case_that_a_method_has_missed_stays(tmp_path, references, results):
    assert references_found(tmp_path, references, results) == references


@pytest.mark.parametrize("word", ["lesion", "wmh", "seg"])
def test_a_brain_mask_is_not_taken_for_the_labels_beside_it(tmp_path, word):
    assert references_found(tmp_path, f"p1_brainmask p1_{word}", "p1_labels") == f"p1_{word}"


@pytest.mark.parametrize("image", ["p1", "p1_img", "p1_T1"])
def test_an_image_that_looks_like_labels_is_not_taken_for_them(tmp_path, image):
    assert references_found(tmp_path, f"{image} p1_mask", "p1_labels") == "p1_mask"
