"""The field for the reviewer's note on the case in view."""

from qtpy.QtWidgets import QLineEdit

from napari_segscope.widgets.review.desk import Desk


class Remark(QLineEdit):
    """Saves its text with the next verdict, or else by itself."""

    def __init__(self, desk: Desk) -> None:
        super().__init__()
        self._desk, self._saved = desk, ""
        self.setPlaceholderText("A note on this image")
        self.returnPressed.connect(self.clearFocus)

    def follow(self) -> None:
        """Show the note of the case in view."""
        case = self._desk.case
        self._saved = case.item.verdict.note if case else ""
        self.setText(self._saved)
        self.setEnabled(case is not None)

    def take(self) -> str:
        """The text, for the caller to save."""
        self._saved = self.text().strip()
        return self._saved

    def keep(self) -> None:
        """Save the text, if it has changed."""
        if self._desk.case is not None and self.text().strip() != self._saved:
            self._desk.judge(None, self.take())
