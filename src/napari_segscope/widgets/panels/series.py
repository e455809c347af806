"""The dialog that offers the series of a DICOM folder."""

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

from napari_segscope.geometry.scan import Scan
from napari_segscope.io.dicom.series import Series
from napari_segscope.widgets.base.dock import reporting
from napari_segscope.widgets.base.parts import Note


class SeriesDialog(QDialog):
    """Opens the chosen series. It does not block, and stays open if one cannot be read."""

    def __init__(self, found: list[Series], show_scan: Callable[[Scan], None]) -> None:
        windows = [w for w in QApplication.topLevelWidgets() if isinstance(w, QMainWindow)]
        super().__init__(max(windows, key=lambda w: (w.isActiveWindow(), w.isVisible())))
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle("Open DICOM series")
        self._found, self._show_scan = found, show_scan
        self.choices = QTreeWidget()
        self.choices.setHeaderLabels(["Series", "Description", "Files", "Folder"])
        self.choices.setRootIsDecorated(False)
        self.choices.setSelectionMode(QTreeWidget.SelectionMode.ExtendedSelection)
        self.rows = [
            QTreeWidgetItem(
                self.choices,
                [str(s.number or ""), s.description, str(len(s.files)), s.files[0].parent.name],
            )
            for s in found
        ]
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
        with reporting(self.note):
            for row, series in zip(self.rows, self._found, strict=True):
                if row.isSelected():
                    self._show_scan(series.read())
                    row.setSelected(False)
            super().accept()
