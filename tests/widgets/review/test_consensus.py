"""Reviewing a consensus, and signing the verdicts."""

from napari_segscope.study.annotators.running import compare_annotators
from tests.study.folders import annotators, pictures


def test_the_most_disputed_case_comes_first_and_its_verdict_is_signed(
    reviewer, tmp_path, monkeypatch, qtbot
):
    monkeypatch.setenv("LOGNAME", "anna")
    pictures(reviewer.images)
    compare_annotators(annotators(tmp_path), reviewer.out)
    reviewer.open()
    widget = reviewer.widget
    assert list(reviewer.rows) == ["cell3", "cell2", "cell1"]
    assert reviewer.rows["cell3"][1].startswith("Dice 0.")
    assert "cell3 disagreement" in reviewer.names

    reviewer.press("Y")
    widget.reviewer.selectAll()
    qtbot.keyClicks(widget.reviewer, "Ben")
    reviewer.press("R")
    assert [widget.case_list.topLevelItem(row).text(3) for row in range(3)] == ["anna", "Ben", ""]
    widget.order.value = "name"
    assert list(reviewer.rows) == ["cell1", "cell2", "cell3"]

    reviewer.close()
    reviewer.open()
    assert reviewer.widget.reviewer.text() == "Ben"
