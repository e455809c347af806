import shutil

import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import Dataset

from napari_segscope import SegscopeError, io
from support import made


@pytest.mark.parametrize("suffix", [".dcm", ".IMA", "", ".img"])
def test_slices_are_sorted_by_position_among_strays(tmp_path, suffix):
    folder = tmp_path / "Schädel"
    files = made.series(folder, suffix=suffix)
    for stray in ("notes.txt", "README", "._IM3001.dcm", "junk.dcm"):
        (folder / stray).write_text("no image " * 30)
    shutil.copy(files[2], folder / "second copy.dcm")
    report = pydicom.dcmread(files[0], specific_tags=["SOPInstanceUID", "SeriesInstanceUID"])
    report.SOPClassUID = pydicom.uid.BasicTextSRStorage
    report.save_as(folder / "report.dcm", enforce_file_format=True)
    scan = io.read(folder)
    np.testing.assert_array_equal(scan.data, made.voxels())
    assert scan.spacing == (2, 0.5, 0.75)


def test_the_geometry_agrees_with_itk(tmp_path):
    directions = [0.8, 0.6, 0, -0.6, 0.8, 0]
    files = made.series(tmp_path / "a", ImageOrientationPatient=directions)
    sitk.WriteImage(sitk.ReadImage(files), tmp_path / "itk.nii")
    scan = io.read(tmp_path / "a")
    np.testing.assert_array_equal(io.read_aligned(tmp_path / "itk.nii", like=scan), scan.data)


def test_each_slice_has_its_own_rescaling(tmp_path):
    files = made.series(tmp_path, RescaleSlope=2, RescaleIntercept=-1024)
    last = pydicom.dcmread(files[-1])
    last.RescaleSlope = 0.5
    last.save_as(files[-1])
    slopes = np.reshape([2] * 8 + [0.5], (-1, 1, 1))
    np.testing.assert_array_equal(io.read(tmp_path).data, made.voxels() * slopes - 1024)


def test_repeated_positions_are_a_time_series(tmp_path):
    for moment in (1, 0):
        fields = {"SeriesInstanceUID": "1.2", "AcquisitionNumber": moment}
        made.series(tmp_path, made.voxels() + moment, suffix=f"_{1 - moment}.dcm", **fields)
    np.testing.assert_array_equal(io.read(tmp_path).data, [made.voxels(), made.voxels() + 1])
    next(tmp_path.iterdir()).unlink()
    with pytest.raises(SegscopeError, match="missing"):
        io.read(tmp_path)


def group(**sequences):
    groups = Dataset()
    for keyword, fields in sequences.items():
        setattr(groups, keyword, [item := Dataset()])
        item.update(fields)
    return groups


