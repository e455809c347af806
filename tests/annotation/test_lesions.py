import numpy as np

from napari_segscope.annotation.lesions import lesion_doubts


def test_only_what_the_model_is_unsure_of_and_nobody_has_settled_is_doubted():
    # In a row: a sure lesion, an unsure one, a deleted one, an added one, a faint spot and noise.
    probability = np.zeros((1, 1, 12), np.float32)
    found = np.zeros(probability.shape, int)
    labels = found.copy()
    probability[..., ::2] = 0.99, 0.7, 0.6, 0.4, 0.45, 0.1
    found[..., ::2] = 1, 2, 3, 0, 0, 0
    labels[..., ::2] = 1, 2, 0, 4, 0, 0
    table = lesion_doubts(labels, found, probability)
    assert dict(zip(table["mistake"], table["position_2"], strict=True)) == {
        "missed lesion": 8,
        "false lesion": 2,
    }
    assert len(table) == 2


def test_a_head_without_lesions_has_no_doubts():
    nothing = np.zeros((2, 3, 4), int)
    assert lesion_doubts(nothing, nothing, nothing.astype(np.float32)).empty
