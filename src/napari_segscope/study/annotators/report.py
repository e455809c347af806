"""The files that tell how a study's annotators agree: tables, Bland-Altman plots and one page."""

import math
import re
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from napari_segscope import io
from napari_segscope.core import progress
from napari_segscope.metrics.agreement_tables import titled, without_repeats
from napari_segscope.metrics.reliability import bland_altman
from napari_segscope.study.annotators.tables import Measurements, StudyAgreement
from napari_segscope.study.reports import Section, paper_style, save_figure, write_report

REPORT = "agreement_report.html"

# An atlas may have a hundred classes, and many annotators make as many pairs. So only this many
# figures are drawn, each with a panel for at most this many pairs. The tables are complete.
_MOST_FIGURES = 9
_MOST_PANELS = 15
_PANELS_IN_A_ROW = 3
_PANEL_INCHES = 3.6, 3.0
_FIGURE_NAME = re.compile(r"bland_altman(_objects|_label_-?\d+)?\.(svg|png)")
_BLUE = "#2166ac"

_ABSENCES_TEXT = (
    "A case that an annotator lacks is scored among the others, and n counts the cases behind each "
    "figure. An empty file is a vote for background: its Dice with any labels is 0, and with "
    "another empty file 1. Kappa is left blank where nobody marked anything."
)
_KAPPA_TEXTS = {
    "objects": "Kappa is over pixels, each rated as an object or as background.",
    "partitions": "Kappa is over pairs of pixels, each rated as in one region or in two.",
}
_VOLUMES_TEXT = (
    "The ICC is Shrout and Fleiss's ICC(2,1): two-way random effects, absolute agreement, single "
    "annotators. It uses the cases that all annotators have. The bias is the mean of annotator "
    "minus other, and the limits of agreement lie 1.96 standard deviations from it. Low and high "
    "bound the 95% confidence interval."
)


def write_results(study: StudyAgreement, out: Path) -> None:
    """Write the tables, the figures and the page that shows them."""
    io.write_table(out / "agreement_cases.csv", study.cases)
    io.write_table(out / "agreement_scores.csv", without_repeats(study.scores))
    io.write_table(out / "agreement_summary.csv", study.summary)
    io.write_table(out / "volumes.csv", study.volumes)
    io.write_table(out / "volume_agreement.csv", study.volume_agreement)

    # The plots of an earlier run may be of classes that this one lacks.
    for path in out.iterdir():
        if _FIGURE_NAME.fullmatch(path.name):
            path.unlink()
    figures = []
    for measurements in study.measurements[:_MOST_FIGURES]:
        progress.checkpoint()
        figure = bland_altman_figure(measurements, _title(study, measurements))
        figures.append(save_figure(figure, out, _stem(measurements)))

    kappa_text = _KAPPA_TEXTS.get(study.rule.kind, "Kappa is over all pixels, background included.")
    summary = titled(study.summary)
    sections = [
        Section(
            "Summary", [study.sentence, study.rule.sentence, kappa_text, _ABSENCES_TEXT], summary
        )
    ]
    if study.measurements:
        table = titled(study.volume_agreement, "statistic")
        sections.append(Section("Agreement of sizes", [_VOLUMES_TEXT], table, figures))
    sections.append(Section("Cases, the most disputed first", table=study.cases))
    write_report(out / REPORT, f"Agreement of {', '.join(study.annotators)}", sections)


def bland_altman_figure(measurements: Measurements, title: str) -> Figure:
    """Draw a panel for each pair of annotators, with each case's difference against its mean."""
    pairs = list(measurements.pairs())
    if len(pairs) > _MOST_PANELS:
        title += f" (the first {_MOST_PANELS} of {len(pairs)} pairs)"
        pairs = pairs[:_MOST_PANELS]
    n_columns = min(len(pairs), _PANELS_IN_A_ROW)
    n_rows = math.ceil(len(pairs) / n_columns)
    width, height = _PANEL_INCHES
    with paper_style():
        figure = Figure((width * n_columns, height * n_rows), layout="constrained")
        figure.suptitle(title)
        first_axes = None
        for number, (first, second, both) in enumerate(pairs, 1):
            axes = figure.add_subplot(
                n_rows, n_columns, number, sharex=first_axes, sharey=first_axes
            )
            first_axes = first_axes or axes
            _draw_differences(axes, both)
            axes.set_title(f"{first} minus {second} (n = {len(both)})", fontsize="medium")
            axes.set_xlabel(f"Mean of the two ({measurements.unit})")
            axes.set_ylabel(f"Difference ({measurements.unit})")
    return figure


def _draw_differences(axes: Axes, both: pd.DataFrame) -> None:
    first, second = both.to_numpy().T
    axes.scatter((first + second) / 2, first - second, s=14, color=_BLUE, alpha=0.7, zorder=3)
    axes.axhline(0, color="0.8", linewidth=0.8)
    estimates = bland_altman(first, second)
    for name, estimate, style in (
        ("Bias", estimates.bias, "solid"),
        ("-1.96 SD", estimates.lower_limit, "dashed"),
        ("+1.96 SD", estimates.upper_limit, "dashed"),
    ):
        # One case has no spread, and equal differences would put three texts on one line.
        if math.isnan(estimate.value) or (name != "Bias" and estimate == estimates.bias):
            continue
        axes.axhline(estimate.value, color="0.25", linewidth=0.9, linestyle=style)
        axes.annotate(
            f"{name}\n{estimate.value:.4g}",
            (1.02, estimate.value),
            xycoords=("axes fraction", "data"),
            va="center",
            fontsize="small",
        )
    axes.margins(0.08)


def _title(study: StudyAgreement, measurements: Measurements) -> str:
    label = measurements.label
    if measurements.measure == "objects":
        return "Number of objects"
    if label is None:
        return "Size of all that was marked"
    return f"Size of {study.classes[label].name if label in study.classes else f'label {label}'}"


def _stem(measurements: Measurements) -> str:
    if measurements.measure == "objects":
        return "bland_altman_objects"
    label = measurements.label
    return "bland_altman" if label is None else f"bland_altman_label_{label}"
