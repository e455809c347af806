import dask.array as da
import numpy as np
import pytest
import shapely
from matplotlib.path import Path
from scipy.ndimage import gaussian_filter

from napari_segscope.core.grid import whole_box
from napari_segscope.ndimage import tracing
from napari_segscope.ndimage.polygons import LabelledPolygons, even_odd_polygons, to_shapely


def inside(rings, shape):
    """By matplotlib: the pixels whose centres lie inside an odd number of rings."""
    centres = np.indices(shape)[::-1].reshape(2, -1).T + 0.5
    counts = sum(Path(ring).contains_points(centres).astype(int) for ring in rings)
    return (counts % 2 == 1).reshape(shape)


def noisy_plane(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 20, 2)
    return rng.choice([0, 1, -3, 4_000_000_000], shape, p=rng.dirichlet([2, 4, 1, 1]))


@pytest.mark.parametrize("tile_side", [2048, 5])
@pytest.mark.parametrize("seed", range(25))
def test_polygons_are_valid_and_fill_to_their_pixels(monkeypatch, seed, tile_side):
    monkeypatch.setattr(tracing, "TILE_SIDE", tile_side)
    plane = noisy_plane(seed)
    traced = list(tracing.trace(plane))
    assert sorted(label for label, _ in traced) == sorted(set(np.unique(plane)) - {0})
    for label, polygons in traced:
        assert shapely.multipolygons(to_shapely(polygons)).is_valid
        rings = [ring for polygon in polygons for ring in polygon]
        np.testing.assert_array_equal(inside(rings, plane.shape), plane == label)
        for shell, *holes in polygons:
            assert shapely.LinearRing(shell).is_ccw
            assert not any(shapely.LinearRing(hole).is_ccw for hole in holes)


def test_seams_leave_no_corners(monkeypatch):
    monkeypatch.setattr(tracing, "TILE_SIDE", 4)
    plane = da.ones((10, 13), dtype=np.uint8, chunks=3)
    ((_, ((shell,),)),) = tracing.trace(plane)
    assert sorted(shell[:-1].tolist()) == [[0, 0], [0, 10], [13, 0], [13, 10]]


@pytest.mark.parametrize("seed", range(5))
def test_any_box_and_level_of_large_polygons_is_that_of_the_whole(seed):
    rng = np.random.default_rng(seed)
    plane = np.digitize(gaussian_filter(rng.normal(size=(300, 400)), 12), [-0.02, 0.02])
    parts = [(label, each) for label, polygons in tracing.trace(plane) for each in polygons]
    drawn = LabelledPolygons([each for _, each in parts], np.array([each for each, _ in parts]))
    np.testing.assert_array_equal(drawn.fill(whole_box(plane.shape)), plane)
    box = np.s_[7:95, 33:130]
    for step in (1, 3):
        np.testing.assert_array_equal(drawn.fill(box, step), plane[::step, ::step][box])


@pytest.mark.parametrize("seed", range(10))
def test_crossing_rings_fill_by_the_even_odd_rule(seed):
    rng = np.random.default_rng(seed)
    paths = rng.uniform(-20, 150, (1 + seed % 3, 3 + seed % 5, 2))
    rings = [np.vstack([path, path[:1]]) for path in paths]
    polygons = even_odd_polygons(rings)
    filled = LabelledPolygons(polygons, np.ones(len(polygons), bool)).fill(whole_box((120, 130)))
    np.testing.assert_array_equal(filled, inside(rings, (120, 130)))


@pytest.mark.parametrize(
    ("dtype", "ids"),
    [(np.int8, [-1, 1]), (np.uint32, [1, 2**32 - 1]), (np.int64, [2**32, 2**33]), (float, [-3, 5])],
)
def test_touching_labels_of_any_type_stay_apart(dtype, ids):
    traced = dict(tracing.trace(np.array([[0, *ids]], dtype)))
    left_edges = {label: shell[:, 0].min() for label, ((shell,),) in traced.items()}
    assert left_edges == {ids[0]: 1, ids[1]: 2}
