"""Which files of a BIDS folder are taken and paired, and the derivatives that are written."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from bidsschematools import rules, schema

from napari_segscope import SegscopeError, io
from napari_segscope.core.notes import noting
from napari_segscope.study.batch import Batch
from napari_segscope.study.folder import images_in
from napari_segscope.study.review import Review
from support import made

KMEANS = io.Recipe("kmeans", {"n_classes": 2})
ANATOMY = [
    "sub-01/ses-1/anat/sub-01_ses-1_FLAIR",
    "sub-01/ses-1/anat/sub-01_ses-1_T1w",
    "sub-01/ses-2/anat/sub-01_ses-2_acq-fast_run-1_part-mag_T1w",
    "sub-02/anat/sub-02_T2w",
]
OTHERS = [
    "sub-01/ses-1/anat/sub-01_ses-1_T1map",
    "sub-01/ses-1/anat/sub-01_ses-1_inv-1_MP2RAGE",
    "sub-01/ses-1/anat/sub-01_ses-1_mod-T1w_defacemask",
    "sub-01/ses-1/anat/sub-01_ses-1_label-lesion_roi",
    "sub-01/ses-2/anat/sub-01_ses-2_acq-fast_run-1_part-phase_T1w",
    "sub-01/ses-1/func/sub-01_ses-1_task-rest_bold",
    "sub-01/ses-1/dwi/sub-01_ses-1_dwi",
    "sub-01/ses-1/fmap/sub-01_ses-1_magnitude1",
    "sub-02/perf/sub-02_asl",
]
BESIDE = ["derivatives/x/sub-01/anat/sub-01_desc-preproc_T1w", "sourcedata/a", "code/b", "logo"]


def write_scans(folder, names):
    for seed, name in enumerate(names):
        voxels = np.random.default_rng(seed).normal(50, 3, (8, 9, 10)).astype(np.float32)
        voxels[2:6, 2:7, 2:8] += 100
        io.write_image(folder / f"{name}.nii.gz", io.Scan.placed(voxels, np.diag([2, 2, 2, 1])))
    return folder


def stems(names):
    return sorted(name.rpartition("/")[2] for name in names)


@pytest.fixture
def dataset(tmp_path):
    folder = write_scans(tmp_path / "ds", [*ANATOMY, *OTHERS, *BESIDE])
    description = {"Name": "Generated", "BIDSVersion": "1.10.0"}
    (folder / "dataset_description.json").write_text(json.dumps(description))
    return folder


def taken(method, inputs, out):
    return sorted(Batch(io.Recipe(method), inputs, out).sources)


def test_only_anatomical_scans_are_taken(dataset, tmp_path):
    out = tmp_path / "out"
    with noting() as notes:
        assert taken("structures", dataset, out) == stems(ANATOMY)
    assert notes[0].startswith("Passed over 13 of 17 BIDS files: ")
    assert taken("structures", dataset / "sub-01", out) == stems(ANATOMY[:3])
    flat = write_scans(tmp_path / "flat", stems([*ANATOMY, *OTHERS, "sub-03_mprage"]))
    assert taken("structures", flat, out) == [*stems(ANATOMY), "sub-03_mprage"]
    assert sorted(Review(dataset, out).items) == stems(ANATOMY)
    paths = [each.path for each in images_in(dataset, at_any_depth=True)]
    assert paths == [dataset / f"{e}.nii.gz" for e in ANATOMY]


def test_lesions_takes_the_flairs(dataset, tmp_path):
    assert taken("lesions", dataset, tmp_path / "out") == ["sub-01_ses-1_FLAIR"]
    with pytest.raises(SegscopeError, match=r"needs a FLAIR.*1 T2w"):
        taken("lesions", dataset / "sub-02", tmp_path / "out")


def test_what_was_asked_for_by_name_is_taken(dataset, tmp_path):
    bold = dataset / f"{OTHERS[5]}.nii.gz"
    for inputs in (bold, bold.parent):
        assert taken("brain_mask", inputs, tmp_path / "out") == stems([OTHERS[5]])
    assert taken("tissue", dataset / "derivatives/x", tmp_path / "out") == stems(BESIDE[:1])


def test_derivatives_have_names_that_bids_allows(dataset):
    out = dataset / "derivatives/segscope"
    summary = Batch(KMEANS, dataset, out, bids=True).run()
    assert not summary.failures
    standard = schema.load_schema()
    allowed = rules.regexify_filename_rules(standard.rules.files.deriv, standard, level=2)
    files = [path for path in out.glob("sub-*/**/*.*") if path.suffix != ".label"]
    assert len(files) == 3 * len(ANATOMY)
    for path in files:
        name = path.relative_to(out).as_posix()
        assert any(re.match(rule["regex"], name) for rule in allowed), name
    written = pd.read_csv(summary.subjects_path, dtype=str, keep_default_na=False)
    assert written["subject"].tolist() == ["01", "01", "01", "02"]
    assert written["session"].tolist() == ["1", "1", "2", ""]


def test_pybids_finds_the_labels_and_their_scans(dataset):
    bids = pytest.importorskip("bids")
    out = dataset / "derivatives/segscope"
    Batch(KMEANS, dataset, out, bids=True).run()
    layout = bids.BIDSLayout(dataset, derivatives=out)
    labels = layout.get(scope="derivatives", suffix="dseg", desc="kmeans", extension=".nii.gz")
    assert len(labels) == len(ANATOMY)
    sources = [each.get_metadata()["Sources"][0] for each in labels]
    assert sorted(sources) == [f"bids:raw:{name}.nii.gz" for name in ANATOMY]
    assert len(layout.get(scope="derivatives", subject="01", session="1", extension=".tsv")) == 2


@pytest.mark.parametrize("out", ["derivatives/segscope", "results", "sub-01/results"])
@pytest.mark.parametrize("bids", [True, False])
def test_an_output_inside_the_dataset_is_no_input(dataset, out, bids):
    Batch(KMEANS, dataset, dataset / out, bids=bids).run()
    outcomes = Batch(KMEANS, dataset, dataset / out).run().outcomes
    assert [each.status for each in outcomes] == ["skipped"] * len(ANATOMY)
    assert taken("tissue", dataset, dataset / "other") == stems(ANATOMY)


def test_corrections_survive_a_change_to_derivatives_and_reach_their_files(dataset, tmp_path):
    out = tmp_path / "out"
    Batch(KMEANS, dataset, out).run()

    def paint(label, name):
        review = Review(dataset, out)
        case = review.read("sub-02_T2w")
        painted = case.labels.data.copy()
        painted[label, 0, 0] = label
        case.save(case.labels.with_labels(painted, classes={label: io.LabelClass(name)}))
        case.judge("accepted")
        review.survey()
        return case

    paint(5, "Cyst")
    Batch(KMEANS, dataset, out, bids=True).run()
    assert not list(out.glob("*.nii.gz*"))
    assert Review(dataset, out).items["sub-02_T2w"].status == "accepted"
    assert paint(6, "Scar").first_labels().data.max() == 2
    stem = out / "sub-02/anat/sub-02_space-T2w_desc-kmeans_dseg"
    assert io.read(f"{stem}.nii.gz").data[5:7, 0, 0].tolist() == [5, 6]
    assert pd.read_csv(f"{stem}.tsv", sep="\t").set_index("index")["name"][6] == "Scar"
    sidecar = json.loads(stem.with_suffix(".json").read_text())
    assert (sidecar["Manual"], sidecar["ReviewStatus"]) == (True, "accepted")


def test_a_renamed_scan_takes_its_labels_to_its_new_subject(tmp_path):
    folder = write_scans(tmp_path / "in", ["sub-01_T1w"])
    Batch(KMEANS, folder, tmp_path / "out", bids=True).run()
    (folder / "sub-01_T1w.nii.gz").rename(folder / "sub-07_T1w.nii.gz")
    summary = Batch(KMEANS, folder, tmp_path / "out").run()
    assert summary.subjects["subject"].tolist() == ["07"]
    assert {path.name[:6] for path in (tmp_path / "out").glob("sub-*/anat/*")} == {"sub-07"}


def test_scans_that_would_share_a_name_get_a_file_each(tmp_path):
    names = ["sub-01_desc-a_T1w", "sub-01_desc-b_T1w", "nobody"]
    folder = write_scans(tmp_path / "in", names)
    summary = Batch(KMEANS, folder, tmp_path / "out", bids=True).run()
    assert summary.table["output"].nunique() == 2
    assert "need its subject" in summary.failures[0].message


def test_derivatives_go_into_no_other_data_set(dataset, tmp_path):
    Batch(KMEANS, dataset / "sub-02", tmp_path / "out", bids=True).run()
    for out, content in ((dataset, "another data set"), (tmp_path / "out", "of kmeans")):
        with pytest.raises(SegscopeError, match=content):
            Batch(io.Recipe("tissue"), dataset, out, bids=True)


def partners(method, inputs, role, given, tmp_path):
    """For each input the name of its partner, or why it has none."""
    batch = Batch(io.Recipe(method), inputs, tmp_path / "out", companions={role: given})
    found = {name: job.companions.get(role) for name, job in batch._jobs.items()}
    return {name: each.name if each else batch._faults[name] for name, each in found.items()}


def test_a_t1_is_that_of_the_same_session_and_run(tmp_path):
    flairs = ["sub-1_ses-1_acq-2d_FLAIR", "sub-1_ses-2_FLAIR", "sub-2_run-2_FLAIR", "sub-3_FLAIR"]
    t1s = ["sub-1_ses-1_T1w", "sub-1_ses-10_T1w", "sub-2_run-1_T1w", "sub-2_run-2_T1w"]
    others = ["sub-3_run-1_T1w", "sub-3_run-2_T1w", "sub-1_ses-2_T2w", "sub-1_ses-2_T1map"]
    folder = write_scans(tmp_path / "in", [*flairs, *t1s, *others])
    found = partners("lesions", folder, "t1", folder, tmp_path)
    assert list(found) == flairs
    assert (found[flairs[0]], found[flairs[2]]) == (t1s[0], t1s[3])
    assert "no T1 of sub-1_ses-2" in found[flairs[1]]
    assert "ambiguous" in found[flairs[3]]


def test_without_bids_lesions_are_paired_by_name(tmp_path):
    folder = write_scans(tmp_path / "in", ["p1_T1", "p1_T2", "p10_T1", "p2_T1"])
    lesions = write_scans(tmp_path / "found", ["p1_FLAIR_labels", "p10_FLAIR_labels"])
    assert partners("tissue", folder, "lesions", lesions, tmp_path) == {
        "p10_T1": "p10_FLAIR_labels",
        "p1_T1": "p1_FLAIR_labels",
        "p1_T2": "p1_FLAIR_labels",
        "p2_T1": "No lesion mask is known to be its own; name one p2_lesions, or list both in a "
        "CSV file with the columns input and lesions.",
    }


@pytest.mark.parametrize("stem", ["", "scan_"])
def test_lesions_go_by_the_folder_of_the_scan_that_they_were_found_in(tmp_path, stem):
    names = [f"{who}/visit1/{stem}{what}" for who in ("p1", "p2") for what in ("FLAIR", "T1")]
    folder = write_scans(tmp_path / "in", names)
    flair, own, _, other = (folder / f"{name}.nii.gz" for name in names)
    Batch(KMEANS, flair, tmp_path / "found").run()
    pass_as_lesions(tmp_path / "found")

    def paired(inputs):
        return list(partners("tissue", inputs, "lesions", tmp_path / "found", tmp_path).values())

    assert paired(own) == [f"{stem}FLAIR_labels"]
    assert paired(other)[0].startswith("No lesion mask is known")
    assert paired([own, other]) == paired(own) + paired(other)


def test_lesions_of_a_dicom_series_go_to_the_other_series_of_its_exam(tmp_path):
    for exam, who in enumerate(["Doe", "Roe", "Poe"]):
        for number, name in enumerate(["tse_dark_fluid", "mprage"], 1):
            made.series(tmp_path / who / name, number=number, StudyInstanceUID=f"1.2.{exam}")
    flairs = Batch(KMEANS, tmp_path.glob("[DR]oe/tse*"), tmp_path / "found")
    flairs.run()
    pass_as_lesions(tmp_path / "found")
    for name, flair in flairs.sources.items():
        t1 = flair.files[0].parent.with_name("mprage")
        batch = Batch(io.Recipe("tissue"), t1, tmp_path / "out", companions={"lesions": flairs.out})
        [job] = batch._jobs.values()
        assert job.companions["lesions"].path.name == f"{name}_labels.nii.gz"
    [reason] = partners("tissue", tmp_path / "Poe/mprage", "lesions", flairs.out, tmp_path).values()
    assert "CSV" in reason
    assert "Poe" not in reason


def pass_as_lesions(out):
    """Fitting the atlas would take long, and only the method's name matters to the pairing."""
    for path in (out / ".segscope").glob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"method": "lesions"}))


