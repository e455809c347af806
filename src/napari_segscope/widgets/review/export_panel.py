"""The part of Review that exports the images and labels as a data set."""

from collections.abc import Callable
from functools import partial
from itertools import chain, count
from pathlib import Path

from magicgui.widgets import CheckBox, ComboBox

from napari_segscope.core.errors import SegscopeError
from napari_segscope.study.export import LAYOUTS, export
from napari_segscope.study.folder import folder_beside
from napari_segscope.study.review import Review
from napari_segscope.widgets.base.dock import DockWidget
from napari_segscope.widgets.base.form import Fields
from napari_segscope.widgets.base.parts import allow_shrinking, column
from napari_segscope.widgets.base.paths import PathField


class ExportPanel:
    """The fields and the button for an export.

    `saved_review` saves any pending edits and then returns the review.
    """

    def __init__(self, dock: DockWidget, saved_review: Callable[[], Review]) -> None:
        self._saved_review = saved_review
        self.layout = ComboBox(choices=[(each.title, key) for key, each in LAYOUTS.items()])
        allow_shrinking(self.layout)
        self.folder = PathField("a new or empty folder", files=False)
        self.accepted_only = CheckBox(text="Accepted only")
        self.keep_names = CheckBox(
            text="Keep folders' names",
            tooltip="Name files as the tables do. That may name patients.",
        )
        self.run_bar = dock.add_run_bar("Export", self.run)
        fields = Fields(
            layout=self.layout,
            to=self.folder,
            accepted_only=self.accepted_only,
            keep_names=self.keep_names,
        )
        self.native = column(fields, self.run_bar)
        self._dock = dock
        self.run_bar.note.changed.connect(self._show_message)

    def propose_folder(self, review: Review) -> None:
        """Propose an unused folder beside the review's folder.

        The name is neutral, because the name of the review's folder may identify a patient.
        """
        beside = folder_beside(review.folder, "export")
        self.folder.paths = [_unused(beside.with_name("segscope_export"))]
        self.run_bar.note.say("")

    def run(self) -> None:
        """Write the data set in the chosen layout, in the background."""
        if not self.folder.paths:
            raise SegscopeError("Choose a folder to export to first.")
        out = self.folder.paths[0]
        options = {"accepted_only": self.accepted_only.value, "keep_names": self.keep_names.value}
        work = partial(export, self._saved_review(), self.layout.value, out, **options)
        say = self.run_bar.note.say
        self.run_bar.start(work, lambda done: say(f"{done.sentence} See {out}"))

    def _show_message(self) -> None:
        """Scroll to the message, which may be just below the visible part of the dock."""
        if self.run_bar.note.text():
            self._dock.scroll_to(self.run_bar)


def _unused(path: Path) -> Path:
    """Return `path`, or if that exists, the first of path_2, path_3 and so on that does not."""
    numbered = (path.with_name(f"{path.name}_{number}") for number in count(2))
    return next(each for each in chain([path], numbered) if not each.exists())
