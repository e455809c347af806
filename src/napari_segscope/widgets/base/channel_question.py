"""Ask whether files with ambiguous names are channels of one image, or separate."""

from collections.abc import Callable
from functools import partial

from qtpy.QtWidgets import QHBoxLayout, QWidget

from napari_segscope.io.site_questions import AmbiguousChannelsError
from napari_segscope.widgets.base.parts import Note, button


class ChannelQuestion(QWidget):
    """The widget shows two answer buttons under a note, until the note's text changes."""

    def __init__(self, note: Note) -> None:
        super().__init__()
        self._note = note
        self._pending: tuple[AmbiguousChannelsError, Callable[[], object]] | None = None
        self.join_button = button("Channels of one image", partial(self._answer, True))
        self.apart_button = button("Separate images", partial(self._answer, False))
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.join_button)
        layout.addWidget(self.apart_button)
        note.changed.connect(self._withdraw)
        self.hide()

    def ask(self, doubt: AmbiguousChannelsError, try_again: Callable[[], object]) -> None:
        """Show the question, and call `try_again` once the user has answered."""
        self._note.warn(doubt.question)
        self._pending = doubt, try_again
        self.show()

    def _answer(self, are_channels: bool) -> None:
        if self._pending is not None:
            doubt, try_again = self._pending
            doubt.answer(are_channels)
            self._note.say("")
            try_again()

    def _withdraw(self) -> None:
        self._pending = None
        self.hide()
