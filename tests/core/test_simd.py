import numba
import numpy as np
import pytest

from napari_segscope.core import simd
from napari_segscope.core.simd import WIDTH


@numba.njit(boundscheck=True, fastmath=True)
def exercise(planes, at, places, out):
    x = simd.load(planes, 1, at)
    simd.store(out, 0, 0, (2 - x) * x / 4 + simd.ramp())
    simd.store(out, 1, 0, simd.if_less(x, 10, x, -1))
    simd.store(out, 2, 0, simd.decay(x))
    simd.store(out, 3, 0, simd.gather(planes, 0, places, 1))
    simd.store_first(out, 4, 0, simd.repeat(7), 5)
    return simd.total(x)


def test_lanes_match_numpy_and_respect_bounds():
    planes = np.random.default_rng(0).uniform(0, 40, (2, 20)).astype(np.float32)
    x, out, places = (
        planes[1, 3:19],
        simd.zero_planes(5),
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
