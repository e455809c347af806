from itertools import product

import numpy as np
import pytest
from scipy import ndimage

from napari_segscope.refine.patch_votes import PaintedSlice, patch_votes


@pytest.mark.parametrize(("reach", "strides"), [(2, (1, 1)), (6, (2, 2))])
def test_the_votes_are_those_of_comparing_every_patch(reach, strides):
    y, x = np.indices((70, 85))
    masks = [np.hypot(y - 35, x - 40 - way) < 24 for way in (-3, 2)]
    rng, ways, nearness = np.random.default_rng(0), np.array([[0, 3], [0, -2]]), (1, 3)
    here, *images = (each + rng.normal(0, 0.3, y.shape) for each in (masks[0], *masks))
    painted = [PaintedSlice.of(mask, [image]) for mask, image in zip(masks, images, strict=True)]
    found = patch_votes([here], painted, ways, nearness, reach, (1.0, 1.0))

    unlike, signs, shares = [], [], []
    for side, *offset in product(range(2), range(-3, 4), range(-3, 4)):
        move = np.multiply(offset, strides) + ways[side]
        mask, image = (
            ndimage.shift(e[side], move, order=0, mode="nearest") for e in (masks, images)
        )
        spread = np.abs(images[side] - np.median(images[side])).mean()
        unlike.append(ndimage.gaussian_filter(((image - here) / spread) ** 2, 0.8, radius=2))
        signs.append(2.0 * mask - 1)
        shares.append(nearness[side])
    weights = np.exp(-np.array(unlike) / (np.min(unlike, axis=0) + 1e-3)) * np.c_[shares][..., None]
    expected = np.average(signs, 0, weights) - 0.75 * np.average(signs, 0, shares)
    np.testing.assert_allclose(found[2:-2, 2:-2], expected[2:-2, 2:-2], atol=1e-4)
