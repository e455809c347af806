"""Provide the fields that choose layers, and follow changes to the layer list."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from magicgui.widgets import ComboBox, Select
from napari.layers import Image, Labels, Layer, Shapes
from qtpy.QtCore import Qt

from napari_segscope.widgets.adapters.call import NON_ZERO
from napari_segscope.widgets.adapters.lineage import image_of, is_computed
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.roles import opened_mask
from napari_segscope.widgets.adapters.shape_regions import IN_VIEW
from napari_segscope.widgets.base.dock import DockWidget
from napari_segscope.widgets.base.eliding import plain_tooltip
from napari_segscope.widgets.base.parts import allow_shrinking
from napari_segscope.widgets.compat.qt import signal_none
from napari_segscope.widgets.model.companions import Companions

_LAYER_TYPES: dict[str, Any] = {
    "image": Image,
    "labels": Labels,
    "any": (Image, Labels),
    "shapes": Shapes,
    "mask": (Labels, Shapes),
}


def _layers(dock: DockWidget, kind: str) -> list[Layer]:
    return [
        layer
        for layer in reversed(dock.viewer.layers)
        if isinstance(layer, _LAYER_TYPES[kind]) and not record_of(layer).is_overlay
    ]


def _follow(dock: DockWidget, field: Any) -> None:
    events = dock.viewer.layers.events
    for emitter in (events.inserted, events.removed, events.reordered, events.renamed):
        dock.listen(emitter, field.refresh)
    field.refresh()


class LayerPicker(ComboBox):
    """The field chooses one layer of a `kind`.

    The kind is "image", "labels", "any" (image or labels), "shapes" or "mask" (labels or shapes).
    For an optional layer, `nothing` is the text of the choice None. `also` lists further choices.

    A required picker starts on the selected layer, or else on the top layer. If `made_here` is
    true, it prefers layers that one of our methods made; if false, it prefers the other layers. The
    picker's `name` is the layer's role, under which Start passes the layer to the next step.
    """

    def __init__(
        self,
        dock: DockWidget,
        kind: str,
        *,
        nothing: str | None = None,
        also: tuple[str, ...] = (),
        made_here: bool | None = None,
        **options: Any,
    ) -> None:
        self._dock = dock
        self._kind = kind
        self._made_here = made_here
        self._optional = nothing is not None
        self._fixed: list[tuple[Any, Any]] = [(text, text) for text in also]
        if self._optional:
            self._fixed.insert(0, (nothing, None))
        super().__init__(choices=self._list_choices, **options)
        self.native.setPlaceholderText(f"Open {'some labels' if kind == 'labels' else 'an image'}")
        allow_shrinking(self, lists_names=True)
        with self.changed.blocked():
            self._choose(None)
        signal_none(self)
        _follow(dock, self)
        dock.pickers.setdefault(self.name, self)

    def _list_choices(self, _: Any) -> list[tuple[Any, Any]]:
        # magicgui tells choices apart by their text, and a layer may be named like a fixed one.
        taken = {text for text, _ in self._fixed}
        choices = list(self._fixed)
        for layer in _layers(self._dock, self._kind):
            text = f"{layer.name} " if layer.name in taken else layer.name
            choices.append((text, layer))
        return choices

    def refresh(self) -> None:
        """List the layers again."""
        before = self.value
        with self.changed.blocked():
            self.native.clear()
            self.reset_choices()
            self._choose(before)
        if self.value != before:
            self.changed.emit(self.value)

    def show_choice(self, wanted: Any) -> None:
        """Show a choice that was made elsewhere, without emitting `changed`."""
        with self.changed.blocked():
            if wanted not in self.choices:
                self.native.clear()
                self.reset_choices()
            self._choose(wanted)

    def _choose(self, wanted: Any) -> None:
        layers = _layers(self._dock, self._kind)
        if wanted in self.choices:
            self.value = wanted
        elif self._optional:
            self.value = None
        elif layers:
            active = self._dock.viewer.layers.selection.active
            self.value = max(
                layers, key=lambda layer: (is_computed(layer) == self._made_here, layer is active)
            )


class CompanionPicker(LayerPicker):
    """The field chooses a layer that belongs to the image of the `lead` picker, and to no other.

    Until the user has chosen a layer for an image, `fallback` gives the choice.
    """

    def __init__(
        self,
        dock: DockWidget,
        lead: LayerPicker,
        kind: str = "labels",
        *,
        fallback: Callable[[Image | None, Any], Layer | None] = lambda *_: None,
        **options: Any,
    ) -> None:
        self._lead = lead
        self._fallback = fallback
        self._companions = Companions()
        self._image = _image_of(lead, dock)
        self._is_user_choice = False
        self._is_following = False
        super().__init__(dock, kind, nothing="None", **options)
        self.changed.connect(self._on_choice)
        # Choosing "None" once more is a choice too.
        self.native.activated.connect(lambda _: self._on_choice())
        lead.changed.connect(self._follow_image)

    def refresh(self) -> None:
        """List the layers again."""
        if isinstance(self.value, Layer) and self.value not in self._dock.viewer.layers:
            self._is_user_choice = False
        with self._following():
            super().refresh()
        self._follow_image()

    def _follow_image(self) -> None:
        image = _image_of(self._lead, self._dock)
        layer_list = self._dock.viewer.layers
        wanted = self.value
        if image is not self._image and wanted not in (NON_ZERO, IN_VIEW):
            # A layer that was chosen before any image was open is meant for the first image.
            if self._image is None and self._is_user_choice:
                self._companions.note(image, wanted)
            current = wanted if self._is_user_choice else None
            remembered = self._companions.for_image(image, current, layer_list)
            has_chosen_none = self._is_user_choice and wanted is None
            self._is_user_choice = remembered is not None or has_chosen_none
            wanted = remembered
        self._image = image
        if not self._is_user_choice:
            wanted = self._fallback(image, layer_list)
        with self._following():
            self.value = wanted if wanted in self.choices else None

    def _on_choice(self) -> None:
        if not self._is_following:
            self._is_user_choice = True
            self._companions.note(self._image, self.value)

    @contextmanager
    def _following(self) -> Iterator[None]:
        """Mark the changes inside the `with` block as automatic, not as the user's choice."""
        outer = self._is_following
        self._is_following = True
        try:
            yield
        finally:
            self._is_following = outer


