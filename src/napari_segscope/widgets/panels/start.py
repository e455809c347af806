"""Start: asks what the user has, and opens the right widget."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from napari_segscope import catalog
from napari_segscope.widgets.base.dock import PLUGIN, DockWidget, open_widget
from napari_segscope.widgets.base.parts import Note, button, column, row


@dataclass(frozen=True)
class _Route:
    have: str
    then: str
    widget: str
    sample: str | None = None
    polarity: str | None = None


_ROUTES = (
    _Route(
        "An MR scan of a head",
        "Finds the brain, and gives its tissues and their volumes.",
        "tissue",
        "head_phantom",
    ),
    _Route(
        "Nuclei or other bright objects",
        "Each found and measured.",
        "objects",
        "nuclei_phantom",
        "bright",
    ),
    _Route(
        "A surface with dark defects",
        "Cracks and holes under uneven light.",
        "objects",
        "cracked_tile",
        "dark",
    ),
    _Route("A photograph or a noisy image", "Whole regions.", "region_fcm"),
    _Route("Something to label or correct", "Scribbles and a superpixel brush.", "annotate"),
    _Route("Labels to score", "Against a reference, or the image itself.", "evaluate"),
    _Route("No idea which method suits", "Try several and rank them.", "compare"),
    _Route("A folder of images", "One method on all, with a report.", "batch"),
    _Route("A folder to check or annotate", "Correct, accept and export, one by one.", "review"),
)


class StartWidget(DockWidget):
    """One button for each kind of job."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        if self.autosave.store.leftovers():
            self.add(
                button("Restore unsaved labels…", partial(open_widget, self.viewer, "annotate"))
            )
        self.add(Note("What do you have?")).setStyleSheet("font-weight: bold; font-size: 15px")
        self.add(Note("Drop a file or a DICOM folder on napari, or try a sample."))
        self.buttons = {}
        for route in _ROUTES:
            go = self.buttons[route.have] = button(route.have, partial(self._open, route))
            go.setStyleSheet("text-align: left; padding: 5px 8px; font-weight: bold")
            line = row(go)
            if route.sample:
                sample = button("Sample", partial(self._try, route), "Open a generated image too")
                sample.setFixedWidth(64)
                sample.setStyleSheet("padding: 5px")
                line = row(go, sample)
                self.buttons[route.sample] = sample
            self.add(column(line, Note(f"{route.then} Opens {catalog.entry(route.widget).title}.")))

    def _open(self, route: _Route) -> Any:
        widget = open_widget(self.viewer, route.widget)
        if route.polarity:
            widget.form["polarity"].value = route.polarity
        return widget

    def _try(self, route: _Route) -> None:
        image, _ = self.viewer.open_sample(PLUGIN, route.sample)
        form = self._open(route).form
        form["image"].value = image
