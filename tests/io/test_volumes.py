import gzip

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from napari_segscope import SegscopeError, io
from napari_segscope.io.inference import looks_like_labels
from support import made

VOLUMES = [".nii", ".nii.gz", ".hdr", ".mgz", ".nrrd", ".nhdr", ".mha", ".mhd"]


def volume(folder, suffix, shape=made.SHAPE, compress=False):
    source = made.nifti(folder / "source.nii", made.SAGITTAL, made.voxels(shape))
    path = folder / f"scan{suffix}"
    if suffix in VOLUMES[:4]:
        nib.save(nib.load(source), path)
    else:
        sitk.WriteImage(sitk.ReadImage(source), path, compress)
    source.unlink()
    return path


@pytest.mark.parametrize("suffix", VOLUMES)
def test_every_format_gives_the_same_voxels_and_geometry(tmp_path, suffix):
    (folder := tmp_path / "größe 脑").mkdir()
    scan = io.read(volume(folder, suffix))
    np.testing.assert_array_equal(scan.data, made.voxels())
    np.testing.assert_allclose(scan.affine, made.SAGITTAL, atol=1e-4)
    assert scan.spacing == pytest.approx((1.5, 2, 1))
    assert (scan.name, scan.unit, scan.kind, scan.channel_axis) == ("scan", "mm", "scan", None)
    assert scan.data.dtype.isnative


@pytest.mark.parametrize(
    "name", ["T1.NII", "T1.Nii", "T1.NII.GZ", "T1.Nii.Gz", "T1.Mgz", "T1.NRRD", "T1.Mha"]
)
def test_the_case_of_a_suffix_makes_no_difference(tmp_path, name):
    scan = io.read(volume(tmp_path, name[2:].lower()).rename(tmp_path / name))
    np.testing.assert_array_equal(scan.data, made.voxels())
    assert scan.name == "T1"


def test_time_comes_first(tmp_path):
    data = made.voxels((5, 6, 3, 4))
    scan = io.read(made.nifti(tmp_path / "a.nii", data=data))
    np.testing.assert_array_equal(scan.data[2], data[..., 2])
    assert (scan.stack_axis, scan.channel_axis, scan.spacing) == (0, None, (1, 1.5, 2))


def test_microns_become_millimetres(tmp_path):
    image = nib.Nifti1Image(made.voxels(), made.RAS)
    image.header.set_xyzt_units("micron")
    nib.save(image, tmp_path / "a.nii")
    scan = io.read(tmp_path / "a.nii")
    assert scan.spacing == pytest.approx((0.001, 0.0015, 0.002))
    io.write_labels(tmp_path / "b.nii", scan.data, like=scan)
    np.testing.assert_array_equal(nib.load(tmp_path / "b.nii").affine, made.RAS)


def test_a_colour_volume(tmp_path):
    data = np.zeros(made.SHAPE, [("R", "u1"), ("G", "u1"), ("B", "u1")])
    data["G"] = 7
    scan = io.read(made.nifti(tmp_path / "a.nii", data=data))
    assert (scan.shape, scan.channel_axis) == (made.SHAPE, "auto")
    assert scan.data[0, 0, 0].tolist() == [0, 7, 0]


def test_gantry_tilt_does_not_inflate_volumes(tmp_path):
    assert io.read(made.nifti(tmp_path / "a.nii", made.SHEARED)).spacing == (1, 1.5, 2)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("suffix", VOLUMES)
def test_a_truncated_file_is_named_as_such(tmp_path, suffix, compress):
    path = volume(tmp_path, suffix, (20, 20, 20), compress)
    made.cut(max(tmp_path.iterdir(), key=lambda file: file.stat().st_size))
    with pytest.raises(SegscopeError, match=f"scan{suffix} is truncated"):
        io.read(path)


def test_a_flipped_bit_in_a_compressed_file_is_noticed(tmp_path):
    content = bytearray(gzip.compress(made.nifti(tmp_path / "a.nii").read_bytes(), 0))
    content[-100] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(content)
    with pytest.raises(SegscopeError, match="damaged"):
        io.read(tmp_path / "a.nii.gz")


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
def test_a_header_that_claims_more_than_the_file_holds(tmp_path, suffix):
    header = nib.Nifti1Image(made.voxels(), made.RAS).header
    header.set_data_shape((30_000,) * 3)
    with nib.openers.Opener(tmp_path / f"a{suffix}", "wb") as file:
        header.write_to(file)
    with pytest.raises(SegscopeError, match="claims 30000 x 30000 x 30000"):
        io.read(tmp_path / f"a{suffix}")


def test_a_nrrd_header_without_the_data_that_it_claims(tmp_path):
    header = "NRRD0004\ntype: short\ndimension: 3\nsizes: 30000 30000 30000\nendian: little\n"
    (tmp_path / "a.nrrd").write_text(f"{header}encoding: gzip\n\n")
    with pytest.raises(SegscopeError, match="claims 30000"):
        io.read(tmp_path / "a.nrrd")


