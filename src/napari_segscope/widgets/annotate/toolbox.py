"""The base class of Annotate's tools, and the buttons that make one tool active at a time."""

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

_NO_TOOL_HINT = "Pick a tool, or paint with napari's own brush."
_BUTTONS_PER_ROW = 4
_ONE_STRUCTURE = palette.ClassSet({1: LabelClass("Structure", DISTINCT[1])}, None)


class Tool(ABC):
    """An annotation tool that is used with the mouse."""

    name: str
    key: str
    hint: str
    # This widget is shown while the tool is active.
    options: QWidget | None = None
    # The tool stays active in these modes of the layer. Any other mode deactivates it.
    modes: tuple[str, ...] = ()
    # A tool that outlines one structure starts with one class instead of two.
    finds_one_structure = False

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.session = workspace.session

    def layer(self) -> Labels:
        """Return the layer that the tool edits."""
        return self.session.ensure_labels()

    @abstractmethod
    def activate(self, layer: Labels, cleanup: ExitStack) -> None:
        """Activate the tool, and register in `cleanup` everything that deactivating must undo."""


def toggle(text: str, action: Any, tooltip: str) -> QPushButton:
    """Return a checkable button that leaves the keyboard focus on the canvas."""
    toggle_button = button(text, action, tooltip)
    toggle_button.setCheckable(True)
    toggle_button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    toggle_button.setStyleSheet("QPushButton:checked { background: #0d6eb8; color: white }")
    return toggle_button


class Toolbox:
    """A button for each tool, above the hint and the options of the active tool."""

    def __init__(self, workspace: Workspace, tools: list[Tool]) -> None:
        self._workspace = workspace
        self._session = workspace.session
        self.tools = tools
        self.current: Tool | None = None
        self._cleanup = ExitStack()
        self.buttons: dict[str, QPushButton] = {}
        for tool in tools:
            switch = workspace.attempt(partial(self.switch, tool))
            self.buttons[tool.name] = toggle(tool.name, switch, f"{tool.hint} ({tool.key})")
            allow_shrinking(self.buttons[tool.name])
        self._hint = Note(_NO_TOOL_HINT)
        options = [tool.options for tool in tools if tool.options]
        buttons = list(self.buttons.values())
        starts = range(0, len(buttons), _BUTTONS_PER_ROW)
        rows = [row(*buttons[start : start + _BUTTONS_PER_ROW]) for start in starts]
        self.native = column(*rows, self._hint, *options)
        self._refresh()

        workspace.dock.listen(workspace.session.selection_moved, self.deactivate)
        workspace.dock.listen(workspace.session.layers_changed, self.deactivate)
        workspace.dock.listen(workspace.session.input_changed, self.deactivate)
        workspace.dock.listen(workspace.viewer.dims.events.ndisplay, self.deactivate)
        workspace.dock.keep_open(connected(self._session.tool_requested, self._on_request))
        workspace.dock.on_close(self.deactivate)

    def switch(self, tool: Tool) -> None:
        """Activate a tool, or deactivate it if it is already active."""
        viewer = self._workspace.viewer
        previous = self.current
        self.deactivate()
        if tool is previous:
            return
        if viewer.dims.ndisplay == 3:
            raise SegscopeError("The tools work on slices; switch the viewer to 2D.")
        self._workspace.note.say("")
        if self._session.needs_region:
            self._workspace.enter_region()
        self._choose_first_classes(tool)
        layer = tool.layer()
        self._session.bring_into_view(layer)
        with ExitStack() as cleanup:
            tool.activate(layer, cleanup)
            layer.events.mode.connect(self._on_mode)
            cleanup.callback(layer.events.mode.disconnect, self._on_mode)
            self.current = tool
            self._cleanup = cleanup.pop_all()
        self._refresh()

    def _choose_first_classes(self, tool: Tool) -> None:
        """Choose the classes of a new layer: one for an outline, and two for the other tools."""
        session = self._session
        if session.class_layers:
            return
        if tool.finds_one_structure and session.study_classes is palette.DEFAULT_CLASSES:
            session.study_classes = _ONE_STRUCTURE
        elif not tool.finds_one_structure and len(session.study_classes.classes) < 2:
            session.study_classes = palette.DEFAULT_CLASSES

    def deactivate(self) -> None:
        """Deactivate the active tool, and give the mouse back to napari."""
        self.current = None
        self._cleanup.close()
        self._refresh()

    def _on_request(self, name: str) -> None:
        self.deactivate()
        for tool in self.tools:
            if tool.name == name:
                self._workspace.attempt(partial(self.switch, tool))()

    def _on_mode(self, event: Any) -> None:
        if self.current and event.source.mode not in self.current.modes:
            self.deactivate()

    def _refresh(self) -> None:
        self._session.tool = self.current.name if self.current else ""
        self._hint.say(self.current.hint if self.current else _NO_TOOL_HINT)
        for tool in self.tools:
            self.buttons[tool.name].setChecked(tool is self.current)
            if tool.options:
                tool.options.setVisible(tool is self.current)
