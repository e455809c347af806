from itertools import permutations

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation
from skimage.measure import find_contours, regionprops

from napari_segscope import io, measure
from napari_segscope.measure.columns import convert_units
from napari_segscope.measure.diameters import axial_lines

DIAMETERS = ["longest_axial_diameter", "perpendicular_diameter", "feret_diameter"]


def diameters(labels, **options):
    return measure.regions(labels, **options)[DIAMETERS].to_numpy()


def blobs(seed, shape):
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=shape), rng.uniform(0.3, 2))
    return np.digitize(field, np.quantile(field, [0.45, 0.8]))


def face_middles(inside, steps):
    offsets = np.vstack([np.eye(inside.ndim), -np.eye(inside.ndim)]) / 2
    return (np.argwhere(inside)[:, None] + offsets).reshape(-1, inside.ndim) @ steps


def plain_longest(inside, steps):
    return max(pdist(face_middles(plane, steps)).max() for plane in inside if plane.any())


def plain_chord(piece, ends, spacing):
    """The longest chord at right angles to a line. It passes through a corner of the outline."""
    along = (ends[1] - ends[0]) * spacing
    along /= np.linalg.norm(along)
    outlines = find_contours(np.pad(piece, 1), 0.5, fully_connected="high")
    edges = np.concatenate([np.stack([each[:-1], each[1:]], axis=1) for each in outlines]) * spacing
    u = edges @ along
    v = edges @ [-along[1], along[0]]
    widths = []
    for line in u[:, 0]:
        crosses = (u - line).prod(axis=1) < 0
        share = (line - u[crosses, 0]) / np.diff(u[crosses])[:, 0]
        places = v[crosses, 0] + share * np.diff(v[crosses])[:, 0]
        widths.append(np.ptp([*places, *v[np.isclose(u, line)]]))
    return max(widths)


@pytest.mark.parametrize("seed", range(8))
def test_ragged_labels_agree_with_plain_numpy(seed):
    labels = blobs(seed, (4, 13, 17))
    spacing = (3, *np.random.default_rng(seed).uniform(0.5, 1.5, 2))
    for label, (longest, _, feret) in enumerate(diameters(labels, spacing=spacing), 1):
        assert longest == pytest.approx(plain_longest(labels == label, np.diag(spacing[1:])))
        assert feret == pytest.approx(pdist(face_middles(labels == label, np.diag(spacing))).max())


@pytest.mark.parametrize("seed", range(12))
def test_the_lines_are_the_diameters_and_no_chord_is_longer(seed):
    piece = blobs(seed, (30, 30)) == 2
    spacing = (0.7, 1.1)
    lengths, ends, _ = axial_lines(io.Scan.picture(piece, spacing, "mm"), 1)
    lines = (ends[:, 1] - ends[:, 0]) * spacing
    np.testing.assert_allclose(np.linalg.norm(lines, axis=1), lengths)
    np.testing.assert_allclose(diameters(piece, spacing=spacing)[0, :2], lengths)
    assert lines[0] @ lines[1] == pytest.approx(0, abs=1e-9)
    assert -1e-3 < plain_chord(piece, ends[0], spacing) - lengths[1] < 0.35


@pytest.mark.parametrize("spacing", [(1, 1, 1), (2.5, 0.5, 0.8)])
@pytest.mark.parametrize("angle", [0, 20, 45, 75])
def test_an_ellipsoid_has_its_axes_to_a_voxel(spacing, angle):
    shape = np.round(np.array([70, 50, 50]) / spacing).astype(int)
    places = (np.indices(shape).reshape(3, -1).T - shape / 2 + 0.2) * spacing
    turned = Rotation.from_euler("x", angle, degrees=True).apply(places)
    inside = (np.square(turned / [30, 20, 12]).sum(axis=1) < 1).reshape(shape)
    errors = diameters(inside, spacing=spacing)[0] - [40, 24, 60]
    assert (np.abs(errors) <= 1.2 * np.array([max(spacing[1:])] * 2 + [spacing[0]])).all()


@pytest.mark.parametrize("shape", [(60, 60), (20, 24, 24)])
def test_feret_is_that_of_scikit_image(shape):
    labels = ndimage.label(blobs(3, shape) == 2)[0]
    labels[np.bincount(labels.ravel())[labels] < 30] = 0
    spacing = (2, 0.5, 0.75)[-len(shape) :]
    expected = [each.feret_diameter_max for each in regionprops(labels, spacing=spacing)]
    np.testing.assert_allclose(diameters(labels, spacing=spacing)[:, 2], expected, rtol=0.02)


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize("tilt", [0, 25])
def test_the_plane_is_the_patients_in_any_axis_order(order, tilt):
    labels = blobs(1, (9, 12, 15))
    affine = np.diag([2.0, 1, 1, 1])  # The thick slices are sagittal.
    expected = diameters(io.Scan.placed(labels, affine))
    assert expected[0, 0] == pytest.approx(plain_longest(labels.T == 1, np.diag([1, 2])))
    affine[:3] = Rotation.from_euler("x", tilt, degrees=True).as_matrix() @ affine[:3]
    stored = io.Scan.placed(labels.transpose(order)[::-1], affine[:, [*order, 3]] * [-1, 1, 1, 1])
    np.testing.assert_allclose(diameters(stored), expected, rtol=1e-5)


def test_a_tilted_gantry_is_measured_in_space():
    inside = blobs(2, (8, 10, 10)) == 2
    affine = np.array([[0, 0, 1, 0], [1.5, 1, 0, 0], [3, 0, 0, 0], [0, 0, 0, 1]])
    feret = diameters(io.Scan.placed(inside, affine))[0, 2]
    assert feret == pytest.approx(pdist(face_middles(inside, affine[:3, :3].T)).max())


def test_without_an_orientation_the_thickest_axis_crosses_the_slices():
    rod = np.ones((9, 1, 1), int) * np.pad([[1]], 1)
    assert diameters(rod)[0].tolist() == [1, 1, 9]
    assert diameters(rod, spacing=(1, 1, 2))[0, 0] == 9


def test_a_hole_changes_nothing_and_a_second_piece_counts():
    disc = np.hypot(*(np.indices((40, 60)) - 20)) < 12
    ring = disc & ~ndimage.binary_erosion(disc, iterations=3)
    np.testing.assert_allclose(diameters(ring), diameters(disc))
    ring[20, 58] = True
    lines = axial_lines(io.Scan.picture(ring, (1, 1)), 1)
    assert (round(lines.lengths[0]), lines.n_pieces) == (50, 2)


def test_frames_no_labels_and_units():
    series = np.zeros((3, 2, 5, 9), int)
    series[0, 1, 2, 1:8] = series[2, 0, 2, 1:4] = 4
    table = measure.regions(series, spacing=(0.003, 0.001, 0.001))
    shown = convert_units(table, "µm", 0.001)
    np.testing.assert_allclose(shown["longest_axial_diameter (µm)"], [7, 3])
    assert diameters(np.zeros((4, 4), int)).shape == (0, 3)
    assert diameters([[5]]).tolist() == [[1, 1, 1]]


def test_the_real_tumour(real_data):
    tumour = io.read(real_data.folder() / "outlines/tumour/brain1_label.nrrd")
    longest, perpendicular, feret = diameters(tumour)[0]
    assert longest == pytest.approx(48, abs=0.5)
    assert perpendicular < longest < feret
