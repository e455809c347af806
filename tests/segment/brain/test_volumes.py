import numpy as np
import pytest

from napari_segscope.segment.brain.anatomy import structure_classes
from napari_segscope.segment.brain.volumes import head_totals

# FreeSurfer's ids, from its colour table.
VENTRICLES = [4, 5, 14, 15, 43, 44]
WHITE = [2, 7, 16, 28, 41, 46, 60]
GREY = [3, 8, 10, 11, 12, 13, 17, 18, 26, 42, 47, 49, 50, 51, 52, 53, 54, 58]


@pytest.mark.parametrize("seed", range(3))
def test_structures_add_up_to_their_tissues(seed):
    ml = np.random.default_rng(seed).uniform(1, 50, 100)
    classes = structure_classes()
    labels = [24, *VENTRICLES, *WHITE, *GREY]
    totals = head_totals({classes[label].name: ml[label] for label in labels})
    assert totals == pytest.approx(
        {
            "intracranial_ml": ml[labels].sum(),
            "brain_ml": ml[WHITE + GREY].sum(),
            "grey_matter_ml": ml[GREY].sum(),
            "white_matter_ml": ml[WHITE].sum(),
            "csf_ml": ml[[24, *VENTRICLES]].sum(),
            "ventricles_ml": ml[VENTRICLES].sum(),
        }
    )


def test_what_the_classes_cannot_tell_is_left_out():
    assert head_totals({"Brain": 1400}) == {"intracranial_ml": 1400}
    assert head_totals({"Nucleus": 3}) == {}
    assert "ventricles_ml" not in head_totals({"CSF": 1, "Grey matter": 2, "White matter": 3})
    coarse = {"CSF": 200, "3rd-Ventricle": 2, "Brain-Tissue": 1100, "Left-Hippocampus": 4}
    assert head_totals(coarse) == {
        "intracranial_ml": 1306,
        "brain_ml": 1104,
        "csf_ml": 202,
        "ventricles_ml": 2,
    }


def test_a_drawn_tumour_is_inside_the_skull_but_no_brain():
    totals = head_totals({"CSF": 200, "Grey matter": 600, "White matter": 500, "Tumour": 40})
    assert (totals["intracranial_ml"], totals["brain_ml"]) == (1340, 1100)
