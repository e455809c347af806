"""Files from other programs' test sets, against what is known of them."""

import nibabel as nib
import numpy as np
import pydicom
import pytest

from napari_segscope import io
from napari_segscope.io.inference import looks_like_labels


@pytest.fixture
def formats(real_data):
    return real_data.folder() / "formats"


@pytest.mark.parametrize(("stem", "copies"), [("MR_small", 6), ("emri_small", 4)])
def test_every_encoding_holds_the_same_voxels(formats, stem, copies):
    expected = pydicom.dcmread(next(formats.rglob(f"{stem}.dcm"))).pixel_array
    files = list(formats.rglob(f"{stem}*.dcm"))
    assert len(files) == copies
    for file in files:
        np.testing.assert_array_equal(io.read(file).data.squeeze(), expected)


@pytest.mark.parametrize("name", ["nrrd/nrrd.nhdr", "metaimage/mha.mha"])
def test_nrrd_metaimage_and_mgz_agree(formats, name):
    mgz = io.read(formats / "mgz/mgh.mgz")
    np.testing.assert_array_equal(io.read(formats / name).data, mgz.data)
    np.testing.assert_allclose(io.read(formats / name).affine, mgz.affine, atol=1e-3)


@pytest.mark.parametrize("name", ["series_sag_gre", "series_mosaic"])
def test_series_agree_with_dcm2niix(formats, name):
    scan = io.read(formats / "dicom" / name)
    reference = io.read_aligned(formats / f"dicom_reference/{name}.nii", like=scan)
    np.testing.assert_array_equal(scan.data, reference)


def test_two_volumes_in_one_file_agree_with_dcm2niix(formats):
    scan = io.read(formats / "dicom/enhanced/philips_fieldmap.dcm")
    assert scan.data.shape == (2, 32, 64, 64)
    magnitude, field = (
        io.read_aligned(formats / f"dicom_reference/philips_fieldmap_{name}.nii", like=scan)[0]
        for name in ("e1", "e2_hz")
    )
    np.testing.assert_allclose(scan.data[1], field, atol=0.01)
    # dcm2niix takes the magnitude's gain from a private Philips tag, we from the standard one.
    np.testing.assert_allclose(scan.data[0] / scan.data[0].max(), magnitude / magnitude.max(), 1e-5)


def test_monochrome1_is_inverted(formats):
    path = formats / "dicom/monochrome1/RG3_J2KI.dcm"
    np.testing.assert_array_equal(io.read(path).data, 1023 - pydicom.dcmread(path).pixel_array)


def test_nibabel_formats_keep_their_values_and_affine(formats):
    paths = [*formats.glob("nifti/*"), *formats.glob("minc/*"), *formats.glob("analyze/*")]
    assert len(paths) == 12
    for path in paths:
        scan, image = io.read(path), nib.load(path)
        expected = image.get_fdata().squeeze()
        if expected.ndim == 4 and path.suffix != ".mnc":
            expected = np.moveaxis(expected, -1, 0)
        np.testing.assert_array_equal(scan.data, expected)
        np.testing.assert_array_equal(scan.affine, image.affine)


def test_every_file_opens_as_an_image_and_takes_labels(formats, tmp_path):
    found = io.find_scans([formats])
    assert len(found) == 29
    for source in found:
        scan = source.read()
        assert not looks_like_labels(scan)
        labels = scan.data > np.nanmean(scan.data)
        io.write_labels(path := tmp_path / f"labels{scan.labels_suffix}", labels, like=scan)
        np.testing.assert_array_equal(io.read_aligned(path, like=scan), labels)
