import numba
import numpy as np
import pytest

from napari_segscope.core import lanes
from napari_segscope.core.lanes import WIDTH


@numba.njit(boundscheck=True, fastmath=True)
def exercise(planes, at, places, out):
    x = lanes.load(planes, 1, at)
    lanes.store(out, 0, 0, (2 - x) * x / 4 + lanes.ramp())
    lanes.store(out, 1, 0, lanes.if_less(x, 10, x, -1))
    lanes.store(out, 2, 0, lanes.decay(x))
    lanes.store(out, 3, 0, lanes.gather(planes, 0, places, 1))
    lanes.store_first(out, 4, 0, lanes.repeat(7), 5)
    return lanes.total(x)


def test_lanes_match_numpy_and_respect_bounds():
    planes = np.random.default_rng(0).uniform(0, 40, (2, 20)).astype(np.float32)
    x, out, places = (
        planes[1, 3:19],
        lanes.zero_planes(5),
        np.arange(20, dtype=np.int32)[::-1].copy(),
    )
    assert exercise(planes, 3, places, out) == pytest.approx(x.sum())
    ramp = np.arange(WIDTH)
    expected = [
        (2 - x) * x / 4 + ramp,
        np.where(x < 10, x, -1),
        np.exp(-x),
        planes[0, places[1:17]],
    ]
    np.testing.assert_allclose(out, [*expected, 7 * (ramp < 5)], rtol=2e-5)
    with pytest.raises(IndexError):
        exercise(planes, 5, places, out)