def test_labels_of_a_t1_that_was_given_as_a_partner_are_no_inputs(tmp_path):
    folder = write_scans(tmp_path / "in", ["a_FLAIR", "a_T1W"])
    scan = io.read(folder / "a_T1W.nii.gz")
    io.write_labels(folder / "a_T1W_label.nii.gz", scan.data > 100, scan)
    assert partners("lesions", folder, "t1", folder, tmp_path) == {"a_FLAIR": "a_T1W"}


@pytest.mark.parametrize("name", ["a_FLAIR_lesions", "a_lesions", "a_FLAIR_WMH", "a_FLAIR_tissue"])
def test_review_finds_labels_that_are_named_for_what_was_found(tmp_path, name):
    folder = write_scans(tmp_path, ["a_FLAIR", "a_T1", "b_FLAIR"])
    scan = io.read(folder / "a_FLAIR.nii.gz")
    io.write_labels(folder / f"{name}.nii.gz", scan.data > 100, scan)
    items = Review(folder, folder).items
    given = {key: item.given and item.given.name for key, item in items.items()}
    assert given == {"a_FLAIR": name, "a_T1": None, "b_FLAIR": None}


def test_labels_beside_a_scan_that_is_named_for_its_contrast_are_no_inputs(tmp_path):
    folder = write_scans(tmp_path / "in", ["a_FLAIR", "a_T1", "a_swi"])
    scan = io.read(folder / "a_FLAIR.nii.gz")
    for ending in ("label", "rater2"):
        io.write_labels(folder / f"a_{ending}.nii.gz", scan.data > 100, scan)
    assert taken("lesions", folder, tmp_path / "out") == ["a_FLAIR", "a_T1", "a_swi"]
