"""One step on layers: read on the GUI thread, then run on any by the runner that batches use."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from napari.layers import Labels, Layer

from napari_segscope import catalog
from napari_segscope.core.declare import bind
from napari_segscope.core.errors import SegscopeError, shape_text
from napari_segscope.core.grid import Box
from napari_segscope.core.kinds import Kind, LabelClass
from napari_segscope.core.parameters import PowerOfLength
from napari_segscope.core.result import Result
from napari_segscope.core.signature import mark_of
from napari_segscope.geometry.regions import Regions
from napari_segscope.geometry.scan import Scan
from napari_segscope.geometry.view import View
from napari_segscope.pipeline.provenance import Input, Provenance
from napari_segscope.pipeline.step import Step
from napari_segscope.widgets.adapters import layers, lineage, scans
from napari_segscope.widgets.adapters.class_style import classes_of, custom_colours
from napari_segscope.widgets.adapters.edit_tracker import tracker_of
from napari_segscope.widgets.adapters.record import LayerRecord, record_of
from napari_segscope.widgets.adapters.shape_regions import IN_VIEW
from napari_segscope.widgets.adapters.source_files import require_upright

NON_ZERO = "Non-zero pixels"
"""The choice of mask that stands for the image's own non-zero pixels."""

_IMPORTS = "from napari_segscope.widgets import scan_of"


class Call:
    """An operation with everything a form chose for it, safe from later changes to the layers.

    `inputs` maps each array parameter to a layer, a list of layers, `NON_ZERO` or None. The mask
    may also be a tuple of regions in the pixels of the `source`, on whose grid the outputs lie.
    `channels` join the image. It runs on the files' own grids, and so gives what a batch gives, or
    with `as_shown` on the layers' arrays.
    """

    def __init__(
        self,
        entry: catalog.Operation,
        inputs: Mapping[str, Any],
        settings: Mapping[str, Any],
        channels: Sequence[Layer] = (),
        *,
        as_shown: bool = False,
    ) -> None:
        self.entry = entry
        self.inputs = dict(inputs)
        self._channels = channels
        self.source: Layer = inputs.get("like") or inputs[entry.first]
        self.view = scans.IDENTITY_VIEW if as_shown else scans.view_of(self.source)
        """From the grid that it runs on to the source's array."""
        chosen = {name: _layers_in(value) for name, value in inputs.items()}
        if channels:
            chosen["image"] += channels
        chosen = {name: each for name, each in chosen.items() if each}
        self.layers: list[Layer] = [layer for each in chosen.values() for layer in each]
        """Every layer that is read."""
        for layer in self.layers:
            require_upright(layer)
        self._scans = {
            name: [self._snapshot(name, layer, as_shown) for layer in each]
            for name, each in chosen.items()
        }
        mask = inputs.get("mask")
        self.regions: Regions = mask if isinstance(mask, tuple) else ()
        """Those that are its mask."""
        self._is_as_shown = as_shown
        self._given = dict(settings)
        layout = {}
        if (
            entry.gives is Kind.TABLE
            and "spacing" in entry.parameters
            and layers.mm_per_unit(self.source) != 1
        ):
            layout["spacing"] = layers.spacing(self.source)  # scores are in the layer's unit
        step = Step(
            entry.name,
            stored_settings(entry, settings, self.source, self.view),
            inputs.get("mask") == NON_ZERO,
        )
        described = {name: tuple(map(self._input, each)) for name, each in chosen.items()}
        if self.regions:
            read_mask = scans.mask_snapshot(self.regions, self.source, as_shown=as_shown)
            self._scans["mask"] = [read_mask]
            described["mask"] = (_drawn_input(self.regions, self.source),)
        self.provenance = Provenance(step, described, layout)
        image = inputs.get("image") or (record_of(self.source).image or (lambda: None))()
        is_measured = entry.takes is catalog.Takes.LABELS and entry.gives is not Kind.TABLE
        self._image = None
        """What new labels are measured on."""
        if is_measured and image and lineage.shares_grid(image, self.source):
            self._image = scans.snapshot(image, self.source, as_shown=as_shown)

    def _snapshot(self, name: str, layer: Layer, as_shown: bool) -> Callable[[], Scan]:
        pixels = self.entry.parameters[name].pixels
        is_own = layer is self.source or (pixels is not None and pixels.placed)
        read = scans.snapshot(layer, None if is_own else self.source, as_shown=as_shown)
        if name != self.entry.first or not isinstance(layer, Labels) or self.entry.gives:
            return read
        kind = lineage.kind_of(layer)  # which the output keeps
        return lambda: replace(read(), label_kind=kind)

    def _input(self, layer: Layer) -> Input:
        record = record_of(layer)
        like = (
            None
            if layer is self.source or scans.is_scan(layer) == scans.is_scan(self.source)
            else self.source
        )
        code = partial(_code, _namer(layer), like and _namer(like))
        edited = record.provenance is not None and tracker_of(layer).is_edited
        if record.channel is None:
            return Input(id(layer), layer.name, code, record.provenance, edited)
        return Input(
            record.channel.file, layer.name, code, record.provenance, edited, *record.channel[1:]
        )

    @property
    def strokes(self) -> list[Layer]:
        """The layer of scribbles that guides it, if any."""
        return _layers_in(self.inputs.get("scribbles"))

    def classes_of(self, result: Result) -> dict[int, LabelClass]:
        """The names and colours of a result's labels. Those of scribbles come first."""
        classes = dict(result.named_classes)
        for each in self.strokes:
            classes = custom_colours(each) | classes | classes_of(each)
        return classes

    def as_shown(self) -> "Call":
        """The same call on the layers' arrays."""
        return Call(self.entry, self.inputs, self._given, self._channels, as_shown=True)

    def on_parts(self, parts: Mapping[Layer, Layer], box: Box, regions: Regions) -> "Call":
        """The same call on one box of its layers, with regions in the pixels of that box."""
        inputs = {
            name: parts[value] if isinstance(value, Layer) else value
            for name, value in self.inputs.items()
        }
        if self.regions:
            inputs["mask"] = regions
        settings = dict(self._given)
        if settings.get("points"):
            settings["points"] = _points_in(box, settings["points"])
        channels = [parts[each] for each in self._channels]
        return Call(self.entry, inputs, settings, channels, as_shown=self._is_as_shown)

    @property
    def can_tile(self) -> bool:
        """Whether the operation takes an image a tile at a time."""
        if not isinstance(self.entry, catalog.Method):
            return False
        has_network = self.entry.name == "nuclei" or self.settings.get("model") is not None
        return self.entry.blockwise or has_network

    def require_room(self) -> None:
        """Refuse a slide that the operation would read whole."""
        if self.can_tile:
            return
        if "image" in self.inputs and isinstance(self.entry, catalog.Method):
            _require_loadable_image(self.source, self.entry.title)
        for layer in self.layers:
            layers.require_loadable(layer, self.entry.title)

    def set(self, **settings: Any) -> None:
        """Change some settings."""
        step = self.provenance.step
        changed = replace(step, parameters={**step.parameters, **settings})
        self.provenance = replace(self.provenance, step=changed)

    @property
    def settings(self) -> Mapping[str, Any]:
        """As a recipe has them."""
        return self.provenance.step.parameters

    def _read(self) -> dict[str, Any]:
        self.require_room()
        read = {name: [each() for each in readers] for name, readers in self._scans.items()}
        return {name: each if each[1:] else each[0] for name, each in read.items()} | dict(
            self.provenance.layout
        )

    def arguments(self) -> dict[str, Any]:
        """The function's arguments, with scans. This may take a while, so call it in the worker."""
        return self.provenance.step.arguments(self._read())

    def arrays(self) -> dict[str, Any]:
        """The same with plain arrays on one grid, and with every default."""
        return bind(self.entry.function, **self.arguments()).arguments

    def run(self) -> Any:
        """Run the step."""
        return self.provenance.step.run(self._read(), self._image and self._image())

    def python(self) -> str:
        """Code for napari's console that gives the same result, from the opened layers on."""
        return self.provenance.python(_IMPORTS)

    def record(self, report: Mapping[str, Any] | None = None, **fields: Any) -> LayerRecord:
        """The record of a layer that this call made."""
        plain = {"method": self.entry.name, **(report or {}), "python": self.python()}
        fields.setdefault("regions", self.regions)
        return LayerRecord(provenance=self.provenance, report=plain, **fields)


