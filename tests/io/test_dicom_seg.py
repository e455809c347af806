"""DICOM SEG as highdicom writes it, on the series that it was made on."""

import json

import highdicom as hd
import numpy as np
import pydicom
import pytest
from pydicom.sr.coding import Code

from napari_segscope import SegscopeError, io
from napari_segscope.cli.evaluate import evaluate
from tests.io import made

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
        evaluate(labels, truth=[truth], metrics=["dice"], style="json")
        scores = {row["label"]: row["value"] for row in json.loads(capsys.readouterr().out)}
        assert (scores[1], scores[2]) == pytest.approx((2 / 3, 1))
