"""The DICOM SEG that we write, judged by dciodvfy and read back without our reader."""

import copy
import pickle
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from scipy.spatial.transform import Rotation

from napari_segscope import SegscopeError, io, segment
from napari_segscope.core.notes import noting
from napari_segscope.io import exporting, label_store
from napari_segscope.study.review import Review
from support import made
from tests.io.test_dicom_seg import STUDY, segmentation

hd = pytest.importorskip("highdicom", reason="it has no wheels for Python 3.14")

pytestmark = pytest.mark.filterwarnings("ignore")

LABELS = np.zeros(made.SHAPE, np.uint8)
LABELS[1, 2:6, 1:4] = 1
LABELS[5:7, 3:9, 2:5] = 2

REAL_SERIES = [
    "faults/dicom/ct",
    "formats/dicom/series_sag_gre",
    "formats/dicom/series_mosaic",
    "formats/dicom/enhanced/philips_fieldmap.dcm",
    "formats/dicom/single/MR_small_bigendian.dcm",
    "formats/dicom/compressed/MR2_J2KI.dcm",
    "formats/dicom/monochrome1/RG3_J2KI.dcm",
]


@pytest.fixture
def files(tmp_path):
    return made.series(tmp_path / "Doe_Jane", Modality="MR", **STUDY)


@pytest.fixture
def series(files):
    return io.read(files[0].parent)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tumour.dcm"


def faults_of(path):
    if shutil.which("dciodvfy") is None:
        pytest.skip("dciodvfy is missing; it is in Debian's package dicom3tools")
    report = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace")
    lines = report.stderr.splitlines()
    assert "Segmentation" in lines
    return [line for line in lines if "Error" in line]


def by_position(path, scan):
    """The segments' numbers on the scan's grid, from the place of each pixel in the patient."""
    seg = pydicom.dcmread(path)
    shared = seg.SharedFunctionalGroupsSequence[0]
    across, down = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    row_size, column_size = shared.PixelMeasuresSequence[0].PixelSpacing
    numbers = np.zeros(scan.grid_shape, int)
    for groups, pixels in zip(seg.PerFrameFunctionalGroupsSequence, frames_of(seg), strict=True):
        rows, columns = np.nonzero(pixels)
        lps = np.outer(rows, down * row_size) + np.outer(columns, across * column_size)
        lps += np.array(groups.PlanePositionSequence[0].ImagePositionPatient)
        indices = np.linalg.solve(scan.affine[:3, :3], (lps * [-1, -1, 1] - scan.affine[:3, 3]).T)
        np.testing.assert_allclose(indices, indices.round(), atol=0.02)
        (named,) = groups.get("SegmentIdentificationSequence") or shared[0x0062000A]
        numbers[*indices.round().astype(int)] = named.ReferencedSegmentNumber
    return numbers


def frames_of(seg):
    shape = (int(seg.NumberOfFrames), seg.Rows, seg.Columns)
    bits = np.unpackbits(np.frombuffer(seg.PixelData, np.uint8), bitorder="little")
    return bits[: np.prod(shape)].reshape(shape)


def test_it_belongs_to_its_patient_and_study_and_says_so(files, series, path):
    classes = {1: "Oedema", 2: io.LabelClass("Tumour", (200, 30, 90))}
    with noting() as notes:
        io.write_labels(path, LABELS, like=series, classes=classes)
    assert "patient's and the study's identity" in notes[0]
    seg = hd.seg.segread(path)
    source = pydicom.dcmread(files[0])
    for keyword in (*made.PERSONAL, "StudyInstanceUID", "FrameOfReferenceUID"):
        assert seg.get(keyword) == source.get(keyword)
    assert seg.ReferencedSeriesSequence[0].SeriesInstanceUID == source.SeriesInstanceUID
    uids = [pydicom.dcmread(file).SOPInstanceUID for file in files]
    theirs = seg.get_pixels_by_source_instance(uids, combine_segments=True)
    np.testing.assert_array_equal(theirs, LABELS)
    assert [each.SegmentLabel for each in seg.SegmentSequence] == ["Oedema", "Tumour"]
    colour = hd.color.CIELabColor.from_dicom_value(seg.SegmentSequence[1][0x0062000D].value)
    np.testing.assert_allclose(colour.to_rgb(), (200, 30, 90), atol=1)
    assert io.read(path).classes[2] == classes[2]
    assert [each.name for each in path.parent.glob("tumour*")] == ["tumour.dcm"]
    assert faults_of(path) == []


def test_a_scan_still_holds_nothing_of_its_patient(series, path):
    stored = pickle.dumps(series)
    for detail in (*made.PERSONAL.values(), "Doe", STUDY["StudyInstanceUID"], "IM3"):
        assert detail.encode() not in stored
    with pytest.raises(SegscopeError, match="needs the DICOM series"):
        io.write_labels(path, LABELS, like=pickle.loads(stored))
    io.write_labels(path, LABELS, like=copy.deepcopy(series))


