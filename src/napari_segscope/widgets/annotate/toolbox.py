"""The row of tools, of which one at a time is in hand."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from functools import partial
from typing import Any

from napari.layers import Labels
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QPushButton, QWidget

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.label_colours import DISTINCT
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.parts import Note, allow_shrinking, button, column, row
from napari_segscope.widgets.model import palette
from napari_segscope.widgets.model.connections import connected

_NO_TOOL = "Pick a tool, or paint with napari's own brush."
_IN_A_ROW = 4
_ONE_STRUCTURE = palette.ClassSet({1: LabelClass("Structure", DISTINCT[1])}, None)


class Tool(ABC):
    """Something that is done with the mouse."""

    name: str
    key: str
    hint: str
    options: QWidget | None = None
    """Shown while the tool is in hand."""
    modes: tuple[str, ...] = ()
    """Those of napari's own modes that go with the tool. Any other puts it down."""
    finds_one_structure = False

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.session = workspace.session

    def layer(self) -> Labels:
        """The layer that it edits."""
        return self.session.ensure_labels()

    @abstractmethod
    def pick_up(self, layer: Labels, undo: ExitStack) -> None:
        """Take the mouse, and note in `undo` how to put everything back."""


def toggle(text: str, action: Any, tooltip: str) -> QPushButton:
    """A button that stays down, and leaves the keyboard with the canvas."""
    made = button(text, action, tooltip)
    made.setCheckable(True)
    made.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    made.setStyleSheet("QPushButton:checked { background: #0d6eb8; color: white }")
    return made


class Toolbox:
    """Buttons for the tools, with the hint and the options of the one in hand."""

    def __init__(self, workspace: Workspace, tools: list[Tool]) -> None:
        self._workspace = workspace
        self._session = workspace.session
        self.tools = tools
        self.current: Tool | None = None
        self._undo = ExitStack()
        self.buttons = {
            tool.name: toggle(
                tool.name,
                workspace.attempt(lambda tool=tool: self.switch(tool)),  # type: ignore[misc]
                f"{tool.hint} ({tool.key})",
            )
            for tool in tools
        }
        for each in self.buttons.values():
            allow_shrinking(each)
        self._hint = Note(_NO_TOOL)
        options = [tool.options for tool in tools if tool.options]
        buttons = list(self.buttons.values())
        rows = (row(*buttons[at : at + _IN_A_ROW]) for at in range(0, len(buttons), _IN_A_ROW))
        self.native = column(*rows, self._hint, *options)
        self._show()

        workspace.dock.listen(workspace.session.selection_moved, self.put_down)
        workspace.dock.listen(workspace.session.layers_changed, self.put_down)
        workspace.dock.listen(workspace.session.input_changed, self.put_down)
        workspace.dock.listen(workspace.viewer.dims.events.ndisplay, self.put_down)
        workspace.dock.keep_open(connected(self._session.tool_requested, self._on_request))
        workspace.dock.on_close(self.put_down)

    def switch(self, tool: Tool) -> None:
        """Pick a tool up, or put it down if it is in hand."""
        viewer = self._workspace.viewer
        held = self.current
        self.put_down()
        if tool is held:
            return
        if viewer.dims.ndisplay == 3:
            raise SegscopeError("The tools work on slices; switch the viewer to 2D.")
        self._workspace.note.say("")
        if self._session.needs_region:
            self._workspace.enter_region()
        self._choose_first_classes(tool)
        layer = tool.layer()
        self._session.bring_into_view(layer)
        with ExitStack() as undo:
            tool.pick_up(layer, undo)
            layer.events.mode.connect(self._on_mode)
            undo.callback(layer.events.mode.disconnect, self._on_mode)
            self.current = tool
            self._undo = undo.pop_all()
        self._show()

    def _choose_first_classes(self, tool: Tool) -> None:
        """An outline is a mask of 1, whereas scribbles need two classes to tell apart."""
        session = self._session
        if session.class_layers:
            return
        if tool.finds_one_structure and session.study_classes is palette.DEFAULT_CLASSES:
            session.study_classes = _ONE_STRUCTURE
        elif not tool.finds_one_structure and len(session.study_classes.classes) < 2:
            session.study_classes = palette.DEFAULT_CLASSES

    def put_down(self) -> None:
        """Give the mouse back to napari."""
        self.current = None
        self._undo.close()
        self._show()

    def _on_request(self, name: str) -> None:
        self.put_down()
        for tool in (each for each in self.tools if each.name == name):
            self._workspace.attempt(partial(self.switch, tool))()

    def _on_mode(self, event: Any) -> None:
        if self.current and event.source.mode not in self.current.modes:
            self.put_down()

    def _show(self) -> None:
        self._session.tool = self.current.name if self.current else ""
        self._hint.say(self.current.hint if self.current else _NO_TOOL)
        for tool in self.tools:
            self.buttons[tool.name].setChecked(tool is self.current)
            if tool.options:
                tool.options.setVisible(tool is self.current)
