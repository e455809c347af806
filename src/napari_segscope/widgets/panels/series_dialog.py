"""The dialog that offers the series of a DICOM folder, or the many images of a file or folder."""

from collections.abc import Callable

from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QApplication,
    QDialog,
    QDialogButtonBox,
    QMainWindow,
    QTreeWidget,
    QTreeWidgetItem,
    QVBoxLayout,
)

from napari_segscope.io.source import Source
from napari_segscope.widgets.base.dock import reporting
from napari_segscope.widgets.base.parts import Note


class SeriesDialog(QDialog):
    """Opens the chosen series. It does not block, and stays open if one cannot be read."""

    def __init__(self, found: list[Source], show: Callable[[Source], None]) -> None:
        windows = [w for w in QApplication.topLevelWidgets() if isinstance(w, QMainWindow)]
        super().__init__(max(windows, key=lambda w: (w.isActiveWindow(), w.isVisible())))
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle("Open series")
        self._found = found
        self._show = show
        self.choices = QTreeWidget()
        self.choices.setHeaderLabels(["Series", "Description", "Files", "In"])
        self.choices.setRootIsDecorated(False)
        self.choices.setSelectionMode(QTreeWidget.SelectionMode.ExtendedSelection)
        self.rows = [QTreeWidgetItem(self.choices, _cells(each)) for each in found]
        for column in range(self.choices.columnCount()):
            self.choices.resizeColumnToContents(column)
        self.choices.setCurrentItem(
            self.rows[max(range(len(found)), key=lambda i: len(found[i].files))]
        )
        self.choices.itemDoubleClicked.connect(lambda *_: self.accept())
        self.note = Note()
        buttons = QDialogButtonBox(
            QDialogButtonBox.StandardButton.Open | QDialogButtonBox.StandardButton.Cancel
        )
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        layout = QVBoxLayout(self)
        for part in (Note("Choose one or more series."), self.choices, self.note, buttons):
            layout.addWidget(part)
        self.resize(560, 320)

    def accept(self) -> None:
        """Read the selected series, and close if all of them could be read."""
        self.setEnabled(False)  # the window goes on working meanwhile, and so would this button
        with reporting(self.note):
            for row, series in zip(self.rows, self._found, strict=True):
                if row.isSelected():
                    self._show(series)
                    row.setSelected(False)
            super().accept()
        self.setEnabled(True)


def _cells(source: Source) -> list[str]:
    """They are on screen alone, so they may name a folder."""
    number = "" if source.number is None else str(source.number)
    return [number, source.description, str(len(source.files) or 1), source.path.name]
