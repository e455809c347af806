"""Run one operation on layers.

The layers are read on the GUI thread. The step can then run on any thread, through the same runner
that batches use.

An operation is a function of the catalog, such as a method or a metric. A step is an operation with
its settings. A scan may be reordered or resampled for display, so the array of its layer can differ
from the array of its file. A view maps one array to the other.
"""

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
"""This choice of mask stands for the image's own non-zero pixels."""

_PYTHON_IMPORTS = "from napari_segscope.widgets import scan_of"


class Call:
    """A call holds an operation with its inputs and settings, safe from later changes to layers.

    `inputs` maps each array parameter to a layer, a list of layers, `NON_ZERO` or None. The mask
    may also be a tuple of regions in the pixels of `source`, the layer on whose grid the outputs
    lie. The layers in `channels` are joined to the image as further channels.

    The operation runs on the grids of the layers' files, and so gives the same result as a batch.
    With `as_shown`, it runs on the layers' arrays instead.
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
        """This view maps the grid that the operation runs on to the array of `source`."""
        chosen = {name: _layers_in(value) for name, value in inputs.items()}
        if channels:
            chosen["image"] += channels
        chosen = {name: group for name, group in chosen.items() if group}
        self.layers: list[Layer] = [layer for group in chosen.values() for layer in group]
        """These are all the layers that the call reads."""
        for layer in self.layers:
            require_upright(layer)
        self._scans = {
            name: [self._snapshot(name, layer, as_shown) for layer in group]
            for name, group in chosen.items()
        }
        mask = inputs.get("mask")
        self.regions: Regions = mask if isinstance(mask, tuple) else ()
        """These regions form the mask. The tuple is empty if the mask is not drawn."""
        self._is_as_shown = as_shown
        self._form_settings = dict(settings)
        layout = {}
        if (
            entry.gives is Kind.TABLE
            and "spacing" in entry.parameters
            and layers.mm_per_unit(self.source) != 1
        ):
            # Scores are given in the layer's unit of length.
            layout["spacing"] = layers.spacing(self.source)
        step = Step(
            entry.name,
            stored_settings(entry, settings, self.source, self.view),
            inputs.get("mask") == NON_ZERO,
        )
        described = {name: tuple(map(self._input, group)) for name, group in chosen.items()}
        if self.regions:
            read_mask = scans.mask_snapshot(self.regions, self.source, as_shown=as_shown)
            self._scans["mask"] = [read_mask]
            described["mask"] = (_drawn_input(self.regions, self.source),)
        self.provenance = Provenance(step, described, layout)
        image = inputs.get("image") or record_of(self.source).linked_image
        is_measured = entry.takes is catalog.Takes.LABELS and entry.gives is not Kind.TABLE
        # This function reads the image on which refined labels are measured, if there is one.
        self._image = None
        if is_measured and image and lineage.shares_grid(image, self.source):
            self._image = scans.snapshot(image, self.source, as_shown=as_shown)

    def _snapshot(self, name: str, layer: Layer, as_shown: bool) -> Callable[[], Scan]:
        """Read the layer of parameter `name` now, and return a function that makes its scan."""
        pixels = self.entry.parameters[name].pixels
        keeps_own_grid = layer is self.source or (pixels is not None and pixels.placed)
        read = scans.snapshot(layer, None if keeps_own_grid else self.source, as_shown=as_shown)
        if name != self.entry.first or not isinstance(layer, Labels) or self.entry.gives:
            return read
        # The output keeps the input's kind of labels.
        kind = lineage.kind_of(layer)
        return lambda: replace(read(), label_kind=kind)

    def _input(self, layer: Layer) -> Input:
        """Describe a layer as an input, for recipes and for generated Python code."""
        record = record_of(layer)
        is_comparable = scans.is_scan(layer) == scans.is_scan(self.source)
        like_name = None if is_comparable else _name_getter(self.source)
        code = partial(_input_code, _name_getter(layer), like_name)
        edited = record.provenance is not None and tracker_of(layer).is_edited
        if record.channel is None:
            return Input(id(layer), layer.name, code, record.provenance, edited)
        return Input(
            record.channel.file, layer.name, code, record.provenance, edited, *record.channel[1:]
        )

    @property
    def strokes(self) -> list[Layer]:
        """Return the layer of scribbles that guides the operation, in a list that may be empty."""
        return _layers_in(self.inputs.get("scribbles"))

    def classes_of(self, result: Result) -> dict[int, LabelClass]:
        """Return the names and colours of a result's labels. The scribbles' own take priority."""
        classes = dict(result.named_classes)
        for scribbles in self.strokes:
            classes = custom_colours(scribbles) | classes | classes_of(scribbles)
        return classes

    def as_shown(self) -> "Call":
        """Return the same call on the layers' arrays, instead of on their files' grids."""
        return Call(self.entry, self.inputs, self._form_settings, self._channels, as_shown=True)

    def on_parts(self, parts: Mapping[Layer, Layer], box: Box, regions: Regions) -> "Call":
        """Return the same call on crops of its layers.

        `parts` maps each layer to its crop to `box`. The regions are in the pixels of the box.
        """
        inputs = {
            name: parts[value] if isinstance(value, Layer) else value
            for name, value in self.inputs.items()
        }
        if self.regions:
            inputs["mask"] = regions
        settings = dict(self._form_settings)
        if settings.get("points"):
            settings["points"] = _points_in(box, settings["points"])
        channels = [parts[channel] for channel in self._channels]
        return Call(self.entry, inputs, settings, channels, as_shown=self._is_as_shown)

    @property
    def can_tile(self) -> bool:
        """Return whether the operation can process an image one tile at a time."""
        if not isinstance(self.entry, catalog.Method):
            return False
        has_network = self.entry.name == "nuclei" or self.settings.get("model") is not None
        return self.entry.blockwise or has_network

    def require_room(self) -> None:
        """Raise an error if the operation would have to read a whole slide into memory."""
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
        """Return the settings in the form that a recipe stores."""
        return self.provenance.step.parameters

    def _read(self) -> dict[str, Any]:
        """Return the inputs as scans, by parameter name. An input of several layers is a list."""
        self.require_room()
        arguments: dict[str, Any] = {}
        for name, readers in self._scans.items():
            read_scans = [read() for read in readers]
            arguments[name] = read_scans if len(read_scans) > 1 else read_scans[0]
        arguments.update(self.provenance.layout)
        return arguments

    def arguments(self) -> dict[str, Any]:
        """Return the operation's arguments as scans. This may be slow, so call it in a worker."""
        return self.provenance.step.arguments(self._read())

    def arrays(self) -> dict[str, Any]:
        """Return the arguments as plain arrays on one grid, with every default filled in."""
        return bind(self.entry.function, **self.arguments()).arguments

    def run(self) -> Any:
        """Run the step."""
        inputs = self._read()
        image = None if self._image is None else self._image()
        return self.provenance.step.run(inputs, image)

    def python(self) -> str:
        """Return code for napari's console that computes the same result from the opened layers."""
        return self.provenance.python(_PYTHON_IMPORTS)

    def record(self, report: Mapping[str, Any] | None = None, **fields: Any) -> LayerRecord:
        """Return the record for a layer that this call made."""
        plain = {"method": self.entry.name, **(report or {}), "python": self.python()}
        fields.setdefault("regions", self.regions)
        return LayerRecord(provenance=self.provenance, report=plain, **fields)