@pytest.mark.parametrize("seed", range(6))
def test_any_oblique_or_tilted_stack_keeps_its_place(tmp_path, path, seed):
    random = np.random.default_rng(seed)
    across, down, normal = Rotation.random(random_state=seed).as_matrix().round(6)
    step = normal * random.choice([-3, 1.25]) + down * random.choice([0, 0.4])
    orientation = [*across, *down]
    files = made.series(tmp_path / "exam", ImageOrientationPatient=orientation, **STUDY)
    for index, file in enumerate(files):
        image = pydicom.dcmread(file)
        image.ImagePositionPatient = list((index * step - 80).round(4))
        image.save_as(file)
    series = io.read(tmp_path / "exam")
    labels = random.integers(0, 4, series.shape) * (random.random((9, 1, 1)) < 0.7)
    io.write_labels(path, labels, like=series)
    np.testing.assert_array_equal(by_position(path, series), labels)
    np.testing.assert_array_equal(io.read_aligned(path, series), labels)
    assert faults_of(path) == []


@pytest.mark.parametrize("codes", ["RAS", "SPL", "AIR"])
def test_labels_in_any_axis_order_are_turned_to_the_series(tmp_path, series, path, codes):
    io.write_labels(tmp_path / "a.nii", LABELS, like=series)
    turned = io.read(made.reoriented(tmp_path / "a.nii", tmp_path / "b.nii", codes))
    io.write_labels(path, turned, like=series)
    np.testing.assert_array_equal(by_position(path, series), LABELS)
    io.write_labels(path, replace(turned, series_link=series.series_link))
    np.testing.assert_array_equal(by_position(path, series), LABELS)


def test_a_result_brings_its_series(series, path):
    result = segment.kmeans(series, 3)
    io.write_labels(path, result)
    np.testing.assert_array_equal(by_position(path, series), result.labels)


@pytest.mark.parametrize("name", REAL_SERIES)
def test_each_frame_of_a_real_series_refers_to_the_image_under_it(real_data, path, name):
    source = real_data.folder() / name
    series = io.read(source)
    volume = series.data if series.stack_axis is None else series.data[-1]
    labels = np.zeros(series.shape, np.uint8)
    marked = labels if series.stack_axis is None else labels[-1]
    marked[...] = np.digitize(volume, [volume.mean(), (volume.mean() + volume.max()) / 2])
    io.write_labels(path, labels, like=series)
    seg = hd.seg.segread(path)
    if series.kind == "scan":
        np.testing.assert_array_equal(by_position(path, series), marked)
    else:
        np.testing.assert_array_equal(frames_of(seg), [marked == 1, marked == 2])
    images = map(pydicom.dcmread, source.iterdir() if source.is_dir() else [source])
    images = {image.SOPInstanceUID: image for image in images}
    for groups, mask in zip(seg.PerFrameFunctionalGroupsSequence, frames_of(seg), strict=True):
        (reference,) = groups.DerivationImageSequence[0].SourceImageSequence
        image = images[reference.ReferencedSOPInstanceUID]
        if "MOSAIC" in image.ImageType:
            assert reference.SpatialLocationsPreserved == "NO"
            assert image.InstanceNumber == max(each.InstanceNumber for each in images.values())
            continue
        pixels = image.pixel_array.reshape(-1, *mask.shape)
        pixels = pixels[reference.get("ReferencedFrameNumber", 1) - 1]
        # The labels are bands of brightness, so on the right image no other pixel is in the band.
        under = pixels[mask == 1]
        np.testing.assert_array_equal((pixels >= under.min()) & (pixels <= under.max()), mask)
    assert faults_of(path) == []


