"""A field for a folder or for files."""

from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QHBoxLayout, QLineEdit, QWidget

from napari_segscope.widgets.base.parts import button


class PathField(QWidget):
    """One typed or chosen path, or several chosen files."""

    def __init__(self, hint: str, *, files: bool = True, folders: bool = True) -> None:
        super().__init__()
        self._several: list[Path] = []
        self.edit = QLineEdit()
        self.edit.setPlaceholderText(hint)
        self.edit.setMinimumWidth(40)
        self.edit.textChanged.connect(self._forget_several)
        line = QHBoxLayout(self)
        line.setContentsMargins(0, 0, 0, 0)
        line.setSpacing(3)
        line.addWidget(self.edit, 1)
        if folders:
            line.addWidget(button("Folder", self._choose_folder, "Choose a folder"))
        if files:
            line.addWidget(button("Files", self._choose_files, "Choose files"))

    @property
    def paths(self) -> list[Path]:
        """What is chosen. The quotes that Windows puts around a copied path are dropped."""
        text = self.edit.text().strip().strip('"')
        return list(self._several) or ([Path(text).expanduser()] if text else [])

    @paths.setter
    def paths(self, paths: list[Path]) -> None:
        self.edit.setText(f"{len(paths)} files" if len(paths) > 1 else "".join(map(str, paths)))
        self._several = list(paths) if len(paths) > 1 else []

    def _forget_several(self) -> None:
        self._several = []

    def _choose_folder(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Choose a folder", self.edit.text()):
            self.paths = [Path(folder)]

    def _choose_files(self) -> None:
        if names := QFileDialog.getOpenFileNames(self, "Choose files", self.edit.text())[0]:
            self.paths = [Path(name) for name in names]