class MaskPicker(CompanionPicker):
    """The field chooses a mask. By default it takes the mask that was opened for the `image`.

    With `has_regions`, it also offers each Shapes layer, and the area in view.
    """

    def __init__(
        self, dock: DockWidget, image: LayerPicker, *, has_regions: bool = False, **options: Any
    ) -> None:
        kind = "mask" if has_regions else "labels"
        also = (NON_ZERO, IN_VIEW) if has_regions else (NON_ZERO,)
        super().__init__(dock, image, kind, fallback=opened_mask, also=also, **options)


def _image_of(picker: LayerPicker, dock: DockWidget) -> Image | None:
    layer = picker.value
    layer_list = dock.viewer.layers
    if layer not in layer_list:
        return None
    return image_of(layer, layer_list) if isinstance(layer, Labels) else layer


class LayersPicker(Select):
    """The field chooses any number of layers of a `kind`. A click selects or deselects a layer."""

    def __init__(self, dock: DockWidget, kind: str, **options: Any) -> None:
        self._dock = dock
        self._kind = kind
        super().__init__(choices=self._list_choices, **options)
        self.native.setSelectionMode(self.native.SelectionMode.MultiSelection)
        self.native.setStyleSheet(
            "QListWidget::item:selected { background: #0d6eb8; color: white }"
        )
        allow_shrinking(self)
        self.native.setFixedHeight(64)
        self.native.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.native.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        _follow(dock, self)

    def _list_choices(self, _: Any) -> list[tuple[str, Layer]]:
        return [(layer.name, layer) for layer in _layers(self._dock, self._kind)]

    def refresh(self) -> None:
        """List the layers again."""
        before = self.value
        with self.changed.blocked():
            self.native.clear()
            self.reset_choices()
            self.value = [layer for layer in before if layer in self.choices]
        for row in range(self.native.count()):
            item = self.native.item(row)
            item.setToolTip(plain_tooltip(item.text()) + (self.tooltip or ""))
        if set(self.value) != set(before):
            self.changed.emit(self.value)
