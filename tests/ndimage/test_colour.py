import numpy as np
import pytest
from skimage import color

from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.ndimage.colour import lab, luv


@pytest.mark.parametrize(("ours", "theirs"), [(lab, color.rgb2lab), (luv, color.rgb2luv)])
def test_colours_match_scikit_image(ours, theirs):
    levels = np.r_[0:32, 32:256:8, 255].astype(np.uint8)
    cube = np.stack(np.meshgrid(levels, levels, levels), axis=-1)
    found = np.moveaxis(ours(PreparedImage(cube).blocks[0]), 0, -1)
    np.testing.assert_allclose(found, theirs(cube), atol=0.05)


@pytest.mark.parametrize("n_channels", [1, 2, 5])
def test_other_pictures_span_100(n_channels):
    image = np.tile(np.array([[7, 900], [7, 7]], np.uint16), (n_channels, 1, 1))
    found = lab(PreparedImage(image, channel_axis=0).blocks[0])
    assert np.linalg.norm(found[:, 0, 0, 1] - found[:, 0, 0, 0]) == pytest.approx(100)


@pytest.mark.parametrize("shape", [(40, 40), (40, 40, 3)])
@pytest.mark.parametrize("convert", [lab, luv])
def test_snapped_colours_do_not_depend_on_dtype_or_gain(convert, shape):
    image = np.random.default_rng(0).integers(7, 230, shape, np.uint8)
    first, second = (
        convert(PreparedImage(x).blocks[0], snap=True) for x in (image, image * 0.37 - 9)
    )
    np.testing.assert_array_equal(first, second)