def test_an_older_multi_frame_file_is_referred_to_by_frame(tmp_path, path):
    place = {"ImagePositionPatient": [0, 0, 4], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
    offsets = {"GridFrameOffsetVector": list(range(0, -27, -3)), "PixelSpacing": [1, 1]}
    dose = {"SOPClassUID": pydicom.uid.RTDoseStorage, **place, **offsets, **STUDY}
    series = io.read(made.dicom(tmp_path / "dose.dcm", made.voxels(), **dose))
    io.write_labels(path, LABELS == 1, like=series)
    np.testing.assert_array_equal(by_position(path, series), LABELS == 1)
    (groups,) = pydicom.dcmread(path).PerFrameFunctionalGroupsSequence
    assert groups.DerivationImageSequence[0].SourceImageSequence[0].ReferencedFrameNumber == 8
    assert faults_of(path) == []


def test_an_anonymised_series_gives_a_valid_file(tmp_path, path):
    words = {"PatientBirthDate": "ANONYMOUS", "PatientSex": "U", "PatientIdentityRemoved": "YES"}
    for file in made.series(tmp_path / "exam", **words):
        image = pydicom.dcmread(file)
        for keyword in (*made.PERSONAL, "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID"):
            delattr(image, keyword)
        image.save_as(file)
    series = io.read(tmp_path / "exam")
    with noting() as notes:
        io.write_labels(path, LABELS, like=series)
    assert "no FrameOfReferenceUID or SeriesInstanceUID or StudyInstanceUID" in notes[0]
    np.testing.assert_array_equal(by_position(path, series), LABELS)
    assert faults_of(path) == []


@pytest.mark.parametrize(
    ("character_set", "patient"), [("ISO_IR 100", "Müller^Zoë"), ("ISO_IR 144", "Иванов^Пётр")]
)
def test_names_in_any_script_survive(tmp_path, path, character_set, patient):
    person = {"SpecificCharacterSet": character_set, "PatientName": patient}
    made.series(tmp_path / "exam", StudyDescription=patient, **person, **STUDY)
    classes = {1: "腫瘍 (Ödem)", 2: "a\\b\t" + "é" * 80}
    with noting() as notes:
        io.write_labels(path, LABELS, like=io.read(tmp_path / "exam"), classes=classes)
    seg = pydicom.dcmread(path)
    assert seg.PatientName == seg.StudyDescription == patient
    assert [each.SegmentLabel for each in seg.SegmentSequence] == [classes[1], "a/b " + "é" * 30]
    assert "cannot hold the name" in notes[0]
    assert faults_of(path) == []


@pytest.mark.parametrize("ids", [(2, 17), (300, 4_000_000_000), (-3, 1)])
def test_any_ids_are_numbered_from_one_and_come_back(series, path, ids):
    labels = np.array([0, *ids])[LABELS]
    io.write_labels(path, labels, like=series, classes={ids[1]: "Tumour", 5: "Unused"})
    np.testing.assert_array_equal(by_position(path, series), LABELS)
    np.testing.assert_array_equal(io.read_aligned(path, series), labels)
    names = {label: each.name for label, each in io.read(path).classes.items()}
    assert names == {ids[0]: f"Label {ids[0]}", ids[1]: "Tumour"}
    assert faults_of(path) == []


def test_empty_labels_give_a_segment_that_marks_nothing(series, path):
    with noting() as notes:
        io.write_labels(path, 0 * LABELS, like=series, classes={3: "Lesion"})
    assert "labels are empty" in notes[0]
    assert not by_position(path, series).any()
    assert io.read(path).classes[3].name == "Lesion"
    assert faults_of(path) == []


def test_only_our_own_seg_is_replaced(tmp_path, files, series, path):
    theirs = segmentation(tmp_path / "theirs.dcm", files, LABELS)
    for taken in (theirs, files[0]):
        before = taken.read_bytes()
        with pytest.raises(SegscopeError, match="not a DICOM SEG that Segscope wrote"):
            io.write_labels(taken, LABELS, like=series)
        assert taken.read_bytes() == before
    for labels in (LABELS, LABELS == 2):
        io.write_labels(path, labels, like=series)
    np.testing.assert_array_equal(by_position(path, series), LABELS == 2)


def test_the_store_that_review_and_batch_save_through_writes_none(series, path):
    with pytest.raises(SegscopeError, match=r"cannot be saved as tumour\.dcm"):
        label_store.save(path, series.with_labels(LABELS))


def test_files_that_have_changed_give_a_sentence_without_their_folder(files, series, path):
    made.series(files[0].parent, PatientName="Roe^Richard", **STUDY)
    with pytest.raises(SegscopeError, match="moved or changed"):
        io.write_labels(path, LABELS, like=series)
    shutil.rmtree(files[0].parent)
    with pytest.raises(SegscopeError, match="moved or changed") as raised:
        io.write_labels(path, LABELS, like=series)
    assert "Doe" not in str(raised.value)
    assert not path.exists()


def test_what_has_no_series_or_no_positions_gets_a_sentence(tmp_path, path):
    with pytest.raises(SegscopeError, match="needs the DICOM series"):
        io.write_labels(path, LABELS, like=io.read(made.nifti(tmp_path / "t1.nii")))
    film = io.read(made.dicom(tmp_path / "film.dcm", made.voxels(), FrameTime=40))
    with pytest.raises(SegscopeError, match="have no positions"):
        io.write_labels(path, LABELS * 0, like=film)


def test_without_highdicom_the_sentence_gives_the_command(series, path, monkeypatch):
    monkeypatch.setattr(exporting, "find_spec", lambda name: None)
    with pytest.raises(SegscopeError, match="pip install --no-deps highdicom"):
        io.write_labels(path, LABELS, like=series)


def test_review_saves_beside_a_seg_and_leaves_it_as_it_was(tmp_path, files):
    (tmp_path / "labels").mkdir()
    theirs = segmentation(tmp_path / "labels/seg.dcm", files, LABELS)
    before = theirs.read_bytes()
    review = Review(files[0].parent, tmp_path / "labels")
    case = review.read(*review.items)
    np.testing.assert_array_equal(case.labels.data, LABELS)
    case.save(replace(case.labels, data=LABELS // 2))
    assert theirs.read_bytes() == before
    np.testing.assert_array_equal(io.read_aligned(case.path, case.image), LABELS // 2)
