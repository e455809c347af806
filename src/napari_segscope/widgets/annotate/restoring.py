"""The offer to restore what earlier sessions left unsaved."""

from qtpy.QtWidgets import QComboBox, QMessageBox

from napari_segscope.io.autosave import Leftover
from napari_segscope.widgets.adapters.autosave import protect
from napari_segscope.widgets.adapters.lineage import fingerprint
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.parts import Note, button, column, let_shrink, row


class RestoreOffer:
    """Hidden unless there is something to restore."""

    def __init__(self, workspace: Workspace) -> None:
        self._note, self._autosave = workspace.note, protect(workspace.viewer)
        self._leftovers: list[Leftover] = []
        self._image = workspace.image
        workspace.image.changed.connect(self._suggest)
        self._heading = Note()
        self._heading.warn("These layers of earlier sessions were not saved, by image:")
        self.sessions = QComboBox()
        let_shrink(self.sessions)
        self.restore_button = button("Restore", workspace.attempt(self._restore))
        self.discard_button = button("Discard…", workspace.attempt(self._discard))
        buttons = row(self.restore_button, self.discard_button)
        self.native = column(self._heading, self.sessions, buttons)
        self.native.hide()

    def look(self) -> None:
        """List what there is to restore."""
        self._leftovers = self._autosave.store.leftovers()
        self.sessions.clear()
        for each in self._leftovers:
            self.sessions.addItem(f"{each.saved:%d %b %H:%M}: {', '.join(each.names)}")
        self.native.setVisible(bool(self._leftovers))
        self._suggest()

    def _suggest(self) -> None:
        """Choose the layers of the image that is being annotated, if there are any."""
        marks = [each.image_mark for each in self._leftovers]
        if marks and (image := self._image.value) is not None and fingerprint(image) in marks:
            self.sessions.setCurrentIndex(marks.index(fingerprint(image)))

    def _restore(self) -> None:
        faults = self._autosave.restore(self._leftovers[self.sessions.currentIndex()])
        self.look()
        if faults:
            self._note.warn(" ".join(faults))
        else:
            self._note.say("Restored. Images are not kept, so open yours again to go on.")

    def _discard(self) -> None:
        leftover = self._leftovers[self.sessions.currentIndex()]
        question = f"Delete the labels of {leftover.saved:%d %b %H:%M} for good?"
        answer = QMessageBox.question(self.native, "Discard unsaved labels", question)
        if answer == QMessageBox.StandardButton.Yes:
            self._autosave.store.discard(leftover)
            self.look()
