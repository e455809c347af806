"""The part of Annotate that offers to restore autosaved layers from earlier sessions."""

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QComboBox, QMessageBox

from napari_segscope.io.autosave import RecoverableCopies
from napari_segscope.widgets.adapters.autosave import enable_autosave
from napari_segscope.widgets.adapters.lineage import are_paired, fingerprint
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.parts import Note, allow_shrinking, button, column, row


class RestoreOffer:
    """A list of earlier sessions with unsaved layers. It is hidden while there are none."""

    def __init__(self, workspace: Workspace) -> None:
        self._note = workspace.note
        self._autosave = enable_autosave(workspace.viewer)
        self._leftovers: list[RecoverableCopies] = []
        self._session = workspace.session
        workspace.dock.listen(workspace.session.input_changed, self._suggest)
        self._heading = Note()
        self._heading.warn("These layers of earlier sessions were not saved, by image:")
        self.sessions = QComboBox()
        allow_shrinking(self.sessions)
        self.restore_button = button("Restore", workspace.attempt(self._restore))
        self.discard_button = button("Discard…", workspace.attempt(self._discard))
        for each in (self.restore_button, self.discard_button):
            # The keyboard focus stays on the canvas, so that the shortcuts keep working.
            each.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        buttons = row(self.restore_button, self.discard_button)
        self.native = column(self._heading, self.sessions, buttons)
        self.native.hide()

    def list_sessions(self) -> None:
        """List the sessions that can be restored."""
        self._leftovers = self._autosave.store.leftovers()
        self.sessions.clear()
        for each in self._leftovers:
            self.sessions.addItem(f"{each.saved:%d %b %H:%M}: {', '.join(each.names)}")
        self.native.setVisible(bool(self._leftovers))
        self._suggest()

    def _suggest(self) -> None:
        """Select the session that belongs to the current image, if there is one."""
        fingerprints = [each.image_mark for each in self._leftovers]
        image = self._session.image
        if fingerprints and image is not None and fingerprint(image) in fingerprints:
            self.sessions.setCurrentIndex(fingerprints.index(fingerprint(image)))

    def _restore(self) -> None:
        leftover = self._leftovers[self.sessions.currentIndex()]
        image = self._session.image
        is_image_open = image is not None and fingerprint(image) == leftover.image_mark
        if is_image_open:
            self._remove_unused_pair()
        errors = self._autosave.restore(leftover)
        self.list_sessions()
        if errors:
            self._note.warn(" ".join(errors))
        elif is_image_open:
            self._note.say("Restored.")
        else:
            self._note.say("Restored. Images are not kept, so open yours again to go on.")

    def _remove_unused_pair(self) -> None:
        """Remove the Scribble tool's empty layers, which the restored layers replace."""
        scribbles = self._session.scribbles
        labels = self._session.labels
        if scribbles is None or labels is None or not are_paired(scribbles, labels):
            return
        corrections = record_of(labels).edits.corrections
        if corrections and not (np.any(scribbles.data) or corrections.corrected(labels.data).any()):
            for layer in (scribbles, labels):
                self._autosave.forget(layer)
                self._session.viewer.layers.remove(layer)

    def _discard(self) -> None:
        leftover = self._leftovers[self.sessions.currentIndex()]
        question = f"Delete the labels of {leftover.saved:%d %b %H:%M} for good?"
        answer = QMessageBox.question(self.native, "Discard unsaved labels", question)
        if answer == QMessageBox.StandardButton.Yes:
            self._autosave.store.discard(leftover)
            self.list_sessions()
