"""Comparing a subject's sessions, and ranking heads, from records made by hand."""

import numpy as np
import pandas as pd
import pytest

from napari_segscope.io.bids import parse_name
from napari_segscope.study.batch.changes import Changes
from napari_segscope.study.batch.heads import Head
from napari_segscope.study.batch.ranking import OUTLIER_Z_SCORE, ranking
from napari_segscope.study.batch.record_fields import HeadFacts, Record
from napari_segscope.study.batch.sessions import order_sessions
from napari_segscope.study.batch.state import InputState
from napari_segscope.study.batch.verdicts import Verdict


def head(name, grey=600, contrast="T1", voxel=(1, 1, 1), status="open", **figures):
    volumes = [("CSF", 250), ("Grey matter", grey), ("White matter", 400)]
    # `tissue` numbers its classes by their brightness.
    volumes = volumes[::-1] if contrast == "T2" else volumes
    rows = [
        {"label": label, "name": tissue, "volume_ml": volume}
        for label, (tissue, volume) in enumerate(volumes, 1)
    ]
    facts = HeadFacts(contrast=contrast, voxel_mm=voxel, figures=figures)
    record = Record(source="", output="", rows=rows, head=facts)
    return Head(name, parse_name(name), None, InputState(Verdict(status=status)), record, "tissue")


def brain_changes(*heads):
    table = Changes(heads).table
    return table[table["measure"] == "brain_ml"].to_dict("records")


@pytest.mark.parametrize(
    "sessions",
    [
        "1 2 10",
        "V2 V11",
        "pre post",
        "preop postop",
        "baseline followup2 followup10",
        "screening bl 6mo 1yr 18mo",
        "test retest",
        "before after",
        "week2 month1",
        "20190301 20200101",
    ],
)
def test_sessions_are_ordered_as_people_mean_them(sessions):
    ordered = sessions.split()
    for given in (ordered, ordered[::-1]):
        assert order_sessions(dict.fromkeys(given)) == (ordered, "name", "")


@pytest.mark.parametrize("table", ["sessions", "scans"])
def test_times_outrank_names(tmp_path, table):
    subject = tmp_path / "sub-01"
    times = {"a": "2021-03-01T10:00:00", "b": "2020-11-30T09:00:00.5Z"}
    files = {each: subject / f"ses-{each}/anat/sub-01_ses-{each}_T1w.nii" for each in times}
    for session, file in files.items():
        file.parent.mkdir(parents=True)
        if table == "scans":
            text = f"filename\tacq_time\nfunc/x.nii\tn/a\nanat/{file.name}\t{times[session]}\n"
            (file.parents[1] / f"sub-01_ses-{session}_scans.tsv").write_text(text)
    if table == "sessions":
        lines = ["session_id\tacq_time", *(f"ses-{key}\t{time}" for key, time in times.items())]
        (subject / "sub-01_sessions.tsv").write_text("\r\n".join(lines), "utf-8-sig")
    assert order_sessions(files) == (["b", "a"], "time", "")
    untimed = order_sessions(files | {"c": None})
    assert untimed.sessions == ["a", "b", "c"]
    assert "go by their names" in untimed.warning


def test_each_later_session_is_compared_with_the_first():
    rows = brain_changes(
        head("sub-01_ses-10_T1w", 550),
        head("sub-01_ses-2_T1w", 600),
        head("sub-01_ses-3_T1w", 590),
        head("sub-02_ses-4_T1w", 100),
    )
    figures = [(e["session_from"], e["session_to"], e["change_ml"]) for e in rows]
    assert figures == [("2", "3", -10), ("2", "10", -50)]
    assert rows[1]["change_percent"] == -5
    assert rows[0]["warnings"] == ""
    assert "intracranial volumes differ by 4%" in rows[1]["warnings"]


@pytest.mark.parametrize(
    "later",
    [
        head("sub-01_ses-2_FLAIR", contrast="FLAIR"),
        head("sub-01_ses-2_T1w", contrast="T2"),
        head("sub-01_ses-2_ce-gad_T1w"),
    ],
)
def test_unlike_scans_are_not_compared_and_that_is_said(later):
    table = Changes([head("sub-01_ses-1_T1w"), later]).table
    assert table["change_ml"].isna().all()
    assert table["warnings"].str.startswith("Not compared").tolist() == [True, True]


def test_runs_are_averaged_without_the_rejected_and_that_is_said():
    [row] = brain_changes(
        head("sub-01_ses-1_run-1_T1w", 600),
        head("sub-01_ses-1_run-2_T1w", 610),
        head("sub-01_ses-1_run-3_T1w", 100, status="rejected"),
        head("sub-01_ses-2_T1w", 600, voxel=(1, 1, 3), status="flagged"),
    )
    assert row["change_ml"] == -5
    for words in ("mean of 2 runs", "run-3_T1w is left out", "1 x 1 x 3", "is flagged"):
        assert words in row["warnings"]


def ranked(*heads):
    rows = [row | {"input": each.name} for each in heads for row in each.record.rows]
    quality = pd.DataFrame(
        {"noise_percent": [8 if each.contrast == "T2" else 2 for each in heads]},
        index=[each.name for each in heads],
    )
    table = ranking(pd.DataFrame(rows), quality, {each.name: each for each in heads})
    return table[table["unusual"] >= OUTLIER_Z_SCORE].set_index("input")["why"].to_dict()


def test_heads_are_compared_by_their_tissues_names_within_one_contrast():
    greys = np.random.default_rng(0).normal(600, 20, 8)
    heads = [head(f"t1_{number}", grey) for number, grey in enumerate(greys)]
    t2s = [head("t2_a", contrast="T2"), head("t2_b", 620, contrast="T2")]
    assert ranked(*heads, *t2s) == {}
    assert ranked(*heads, *t2s, head("thin", 200)) == {"thin": "low share of Grey matter"}


def test_a_head_that_the_model_does_not_fit_is_suspect_even_among_two():
    sound = head("sound", atlas_fit=0.35, unexplained_ml=1)
    tumour = head("tumour", atlas_fit=0.3, unexplained_ml=60)
    assert ranked(sound, tumour) == {"tumour": "an unexplained region of 60 mL"}
    assert ranked(sound, head("odd", atlas_fit=0.05)) == {"odd": "a poor fit of the atlas (0.05)"}


def test_many_lesions_are_no_fault():
    counts = {"a": 0, "b": 1, "c": 2, "d": 1, "e": 90}
    table = pd.DataFrame({"input": list(counts), "regions": list(counts.values())})
    table["volume"] = 500.0 * table["regions"]
    record = Record(source="", output="", head=HeadFacts(contrast="FLAIR"))
    heads = {
        name: Head(name, parse_name(name), None, InputState(), record, "lesions") for name in counts
    }
    assert (ranking(table, pd.DataFrame(), heads)["unusual"] == 0).all()
    assert ranking(table, pd.DataFrame())["input"][0] == "e"
