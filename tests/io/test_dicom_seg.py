"""DICOM SEG as highdicom writes it, on the series that it was made on."""

import json

import numpy as np
import pydicom
import pytest
from pydicom.data import get_testdata_file
from pydicom.sr.coding import Code

from napari_segscope import SegscopeError, io
from napari_segscope.cli.evaluate import evaluate
from support import made

hd = pytest.importorskip("highdicom", reason="it has no wheels for Python 3.14")

pytestmark = pytest.mark.filterwarnings("ignore")

LABELS = np.zeros(made.SHAPE, np.uint8)
LABELS[1, 2:6, 1:4], LABELS[6, 3:9, 2:5] = 1, 2
STUDY = dict.fromkeys(
    ("PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyTime"), ""
)
STUDY |= {"StudyInstanceUID": "1.2.5", "FrameOfReferenceUID": "1.2.6", "SliceThickness": 2}
TISSUE = Code("85756007", "SCT", "Tissue")


def segmentation(path, files, pixels, kind="BINARY", **options):
    described = [
        hd.seg.SegmentDescription(
            number,
            name,
            TISSUE,
            TISSUE,
            "MANUAL",
            display_color=hd.color.CIELabColor.from_rgb(*rgb),
        )
        for number, name, rgb in [(1, "organ", (255, 0, 0)), (2, "lesion", (0, 90, 200))]
    ]
    sources = list(map(pydicom.dcmread, files))
    uids = hd.UID(), 300, hd.UID(), 1
    hd.seg.Segmentation(sources, pixels, kind, described, *uids, *"abcd", **options).save_as(path)
    return path


@pytest.fixture
def files(tmp_path):
    return made.series(tmp_path / "exam", Modality="MR", **STUDY)


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
@pytest.mark.parametrize("omit", [True, False])
def test_segments_lie_on_their_series_under_their_names(tmp_path, files, kind, omit):
    path = segmentation(tmp_path / "seg.dcm", files, LABELS, kind, omit_empty_frames=omit)
    np.testing.assert_array_equal(io.read_aligned(path, io.read(tmp_path / "exam")), LABELS)
    seg = io.read(path)
    assert [each.name for each in seg.classes.values()] == ["organ", "lesion"]
    np.testing.assert_allclose(seg.classes[2].colour, (0, 90, 200), atol=1)
    assert (seg.is_labels, seg.spacing) == (True, (2, 0.5, 0.75))


def test_left_out_slices_are_no_step_where_none_is_stated(tmp_path, files):
    seg = pydicom.dcmread(path := segmentation(tmp_path / "seg.dcm", files, LABELS))
    del seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices
    seg.save_as(path)
    np.testing.assert_array_equal(io.read(path).data, LABELS[1:7])


def test_overlapping_segments(tmp_path, files):
    path = segmentation(tmp_path / "seg.dcm", files, np.stack([LABELS > 0, LABELS == 2], -1))
    organ, lesion = (
        io.read_aligned(each, io.read(tmp_path / "exam")) for each in io.read_all(path)
    )
    np.testing.assert_array_equal([organ, lesion], [LABELS > 0, LABELS * (LABELS == 2)])
    with pytest.raises(SegscopeError, match=r"'organ' and 'lesion'.* overlap"):
        io.read(path)


def test_segments_of_a_radiograph(tmp_path):
    file = made.dicom(tmp_path / "a.dcm", made.voxels()[0], **STUDY | {"Modality": "CR"})
    source = pydicom.dcmread(file)
    del source.FrameOfReferenceUID
    source.SOPClassUID = pydicom.uid.ComputedRadiographyImageStorage
    source.save_as(file)
    path = segmentation(tmp_path / "seg.dcm", [file], LABELS.max(axis=0))
    np.testing.assert_array_equal(io.read_aligned(path, io.read(file)), LABELS.max(axis=0))


def test_a_score_counts_what_lies_beyond_a_cropped_segmentation(tmp_path, files, capsys):
    seg, more = segmentation(tmp_path / "seg.dcm", files, LABELS), LABELS.copy()
    more[8] = LABELS[1]
    io.write_labels(whole := tmp_path / "a.nii", more, io.read(tmp_path / "exam"))
    for labels, truth in ((seg, whole), (whole, seg)):
        evaluate([labels], truth=[truth], metrics=["dice"], style="json")
        scores = {row["label"]: row["value"] for row in json.loads(capsys.readouterr().out)}
        assert (scores[1], scores[2]) == pytest.approx((2 / 3, 1))


