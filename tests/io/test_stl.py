"""The STL files that we write, as trimesh reads them."""

import nibabel as nib
import numpy as np
import pytest
import trimesh

from napari_segscope import SegscopeError, io
from napari_segscope.core.notes import noting
from support import made

THICK = np.diag([0.5, 0.5, 6, 1])
AFFINES = made.AFFINES | {"thick": THICK, "mirrored": np.diag([-1.0, 1, 1, 1])}
# The method stops at 0.01%, and the file holds single precision.
VOLUME_SLACK = 1e-3


def box(*sides):
    labels = np.zeros(made.SHAPE, np.uint8)
    labels[sides] = 1
    return labels


SHAPES = {
    "voxel": box(4, 4, 4),
    "line": box(slice(None), 4, 4),
    "sheet": box(slice(1, 8), slice(1, 8), 3),
    "corner": box(slice(3), slice(3), slice(2)),
    "everything": box(...),
    "hollow": box(...) - box(4, 4, 4),
    "diagonal": box(range(7), range(7), range(7)),
    "checkerboard": np.indices(made.SHAPE).sum(axis=0) % 2,
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tumour.stl"


def saved(path, labels, affine=THICK):
    io.write_labels(path, labels, like=io.Scan.placed(labels, affine))
    return trimesh.load_mesh(path)


def centre_in_lps(inside, affine):
    return nib.affines.apply_affine(affine, np.argwhere(inside).mean(axis=0)) * [-1, -1, 1]


@pytest.mark.parametrize("affine", AFFINES.values(), ids=AFFINES)
@pytest.mark.parametrize("labels", SHAPES.values(), ids=SHAPES)
def test_a_surface_is_closed_faces_outwards_and_has_its_volume_and_place(path, labels, affine):
    mesh = saved(path, labels, affine)
    assert mesh.is_volume
    volume = labels.sum() * abs(np.linalg.det(affine))
    assert mesh.volume == pytest.approx(volume, rel=VOLUME_SLACK)
    np.testing.assert_allclose(mesh.center_mass, centre_in_lps(labels, affine), atol=0.3)


@pytest.mark.parametrize("seed", range(20))
def test_any_labels_that_touch_keep_their_own_closed_surfaces(path, seed):
    random = np.random.default_rng(seed)
    numbers = random.choice(3, random.integers(2, 9, 3), p=random.dirichlet([3, 3, 3]))
    labels = np.array([0, 7, 4_000_000_000])[numbers]
    classes = {7: io.LabelClass("", (255, 0, 0)), 4_000_000_000: io.LabelClass("", (0, 0, 255))}
    io.write_labels(path, labels, like=io.Scan.placed(labels, THICK), classes=classes)
    assert trimesh.load_mesh(path).is_volume
    mesh = trimesh.load_mesh(path, process=False)
    colours = mesh.face_attributes["stl"]
    for number, colour in ((1, 0xFC00), (2, 0x801F)):
        own = trimesh.Trimesh(mesh.vertices, mesh.faces[colours == colour])
        assert own.volume == pytest.approx(1.5 * (numbers == number).sum(), rel=VOLUME_SLACK)


def test_a_ball_loses_its_steps_and_each_piece_keeps_its_own_volume(path):
    labels = np.linalg.norm(np.indices((40, 40, 40)) - 19.3, axis=0) < 15
    labels[1, 1, 1] = True
    speck, ball = sorted(saved(path, labels, np.eye(4)).split(), key=lambda each: each.volume)
    assert speck.volume == pytest.approx(1, rel=VOLUME_SLACK)
    # Marching cubes alone gives 9% too much area, and the voxels' own faces 50%.
    assert ball.area == pytest.approx(4 * np.pi * 15**2, rel=0.015)
    radii = np.linalg.norm(ball.vertices - [-19.3, -19.3, 19.3], axis=1)
    np.testing.assert_allclose(radii, 15, atol=0.4)


def test_the_stored_normals_are_those_of_the_triangles(path):
    saved(path, SHAPES["corner"], AFFINES["mirrored"])
    rows = np.frombuffer(path.read_bytes()[84:], [("vectors", "<f4", (4, 3)), ("spare", "<u2")])
    normals, _ = trimesh.triangles.normals(rows["vectors"][:, 1:])
    np.testing.assert_allclose(rows["vectors"][:, 0], normals, atol=1e-4)


@pytest.mark.parametrize("name", ["tumour/brain1_label.nrrd", "abdomen/mr_label.nii.gz"])
def test_real_labels_keep_their_volume(real_data, path, name):
    labels = io.read(real_data.folder() / "outlines" / name)
    io.write_labels(path, labels)
    mesh = trimesh.load_mesh(path)
    assert mesh.is_volume
    volume = np.count_nonzero(labels.data) * np.prod(labels.spacing)
    assert mesh.volume == pytest.approx(volume, rel=VOLUME_SLACK)
    np.testing.assert_allclose(
        mesh.center_mass, centre_in_lps(labels.data, labels.affine), atol=0.3
    )


def test_the_header_names_its_space_and_nobody(tmp_path, path):
    made.series(tmp_path / "Doe_Jane")
    series = io.read(tmp_path / "Doe_Jane")
    io.write_labels(path, SHAPES["sheet"], like=series, classes={1: "Jane's tumour"})
    assert path.read_bytes()[:80].strip() == b"napari-segscope surface in millimetres. SPACE=LPS"
    assert [each.name for each in tmp_path.glob("tumour*")] == ["tumour.stl"]


def test_a_bare_array_has_its_columns_along_x_and_says_that_it_is_in_pixels(path):
    with noting() as notes:
        io.write_labels(path, box(1, 2, 3))
    np.testing.assert_allclose(trimesh.load_mesh(path).center_mass, (3, 2, 1), atol=0.1)
    assert "in pixels" in notes[0]


def test_a_series_gives_its_one_marked_time_point(path):
    labels = np.stack([0 * SHAPES["sheet"], SHAPES["sheet"]])
    assert saved(path, labels).volume == pytest.approx(1.5 * 49, rel=VOLUME_SLACK)
    labels[0] = SHAPES["line"]
    with pytest.raises(SegscopeError, match="one time point, and these labels mark 2"):
        saved(path, labels)


@pytest.mark.parametrize(("labels", "cause"), [(box() * 0, "empty"), (np.eye(4), "needs 3D")])
def test_labels_without_a_surface_get_a_sentence(path, labels, cause):
    with pytest.raises(SegscopeError, match=cause):
        io.write_labels(path, labels)
    assert not path.exists()


def test_another_programs_mesh_is_kept(tmp_path, path):
    trimesh.creation.box().export(path)
    theirs = path.read_bytes()
    for _ in range(2):
        saved(path, SHAPES["voxel"])
    assert [each.read_bytes() for each in tmp_path.glob("*.original")] == [theirs]


@pytest.mark.parametrize("name", ["a.obj", "a.mha", "a.jpg", "a.dicom", "a.h5", "a.nii.bz2", "a"])
def test_an_ending_that_cannot_be_written_gets_a_sentence(tmp_path, name):
    with pytest.raises(SegscopeError, match=r"cannot be saved as .* \.nii\.gz, .* \.dcm, \.stl"):
        io.write_labels(tmp_path / name, SHAPES["voxel"])
    assert not list(tmp_path.iterdir())
