"""The small pictures in reports."""

import numpy as np
import pytest

from napari_segscope.study.thumbnails import outlined


@pytest.mark.parametrize(
    ("background", "speck", "expected"),
    [(255, 255, [255, 255]), (255, 90, [255, 0]), (0, 0, [0, 0]), (100, 200, [0, 255])],
)
def test_a_nearly_blank_field_keeps_its_brightness_and_its_speck(background, speck, expected):
    image = np.full((64, 64), background, np.uint8)
    image[0, 1] = speck
    picture = outlined(image, np.zeros_like(image), size=64)
    assert picture[0, :2, 0].tolist() == expected
