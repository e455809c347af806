"""The buttons for the steps that follow painting: Fill between, Refine, Measure and 3D."""

from collections.abc import Callable
from functools import partial
from typing import Any

from qtpy.QtCore import Qt

from napari_segscope import catalog
from napari_segscope.core.errors import SegscopeError
from napari_segscope.widgets.adapters.call import Call
from napari_segscope.widgets.adapters.in_place import Change, change_by
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.dock import open_widget
from napari_segscope.widgets.base.parts import button, row

# A button is at least this many screen pixels wide, which fits the shortest text, "3D…".
_MIN_BUTTON_WIDTH = 40


class NextStepButtons:
    """A row of buttons that act on the labels being annotated."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._session = workspace.session
        self._task = workspace.new_task("Fill between")
        actions: dict[str, tuple[Callable[[], object], str]] = {
            "Fill between": (self.fill_between, "Fill the slices between those that you painted."),
            "Refine…": (partial(self._open_on_labels, "refine"), "Clean the labels up."),
            "Measure…": (
                partial(self._open_on_labels, "measure"),
                "Size, shape and intensity of each label.",
            ),
            "3D…": (self._show_surface, "Look at the labels as a surface, or save that as STL."),
        }
        self.buttons = {
            text: button(text, workspace.attempt(action), tooltip)
            for text, (action, tooltip) in actions.items()
        }
        for each in self.buttons.values():
            each.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            # The buttons may shrink to make room for the dock's scroll bar.
            each.setMinimumWidth(_MIN_BUTTON_WIDTH)
        self.native = row(*self.buttons.values())
        workspace.dock.listen(workspace.session.input_changed, self._update_visibility)
        self._update_visibility()

    def _update_visibility(self) -> None:
        """Hide the buttons that need a volume while the image is 2D."""
        image = self._session.image
        for text in ("Fill between", "3D…"):
            self.buttons[text].setVisible(image is None or image.ndim > 2)

    def fill_between(self) -> None:
        """Interpolate each label between its painted slices, as one undo step."""
        workspace = self._workspace
        if workspace.session.labels is None:
            raise SegscopeError("Nothing is painted; paint the same label on two slices or more.")
        layer = workspace.session.ensure_labels()
        inputs = {"labels": layer, "image": workspace.session.require_image()}
        call = Call(catalog.operation("interpolate_slices"), inputs, {})

        def write(change: Change) -> None:
            workspace.note.say(change.write(layer))

        self._task.start(lambda: change_by(call), write)

    def _open_on_labels(self, name: str) -> Any:
        layer = self._session.labels
        widget = open_widget(self._workspace.viewer, name)
        widget.choose_layers(labels=layer)
        return widget

    def _show_surface(self) -> None:
        self._open_on_labels("surface").run_bar.button.click()
