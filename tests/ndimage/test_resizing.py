import numpy as np
import pytest
from PIL import Image

from napari_segscope.ndimage.resizing import resize


@pytest.mark.parametrize("seed", range(12))
def test_it_agrees_with_pillow(seed):
    random = np.random.default_rng(seed)
    old, new = random.integers(1, 60, (2, 2)).tolist()
    planes = random.random((2, *old), np.float32)
    expected = [Image.fromarray(p).resize(new[::-1], Image.Resampling.BILINEAR) for p in planes]
    np.testing.assert_allclose(resize(planes, new), np.array(expected), atol=1e-5)
