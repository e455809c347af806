import numpy as np

from napari_segscope import catalog
from napari_segscope.study.slices import cut_to


def test_superpixels_of_a_masked_slice_are_as_wide_as_those_of_the_masked_volume():
    mask = np.zeros((40, 40, 40), bool)
    mask[:20, :20, :20] = True
    arguments = {"image": np.ones(mask.shape), "mask": mask, "n_segments": 4**3}
    cut = cut_to(catalog.method("slic"), arguments, np.s_[3:4, 0:40, 0:40])
    assert cut["n_segments"] == 4**2