@pytest.mark.parametrize(
    ("kind", "syntax"),
    [
        ("BINARY", pydicom.uid.ImplicitVRLittleEndian),
        ("FRACTIONAL", pydicom.uid.RLELossless),
        ("LABELMAP", pydicom.uid.RLELossless),
        ("LABELMAP", pydicom.uid.JPEGLSLossless),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_any_oblique_stack_is_read_as_highdicom_reads_it(tmp_path, files, kind, syntax, seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 3, (12, *rng.integers(33, 40, 2)), np.uint8)
    labels[rng.choice(12, 6)] = 0
    affine = np.eye(4)
    affine[:3, :3] = np.linalg.qr(rng.normal(size=(3, 3)))[0] * rng.uniform(0.3, 3, 3)
    affine[:3, 3] = rng.normal(0, 100, 3)
    volume = hd.Volume(labels, affine, "PATIENT", frame_of_reference_uid="1.2.6")
    path = segmentation(tmp_path / "seg.dcm", files, volume, kind, transfer_syntax_uid=syntax)

    theirs = hd.seg.segread(path).get_volume(combine_segments=True)
    theirs = theirs.flip_spatial(0)  # highdicom's slices fall along the normal, and ours rise.
    ours = io.read(path)
    np.testing.assert_array_equal(ours.data, theirs.array)
    np.testing.assert_allclose(np.diag([-1, -1, 1, 1]) @ ours.affine, theirs.affine, atol=1e-4)


def test_a_fraction_counts_from_a_half(tmp_path, files):
    fractions = np.stack([0.49 * (LABELS == 1), 0.5 * (LABELS == 2)], -1)
    options = {"max_fractional_value": 100, "omit_empty_frames": False}
    path = segmentation(tmp_path / "seg.dcm", files, fractions, "FRACTIONAL", **options)
    np.testing.assert_array_equal(io.read(path).data, LABELS * (LABELS == 2))


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_a_segment_may_be_empty(tmp_path, files, kind):
    path = segmentation(tmp_path / "seg.dcm", files, LABELS * (LABELS == 2), kind)
    np.testing.assert_array_equal(io.read(path).data, LABELS[6:7])
    assert io.read(path).spacing == (2, 0.5, 0.75)


def moved(path, shift_of_position):
    seg = pydicom.dcmread(path)
    for frame in seg.PerFrameFunctionalGroupsSequence:
        place = frame.PlanePositionSequence[0]
        position = np.array(place.ImagePositionPatient, float)
        place.ImagePositionPatient = (position + shift_of_position(position)).round(4).tolist()
    seg.save_as(path)
    return path


def test_a_tilted_gantry_keeps_its_shear(tmp_path, files):
    path = segmentation(tmp_path / "seg.dcm", files, LABELS)
    upright = io.read(path)
    step, down = (np.diag([-1, -1, 1]) @ upright.affine[:3, :2]).T
    tilted = io.read(moved(path, lambda position: down * (position @ step) / (step @ step)))
    np.testing.assert_array_equal(tilted.data, upright.data)
    sheared = upright.affine[:, 0] + upright.affine[:, 1]
    np.testing.assert_allclose(tilted.affine[:, 0], sheared, atol=1e-3)


def test_uneven_frames_are_refused(tmp_path, files):
    path = segmentation(tmp_path / "seg.dcm", files, LABELS, omit_empty_frames=False)
    rng = np.random.default_rng(0)
    with pytest.raises(SegscopeError, match="no evenly spaced stack"):
        io.read(moved(path, lambda _: rng.normal(0, 0.5, 3)))


def test_two_frames_of_a_segment_in_one_place_are_refused(tmp_path, files):
    path = segmentation(tmp_path / "seg.dcm", files, LABELS, "LABELMAP")
    with pytest.raises(SegscopeError, match="several frames of a segment in one place"):
        io.read(moved(path, lambda position: -position))


def slide(path, shape):
    """The header of a whole-slide image, with what highdicom needs to refer to it."""
    source = pydicom.dcmread(made.dicom(path, np.zeros((8, 8), np.uint16), **STUDY))
    source.SOPClassUID = pydicom.uid.VLWholeSlideMicroscopyImageStorage
    source.Modality = "SM"
    source.TotalPixelMatrixRows, source.TotalPixelMatrixColumns = shape
    source.NumberOfFrames = 1
    source.ImageOrientationSlide = [0, -1, 0, -1, 0, 0]
    source.DimensionOrganizationType = "TILED_FULL"
    source.ContainerIdentifier = "1"
    source.IssuerOfTheContainerIdentifierSequence = []
    source.ContainerTypeCodeSequence = []
    source.SpecimenDescriptionSequence = []
    source.OpticalPathSequence = [pydicom.Dataset()]
    origin = pydicom.Dataset()
    origin.XOffsetInSlideCoordinateSystem = origin.YOffsetInSlideCoordinateSystem = 10
    source.TotalPixelMatrixOriginSequence = [origin]
    shared = pydicom.Dataset()
    shared.PixelMeasuresSequence = hd.PixelMeasuresSequence((0.002, 0.001), 0.01)
    source.SharedFunctionalGroupsSequence = [shared]
    source.save_as(path)
    return path


@pytest.mark.parametrize("kind", ["BINARY", "LABELMAP"])
@pytest.mark.parametrize("tiling", ["TILED_FULL", "TILED_SPARSE"])
def test_the_tiles_of_a_slide(tmp_path, kind, tiling):
    labels = np.random.default_rng(0).integers(0, 3, (21, 30), np.uint8)
    labels[:8, :16] = 0
    path = segmentation(
        tmp_path / "seg.dcm",
        [slide(tmp_path / "slide.dcm", labels.shape)],
        labels,
        kind,
        tile_pixel_array=True,
        dimension_organization_type=tiling,
        omit_empty_frames=tiling == "TILED_SPARSE",
    )
    seg = io.read(path)
    np.testing.assert_array_equal(seg.data, labels)
    assert seg.spacing == (0.002, 0.001)


def test_a_file_of_another_writer():
    path = get_testdata_file("liver_1frame.dcm", download=False)
    seg = io.read(path)
    np.testing.assert_array_equal(seg.data[0], pydicom.dcmread(path).pixel_array)
    assert seg.classes[1].name == "Liver"
