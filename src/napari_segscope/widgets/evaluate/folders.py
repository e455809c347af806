"""The part of Evaluate that scores whole folders, and plots each case as a point."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from magicgui.widgets import ComboBox, LineEdit
from qtpy.QtWidgets import QFileDialog, QListWidget

from napari_segscope.core.errors import SegscopeError
from napari_segscope.widgets.base.dock import DockWidget, reporting
from napari_segscope.widgets.base.form import Fields
from napari_segscope.widgets.base.parts import (
    CollapsibleSection,
    Note,
    allow_shrinking,
    button,
    column,
    row,
)
from napari_segscope.widgets.base.paths import PathField
from napari_segscope.widgets.base.plot import Plot
from napari_segscope.widgets.base.table import Table
from napari_segscope.widgets.base.worker import RunBar

if TYPE_CHECKING:
    from napari_segscope.study.evaluation.study import ScoredLabels, Study

# A click opens the nearest point if that is within this many screen pixels.
_CLICK_RADIUS = 12
# With more methods than this, their names are turned sideways to fit the dock.
_MOST_UPRIGHT_NAMES = 3


class StudyScores(CollapsibleSection):
    """Chooses the folders, shows their summary, and hands a clicked case to `open_case`."""

    def __init__(self, dock: DockWidget, open_case: Callable[["ScoredLabels"], str]) -> None:
        """`open_case` shows the case in the viewer, and returns a sentence about it."""
        self._open_case = open_case
        self.study: Study | None = None
        self.method = PathField("a folder of labels", files=False)
        self.more_methods = QListWidget()
        self.more_methods.setFixedHeight(64)
        self.more_methods.hide()
        self.add_button = button("Add another method", self._add_method)
        self.truth = PathField("a folder, paired by name", files=False)
        self.images = PathField("optional", files=False)
        self.images.setToolTip("Shown with a case. Without a reference, the scores come from them.")
        self.masks = PathField("optional", files=False)
        self.kind = ComboBox(choices=["auto", "classes", "objects", "regions"])
        self.match = ComboBox(
            choices=[("automatic", None), ("id by id", False), ("best overlap", True)],
            tooltip="Automatic pairs by overlap the classes of a batch's clustering.",
        )
        self.metrics = LineEdit(tooltip="Names such as dice, hausdorff_95.")
        self.metrics.native.setPlaceholderText("all that apply")
        self.run_bar = RunBar("Score the folders")
        self.score = ComboBox(tooltip="The score to show.")
        for field in (self.kind, self.match, self.metrics, self.score):
            allow_shrinking(field)
        self.plot = Plot(dock, height=250)
        self.case_note = Note()
        self.summary = Table("summary.csv")
        self.differences = Table("differences.csv")
        self.description = Note()
        self.save_bar = RunBar("Save tables, figures and report…")
        self._results = column(
            self.score,
            self.plot,
            self.case_note,
            self.summary,
            self.differences,
            self.save_bar,
            self.description,
        )
        self._results.hide()
        advanced = Fields(masks=self.masks, kind=self.kind, pairing=self.match)
        advanced.add("Metrics", self.metrics)
        super().__init__(
            "Whole folders",
            Fields(method=self.method),
            self.more_methods,
            row(
                self.add_button,
                button("Remove", self._remove_method, "Remove the selected or the last method."),
            ),
            Fields(reference=self.truth, images=self.images),
            CollapsibleSection("Advanced", advanced),
            self.run_bar,
            self._results,
        )
        self.run_bar.button.clicked.connect(self.run)
        self.save_bar.button.clicked.connect(self._choose_folder_and_save)
        self.score.changed.connect(self._show_score)
        self.plot.clicked.connect(self._on_click)
        for path_field in (self.method, self.truth, self.images, self.masks):
            path_field.edit.textChanged.connect(self._clear)
        for field in (self.kind, self.match, self.metrics):
            field.changed.connect(self._clear)
        dock.on_close(self.run_bar.worker.cancel)
        dock.on_close(self.save_bar.worker.cancel)

    @property
    def busy(self) -> bool:
        """Whether folders are being scored, a case is being read, or results are being saved."""
        return self.run_bar.worker.busy or self.save_bar.worker.busy

    @property
    def methods(self) -> list[Path]:
        """The folders that were added to the list, and then the one in the field."""
        items: list[Any] = [self.more_methods.item(i) for i in range(self.more_methods.count())]
        return [*(Path(item.toolTip()) for item in items), *self.method.paths]

    def _add_method(self) -> None:
        """Move the folder in the field to the list, which leaves the field free for the next."""
        for path in self.method.paths:
            self.more_methods.addItem(path.name or str(path))
            item: Any = self.more_methods.item(self.more_methods.count() - 1)
            item.setToolTip(str(path))
            self.more_methods.show()
        self.method.paths = []
        self.method.edit.setFocus()

    def _remove_method(self) -> None:
        selected = self.more_methods.currentRow()
        self.more_methods.takeItem(selected if selected >= 0 else self.more_methods.count() - 1)
        self.more_methods.setVisible(self.more_methods.count() > 0)
        self._clear()

    def _clear(self, *_: object) -> None:
        """Take away results that no longer describe the chosen folders."""
        self.run_bar.note.say("")
        self.run_bar.cancel("Stopped, because the choices changed.")
        self.study = None
        self._results.hide()

    def run(self) -> None:
        """Score the folders in the background."""
        self._clear()
        methods = self.methods
        truth = self.truth.paths
        options = {
            "images": next(iter(self.images.paths), None),
            "masks": next(iter(self.masks.paths), None),
            "metrics": self.metrics.value.replace(",", " ").split(),
            "kind": self.kind.value,
            "match": self.match.value,
        }

        def score() -> "Study":
            # SciPy's statistics are slow to load, and most uses of Evaluate do not need them.
            from napari_segscope.study.evaluation.study import evaluate_folders

            return evaluate_folders(methods, truth, **options)

        self.run_bar.start(score, self._show)

    def _show(self, study: "Study") -> None:
        self.study = study
        results = study.results
        with self.score.changed.blocked():
            self.score.choices = [(results.title(key), at) for at, key in enumerate(results.keys)]
            self.score.value = 0
        self.description.say(" ".join(results.sentences))
        self.save_bar.note.say("")
        if results.has_faults:
            self.run_bar.note.warn("Some files could not be scored; the text below names them.")
        self._results.show()
        self._show_score()

    def _show_score(self, *_: object) -> None:
        from napari_segscope.study.evaluation.figures import draw_scores
        from napari_segscope.study.evaluation.results import rows_of

        if self.study is None or self.score.value is None:
            return
        results = self.study.results
        key = results.keys[self.score.value]
        upright = len(self.study.protocol.matches) <= _MOST_UPRIGHT_NAMES
        self.plot.draw(lambda axes: draw_scores(axes, results, key, upright_names=upright))
        self.case_note.say("Click a point to open its case, with a map of the errors.")
        summary = rows_of(results.summary, [key])
        self.summary.show_frame(
            _with_columns_first(summary, ["method", "mean", "low", "high", "n"])
        )
        differences = rows_of(results.differences, [key])
        if differences.empty:
            self.differences.clear()
        else:
            first = ["method", "other", "difference", "p_holm", "low", "high"]
            self.differences.show_frame(_with_columns_first(differences, first))

    def _on_click(self, x: float, y: float) -> None:
        from napari_segscope.study.evaluation.figures import points_of

        if self.study is None:
            return
        points = points_of(self.study.results, self.study.results.keys[self.score.value])
        to_screen = self.plot.figure.axes[0].transData.transform
        offsets = to_screen(points[["x", "value"]].to_numpy()) - to_screen((x, y))
        distances = np.hypot(*offsets.T)
        if distances.min() <= _CLICK_RADIUS * self.plot.canvas.device_pixel_ratio:
            nearest = points.iloc[int(distances.argmin())]
            self.open_case(nearest["method"], nearest["case"])

    def open_case(self, method: str, case: str) -> None:
        """Read one method's labels of a case in the background, and show them."""
        if self.study is not None:
            results = self.study.results
            score_text = results.describe_score(results.keys[self.score.value], method, case)
            read = partial(self.study.read, method, case)
            self.run_bar.start(read, partial(self._show_case, score_text))

    def _show_case(self, score_text: str, scored: "ScoredLabels") -> None:
        with reporting(self.case_note):
            self.case_note.say(f"{score_text} {self._open_case(scored)}".lstrip())

    def _choose_folder_and_save(self) -> None:
        start = str(self.methods[0].parent)
        folder = QFileDialog.getExistingDirectory(self, "Choose a folder for the results", start)
        if folder:
            self.save(Path(folder))

    def save(self, folder: Path) -> None:
        """Write the tables, the figures and the report in the background."""
        with reporting(self.save_bar.note):
            if self.study is None:
                raise SegscopeError("Score the folders first.")
            self.save_bar.start(partial(self.study.save, folder), self._tell_of_report)

    def _tell_of_report(self, report: Path) -> None:
        self.save_bar.note.say(
            f"Saved {report.name}, the tables and the figures in {report.parent}."
        )


def _with_columns_first(table: Any, first: list[str]) -> Any:
    """Reorder a table so that the columns which matter most fit the dock."""
    return table[[*first, *(name for name in table if name not in first)]]
