import numpy as np

from napari_segscope.samples import head_phantom, lesion_phantom


def test_lesions_lie_in_white_matter_and_are_bright_on_flair_and_dark_on_t1():
    flair = lesion_phantom(3, field=0, seed=2)
    t1 = lesion_phantom(3, "T1", field=0, seed=2)
    is_white = head_phantom(3, seed=2).truth == 3
    is_lesion = flair.truth > 0
    np.testing.assert_array_equal(flair.truth, t1.truth)
    assert np.unique(flair.truth).tolist() == list(range(8))
    assert is_white[is_lesion].all()
    assert flair.image[is_lesion].mean() > 1.4 * np.median(flair.image[is_white])
    assert t1.image[is_lesion].mean() < 0.85 * np.median(t1.image[is_white])
