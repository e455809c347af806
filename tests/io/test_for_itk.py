"""What we save, as ITK and ITK-SNAP read it."""

import re

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_segscope import SegscopeError, io
from napari_segscope.io.classes import classes_text, normalize_classes
from support import made

SHAPES = [(6, 9), (7, 7), (4, 6, 9), (5, 5, 5)]


def micrograph(path, shape):
    metadata = {"axes": "ZYX"[-len(shape) :], "unit": "mm", "spacing": 3}
    tifffile.imwrite(path, made.voxels(shape), imagej=True, resolution=(4, 2), metadata=metadata)
    return io.read(path)


@pytest.mark.parametrize("shape", SHAPES)
def test_nifti_labels_of_a_tiff_lie_on_it_in_itk(tmp_path, shape):
    scan = micrograph(tmp_path / "a.tif", shape)
    io.write_labels(path := tmp_path / "labels.nii.gz", scan.data, like=scan)
    saved = sitk.ReadImage(path)
    np.testing.assert_array_equal(
        sitk.GetArrayFromImage(saved), tifffile.imread(tmp_path / "a.tif")
    )
    assert saved.GetSpacing() == (0.25, 0.5, 3)[: len(shape)]
    assert saved.GetDirection() == sitk.ReadImage(tmp_path / "a.tif").GetDirection()
    np.testing.assert_array_equal(io.read_aligned(path, scan), scan.data)
    np.testing.assert_array_equal(io.read(path).affine, scan.affine)


def test_nifti_labels_of_a_film_come_back_on_it(tmp_path):
    film = io.Scan.picture(made.voxels((3, 6, 6)), (0.5, 0.25), "mm")
    io.write_labels(path := tmp_path / "labels.nii", film.data, like=film)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(path))[:, 0], film.data)
    np.testing.assert_array_equal(io.read_aligned(path, film), film.data)


@pytest.mark.parametrize("shape", SHAPES)
def test_earlier_nifti_labels_of_a_tiff_still_align_and_are_saved_for_itk(tmp_path, shape):
    scan = micrograph(tmp_path / "a.tif", shape)
    earlier = nib.Nifti1Image(scan.data, scan.affine)
    earlier.header.set_intent("label", name="segscope picture")
    earlier.header.set_xyzt_units("mm")
    nib.save(earlier, path := tmp_path / "labels.nii")
    np.testing.assert_array_equal(io.read_aligned(path, scan), scan.data)

    io.write_labels(path, io.read(path))
    np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(path)), scan.data)
    np.testing.assert_array_equal(io.read_aligned(path, scan), scan.data)


@pytest.mark.parametrize("shape", SHAPES[:3])
@pytest.mark.parametrize("steps", [(0.25, 0.5, 3), (0.25, 0.5, 1), (1, 1, 1)])
@pytest.mark.parametrize("suffix", [".nii", ".nrrd"])
def test_labels_that_itk_saved_on_a_tiff_align(tmp_path, shape, steps, suffix):
    scan = micrograph(tmp_path / "a.tif", shape)
    drawn = sitk.GetImageFromArray(scan.data)
    drawn.SetSpacing(steps[: len(shape)])
    sitk.WriteImage(drawn, path := tmp_path / f"labels{suffix}")
    np.testing.assert_array_equal(io.read_aligned(path, scan), scan.data)


def test_labels_that_itk_saved_with_another_pixel_size_are_refused(tmp_path):
    scan = micrograph(tmp_path / "a.tif", (4, 6, 9))
    drawn = sitk.GetImageFromArray(scan.data)
    drawn.SetSpacing((2, 2, 1))
    sitk.WriteImage(drawn, path := tmp_path / "labels.nii")
    with pytest.raises(SegscopeError, match="their pixels differ in size"):
        io.read_aligned(path, scan)


@pytest.mark.parametrize(("shape", "affine"), [((7, 7), np.eye(4)), ((5, 5, 5), made.LPS)])
def test_a_mask_that_nibabel_saved_for_an_array_is_not_transposed(tmp_path, shape, affine):
    picture = io.Scan.picture(made.voxels(shape), (1.0,) * len(shape))
    path = made.nifti(tmp_path / "mask.nii", affine, picture.data)
    np.testing.assert_array_equal(io.read_aligned(path, picture), picture.data)


def itk_snap_names(text):
    """By ITK-SNAP's rules: a 16-bit id, six numbers, and a name up to the next quote."""
    names = {}
    for line in text.split("\n"):
        if line and not line.startswith("#"):
            label, name = re.fullmatch(r'(\d+)(?: \d+){6} "([^"]+)"', line).groups()
            assert int(label) <= 65535
            names[int(label)] = name
    return names


@settings(deadline=None, derandomize=True, max_examples=60)
@given(
    st.dictionaries(
        st.sampled_from([-1, 1, 2, 65535, 65536, 4_000_000_000]),
        st.sampled_from(["", "Label 1", "Liver"]) | st.text("\"' #aµ", max_size=4),
    )
)
def test_any_classes_suit_itk_snap_and_come_back_whole(tmp_path_factory, names):
    classes = normalize_classes(
        {label: io.LabelClass(name, (1, 2, 3)) for label, name in names.items()}
    )
    path = tmp_path_factory.mktemp("classes") / "a.label"
    path.write_text(classes_text(classes), "utf-8")
    assert io.read_label_descriptions(path) == classes
    assert set(itk_snap_names(path.read_text("utf-8"))) == {0, *names} & {0, 1, 2, 65535}


def test_an_earlier_description_is_mended_on_saving_and_can_be_edited(tmp_path):
    labels = np.array([[0, 1, 70000]])
    described = tmp_path / "a.tif.label"
    described.write_text('1 9 9 9 1 1 1 ""\n70000 8 8 8 1 1 1 ""Far" cell"\n')
    io.write_labels(tmp_path / "a.tif", labels)
    assert itk_snap_names(described.read_text()) == {0: "Clear Label", 1: "Label 1"}
    assert io.read(tmp_path / "a.tif").classes == {70000: ('"Far" cell', (8, 8, 8))}

    described.write_text(described.read_text().replace("Label 1", "Near"))
    assert io.read(tmp_path / "a.tif").classes[1] == ("Near", (9, 9, 9))