def _layers_in(chosen: Any) -> list[Layer]:
    choices = chosen if isinstance(chosen, list) else [chosen]
    return [choice for choice in choices if isinstance(choice, Layer)]


def _require_loadable_image(image: Layer, title: str) -> None:
    if layers.is_unloadable(image):
        raise SegscopeError(
            f"{image.name!r} has {shape_text(layers.shape_of(image))} pixels, and {title} cannot "
            f'work tile by tile. As the mask, choose a Shapes layer or "{IN_VIEW}".'
        )


def _points_in(box: Box, points: Sequence[Sequence[float]]) -> list[list[float]] | None:
    """Return the points that lie in a box, in the box's pixels, or None if there are none."""
    inside = []
    for point in points:
        if len(point) != len(box):
            continue
        axes = list(zip(point, box, strict=True))
        if all(side.start <= round(index) < side.stop for index, side in axes):
            inside.append([index - side.start for index, side in axes])
    return inside or None


def _drawn_input(regions: Regions, image: Layer) -> Input:
    """Describe a mask of drawn regions as an input, for recipes and generated Python code."""
    name = _name_getter(image)
    polygons = [region.corners_on(image.ndim).tolist() for region in regions]

    def code() -> str:
        return f"scan_of({polygons}, like=viewer.layers[{name()!r}])"

    return Input(regions, "the region", code, is_drawn=True)


def _name_getter(layer: Layer) -> Callable[[], str]:
    """Return a function that gives the layer's current name, without keeping the layer alive."""
    reference = weakref.ref(layer)
    name = layer.name
    return lambda: getattr(reference(), "name", name)


def _input_code(name: Callable[[], str], like: Callable[[], str] | None) -> str:
    like_argument = f", like=viewer.layers[{like()!r}]" if like else ""
    return f"scan_of(viewer.layers[{name()!r}]{like_argument})"


def stored_settings(
    entry: catalog.Operation,
    settings: Mapping[str, Any],
    layer: Layer,
    view: View,
    *,
    inverse: bool = False,
) -> dict[str, Any]:
    """Convert a form's settings to those of a recipe: millimetres, and the axes of the file.

    With `inverse`, a recipe's settings are converted to those of a form.
    """
    factor = layers.mm_per_unit(layer)
    axes = view.axes_in_file(layer.ndim)
    stored = dict(settings)
    n_axes = min(3, layer.ndim - layers.is_series(layer))
    for name, value in settings.items():
        if entry.parameters[name].is_length and value is not None:
            mark = mark_of(entry.parameters[name].annotation, PowerOfLength)
            scale = factor ** mark.power(settings, n_axes) if mark else factor
            converted = value / scale if inverse else value * scale
            # Rounding to 12 digits removes the noise of floating-point arithmetic.
            stored[name] = float(f"{converted:.12g}")
    for name in ("stack_axis", "axis"):
        axis = settings.get(name)
        if axis in axes:
            stored[name] = axes.index(axis) if inverse else axes[axis]
    return stored
