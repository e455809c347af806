"""The Annotate dock, which assembles the tools, the class table and the shortcuts."""

from collections.abc import Callable
from functools import partial
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel

from napari_segscope.widgets import key_names
from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.annotate.add_tool import AddTool
from napari_segscope.widgets.annotate.class_borders import class_borders
from napari_segscope.widgets.annotate.class_editor import ClassEditor
from napari_segscope.widgets.annotate.classify_tool import ClassifyTool
from napari_segscope.widgets.annotate.fill_tool import FillTool
from napari_segscope.widgets.annotate.lesion_load import LesionLoad
from napari_segscope.widgets.annotate.line_tools import DeleteTool, JoinTool, SplitTool
from napari_segscope.widgets.annotate.next_step_buttons import NextStepButtons
from napari_segscope.widgets.annotate.outline_tool import OutlineTool
from napari_segscope.widgets.annotate.range_tool import RangeTool
from napari_segscope.widgets.annotate.region_bar import RegionBar
from napari_segscope.widgets.annotate.restore_offer import RestoreOffer
from napari_segscope.widgets.annotate.scribble_tool import ScribbleTool
from napari_segscope.widgets.annotate.size_table import SizeTable
from napari_segscope.widgets.annotate.toolbox import Toolbox
from napari_segscope.widgets.annotate.uncertainty import UncertaintyDisplay
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.dock import DockWidget, open_widget
from napari_segscope.widgets.base.form import Fields
from napari_segscope.widgets.base.keys import DockKeys, is_mouse_up
from napari_segscope.widgets.base.parts import CollapsibleSection, button, row
from napari_segscope.widgets.base.save_button import SaveButton
from napari_segscope.widgets.model.object_class_tracker import object_class_tracker

# The list of shortcuts also shows these keys, which napari or a tool binds.
_OTHER_KEYS = {
    "Shift": "Erase, or mark the outside",
    "Enter": "Outline the next structure",
    "Space": "Move the view",
    "- and =": "Previous and next class",
    "M": "A new label",
    key_names.UNDO: "Undo on the selected layer",
}


class AnnotateWidget(DockWidget):
    """The dock in which the user scribbles, outlines, paints and corrects labels."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        workspace = Workspace(self)
        self.workspace = workspace
        self.session = workspace.session
        self.note = workspace.note
        self.scribble = ScribbleTool(workspace)
        self.fill = FillTool(workspace)
        line_tools = [tool(workspace) for tool in (DeleteTool, JoinTool, SplitTool)]
        self.outline = OutlineTool(workspace)
        self.range = RangeTool(workspace)
        painting = [self.scribble, self.outline, self.fill, self.range]
        self.classify = ClassifyTool(workspace)
        self.toolbox = Toolbox(
            workspace, [*painting, AddTool(workspace), *line_tools, self.classify]
        )
        self.classes = ClassEditor(workspace, self.scribble.update)
        self.doubts = UncertaintyDisplay(workspace)
        self.borders = class_borders(workspace)
        self.sizes = SizeTable(workspace)
        self.lesion_load = LesionLoad(workspace)
        self.restore_offer = RestoreOffer(workspace)
        self.shortcuts: dict[str, tuple[str, Callable[[], object]]] = {
            tool.key: (tool.name, partial(self.toolbox.switch, tool)) for tool in self.toolbox.tools
        }
        self.shortcuts |= {
            ",": ("Finer superpixels", partial(self.fill.resize, -1)),
            ".": ("Coarser superpixels", partial(self.fill.resize, 1)),
            "G": ("Snap to edges", self.fill.snap),
            "U": ("Show doubt", self.doubts.switch.click),
            "N": ("Next doubt", self.doubts.go_to_next),
        }

        self.add(self.restore_offer)
        self.add(Fields(image=workspace.image, labels=workspace.labels))
        self.region_bar = self.add(RegionBar(workspace))
        self.add(self.classes)
        self.add(self.toolbox)
        snap = self._button("G", "Fit the labels to the superpixels, in a new layer.")
        next_doubt = self._button("N", "Go to the largest doubtful place not yet seen.")
        for each in (snap, self.doubts.switch, next_doubt):
            # The buttons may shrink to make room for the dock's scroll bar.
            each.setMinimumWidth(60)
        self.add(row(snap, self.doubts.switch, next_doubt))
        self.next_steps = self.add(NextStepButtons(workspace))
        save = self.add(SaveButton(self, lambda: self.session.labels, self.note))
        buttons = self.next_steps.buttons
        self.offered_by_start += [save, buttons["Refine…"], buttons["Measure…"]]
        self.add(workspace.status)
        self.add(self.lesion_load)
        self.add(self.sizes)
        inputs = Fields(mask=workspace.mask, scribbles=workspace.scribbles)
        self.add(CollapsibleSection("Mask and scribbles", inputs))
        self.add(CollapsibleSection("Shortcuts", self._bind_shortcuts()))
        workspace.attempt(self.restore_offer.list_sessions)()

    @property
    def busy(self) -> bool:
        """Whether any work is still going on in the background."""
        is_measuring = self.sizes.table.busy or self.lesion_load.table.busy
        is_measuring |= object_class_tracker(self.viewer).is_waiting
        tasks = *self.workspace.tasks, self.region_bar.task
        return is_measuring or any(task.worker.busy for task in tasks)

    def step_aside(self) -> None:
        """Deactivate the tool, so that a click does not draw while the dock is hidden."""
        self.toolbox.deactivate()

    def begin_with(self, name: str) -> None:
        """Activate a tool by its name.

        A drawing tool starts new labels, so that it does not paint over a result or a reference.
        """
        labels = self.session.labels
        if (
            labels is not None
            and not lineage.follows_scribbles(labels)
            and name != self.classify.name
        ):
            self.session.choose_labels(None)
        if self.session.tool != name:
            self.session.tool_requested.emit(name)

    def save_model(self) -> None:
        """Ask where to write the classifier."""
        self.scribble.model_buttons.ask_to_save()

    def _button(self, key: str, tooltip: str) -> Any:
        text, action = self.shortcuts[key]
        shortcut_button = button(text, self.workspace.attempt(action), f"{tooltip} ({key})")
        shortcut_button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        return shortcut_button

    def _bind_shortcuts(self) -> Fields:
        """Bind the shortcuts until the dock closes, and return a widget that lists them."""
        keys = DockKeys(self.native, self.viewer)
        listing = Fields()
        self.on_close(keys.unbind)
        for key, (text, action) in self.shortcuts.items():
            keys.bind(key, self.workspace.attempt(partial(self._on_key, action)))
            listing.add({",": "Comma", ".": "Full stop"}.get(key, key), QLabel(text))
        for key, text in _OTHER_KEYS.items():
            listing.add(key, QLabel(text))
        return listing

    def _on_key(self, action: Callable[[], object]) -> None:
        if is_mouse_up():
            # The dock is shown first, because a tool must not be active while it is hidden.
            if not self.native.isVisible():
                open_widget(self.viewer, self.entry.name)
            action()
