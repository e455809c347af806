"""Printing the scores of a study, for `segscope evaluate` and `segscope compare`."""

from pathlib import Path

from napari_segscope.cli.terminal import output, print_table
from napari_segscope.study.evaluation.results import Results, rows_of


def print_study(results: Results, out: Path | None) -> None:
    """Print the main scores, the differences in the first of them, and what was done."""
    summary = rows_of(results.summary, results.main_keys).dropna(axis=1, how="all")
    unused = [name for name in ("missing", "empty", "both_empty") if not summary[name].any()]
    print_table(summary.drop(columns=unused))
    if len(results.differences):
        output.print()
        print_table(rows_of(results.differences, results.main_keys[:1]).dropna(axis=1, how="all"))
    output.print()
    for sentence in results.sentences:
        output.print(sentence)
    if out:
        output.print(f"All scores, the figures and report.html are in {out}.")
    else:
        output.print("Give --out FOLDER to save all scores, the figures and a report.")