def _layers_in(chosen: Any) -> list[Layer]:
    return [
        each
        for each in (chosen if isinstance(chosen, list) else [chosen])
        if isinstance(each, Layer)
    ]


def _require_loadable_image(image: Layer, title: str) -> None:
    if layers.is_unloadable(image):
        raise SegscopeError(
            f"{image.name!r} has {shape_text(layers.shape_of(image))} pixels, and {title} cannot "
            f'work tile by tile. As the mask, choose a Shapes layer or "{IN_VIEW}".'
        )


def _points_in(box: Box, points: Sequence[Sequence[float]]) -> list[list[float]] | None:
    """Those of an image's points that lie in a box, in the pixels of that box."""
    inside = [
        [index - side.start for index, side in zip(point, box, strict=True)]
        for point in points
        if len(point) == len(box)
        and all(side.start <= round(at) < side.stop for at, side in zip(point, box, strict=True))
    ]
    return inside or None


def _drawn_input(regions: Regions, image: Layer) -> Input:
    name = _namer(image)
    polygons = [each.corners_on(image.ndim).tolist() for each in regions]

    def code() -> str:
        return f"scan_of({polygons}, like=viewer.layers[{name()!r}])"

    return Input(regions, "the region", code, is_drawn=True)


def _namer(layer: Layer) -> Callable[[], str]:
    """Gives the layer's present name, without keeping it alive."""
    alive = weakref.ref(layer)
    name = layer.name
    return lambda: getattr(alive(), "name", name)


def _code(name: Callable[[], str], like: Callable[[], str] | None) -> str:
    among = f", like=viewer.layers[{like()!r}]" if like else ""
    return f"scan_of(viewer.layers[{name()!r}]{among})"


def stored_settings(
    entry: catalog.Operation,
    settings: Mapping[str, Any],
    layer: Layer,
    view: View,
    *,
    back: bool = False,
) -> dict[str, Any]:
    """A form's settings as a recipe has them, or `back`: in millimetres, and on the file's axes."""
    factor = layers.mm_per_unit(layer)
    axes = view.axes_in_file(layer.ndim)
    stored = dict(settings)
    n_axes = min(3, layer.ndim - layers.is_series(layer))
    for name, value in settings.items():
        if entry.parameters[name].is_length and value is not None:
            mark = mark_of(entry.parameters[name].annotation, PowerOfLength)
            scale = factor ** mark.power(settings, n_axes) if mark else factor
            stored[name] = float(f"{value / scale if back else value * scale:.12g}")
    for name in ("stack_axis", "axis"):
        if (axis := settings.get(name)) in axes:
            stored[name] = axes.index(axis) if back else axes[axis]
    return stored
