"""The atlas, and the kernels that read and move it."""

from importlib.resources import files

import numpy as np
from scipy import ndimage, stats

from napari_segscope import samples, set_threads
from napari_segscope.segment.brain import alignment, intensity_model
from napari_segscope.segment.brain.anatomy import INSIDE
from napari_segscope.segment.brain.atlas import (
    CENTRE,
    PROBABILITY_SCALE,
    SHAPE,
    STEP_MM,
    Atlas,
    head_atlas,
)
from napari_segscope.segment.brain.downsampled_scan import DownsampledScan
from napari_segscope.segment.brain.warp import Warp

RANDOM = np.random.default_rng(0)
PLACES = RANDOM.uniform(-3, np.add(SHAPE, 3), (2000, 3)).astype(np.float32)


def test_the_atlas_is_small_and_holds_one_head():
    assert len((files("napari_segscope.segment.brain") / "head_atlas.npz").read_bytes()) < 3e6
    maps = head_atlas().class_maps.values
    assert (maps.sum(axis=-1) == PROBABILITY_SCALE).all()
    assert 1300 < maps[..., INSIDE].sum() / PROBABILITY_SCALE * STEP_MM**3 / 1000 < 1700


def test_the_stored_blur_is_that_of_the_stored_maps():
    computed = Atlas(head_atlas().maps).blurred.values
    # Another processor may round a value that lies halfway the other way.
    np.testing.assert_allclose(head_atlas().blurred.values.astype(int), computed, atol=1)


def test_maps_are_read_as_scipy_reads_them():
    maps = head_atlas().class_maps
    expected = [
        ndimage.map_coordinates(each / PROBABILITY_SCALE, PLACES.T, order=1, mode="nearest")
        for each in np.moveaxis(maps.values, -1, 0)
    ]
    np.testing.assert_allclose(maps.at(PLACES).T, expected, atol=1e-4)


def test_the_slope_is_that_of_the_log_likelihood():
    maps, densities = head_atlas().class_maps, RANDOM.uniform(0.2, 1, (8, 16)).astype(np.float32)
    places = (RANDOM.integers(30, 70, (500, 3)) + 0.5).astype(np.float32)
    levels = RANDOM.integers(8, size=500, dtype=np.uint8)
    chances, slopes = maps.match(places, levels, densities)
    np.testing.assert_allclose(
        chances, (maps.at(places) * densities[levels]).sum(axis=1), atol=0.02
    )
    for axis, step in enumerate(0.05 * np.eye(3, dtype=np.float32)):
        ahead, behind = (
            np.log(maps.match(places + s, levels, densities)[0]) for s in (step, -step)
        )
        np.testing.assert_allclose(slopes[:, axis], (ahead - behind) / 0.1, atol=2e-3)


def test_a_finer_warp_is_the_same_map():
    rest = Warp.rigid(np.zeros(3), np.eye(3))
    warp = Warp(
        rest.matrix, rest.control_spacing, RANDOM.normal(size=rest.shifts.shape).astype(np.float32)
    )
    points = ((PLACES - CENTRE) * STEP_MM).astype(np.float32)
    np.testing.assert_allclose(rest(points), PLACES, atol=1e-4)
    np.testing.assert_allclose(warp.refined().refined()(points), warp(points), atol=1e-3)


def test_a_downsampled_scan_keeps_every_voxel_in_its_place():
    affine = np.array([[0, -1, 0, 5], [0, 0, 0.6, 0], [3, 0, 0, -9], [0, 0, 0, 1]])
    ramp = np.tensordot([1.0, 2, 3], np.indices((9, 21, 31)), 1)
    downsampled = DownsampledScan.of(ramp, affine, None)
    inner = np.s_[4:8, 3:19, 3:28]
    for level in 45.5, 70.5, 110.5, 999:
        found = downsampled.above_zero(downsampled.values - downsampled.scaled(level), inner)
        np.testing.assert_array_equal(found, ramp[inner] > level)
    indices = np.linalg.solve(affine, [*downsampled.voxels(np.array([200])).points[0], 1])[:3]
    np.testing.assert_allclose(
        downsampled.scaled(indices @ [1, 2, 3]), downsampled.values.flat[200], atol=1e-4
    )


def test_the_field_is_made_of_legendre_polynomials():
    arms = (PLACES - CENTRE) / alignment._FIELD_RADII
    arms /= np.maximum(np.linalg.norm(arms, axis=1, keepdims=True), 1)
    every = np.polynomial.legendre.legvander3d(*arms.T, [4] * 3).reshape(-1, 5, 5, 5)
    expected = every[:, *alignment._FIELD_TERMS.T].T
    np.testing.assert_allclose(alignment._field_basis(PLACES), expected, atol=1e-4)


def test_the_densities_are_those_of_a_student_t():
    edges = np.r_[-np.inf, np.arange(255) + 0.5, np.inf]
    found = intensity_model._student_t_densities(np.array([200.0]), np.array([17.0]))[:, 0]
    np.testing.assert_allclose(found, np.diff(stats.t.cdf(edges, 5, 200, 17)), atol=1e-12)


def test_the_fit_is_the_same_at_every_thread_count():
    scan = samples.head_phantom(4).scan
    shifts = []
    try:
        for count in 1, 3:
            set_threads(count)
            fit = alignment.align(
                DownsampledScan.of(scan.data, scan.layout["affine"], None), head_atlas()
            )
            shifts.append(fit.warp.shifts)
    finally:
        set_threads(None)
    np.testing.assert_array_equal(*shifts)