def test_a_compressed_multi_frame_file(tmp_path):
    shared = group(
        PlaneOrientationSequence={"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]},
        PixelMeasuresSequence={"PixelSpacing": [0.5, 0.75]},
    )
    falling = [
        group(PlanePositionSequence={"ImagePositionPatient": [0, 0, -3 * z]}) for z in range(9)
    ]
    path = made.dicom(
        tmp_path / "a.dcm",
        made.voxels(),
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=falling,
    )
    dataset = pydicom.dcmread(path)
    dataset.compress(pydicom.uid.RLELossless)
    dataset.save_as(path)
    scan = io.read(path)
    np.testing.assert_array_equal(scan.data, made.voxels()[::-1])
    assert scan.spacing == (3, 0.5, 0.75)


def test_lossless_jpeg_as_archives_send_it(tmp_path):
    sitk.WriteImage(
        sitk.GetImageFromArray(made.voxels()[0]), tmp_path / "a.dcm", True, compressor="JPEG"
    )
    assert "JPEG Lossless" in pydicom.dcmread(tmp_path / "a.dcm").file_meta.TransferSyntaxUID.name
    np.testing.assert_array_equal(io.read(tmp_path / "a.dcm").data.squeeze(), made.voxels()[0])


def test_monochrome1_is_inverted(tmp_path):
    pixels = made.voxels()[0].astype(np.uint16)
    scan = io.read(made.dicom(tmp_path / "a.dcm", pixels, PhotometricInterpretation="MONOCHROME1"))
    np.testing.assert_array_equal(scan.data, 4095 - pixels)
    assert (scan.kind, scan.unit) == ("picture", None)


def test_several_series_are_offered_by_description(tmp_path):
    made.series(tmp_path, number=2, SeriesDescription="T1 MPRAGE")
    made.series(tmp_path, made.voxels() + 1, number=5, SeriesDescription="T2 TSE")
    for wanted in (None, 9):
        with pytest.raises(SegscopeError, match=r"2: T1 MPRAGE.*5: T2 TSE"):
            io.read(tmp_path, series=wanted)
    for wanted in (5, "5", "t2 tse"):
        np.testing.assert_array_equal(io.read(tmp_path, series=wanted).data, made.voxels() + 1)


@pytest.mark.parametrize(
    ("heights", "cause"),
    [
        ([0, 2, 4, 8, 10], "1 slice is missing .* after slice 3 of 6"),
        ([0, 6, 8], "2 slices are missing"),
        ([0, 2, 4, 6.7, 9.4], "uneven spacing, from 2 to 2.7 mm"),
    ],
)
def test_slices_that_make_no_even_stack(tmp_path, heights, cause):
    made.series(tmp_path, heights=heights)
    with pytest.raises(SegscopeError, match=cause):
        io.read(tmp_path)


def test_rounded_positions_are_even_enough(tmp_path):
    made.series(tmp_path, heights=(np.arange(9) * 0.625).round(2))
    assert io.read(tmp_path).spacing[0] == 0.625


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_a_last_slice_cut_anywhere_is_never_left_out_silently(tmp_path):
    last = made.series(tmp_path, made.voxels()[:3])[-1]
    content = last.read_bytes()
    for length in range(0, len(content) - 1, 13):
        last.write_bytes(content[:length])
        with pytest.raises(SegscopeError, match=f"{last.name} is truncated"):
            io.read(tmp_path, keep_names=True)


def test_a_header_that_claims_more_than_the_file_holds(tmp_path):
    path = made.dicom(tmp_path / "a.dcm", made.voxels(), NumberOfFrames=10**9)
    with pytest.raises(SegscopeError, match="claims"):
        io.read(path)


def test_a_series_spread_over_folders_is_one_but_copies_are_two(tmp_path):
    files = made.series(tmp_path / "a" / "first")
    (second := tmp_path / "a" / "second").mkdir()
    for file in files[4:]:
        shutil.move(file, second)
    np.testing.assert_array_equal(io.read(tmp_path).data, made.voxels())
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert [len(each.files) for each in io.find_scans([tmp_path])] == [9, 9]


def test_saved_labels_lie_where_the_header_puts_the_pixels(tmp_path):
    made.series(tmp_path)
    scan = io.read(tmp_path)
    io.write_labels(tmp_path / "a.nii", scan.data, like=scan)
    place = nib.load(tmp_path / "a.nii").affine @ [4, 2, 4, 1]
    np.testing.assert_allclose(place[:3], [-(-3 + 4 * 0.75), -(5 + 2 * 0.5), 8])


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
@pytest.mark.parametrize("directions", [[1, 0, 0, 0, 1, 0], [0.8, 0.6, 0, 0.6, -0.8, 0]])
def test_itk_lays_saved_labels_on_its_own_reading_of_the_series(tmp_path, suffix, directions):
    made.series(folder := tmp_path / "a", ImageOrientationPatient=directions)
    scan = io.read(folder)
    io.write_labels(path := tmp_path / f"labels{suffix}", scan.data, like=scan)
    series = sitk.ReadImage(
        sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)), sitk.sitkInt32
    )
    difference = series - sitk.ReadImage(path, sitk.sitkInt32)  # ITK refuses this across grids
    assert not sitk.GetArrayFromImage(difference).any()
    np.testing.assert_array_equal(io.read_aligned(path, scan), scan.data)
    earlier = made.nifti(tmp_path / "slices_first.nii", scan.affine, scan.data)
    np.testing.assert_array_equal(io.read_aligned(earlier, scan), scan.data)


