"""Writing a study's tables, figures and report into a folder."""

import re
from pathlib import Path

from napari_segscope import io
from napari_segscope.core import progress
from napari_segscope.metrics.evaluation import SCORES
from napari_segscope.metrics.object_matching import OBJECT_SCORES
from napari_segscope.study.evaluation.figures import score_figure
from napari_segscope.study.evaluation.results import Results, rows_of
from napari_segscope.study.reports import Section, save_figure, write_report

_FIGURE_NAME = re.compile(rf"({'|'.join([*SCORES, *OBJECT_SCORES])})(_-?\d+)?\.(svg|png)")


def save(results: Results, out: Path) -> Path:
    """Write all files, and return the path of the report."""
    cases = results.case_table()
    io.write_table(out / "summary.csv", results.summary)
    io.write_table(out / "cases.csv", cases)
    io.write_table(out / "differences.csv", results.differences)
    with io.atomic_path(out / "summary.txt") as draft:
        draft.write_text("\n".join(results.sentences) + "\n", encoding="utf-8", errors="replace")

    figures = _save_figures(results, out / "figures")
    sections = [
        Section("What was done", results.sentences),
        Section("Main scores", table=rows_of(results.summary, results.main_keys), figures=figures),
    ]
    if len(results.differences):
        explanation = "A difference is the first method's score minus the other's."
        differences = rows_of(results.differences, results.keys)
        sections.append(Section("Differences between methods", [explanation], differences))
    if len(results.keys) > len(results.main_keys):
        sections.append(Section("All scores", table=results.summary))
    main_columns = [results.column_name(key) for key in results.main_keys]
    sections.append(
        Section("Cases", table=cases[["method", "case", "status", *main_columns, "note"]])
    )
    report = out / "report.html"
    write_report(report, "Scores of a study", sections)
    return report


def _save_figures(results: Results, folder: Path) -> list[Path]:
    # A figure of an earlier run would not agree with the new tables.
    for earlier in folder.glob("*"):
        if _FIGURE_NAME.fullmatch(earlier.name):
            earlier.unlink()
    paths = []
    for done, key in enumerate(results.main_keys):
        progress.report("Drawing the figures", done / len(results.main_keys))
        paths.append(save_figure(score_figure(results, key), folder, results.column_name(key)))
    return paths