@pytest.mark.parametrize("suffix", [".hdr", ".nhdr", ".mhd"])
def test_a_header_without_its_data(tmp_path, suffix):
    path = volume(tmp_path, suffix)
    (data,) = (file for file in tmp_path.iterdir() if file != path)
    data.unlink()
    with pytest.raises(SegscopeError, match=f"needs {data.name}, which is missing"):
        io.read(path)


def test_files_that_are_no_images(tmp_path):
    (tmp_path / "notes.txt").write_text("notes")
    complex_path = made.nifti(tmp_path / "k.nii", data=np.ones(made.SHAPE, np.complex64))
    for path, cause in [
        (tmp_path / "absent.nii", "no file"),
        (tmp_path / "notes.txt", "not an image of a known type"),
        (tmp_path, "no DICOM images"),
        (complex_path, "real numbers"),
    ]:
        with pytest.raises(SegscopeError, match=cause):
            io.read(path)


@pytest.mark.parametrize("codes", ["LPS", "SAR", "PIL", "ASL"])
def test_read_aligned_undoes_another_axis_order(tmp_path, codes):
    source = made.nifti(tmp_path / "a.nii", made.SAGITTAL)
    other = made.reoriented(source, tmp_path / "b.nii", codes)
    np.testing.assert_array_equal(io.read_aligned(other, like=io.read(source)), made.voxels())


def test_read_aligned_gives_one_mask_to_every_frame(tmp_path):
    scan = io.read(made.nifti(tmp_path / "a.nii", data=made.voxels((*made.SHAPE, 2))))
    mask = io.read_aligned(made.nifti(tmp_path / "b.nii"), like=scan)
    np.testing.assert_array_equal(mask, [made.voxels()] * 2)


def test_read_aligned_refuses_other_grids(tmp_path):
    scan = io.read(made.nifti(tmp_path / "a.nii"))
    shifted = made.RAS + np.eye(4, k=3) / 2
    for affine, shape in [(shifted, made.SHAPE), (made.OBLIQUE, made.SHAPE)]:
        with pytest.raises(SegscopeError, match="grids of b and a differ"):
            io.read_aligned(made.nifti(tmp_path / "b.nii", affine, made.voxels(shape)), like=scan)


def test_a_name_in_mixed_case_is_the_file_that_is_written_and_read(tmp_path):
    made.nifti(tmp_path / "a.nii.gz")
    io.write_labels(tmp_path / "a.Nii.Gz", made.voxels() > 9)
    np.testing.assert_array_equal(io.read(tmp_path / "a.Nii.Gz").data, made.voxels() > 9)


def test_an_analyze_pair_in_any_case_is_one_scan_and_needs_its_header(tmp_path):
    nib.save(nib.AnalyzeImage(made.voxels(), made.RAS), tmp_path / "a.img")
    header = (tmp_path / "a.hdr").rename(tmp_path / "a.Hdr")
    (source,) = io.find_scans(tmp_path)
    np.testing.assert_array_equal(source.read().data, made.voxels())
    header.unlink()
    with pytest.raises(SegscopeError, match=r"needs a\.hdr"):
        io.read(tmp_path / "a.img")


@pytest.mark.parametrize("stored", ["uint8", "int16"])
def test_labels_stretched_over_an_integer_type_are_whole_again(tmp_path, stored):
    labels = (np.indices(made.SHAPE)[0] // 3).astype(np.float32)
    for values, is_labels in (labels, True), (labels / 7, False), (labels / 1e4, False):
        nib.save(nib.Nifti1Image(values, made.RAS, dtype=stored), tmp_path / "a.nii")
        scan = io.read(tmp_path / "a.nii")
        np.testing.assert_allclose(scan.data, values, atol=0 if is_labels else values.max() / 250)
        assert looks_like_labels(scan) == is_labels


@pytest.mark.parametrize(
    ("beyond", "intent", "channel_axis", "stack_axis"),
    [((1, 3), "vector", 0, None), ((3,), "vector", 0, None), ((2, 3), "none", 1, 0)],
)
def test_components_are_channels(tmp_path, beyond, intent, channel_axis, stack_axis):
    data = made.voxels((*made.SHAPE, *beyond))
    image = nib.Nifti1Image(data, made.RAS)
    image.header.set_intent(intent)
    nib.save(image, tmp_path / "a.nii")
    scan = io.read(tmp_path / "a.nii")
    assert (scan.channel_axis, scan.stack_axis) == (channel_axis, stack_axis)
    np.testing.assert_array_equal(
        scan.channels([2]).data, np.moveaxis(data[..., 2], range(3), range(-3, 0)).squeeze()
    )
