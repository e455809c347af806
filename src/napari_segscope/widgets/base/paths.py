"""Ask for files and folders. Every dialog starts in the current image's folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import napari
from napari.layers import Layer
from qtpy.QtWidgets import QFileDialog, QHBoxLayout, QLineEdit, QWidget

from napari_segscope.core.errors import SegscopeError
from napari_segscope.io import formats
from napari_segscope.widgets.adapters.layer_writing import free_path
from napari_segscope.widgets.adapters.source_files import start_folder
from napari_segscope.widgets.base.parts import button, native

# A file whose usual ending is the key may also be saved with the other endings.
_OTHER_ENDINGS = {".csv": (".tsv", ".txt")}


def ask_to_save(
    parent: Any, title: str, name: str | Path, layer: Layer | None = None
) -> Path | None:
    """Ask where to save a file, proposing a safe form of `name` beside the layer's image.

    If `name` is the absolute path of an existing file, that path is proposed as it is. An error is
    raised if the user types the ending of a file type other than that of `name`.
    """
    path = Path(name)
    suffix = path.suffix.lower()
    if not (path.is_absolute() and path.is_file()):
        folder = start_folder(napari.current_viewer(), layer)
        path = free_path(folder, str(name).removesuffix(suffix), suffix)
    endings = [suffix, *_OTHER_ENDINGS.get(suffix, ())]
    chosen = choose_file_to_save(parent, title, path, endings)
    if chosen is not None and not chosen.name.lower().endswith(tuple(endings)):
        allowed = suffix if len(endings) == 1 else f"one of {', '.join(endings)}"
        raise SegscopeError(
            f"The file cannot be saved as {chosen.name}; end the name in {allowed}."
        )
    return chosen


def choose_file_to_save(
    parent: Any, title: str, proposed: Path, suffixes: Sequence[str]
) -> Path | None:
    """Ask for a file. A name without an ending gets that of the chosen type, and keeps its dots.

    A name that asks for another file type is returned as it is, for the caller to refuse.
    """
    types = _file_types(suffixes)
    dialog = QFileDialog(native(parent), title, str(proposed.parent))
    dialog.setNameFilters(list(types))
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.selectFile(proposed.name)

    def follow_type(chosen: str) -> None:
        # Qt by itself changes only the last part of `.nii.gz`.
        typed = (Path(name) for name in dialog.selectedFiles() if not Path(name).is_dir())
        dialog.selectFile(_bare_name(next(typed, proposed), suffixes) + types[chosen])

    dialog.filterSelected.connect(follow_type)
    try:
        while dialog.exec():
            path = Path(dialog.selectedFiles()[0])
            if path.name.lower().endswith(tuple(suffixes)) or formats.ending_of(path):
                return path
            path = path.with_name(path.name + types.get(dialog.selectedNameFilter(), suffixes[0]))
            if not path.exists():
                return path
            # The dialog opens again with the completed name, so that it asks before replacing the
            # file.
            dialog.selectFile(path.name)
        return None
    finally:
        dialog.deleteLater()


def _bare_name(path: Path, suffixes: Sequence[str]) -> str:
    """Return a name without any trailing parts of these suffixes, so `a.nii.dcm` gives `a`."""
    parts = {part for suffix in suffixes for part in Path(f"name{suffix}").suffixes}
    while path.suffix.lower() in parts:
        path = Path(path.stem)
    return path.name


def _file_types(suffixes: Sequence[str]) -> dict[str, str]:
    """Return the dialog's name filters, in the order of `suffixes`, with the suffix each adds."""
    plain = " ".join(f"*{suffix}" for suffix in suffixes if suffix not in formats.TYPE_NAMES)
    types: dict[str, str] = {}
    for suffix in suffixes:
        name = formats.TYPE_NAMES.get(suffix)
        types.setdefault(f"{name} (*{suffix})" if name else plain, suffix)
    return types


def ask_to_open(parent: Any, title: str, pattern: str) -> Path | None:
    """Ask for a file to open."""
    path, _ = QFileDialog.getOpenFileName(native(parent), title, _start(), pattern)
    return Path(path) if path else None


def _start() -> str:
    return str(start_folder(napari.current_viewer()))


class PathField(QWidget):
    """The field holds one typed or chosen path, or several chosen files."""

    def __init__(self, hint: str, *, files: bool = True, folders: bool = True) -> None:
        super().__init__()
        self._several: list[Path] = []
        self.edit = QLineEdit()
        self.edit.setPlaceholderText(hint)
        self.edit.setMinimumWidth(40)
        self.edit.textChanged.connect(self._forget_several)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(3)
        layout.addWidget(self.edit, 1)
        if folders:
            layout.addWidget(button("Folder", self._choose_folder, "Choose a folder"))
        if files:
            layout.addWidget(button("Files", self._choose_files, "Choose files"))

    @property
    def paths(self) -> list[Path]:
        """Return the chosen paths, without the quotes that Windows puts around a copied path."""
        text = self.edit.text().strip().strip('"')
        return list(self._several) or ([Path(text).expanduser()] if text else [])

    @paths.setter
    def paths(self, paths: list[Path]) -> None:
        self.edit.setText(f"{len(paths)} files" if len(paths) > 1 else "".join(map(str, paths)))
        self._several = list(paths) if len(paths) > 1 else []

    def _start(self) -> str:
        return str(self.paths[0]) if self.paths else _start()

    def _forget_several(self) -> None:
        self._several = []

    def _choose_folder(self) -> None:
        folder = QFileDialog.getExistingDirectory(self, "Choose a folder", self._start())
        if folder:
            self.paths = [Path(folder)]

    def _choose_files(self) -> None:
        names, _ = QFileDialog.getOpenFileNames(self, "Choose files", self._start())
        if names:
            self.paths = [Path(name) for name in names]