@pytest.mark.parametrize("suffix", [".nii", ".nrrd"])
def test_the_labels_of_a_radiograph_have_their_columns_first_too(tmp_path, suffix):
    scan = io.read(made.dicom(tmp_path / "a.dcm", made.voxels()[0], PixelSpacing=[0.5, 0.25]))
    io.write_labels(path := tmp_path / f"labels{suffix}", scan.data, like=scan)
    saved = sitk.ReadImage(path)
    assert (saved.GetSpacing(), saved.GetDirection()) == ((0.25, 0.5), (1, 0, 0, 1))
    np.testing.assert_array_equal(sitk.GetArrayFromImage(saved), scan.data)
    np.testing.assert_array_equal(io.read_aligned(path, scan), scan.data)


def test_a_modality_table_and_a_dose_scaling_are_applied(tmp_path):
    pixels, table = made.voxels()[0], Dataset()
    table.add_new("LUTDescriptor", "US", [500, 100, 16])
    table.add_new("LUTData", "US", list(range(0, 1500, 3)))
    scan = io.read(made.dicom(tmp_path / "a.dcm", pixels, ModalityLUTSequence=[table]))
    np.testing.assert_array_equal(scan.data, 3 * (pixels - 100).clip(0, 499))
    dose = io.read(made.dicom(tmp_path / "b.dcm", pixels, DoseGridScaling=0.25))
    np.testing.assert_array_equal(dose.data, pixels / 4)


PLANE = {"ImagePositionPatient": [1, 2, 30], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}


@pytest.mark.parametrize(
    ("fields", "step"),
    [
        (PLANE | {"GridFrameOffsetVector": list(range(0, 27, 3))}, 3),
        (PLANE | {"SpacingBetweenSlices": 3}, 3),
        (
            {
                "DetectorInformationSequence": group(
                    DetectorInformationSequence=PLANE
                ).DetectorInformationSequence,
                "SliceVector": list(range(1, 10)),
                "SpacingBetweenSlices": -3,
            },
            -3,
        ),
    ],
    ids=["dose", "capture", "nuclear medicine"],
)
def test_the_frames_of_any_modality_have_their_positions(tmp_path, fields, step):
    scan = io.read(made.dicom(tmp_path / "a.dcm", made.voxels(), PixelSpacing=[1, 1], **fields))
    np.testing.assert_array_equal(scan.data, made.voxels()[:: np.sign(step)])
    assert (scan.spacing, scan.affine[:3, 3].tolist()) == (
        (3, 1, 1),
        [-1, -2, min(30, 30 + 8 * step)],
    )


def test_the_frames_of_a_film_are_time(tmp_path):
    region = Dataset()
    region.update({"PhysicalDeltaX": 0.02, "PhysicalDeltaY": 0.05})
    region.PhysicalUnitsXDirection = region.PhysicalUnitsYDirection = 3
    fields = {"FrameTime": 40, "SequenceOfUltrasoundRegions": [region]}
    scan = io.read(made.dicom(tmp_path / "a.dcm", made.voxels(), **fields))
    assert (scan.stack_axis, scan.spacing, scan.unit) == (0, (0.5, 0.2), "mm")


def test_what_is_dicom_but_no_image_is_named(tmp_path):
    contours = pydicom.dcmread(made.series(tmp_path)[0], specific_tags=["SOPInstanceUID"])
    contours.SOPClassUID = pydicom.uid.RTStructureSetStorage
    contours.save_as(tmp_path / "rs.dcm", enforce_file_format=True)
    with pytest.raises(SegscopeError, match="RT Structure Set, which is not supported"):
        io.read(tmp_path / "rs.dcm")
